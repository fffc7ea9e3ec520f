"""Workarounds for the operators that move or select elements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._graph.data_types import FLOATS
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.sizes import MAX_DIMENSION, Size, maximum, minimum
from ..._operators.resampling import whole_factor
from ..._passes.driver import Replacement, Rewriter, on
from ..._passes.legalization.ranks import around


@on("pad")
def edge_padding(b: Rewriter, node: Node) -> Replacement:
    return b.decompose(node) if node.options["mode"] == "edge" else None


@on("resample2d")
def nearest_neighbor(b: Rewriter, node: Node) -> Replacement:
    """Chromium breaks a tie between two neighbours toward the second. Magnifying by a whole factor has no ties."""
    x, shape = node.inputs[0], node.output.shape
    changes = [(axis, x.shape[axis], shape[axis]) for axis in node.options["axes"] if x.shape[axis] != shape[axis]]
    if node.options["mode"] == "linear" or all(whole_factor(old, new) for _, old, new in changes):
        return None
    if all(is_static((old, new)) for _, old, new in changes):
        return b.decompose(node)
    for axis, old, new in changes:
        x = b.gather(x, _nearest_indices(b, old, new), axis=axis)
    return x


def _nearest_indices(b: Rewriter, old: Size, new: Size) -> Value:
    """`((2 * i + 1) * old - 1) // (2 * new)`, without the decomposition's division of int64, which Chromium lacks.

    The dividend may overflow int32, but what is left of it after an estimate of the quotient in float32 does not.
    """
    odd, divisor = b.range(1, 2 * new, 2), b.size(2 * new, "int32")
    ratio = b.div(b.size(old, "float32"), b.size(2 * new, "float32"))
    estimate = b.cast(b.mul(b.cast(odd, "float32"), ratio), "int32")
    rest = b.sub(b.sub(b.mul(odd, b.size(old, "int32")), b.like(1, odd)), b.mul(estimate, divisor))
    correction = b.div(rest, divisor)
    return b.sub(b.add(estimate, correction), b.cast(b.lesser(rest, b.mul(correction, divisor)), "int32"))


@on("triangular")
def triangular(b: Rewriter, node: Node) -> Replacement:
    """Chromium multiplies by a mask, which leaves NaN in place of an infinity. It refuses a diagonal near 2^31."""
    if node.output.data_type in FLOATS:
        return b.decompose(node)
    *_, rows, columns = node.output.shape
    diagonal = maximum(minimum(node.options["diagonal"], columns), -rows)
    return None if diagonal == node.options["diagonal"] else b.repeat(node, diagonal=diagonal)


@on("gather_elements", "scatter_elements", "scatter_nd")
def indexing(b: Rewriter, node: Node) -> Replacement:
    """Chromium's scatters take only int32 indices, and its element-wise gather and scatter only constant ones."""
    operands = dict(node.operands)
    if "updates" in operands:
        operands["indices"] = _saturated(b, operands["indices"])
    if node.op != "scatter_nd" and b.data(operands["indices"]) is None:
        return _by_coordinates(b, node, operands)
    return None if operands == node.operands else b.repeat(node, **operands)


def _saturated(b: Rewriter, indices: Value) -> Value:
    """Saturate the indices to int32. An index that does not fit is beyond any axis, and is clamped to the same end."""
    if indices.data_type == "int32":
        return indices
    low, high = -MAX_DIMENSION, MAX_DIMENSION
    if (data := b.data(indices)) is not None:
        return b.array(np.clip(data.astype(np.int64), low, high).astype(np.int32))
    wide = b.to(indices, "int64")
    return b.cast(b.min(b.max(wide, b.like(low, wide)), b.like(high, wide)), "int32")


def _by_coordinates(b: Rewriter, node: Node, operands: Mapping[str, Value]) -> Value:
    views: dict[str, Any] = {name: b.shaped(x, around(x.shape, node.options["axis"])) for name, x in operands.items()}
    indices = views["indices"]
    shape = (*indices.shape, 1)
    before, after = (
        b.expand(b.along(b.range(0, shape[axis], data_type=indices.data_type), axis, 4), shape) for axis in (0, 2)
    )
    views["indices"] = b.concat([before, b.reshape(indices, shape), after], 3)
    return b.shaped(b.scatter_nd(**views) if "updates" in views else b.gather_nd(**views), node.output.shape)
