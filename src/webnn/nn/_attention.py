"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

from .. import ops
from .._errors import ValidationError
from .._functional.attention import causal_mask
from .._graph.descriptor import is_static
from ._batching import has_batch
from ._module import Module
from ._parameter import Parameter
from ._vectors import Linear, linear


class MultiheadAttention(Module):
    """Scaled dot-product attention. It returns the output, and the weights, by default averaged over the heads.

    An input is [steps, batch, features], [batch, steps, features] with `batch_first`, or [steps, features].
    """

    # For the pickles of earlier releases.
    bias_k: Parameter | None = None
    bias_v: Parameter | None = None
    add_zero_attn = False

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValidationError(f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.add_zero_attn = add_zero_attn
        widths = {"q": embed_dim, "k": embed_dim if kdim is None else kdim, "v": embed_dim if vdim is None else vdim}
        is_packed = len(set(widths.values())) == 1
        self.in_proj_weight = Parameter([3 * embed_dim, embed_dim]) if is_packed else None
        for part, width in widths.items():
            setattr(self, f"{part}_proj_weight", None if is_packed else Parameter([embed_dim, width]))
        self.in_proj_bias = Parameter([3 * embed_dim]) if bias else None
        self.bias_k, self.bias_v = (Parameter([1, 1, embed_dim]) if add_bias_kv else None for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        """A float mask is added to the scores. A boolean mask hides the keys where it is true.

        `is_causal` says that `attn_mask` is the causal mask, and makes that mask if none is given. As in PyTorch, a
        query whose keys are all hidden gives NaN, but attends to nothing if `need_weights` is false.
        """
        if len(batched := {has_batch(self, x, 3) for x in (query, key, value)}) > 1:
            raise ValidationError("MultiheadAttention: the query, key and value must all have a batch axis, or none")
        if batched == {False}:
            axis, padding = int(not self.batch_first), None if key_padding_mask is None else key_padding_mask[None]
            q, k, v = (x.unsqueeze(axis) for x in (query, key, value))
            y, weights = self.forward(q, k, v, padding, need_weights, attn_mask, average_attn_weights, is_causal)
            return y.squeeze(axis), None if weights is None else weights.squeeze(0)
        q, k, v = (self._heads(x, part) for part, x in enumerate((query, key, value)))
        bias = self._bias(q, k, causal_mask(q, k) if is_causal and attn_mask is None else attn_mask, key_padding_mask)
        k, v = self._with_added_steps(k, self.bias_k), self._with_added_steps(v, self.bias_v)
        if bias is not None and (added := (self.bias_k is not None) + self.add_zero_attn):
            bias = ops.pad(bias, (0, added))
        scores = (q * q.shape[3] ** -0.5) @ k.transpose(2, 3)
        weights = (scores if bias is None else scores + bias).softmax(3)
        layout = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        mixed = (weights @ v).permute(layout)
        if bias is not None and not need_weights:
            # Clearing the result rather than the weights leaves the attention in a form that can be fused.
            all_hidden = bias.amax(-1, True) == -math.inf
            all_hidden = all_hidden.reshape([*[1] * (4 - bias.ndim), *all_hidden.shape])
            mixed = mixed.masked_fill(all_hidden.permute(layout), 0.0)
        output = self.out_proj(mixed.flatten(2))
        return output, None if not need_weights else weights.mean(1) if average_attn_weights else weights

    def _heads(self, x: Any, part: int) -> Any:
        """Project the query, key or value (`part` 0, 1 or 2), and split it into [batch, heads, steps, width]."""
        rows, packed = slice(part * self.embed_dim, (part + 1) * self.embed_dim), self.in_proj_weight
        weight = getattr(self, f"{'qkv'[part]}_proj_weight") if packed is None else packed[rows]
        y = linear(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])
        y = y.reshape([*x.shape[:2], self.num_heads, self.embed_dim // self.num_heads])
        return y.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _bias(self, q: Any, k: Any, attn_mask: Any, key_padding_mask: Any) -> Any:
        """The sum of the masks, which broadcasts to the scores, or None."""
        (batch, _, length, _), total, bias = q.shape, k.shape[2], None
        if attn_mask is not None:
            shapes = (length, total), (batch * self.num_heads, length, total)
            if is_static(attn_mask.shape + shapes[1]) and attn_mask.shape not in shapes:
                wanted = " or ".join(str(list(shape)) for shape in shapes)
                raise ValidationError(f"MultiheadAttention: attn_mask has shape {list(attn_mask.shape)}, not {wanted}")
            bias = _bias_of_hidden(attn_mask)
            bias = bias.reshape([batch, self.num_heads, *bias.shape[1:]]) if bias.ndim == 3 else bias
        if key_padding_mask is None:
            return bias
        padding = _bias_of_hidden(key_padding_mask)[:, None, None]
        return padding if bias is None else bias + padding

    def _with_added_steps(self, x: Any, learned: Parameter | None) -> Any:
        """The keys or values, followed by the step of `add_bias_kv` and that of `add_zero_attn`."""
        if learned is not None:
            step = learned.reshape(1, self.num_heads, 1, -1)
            x = ops.concat([x, step.expand(x.shape[0], -1, -1, -1)], 2)
        return ops.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _bias_of_hidden(mask: Any) -> Any:
    return ops.where(mask, -math.inf, 0.0) if mask.data_type == "uint8" else mask
