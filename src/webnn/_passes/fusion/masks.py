"""The masks of attention: added to the scores, or selected over them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._graph.conditions import equal
from ..._graph.nodes import Value
from ..._graph.sizes import Shape, Size
from ..._operators.recorder import padded
from ..driver import Rewriter
from ..matching import either_way, made_by, number, scaled, unreshaped

_ABSORBING = -1e30  # A score is lost in rounding beside this number, so adding it is the same as selecting it.
_MAX_MASKS = 3
_MASK_DEPTH = 8
_SUBNORMAL = -110, -80  # With a score of ordinary size, these are the logarithms of subnormal numbers.


class Mask(NamedTuple):
    scores: Value
    value: Value  # What is added, or the condition.
    fill: float | None = None  # For a condition, what replaces a score.
    keeps: bool = True  # Whether the score stays where the condition is true.


def peel_mask(b: Rewriter, value: Value, depth: int = _MAX_MASKS) -> Mask | None:
    """Match the outermost mask on some scores."""
    node = made_by(b, value, "add", "where")
    if node is None or not depth:
        return None
    if node.op == "add":
        found = [Mask(x, other) for x, other in either_way(node)]
    else:
        condition, true, false = node.inputs
        found = [Mask(true, condition, number(b, false) or 0), Mask(false, condition, number(b, true) or 0, False)]
    for mask in found:
        if _may_be_equal(mask.scores.shape, value.shape) and (mask.fill is None or mask.fill <= _ABSORBING):
            inner = unreshaped(b, mask.scores, 1)
            if made_by(b, inner, "matmul") or scaled(b, inner) or peel_mask(b, inner, depth - 1):
                return mask
    return None


def _may_be_equal(scores: Shape, masked: Shape) -> bool:
    """An exporter may name the mask's length apart from that of the keys. The caller must rule out that it is more."""
    return len(scores) == len(masked) > 0 and scores[:-1] == masked[:-1] and equal(scores[-1], masked[-1]) is not False


def makes_subnormal_weights(b: Rewriter, mask: Mask) -> bool:
    """Whether the mask is made from a number such as Swin's -100, of which the exponential is subnormal."""
    values = {mask.value}
    for _ in range(_MASK_DEPTH):
        arrays = (x for value in values if value.data_type == "float32" and (x := b.data(value)) is not None)
        if any(_SUBNORMAL[0] < x.min(initial=0) < _SUBNORMAL[1] for x in arrays):
            return True
        nodes = filter(None, (made_by(b, value, "add", "expand", "reshape", "where") for value in values))
        values = {x for node in nodes for x in node.inputs}
    return False


def additive(b: Rewriter, masks: list[Mask]) -> Value:
    """Combine masks, given innermost first, into one additive mask of rank 4."""
    total = None
    for mask in masks:
        value = mask.value
        if mask.fill is None:
            total = value if total is None else b.add(total, value)
        else:
            kept, fill = total or b.scalar(0, "float32"), b.scalar(mask.fill, "float32")
            total = b.where(value, *((kept, fill) if mask.keeps else (fill, kept)))
    assert total is not None
    shape = total.shape
    if len(masks[0].scores.shape) == 3:  # It has a batch, and no heads.
        shape = (*padded(shape, 3)[:1], 1, *padded(shape, 3)[1:])
    return b.shaped(total, padded(shape, 4))


def hides_nothing(b: Rewriter, mask: Mask) -> bool:
    """Whether the mask is a constant that adds zeros, as an exporter writes for an input without padding."""
    if mask.fill is not None:
        return False
    if (data := b.data(mask.value)) is not None:
        return not data.any()
    if _filled_with(b, mask.value) == 0:
        return True
    node = made_by(b, mask.value, "where")
    keeps = b.data(node.inputs[0]) if node else None
    return bool(node and keeps is not None and keeps.all() and number(b, node.inputs[1]) == 0)


def is_causal(b: Rewriter, mask: Mask, length: Size, total: Size) -> bool:
    """Whether the mask hides just the keys after each query, where the last query is at the last key."""
    value = unreshaped(b, mask.value, 2)
    if (expand := made_by(b, value, "expand")) and expand.inputs[0].shape[-2:] == value.shape[-2:]:
        value = unreshaped(b, expand.inputs[0], 2)
    if any(size != 1 for size in value.shape[:-2]) or value.shape[-2:] != (length, total):
        return False
    if (data := b.data(value)) is not None:
        seen = np.tri(data.shape[-2], data.shape[-1], data.shape[-1] - data.shape[-2], bool)
        if mask.fill is not None:
            return bool(np.all((data != 0) == (seen == mask.keeps)))
        return bool(np.all(np.where(seen, data == 0, data <= _ABSORBING)))
    if mask.fill is not None:
        return _is_lower_triangle(b, value, length, total) is mask.keeps
    if node := made_by(b, value, "where"):
        is_lower = _is_lower_triangle(b, node.inputs[0], length, total)
        seen_value, hidden = (_filled_with(b, x) for x in (node.inputs[1:] if is_lower else node.inputs[:0:-1]))
        return is_lower is not None and seen_value == 0 and hidden <= _ABSORBING
    node = made_by(b, value, "triangular")
    hides = node and node.options["upper"] and node.options["diagonal"] == total - length + 1
    return bool(node and hides and _filled_with(b, node.inputs[0]) <= _ABSORBING)


def _filled_with(b: Rewriter, value: Value) -> float:
    node = made_by(b, value, "expand")
    found = number(b, node.inputs[0] if node else value)
    return math.nan if found is None else found


def _is_lower_triangle(b: Rewriter, condition: Value, length: Size, total: Size) -> bool | None:
    """True for `key <= past + query`, False for its opposite, and None for anything else.

    The sizes are those of the scores. A condition that is broadcast to them may not distinguish every position.
    """
    node = made_by(b, condition, "lesser", "lesser_or_equal", "greater", "greater_or_equal")
    if node is None:
        return None
    low, high = node.inputs if node.op.startswith("lesser") else node.inputs[::-1]
    strict, past = int(not node.op.endswith("equal")), total - length
    for keys, queries, is_lower in ((low, high, True), (high, low, False)):
        starts = _counts_from(b, keys, (1, total)), _counts_from(b, queries, (length, 1))
        if starts[0] is not None and starts[1] is not None:
            return is_lower if starts[1] - starts[0] - (strict if is_lower else 1 - strict) == past else None
    return None


def _counts_from(b: Rewriter, value: Value, shape: tuple[Size, Size]) -> Size | None:
    """The first value of a `range` that lies along one of the last two axes."""
    if padded(value.shape, 2)[-2:] != shape or value.data_type not in ("int32", "int64"):
        return None
    node = made_by(b, unreshaped(b, value), "range")
    return node.options["start"] if node and node.options["delta"] == 1 and node.output.shape[0] in shape else None
