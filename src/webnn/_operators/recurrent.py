"""GRU and LSTM networks, and their single steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from .._graph.conditions import at_most, equal
from .._graph.data_types import FLOATS
from .._graph.sizes import MAX_DIMENSION, Shape, Size
from .activation import Activation
from .arguments import Extent, Operand
from .definition import Result, many, of, one, operator
from .matrix import Matrix

Activations: TypeAlias = Sequence[Literal["relu", "sigmoid", "tanh"]]
Direction: TypeAlias = Literal["forward", "backward", "both"]
GruLayout: TypeAlias = Literal["zrn", "rzn"]
LstmLayout: TypeAlias = Literal["iofg", "ifgo"]

_RANK = {rank: of("input", rank=rank) for rank in (1, 2, 3, 4)}
_DEFAULT_ACTIVATIONS: Activations = ("sigmoid", "tanh", "tanh")


class Recurrent(Activation[Operand], Matrix[Operand]):
    @operator(input=of(FLOATS, rank=3), bias=_RANK[2], recurrent_bias=_RANK[2], output0=_RANK[3], output1=_RANK[4])
    def gru(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        steps: Extent,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: GruLayout = "zrn",
        activations: Activations | None = None,
        label: str = "",
    ) -> Result[list[Operand]]:
        """Run `gru_cell` over an input of shape `[steps, batch, features]`.

        Every other operand is as in `gru_cell`, behind an axis for the directions: 2 for "both", else 1. The state
        starts at zero by default. Returns the last hidden state and, with `return_sequence`, that of every step:
        `[steps, directions, batch, hidden_size]`.
        """
        count, directions = self._check_steps(input, steps, direction)
        weights = weight, recurrent_weight, bias, recurrent_bias
        state = self._check_cell(
            layout, directions, input, hidden_size, weights, {"initial_hidden_state": initial_hidden_state}
        )
        shapes = [state, (count, *state)] if return_sequence else [state]
        return many(shapes, steps=count, activations=self._activations(activations, 2))

    @operator(input=of(FLOATS, rank=2), bias=_RANK[1], recurrent_bias=_RANK[1])
    def gru_cell(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        hidden_state: Operand,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        reset_after: bool = True,
        layout: GruLayout = "zrn",
        activations: Activations | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """One step of a gated recurrent unit, on an input of shape `[batch, features]`. Returns the new hidden state.

        The weights and biases have `3 * hidden_size` rows: the update (z), reset (r) and new (n) gates in the order
        of `layout`. `activations` is for z and r, then for n; by default sigmoid and tanh. With `reset_after` the
        reset gate scales the recurrent product; without it, the state that goes into that product.
        """
        weights = weight, recurrent_weight, bias, recurrent_bias
        state = self._check_cell(layout, (), input, hidden_size, weights, {"hidden_state": hidden_state})
        chosen = self._activations(activations, 2)

        def decompose() -> Operand:
            gate, candidate = (getattr(self, name) for name in chosen)
            x = self._gates(self._project(input, weight, bias), layout)
            h = self._gates(self._project(hidden_state, recurrent_weight, recurrent_bias), layout)
            z, r = (gate(self.add(x[name], h[name])) for name in "zr")
            if reset_after:
                recalled = self.mul(r, h["n"])
            else:
                rows = [
                    None if w is None else self._gates(w, layout, 0)["n"] for w in (recurrent_weight, recurrent_bias)
                ]
                recalled = self._project(self.mul(r, hidden_state), *rows)
            taken = self.sub(self._scalar(1, input.data_type), z)
            return self.add(self.mul(z, hidden_state), self.mul(taken, candidate(self.add(x["n"], recalled))))

        return one(state, decompose, activations=chosen)

    @operator(
        input=of(FLOATS, rank=3),
        bias=_RANK[2],
        recurrent_bias=_RANK[2],
        peephole_weight=_RANK[2],
        output0=_RANK[3],
        output1=_RANK[3],
        output2=_RANK[4],
    )
    def lstm(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        steps: Extent,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        peephole_weight: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        initial_cell_state: Operand | None = None,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: LstmLayout = "iofg",
        activations: Activations | None = None,
        label: str = "",
    ) -> Result[list[Operand]]:
        """Run `lstm_cell` over an input of shape `[steps, batch, features]`.

        Every other operand is as in `lstm_cell`, behind an axis for the directions: 2 for "both", else 1. The states
        start at zero by default. Returns the last hidden state, the last cell state and, with `return_sequence`, the
        hidden state of every step: `[steps, directions, batch, hidden_size]`.
        """
        count, directions = self._check_steps(input, steps, direction)
        weights = weight, recurrent_weight, bias, recurrent_bias
        states = {"initial_hidden_state": initial_hidden_state, "initial_cell_state": initial_cell_state}
        state = self._check_cell(layout, directions, input, hidden_size, weights, states, peephole_weight)
        shapes = [state, state, (count, *state)] if return_sequence else [state, state]
        return many(shapes, steps=count, activations=self._activations(activations, 3))

    @operator(
        input=of(FLOATS, rank=2),
        bias=_RANK[1],
        recurrent_bias=_RANK[1],
        peephole_weight=_RANK[1],
        output0=_RANK[2],
        output1=_RANK[2],
    )
    def lstm_cell(
        self,
        input: Operand,
        weight: Operand,
        recurrent_weight: Operand,
        hidden_state: Operand,
        cell_state: Operand,
        hidden_size: int,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        peephole_weight: Operand | None = None,
        layout: LstmLayout = "iofg",
        activations: Activations | None = None,
        label: str = "",
    ) -> Result[list[Operand]]:
        """One step of an LSTM, on an input of shape `[batch, features]`. Returns the new hidden and cell states.

        The weights and biases have `4 * hidden_size` rows: the input (i), output (o), forget (f) and cell (g) gates
        in the order of `layout`. `peephole_weight` is for i, o and f, all of which see the previous cell state.
        `activations` is for those three, for g, and for the new cell state; by default sigmoid, tanh and tanh.
        """
        weights = weight, recurrent_weight, bias, recurrent_bias
        states = {"hidden_state": hidden_state, "cell_state": cell_state}
        state = self._check_cell(layout, (), input, hidden_size, weights, states, peephole_weight)
        chosen = self._activations(activations, 3)

        def decompose() -> list[Operand]:
            gate, candidate, squash = (getattr(self, name) for name in chosen)
            x, h = self._project(input, weight, bias), self._project(hidden_state, recurrent_weight, recurrent_bias)
            sums = self._gates(self.add(x, h), layout)
            for name, peephole in ({} if peephole_weight is None else self._gates(peephole_weight, "iof", 0)).items():
                sums[name] = self.add(sums[name], self.mul(peephole, cell_state))
            cell = self.add(self.mul(gate(sums["f"]), cell_state), self.mul(gate(sums["i"]), candidate(sums["g"])))
            return [self.mul(gate(sums["o"]), squash(cell)), cell]

        return many([state, state], decompose, activations=chosen)

    def _check_steps(self, input: Operand, steps: Extent, direction: Direction) -> tuple[Size, Shape]:
        """Returns the number of steps, and the axis for the directions, with which weights and states begin."""
        count = self._size("steps", steps)
        self._require(at_most(1, count), f"steps={count} must be at least 1")
        self._require(equal(count, input.shape[0]), f"steps={count}, but the input has shape {list(input.shape)}")
        return count, (2 if direction == "both" else 1,)

    def _check_cell(
        self,
        layout: str,
        directions: Shape,
        input: Operand,
        hidden_size: int,
        weights: Sequence[Operand | None],
        states: Mapping[str, Operand | None],
        peephole_weight: Operand | None = None,
    ) -> Shape:
        """Check the operands that all four operators share, and return the shape of a state."""
        batch, features = input.shape[-2:]
        rows = len(layout) * hidden_size
        most = MAX_DIMENSION // (2 * len(layout))  # The spec leaves room for engines that join the two biases.
        self._require(1 <= hidden_size <= most, f"hidden_size={hidden_size} is outside the range 1 to {most}")
        self._require_nonempty(input, range(len(input.shape)))
        weight, recurrent_weight, bias, recurrent_bias = weights
        self._require_shape("weight", weight, (*directions, rows, features))
        self._require_shape("recurrent_weight", recurrent_weight, (*directions, rows, hidden_size))
        self._require_shape("bias", bias, (*directions, rows))
        self._require_shape("recurrent_bias", recurrent_bias, (*directions, rows))
        self._require_shape("peephole_weight", peephole_weight, (*directions, 3 * hidden_size))
        for name, operand in states.items():
            self._require_shape(name, operand, (*directions, batch, hidden_size))
        return (*directions, batch, hidden_size)

    def _activations(self, activations: Activations | None, count: int) -> Activations:
        if activations is None:
            return _DEFAULT_ACTIVATIONS[:count]
        self._require(len(activations) == count, f"activations={list(activations)} must have {count} items")
        return activations

    def _project(self, input: Operand, weight: Any, bias: Any) -> Operand:
        return self.gemm(input, weight, c=bias, b_transpose=True)

    def _gates(self, stacked: Operand, layout: str, axis: int = 1) -> dict[str, Operand]:
        return dict(zip(layout, self.split(stacked, len(layout), axis=axis), strict=True))
