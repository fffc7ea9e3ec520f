"""NumPy kernels for GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._graph.data_types import Array
from .elementwise import relu, sigmoid, tanh
from .table import kernel

_ACTIVATIONS = {"relu": relu, "sigmoid": sigmoid, "tanh": tanh}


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
    gate, candidate = (_ACTIVATIONS[name] for name in activations)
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
    gate, candidate, squash = (_ACTIVATIONS[name] for name in activations)
    sums = _gates(input @ weight.T + bias + hidden_state @ recurrent_weight.T + recurrent_bias, layout)
    if peephole_weight is not None:
        for name, peephole in _gates(peephole_weight, "iof").items():
            sums[name] = sums[name] + peephole * cell_state
    cell = gate(sums["f"]) * cell_state + gate(sums["i"]) * candidate(sums["g"])
    return [gate(sums["o"]) * squash(cell), cell]


@kernel
def gru(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    reset_after: bool,
    return_sequence: bool,
    direction: str,
    layout: str,
    activations: Sequence[str],
    output_shape: tuple[int, ...],
    bias: Any = (0, 0),
    recurrent_bias: Any = (0, 0),
    initial_hidden_state: Any = None,
) -> list[Array]:
    def step(x: Array, d: int, states: list[Array]) -> list[Array]:
        options = reset_after, layout, activations
        return [gru_cell(x, weight[d], recurrent_weight[d], states[0], *options, bias[d], recurrent_bias[d])]

    return _unroll(step, input, [initial_hidden_state], output_shape, direction, return_sequence)


@kernel
def lstm(
    input: Array,
    weight: Array,
    recurrent_weight: Array,
    return_sequence: bool,
    direction: str,
    layout: str,
    activations: Sequence[str],
    output_shape: tuple[int, ...],
    bias: Any = (0, 0),
    recurrent_bias: Any = (0, 0),
    peephole_weight: Any = (None, None),
    initial_hidden_state: Any = None,
    initial_cell_state: Any = None,
) -> list[Array]:
    def step(x: Array, d: int, states: list[Array]) -> list[Array]:
        extras = bias[d], recurrent_bias[d], peephole_weight[d]
        return lstm_cell(x, weight[d], recurrent_weight[d], states[0], states[1], layout, activations, *extras)

    return _unroll(step, input, [initial_hidden_state, initial_cell_state], output_shape, direction, return_sequence)


def _unroll(
    step: Callable[[Array, int, list[Array]], list[Array]],
    input: Array,
    initial: list[Array | None],
    shape: tuple[int, ...],
    direction: str,
    return_sequence: bool,
) -> list[Array]:
    states = np.stack([np.zeros(shape) if state is None else state for state in initial])
    sequence = np.zeros((len(input), *shape))
    for d in range(shape[0]):
        times = range(len(input))
        for t in reversed(times) if direction == "backward" or d == 1 else times:
            states[:, d] = step(input[t], d, list(states[:, d]))
            sequence[t, d] = states[0, d]
    return [*states, sequence] if return_sequence else [*states]
