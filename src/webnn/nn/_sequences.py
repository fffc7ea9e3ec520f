"""Modules for sequences of shape [steps, batch, features], or [batch, steps, features] with `batch_first`."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from .. import ops
from .._errors import ValidationError, brief
from .._graph.descriptor import is_static
from .._graph.sizes import MAX_DIMENSION, whole_number
from .._graph.sizes.public import plain_shape
from ._module import Module
from ._parameter import Parameter
from ._vectors import Linear, linear

_SWAPPED = (1, 0, 2)


def _check_rank(module: Module, x: Any) -> None:
    if len(x.shape) != 3:
        raise ValidationError(f"{type(module).__name__}: an input has shape {list(x.shape)}, but needs three axes")


class _Recurrent(Module):
    _op: ClassVar[str]
    _layout: ClassVar[str]  # PyTorch's order of the gates, a letter for each.
    _states: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        *,
        bidirectional: bool = False,
    ) -> None:
        num_layers = whole_number(num_layers, f"{type(self).__name__}: num_layers", 1, MAX_DIMENSION)
        self.hidden_size, self.num_layers, self.batch_first = hidden_size, num_layers, batch_first
        self._suffixes = ["", "_reverse"][: 1 + bidirectional]
        self._roles = {"weight": "weight_ih", "recurrent_weight": "weight_hh"}
        self._roles |= {"bias": "bias_ih", "recurrent_bias": "bias_hh"} if bias else {}
        for layer in range(num_layers):
            width = hidden_size * len(self._suffixes) if layer else input_size
            for suffix in self._suffixes:
                for name in self._roles.values():
                    columns = {"weight_ih": [width], "weight_hh": [hidden_size]}.get(name, [])
                    setattr(self, f"{name}_l{layer}{suffix}", Parameter([len(self._layout) * hidden_size, *columns]))

    def _run(self, x: Any, initial: Any) -> tuple[Any, list[Any]]:
        _check_rank(self, x)
        x, count, finals = x.transpose(permutation=_SWAPPED) if self.batch_first else x, len(self._suffixes), []
        for state in initial or ():
            if plain_shape(state.shape[:1]) != (count * self.num_layers,):
                raise ValidationError(
                    f"{type(self).__name__}: a state has shape {list(state.shape)}, but its first size must be "
                    f"{count * self.num_layers}, one for each layer and direction"
                )
        for layer in range(self.num_layers):
            options = {
                role: ops.concat([getattr(self, f"{name}_l{layer}{end}")[None] for end in self._suffixes], 0)
                for role, name in self._roles.items()
            }
            if initial is not None:
                options |= {
                    k: v[layer * count : (layer + 1) * count] for k, v in zip(self._states, initial, strict=True)
                }
            *states, steps = getattr(ops, self._op)(
                x, steps=x.shape[0], hidden_size=self.hidden_size, return_sequence=True, layout=self._layout,
                direction="both" if count == 2 else "forward", **options,
            )  # fmt: skip
            x = steps.transpose(permutation=(0, 2, 1, 3)).flatten(2)
            finals.append(states)
        x = x.transpose(permutation=_SWAPPED) if self.batch_first else x
        return x, [ops.concat(parts, 0) for parts in zip(*finals, strict=True)]


class LSTM(_Recurrent):
    """Long short-term memory. It returns `output, (h, c)`."""

    _op, _layout, _states = "lstm", "ifgo", ("initial_hidden_state", "initial_cell_state")

    def forward(self, x: Any, hx: tuple[Any, Any] | None = None) -> tuple[Any, tuple[Any, Any]]:
        if hx is not None and not (isinstance(hx, list | tuple) and len(hx) == 2):
            raise ValidationError(f"LSTM: hx must be a pair (h, c), not {brief(hx)}")
        output, (hidden, cell) = self._run(x, hx)
        return output, (hidden, cell)


class GRU(_Recurrent):
    """Gated recurrent units. It returns `output, h`."""

    _op, _layout, _states = "gru", "rzn", ("initial_hidden_state",)

    def forward(self, x: Any, hx: Any = None) -> tuple[Any, Any]:
        output, (hidden,) = self._run(x, None if hx is None else [hx])
        return output, hidden


class MultiheadAttention(Module):
    """Scaled dot-product attention. It returns the output, and the weights averaged over the heads."""

    def __init__(self, embed_dim: int, num_heads: int, *, bias: bool = True, batch_first: bool = False) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValidationError(f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.in_proj_weight = Parameter([3 * embed_dim, embed_dim])
        self.in_proj_bias = Parameter([3 * embed_dim]) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
    ) -> tuple[Any, Any]:
        """A float mask is added to the scores. A boolean mask hides the keys where it is true.

        As in PyTorch, a query whose keys are all hidden gives NaN, but attends to nothing if `need_weights` is false.
        """
        width = self.embed_dim // self.num_heads
        q, k, v = (self._heads(x, part, width) for part, x in enumerate((query, key, value)))
        scores = (q * width**-0.5) @ k.transpose(permutation=(0, 1, 3, 2))
        bias = None
        if attn_mask is not None:
            shapes = scores.shape[2:], (scores.shape[0] * self.num_heads, *scores.shape[2:])
            if is_static(attn_mask.shape + scores.shape) and attn_mask.shape not in shapes:
                wanted = " or ".join(str(list(shape)) for shape in shapes)
                raise ValidationError(f"MultiheadAttention: attn_mask has shape {list(attn_mask.shape)}, not {wanted}")
            bias = _additive(attn_mask)
            if len(bias.shape) == 3:
                bias = bias.reshape([scores.shape[0], self.num_heads, *bias.shape[1:]])
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask)[:, None, None]
            bias = padding if bias is None else bias + padding
        weights = (scores if bias is None else scores + bias).softmax(3)
        layout = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        mixed = (weights @ v).transpose(permutation=layout)
        if bias is not None and not need_weights:
            # Clearing the result rather than the weights leaves the attention in a form that can be fused.
            all_hidden = bias.reduce_max(axes=[len(bias.shape) - 1], keep_dimensions=True) == -math.inf
            all_hidden = all_hidden.reshape([*[1] * (4 - len(bias.shape)), *all_hidden.shape])
            mixed = ops.where(all_hidden.transpose(permutation=layout), 0.0, mixed)
        return self.out_proj(mixed.flatten(2)), weights.reduce_mean(axes=[1]) if need_weights else None

    def _heads(self, x: Any, part: int, width: int) -> Any:
        """Project the query, key or value (`part` 0, 1 or 2), and split it into [batch, heads, steps, width]."""
        _check_rank(self, x)
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        y = linear(x, self.in_proj_weight[rows], None if self.in_proj_bias is None else self.in_proj_bias[rows])
        y = y.reshape([*x.shape[:2], self.num_heads, width])
        return y.transpose(permutation=(0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))


def _additive(mask: Any) -> Any:
    return ops.where(mask, -math.inf, 0.0) if mask.data_type == "uint8" else mask
