"""Recurrent layers that WebNN lacks: the plain RNN, and any layer over sequences of different lengths.

They are written with WebNN's `gru` and `lstm`, its only loops, so the number of steps may be dynamic.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from ..._graph.data_types import FLOATS
from ..._graph.sizes import Size
from ..arguments import Operand
from ..definition import Result, many, of, operator
from ..helpers import Helpers
from ..recurrent import Activations, Direction

Cell: TypeAlias = Literal["rnn", "gru", "lstm"]

_GATES = {"rnn": "h", "gru": "zrn", "lstm": "iofg"}
_ACTIVATION_COUNTS = {"rnn": 1, "gru": 2, "lstm": 3}
_SATURATING = 2.0**15  # The sigmoid of this is exactly 1, and that of its negative 0. It fits float16.


class Sequences(Helpers[Operand]):
    @operator(
        "composite",
        input=of(FLOATS, rank=3),
        bias=of("input", rank=2),
        recurrent_bias=of("input", rank=2),
        lengths=of(("int32",), rank=1),
    )
    def recurrent_layer(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        cell: Cell,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        lengths: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        initial_cell_state: Operand | None = None,
        reset_after: bool = True,
        direction: Direction = "forward",
        activations: Activations | None = None,
    ) -> Result[list[Operand]]:
        """As `gru` or `lstm` with `return_sequence`. The cell "rnn" has one gate, by default tanh, which is its state.

        Each sequence ends at its length, which is clamped to the steps, and a backward pass starts there. Later steps
        give zeros, and so do the last states of an empty sequence.
        """
        steps, directions = self._check_steps(input, input.shape[0], direction)
        hidden_size: Any = recurrent_weight.shape[2]
        self._require(isinstance(hidden_size, int), f"the hidden size, {hidden_size}, must be fixed")
        weights = {"weight": weight, "recurrent_weight": recurrent_weight, "bias": bias}
        weights["recurrent_bias"] = recurrent_bias
        states = {"initial_hidden_state": initial_hidden_state, "initial_cell_state": initial_cell_state}
        state = self._check_cell(_GATES[cell], directions, input, hidden_size, list(weights.values()), states)
        self._require_shape("lengths", lengths, input.shape[1:2])
        self._require(cell == "lstm" or initial_cell_state is None, "only an LSTM has a cell state")
        chosen = self._activations(activations or (("tanh",) if cell == "rnn" else None), _ACTIVATION_COUNTS[cell])
        self._require(cell != "lstm" or chosen[0] == "sigmoid", "the gates of an LSTM must be sigmoids")

        def decompose() -> list[Operand]:
            operands = {name: x for name, x in (weights | states).items() if x is not None}
            options: dict[str, Any] = {"steps": steps, "hidden_size": hidden_size, "return_sequence": True}
            options |= {"activations": ("relu", *chosen) if cell == "rnn" else chosen}
            options |= {} if cell == "lstm" else {"reset_after": reset_after or cell == "rnn"}
            operands = self._as_gru(operands) if cell == "rnn" else operands
            if lengths is None:
                layer: Any = self.lstm if cell == "lstm" else self.gru
                return list(layer(input, **operands, **options, direction=direction))
            passes = []
            for index, backward in enumerate([False, True] if direction == "both" else [direction == "backward"]):
                own = {name: self.narrowed(x, 0, index, 1) for name, x in operands.items()}
                passes.append(self._within_lengths(cell, input, lengths, backward, own, options))
            pairs = zip(*passes, strict=True)
            return [self.concat(x, len(x[0].shape) - 3) for x in pairs] if direction == "both" else passes[0]

        return many([*[state] * (1 + (cell == "lstm")), (steps, *state)], decompose, activations=chosen)

    def _as_gru(self, operands: Mapping[str, Operand]) -> dict[str, Operand]:
        """A GRU is a plain RNN if its update gate is `relu(0)` and its reset gate `relu(1)`."""
        weight = operands["recurrent_weight"]
        zeros, ones = (self.expand(self.like(number, weight), weight.shape[:2]) for number in (0, 1))
        result = {**operands, "bias": self.concat([zeros, ones, operands.get("bias", zeros)], 1)}
        for name in ("weight", "recurrent_weight", "recurrent_bias"):
            if (x := operands.get(name)) is not None:
                unused = self.expand(self.like(0, x), x.shape)
                result[name] = self.concat([unused, unused, x], 1)
        return result

    def _within_lengths(
        self,
        cell: Cell,
        input: Operand,
        lengths: Operand,
        backward: bool,
        operands: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> list[Operand]:
        """One direction, which runs over all steps. For a backward one, each sequence is reversed in its place."""
        steps, batch, _ = input.shape
        zero, first = self.like(0, input), self.like(0, lengths)
        times = self.coordinates(steps, 0, 2, "int32")
        last = self.sub(self.min(self.max(lengths, first), self.size(steps, "int32")), self.like(1, lengths))
        is_live = self.reshape(self.lesser_or_equal(times, last), [steps, batch, 1])
        mirrored = self.max(self.sub(last, times), first)
        x = self.where(is_live, self._at_times(input, mirrored) if backward else input, zero)
        if cell == "lstm":
            x, weight = self._freeze_cell_after_end(x, operands["weight"], is_live, options["hidden_size"])
            _, *cells, sequence = self.lstm(x, **{**operands, "weight": weight}, **options)
        else:
            cells, (_, sequence) = [], self.gru(x, **operands, **options)
        hidden = self.reshape(sequence, [steps, batch, options["hidden_size"]])
        has_steps = self.narrowed(is_live, 0, 0, 1)
        states = [self._at_times(hidden, self.narrowed(mirrored, 0, 0, 1)), *cells]
        hidden = self.where(is_live, self._at_times(hidden, mirrored) if backward else hidden, zero)
        return [*(self.where(has_steps, state, zero) for state in states), self.reshape(hidden, sequence.shape)]

    def _at_times(self, x: Operand, times: Operand) -> Operand:
        """`x[times[i, j], j]`."""
        steps, batch, width = x.shape
        rows = self.add(self.mul(times, self.size(batch, "int32")), self.range(0, batch))
        return self.gather(self.reshape(x, [steps * batch, width]), rows)

    def _freeze_cell_after_end(
        self, x: Operand, weight: Operand, is_live: Operand, size: Size
    ) -> tuple[Operand, Operand]:
        """Add a feature that is 1 after a sequence's end, and there shuts every gate but the forget gate.

        `lstm` returns only the cell state of its last step, which is then that of each sequence's own last step.
        """
        numbers = (-_SATURATING, -_SATURATING, _SATURATING, 0)
        column = self.concat([self.expand(self.like(number, x), [1, size, 1]) for number in numbers], 1)
        has_ended = self.cast(self.logical_not(is_live), x.data_type)
        return self.concat([x, has_ended], 2), self.concat([weight, column], 2)
