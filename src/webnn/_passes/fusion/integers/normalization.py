"""Matching a constant scale and shift of each channel of a convolution's result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._graph.data_types import Array
from ...._graph.nodes import Node, Value
from ...._operators.recorder import padded, replaced
from ...driver import Rewriter
from ...evaluation import constant_data
from ...layers import scale_and_shift_of
from ...matching import either_way, made_by

_STEPS = ("add", "mul", "batch_normalization")
_LONGEST_CHAIN = 3


class Affine(NamedTuple):
    """`x * factors + offsets`, with an element of each for each channel."""

    factors: Array
    offsets: Array


def affine_after_convolution(b: Rewriter, node: Node, depth: int = 0) -> tuple[Node, Affine] | None:
    """The `conv2d` that the node's result is such a function of, and that nothing else reads."""
    if node.op == "conv2d":
        channels = node.output.shape[node.options["input_layout"].index("c")]
        return (node, Affine(np.ones(channels), np.zeros(channels))) if isinstance(channels, int) else None
    for x, other in [node.inputs[:2]] if node.op == "batch_normalization" else either_way(node):
        inner = made_by(b, x, "conv2d", *_STEPS)
        if not inner or b.readers(x) > 1 or x.shape != node.output.shape or depth >= _LONGEST_CHAIN:
            continue
        if found := affine_after_convolution(b, inner, depth + 1):
            conv, (factors, offsets) = found
            if step := _step(b, node, other, conv.options["input_layout"].index("c")):
                whole = Affine(factors * step.factors, offsets * step.factors + step.offsets)
                return (conv, whole) if np.isfinite(whole).all() else None
    return None


def _step(b: Rewriter, node: Node, other: Value, axis: int) -> Affine | None:
    if node.op != "batch_normalization":
        shape = padded(other.shape, 4)
        if replaced(shape, axis) != (1, 1, 1) or (data := constant_data(b, other)) is None:
            return None
        vector = data.reshape(-1).astype(np.float64)
        return Affine(vector, np.zeros(1)) if node.op == "mul" else Affine(np.ones(1), vector)
    given = {name: constant_data(b, value) for name, value in node.operands.items() if name != "input"}
    known = {name: data for name, data in given.items() if data is not None}
    if node.options["axis"] != axis or len(known) < len(given):
        return None
    return Affine(*scale_and_shift_of(node, known))
