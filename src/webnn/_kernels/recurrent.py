"""NumPy kernels for GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.data_types import Array
from .table import KERNELS, define, kernel


def _gates(stacked: Array, layout: str, axis: int = -1) -> dict[str, Array]:
    return dict(zip(layout, np.split(stacked, len(layout), axis), strict=True))


@kernel
def gru_cell(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    hidden_state: Array,
    reset_after: bool,
    layout: str,
    activations: Sequence[str],
    bias: Any = 0,
    recurrent_bias: Any = 0,
) -> Any:
    gate, candidate = (KERNELS[name].function for name in activations)
    x = _gates(input @ weight.T + bias, layout)
    h = _gates(hidden_state @ recurrent_weight.T + recurrent_bias, layout)
    z, r = gate(x["z"] + h["z"]), gate(x["r"] + h["r"])
    recalled = (
        r * h["n"] if reset_after else _gates((r * hidden_state) @ recurrent_weight.T + recurrent_bias, layout)["n"]
    )
    return z * hidden_state + (1 - z) * candidate(x["n"] + recalled)


@kernel
def lstm_cell(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    hidden_state: Array,
    cell_state: Array,
    layout: str,
    activations: Sequence[str],
    bias: Any = 0,
    recurrent_bias: Any = 0,
    peephole_weight: Any = None,
) -> list[Array]:
    gate, candidate, squash = (KERNELS[name].function for name in activations)
    sums = _gates(input @ weight.T + bias + hidden_state @ recurrent_weight.T + recurrent_bias, layout)
    if peephole_weight is not None:
        for name, peephole in _gates(peephole_weight, "iof").items():
            sums[name] = sums[name] + peephole * cell_state
    cell = gate(sums["f"]) * cell_state + gate(sums["i"]) * candidate(sums["g"])
    return [gate(sums["o"]) * squash(cell), cell]


def _unroll(
    op: str,
    state_names: Sequence[str],
    input: Array,
    direction: str,
    return_sequence: bool,
    output_shape: tuple[int, ...],
    **others: Any,
) -> list[Array]:
    """Run a cell over the steps. Each weight among the `others` has a first axis for the directions."""
    cell, sequence = KERNELS[op], np.zeros((len(input), *output_shape))
    states = np.stack([others.get(f"initial_{name}", np.zeros(output_shape)) for name in state_names])
    for d in range(output_shape[0]):
        fixed = {name: x[d] if isinstance(x, np.ndarray) else x for name, x in others.items() if cell.takes(name)}
        times = range(len(input))
        for t in reversed(times) if direction == "backward" or d == 1 else times:
            states[:, d] = cell.function(input[t], **dict(zip(state_names, states[:, d], strict=True)), **fixed)
            sequence[t, d] = states[0, d]
    return [*states, sequence] if return_sequence else [*states]


define(
    gru=functools.partial(_unroll, "gru_cell", ["hidden_state"]),
    lstm=functools.partial(_unroll, "lstm_cell", ["hidden_state", "cell_state"]),
)
