"""Guards keep from a target the values on which it would fail, crash or give an answer of its own.

Each spells out our answer where the spec has none, and is left out where range analysis proves it needless.
"""

from __future__ import annotations

import numpy as np

from ..._graph.data_types import FLOATS, integer_range
from ..._graph.descriptor import is_static
from ..._graph.nodes import Graph, Node
from ..._graph.sizes import bounds
from ..driver import Replacement, Rewriter, on, sweep
from ..ranges import Ranges, fits
from ..target import Target
from .operators import legalize_operators


def guard_undefined_behavior(graph: Graph, target: Target, ranges: Ranges) -> Graph:
    """This sweeps once, since a guarded node would match again."""
    guarded = sweep(graph, on(*target.guarded)(lambda b, node: GUARDS[node.op](b, node, ranges)))
    return graph if guarded is graph else legalize_operators(guarded, target, ranges)


def _clamp_indices(b: Rewriter, node: Node, ranges: Ranges) -> Replacement:
    indices, shape = node.operands["indices"], node.operands["input"].shape
    lengths = (shape[node.options["axis"]],) if "axis" in node.options else shape[: indices.shape[-1]]
    low, high = ranges.of(b, indices) or integer_range(indices.data_type)
    if all(-bounds(length)[0] <= low and high < bounds(length)[0] for length in lengths):
        return None
    if indices.data_type == "uint32":
        indices = b.cast(indices, "int64")
    if is_static(lengths) and len(set(lengths)) == 1:
        return b.repeat(node, indices=b.clamp(indices, min_value=-lengths[0], max_value=lengths[0] - 1))
    first = b.size_vector([-length for length in lengths], indices.data_type)
    last = b.size_vector([length - 1 for length in lengths], indices.data_type)
    if not indices.shape:
        first, last = b.reshape(first, []), b.reshape(last, [])
    return b.repeat(node, indices=b.min(b.max(indices, first), last))


def _divide_safely(b: Rewriter, node: Node, ranges: Ranges) -> Replacement:
    """Dividing by 0 gives 0, and by -1 wraps. Both are the product with the divisor, so multiply by it instead."""
    (dividend, divisor), data_type = node.inputs, node.output.data_type
    if data_type in FLOATS:
        return None
    (low, high), data = ranges.of(b, divisor) or integer_range(data_type), b.data(divisor)
    risky = [number for number in (0, -1) if low <= number <= high and (data is None or (data == number).any())]
    if not risky:
        return None
    first, *second = (b.equal(divisor, b.scalar(number, data_type)) for number in risky)
    special, unit = b.logical_or(first, *second) if second else first, b.scalar(1, data_type)
    return b.mul(b.div(dividend, b.where(special, unit, divisor)), b.where(special, divisor, unit))


def _cast_saturating(b: Rewriter, node: Node, ranges: Ranges) -> Replacement:
    """A float beyond an integer type's range becomes the nearest end of it, and NaN becomes 0."""
    source, data_type = node.inputs[0], node.output.data_type
    if source.data_type not in FLOATS or data_type in FLOATS or fits(ranges.of(b, source), data_type):
        return None
    least, most = integer_range(data_type)
    top = float(np.float32(most))
    if top > most:
        top = float(np.nextafter(np.float32(most), np.float32(0)))
    x = b.cast(source, "float32")
    result = b.cast(b.clamp(b.where(b.is_nan(x), b.like(0, x), x), min_value=least, max_value=top), data_type)
    return result if top == most else b.where(b.greater(x, b.like(top, x)), b.like(most, result), result)


GUARDS = {
    **dict.fromkeys(("gather", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd"), _clamp_indices),
    "scatter_reduce": _clamp_indices,
    "div": _divide_safely,
    "cast": _cast_saturating,
}
