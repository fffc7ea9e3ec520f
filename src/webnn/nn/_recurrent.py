"""Recurrent layers, for [steps, batch, features], [batch, steps, features] with `batch_first`, or [steps, features]."""

from __future__ import annotations

from typing import Any, ClassVar

from .. import ops
from .._errors import ValidationError, brief
from .._graph.sizes import MAX_DIMENSION, whole_number
from .._graph.sizes.public import plain_shape
from ._batching import has_batch
from ._module import Module
from ._parameter import Parameter

_SWAPPED = (1, 0, 2)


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
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        num_layers = whole_number(num_layers, f"{type(self).__name__}: num_layers", 1, MAX_DIMENSION)
        self.input_size, self.bidirectional = input_size, bidirectional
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
        if not has_batch(self, x, 3):
            states = None if initial is None else [state.unsqueeze(1) for state in initial]
            output, finals = self._run(x.unsqueeze(0 if self.batch_first else 1), states)
            return output.squeeze(0 if self.batch_first else 1), [state.squeeze(1) for state in finals]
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
            *last, steps = getattr(ops, self._op)(
                x, steps=x.shape[0], hidden_size=self.hidden_size, return_sequence=True, layout=self._layout,
                direction="both" if count == 2 else "forward", **options,
            )  # fmt: skip
            x = steps.transpose(permutation=(0, 2, 1, 3)).flatten(2)
            finals.append(last)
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
