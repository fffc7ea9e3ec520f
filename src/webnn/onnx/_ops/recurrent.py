"""Converters for RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..._formats.onnx.recurrent import ONNX_DIRECTIONS
from ..._operators.composites.sequences import Cell
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported

DIRECTIONS = {theirs: ours for ours, theirs in ONNX_DIRECTIONS.items()}
_SHARED_ATTRIBUTES = {"activations", "activation_alpha", "activation_beta", "direction", "hidden_size", "layout"}
_NOTE = "Relu, Sigmoid and Tanh; no clip; [cost](onnx.md#operators-that-webnn-lacks)"


def _recurrent(
    b: ImportBuilder,
    method: Cell,
    inputs: Sequence[Any],
    states: Mapping[str, Tensor | None],
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    **options: Any,
) -> list[Operand]:
    x, weight, recurrent_weight, biases, lengths = inputs
    swap = functools.partial(b.permuted, order=[1, 0, 2] if layout else [0, 1, 2])
    x, names = swap(x), [name.lower() for name in activations]
    if lengths is not None and lengths.known.data is not None and set(lengths.sizes("sequence_lens")) == {x.shape[0]}:
        lengths = None
    if method == "rnn" and direction != "bidirectional":
        names = names[:1]  # ONNX's default has two, whatever the direction.
    if direction == "bidirectional":
        names, backward = names[: len(names) // 2], names[len(names) // 2 :]
        if names != backward:
            raise Unsupported("its two directions have different activations")
    if biases is not None:
        options["bias"], options["recurrent_bias"] = b.split(biases, 2, axis=1)
    options |= {name: swap(state) for name, state in states.items() if state is not None}
    options |= {"direction": DIRECTIONS[direction], "activations": names or None}
    if method == "rnn" or lengths is not None:
        *last, sequence = b.recurrent_layer(x, weight, recurrent_weight, method, lengths=lengths, **options)
    else:
        sizes = x.shape[0], recurrent_weight.shape[2]
        *last, sequence = getattr(b, method)(x, weight, recurrent_weight, *sizes, return_sequence=True, **options)
    return [b.permuted(sequence, [2, 0, 1, 3] if layout else [0, 1, 2, 3]), *map(swap, last)]


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Read the attributes that all three share. None of WebNN's activations takes the alphas and betas."""
    for name in attributes.keys() - _SHARED_ATTRIBUTES:
        raise Unsupported(f"the attribute {name} is not supported")
    return {name: value for name, value in attributes.items() if not name.startswith("activation_")}


@converts("RNN", note=_NOTE)
def _rnn(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **attributes: Any,
) -> list[Operand]:
    return _recurrent(b, "rnn", [x, w, r, biases, lengths], {"initial_hidden_state": hidden}, **_plain(attributes))


@converts("GRU", note=_NOTE)
def _gru(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Operand]:
    inputs, states = [x, w, r, biases, lengths], {"initial_hidden_state": hidden}
    return _recurrent(b, "gru", inputs, states, reset_after=bool(linear_before_reset), **_plain(attributes))


@converts("LSTM", note=f"{_NOTE}; no peepholes; with sequence_lens, Sigmoid gates")
def _lstm(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Operand]:
    if input_forget:
        raise Unsupported("it couples the input and forget gates")
    if peepholes is not None and (peepholes.data is None or peepholes.data.any()):
        raise Unsupported("its output gate peeps at the new cell state, and WebNN's at the previous one")
    states = {"initial_hidden_state": hidden, "initial_cell_state": cell}
    return _recurrent(b, "lstm", [x, w, r, biases, lengths], states, **_plain(attributes))
