"""Guards: they keep from an engine the values on which it would fail, crash or give an answer of its own.

Each spells out one of our answers where the spec is silent, and adds nothing where it can prove itself needless.
A guarded node matches again, so sweep with `guard` once.
"""

from __future__ import annotations

import numpy as np

from .._graph.data_types import FLOATS, integer_range
from .._graph.descriptor import is_static
from .._graph.nodes import Node
from .._graph.sizes import bounds
from .driver import Replacement, Rewriter, Rule
from .ranges import element_range


def guard(b: Rewriter, node: Node) -> Replacement:
    rule = _GUARDS.get(node.op)
    return rule(b, node) if rule else None


def _clamp_indices(b: Rewriter, node: Node) -> Replacement:
    indices, shape = node.operands["indices"], node.operands["input"].shape
    lengths = (shape[node.options["axis"]],) if "axis" in node.options else shape[: indices.shape[-1]]
    low, high = element_range(b, node.operands["indices"])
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


def _divide_safely(b: Rewriter, node: Node) -> Replacement:
    """Dividing by 0 gives 0, and by -1 wraps. Both are the product with the divisor, so multiply by it instead."""
    data_type = node.output.data_type
    if data_type in FLOATS:
        return None
    low, high = element_range(b, node.operands["b"])
    data = b.data(node.operands["b"])
    risky = [number for number in (0, -1) if low <= number <= high and (data is None or (data == number).any())]
    if not risky:
        return None
    dividend, divisor = node.operands.values()
    first, *second = (b.equal(divisor, b.scalar(number, data_type)) for number in risky)
    special, unit = b.logical_or(first, *second) if second else first, b.scalar(1, data_type)
    return b.mul(b.div(dividend, b.where(special, unit, divisor)), b.where(special, divisor, unit))


def _cast_saturating(b: Rewriter, node: Node) -> Replacement:
    source, target = node.operands["input"], node.output.data_type
    if source.data_type not in FLOATS or target in FLOATS:
        return None
    (least, most), (low, high) = integer_range(target), element_range(b, source)
    if least <= low and high <= most:
        return None
    top = float(np.float32(most))
    if top > most:
        top = float(np.nextafter(np.float32(most), np.float32(0)))
    x = b.cast(node.operands["input"], "float32")
    result = b.cast(b.clamp(b.where(b.is_nan(x), b.scalar(0, "float32"), x), min_value=least, max_value=top), target)
    return result if top == most else b.where(b.greater(x, b.scalar(top, "float32")), b.scalar(most, target), result)


_GUARDS: dict[str, Rule] = {
    **dict.fromkeys(("gather", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd"), _clamp_indices),
    "div": _divide_safely,
    "cast": _cast_saturating,
}
