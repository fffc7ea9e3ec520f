"""Products with the cache, in attention of a form that fusion does not know, such as one that caps its scores.

Only the two products are replaced. Between them the scores are in the padded order, as the model expects.
"""

from __future__ import annotations

from collections.abc import Callable

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, product
from ..._passes.driver import Rewriter
from ..._passes.matching import made_by
from .paged_cache import PagedCache


def product_with_cache(
    b: Rewriter, cache: PagedCache, node: Node, entry: Callable[[Value], int | None]
) -> Value | None:
    """Split a `matmul` with a key or a value into one with the past and one with the page. None for any other node.

    If `value` is a present, `entry(value)` writes it to the cache and gives its number. Otherwise it gives None.
    """

    def parts(value: Value) -> list[Value]:
        """If `value` is a present that was rearranged or scaled, the past and the page after the same steps."""
        if value.shape.count(cache.slots) != 1:
            return []
        if made_by(b, value, "concat"):
            return [] if (index := entry(value)) is None else cache.parts(index)
        step = made_by(b, value, "reshape", "expand", "transpose", "identity", "mul", "div")
        if not step or any(product(x.shape) != 1 for x in step.inputs[1:]) or not (inner := parts(step.inputs[0])):
            return []
        if step.op not in ("reshape", "expand"):
            return [b.repeat(step, **{next(iter(step.operands)): x})[0] for x in inner]
        if step.op == "reshape" and _before(value, cache.slots) != _before(step.inputs[0], cache.slots):
            return []
        shapes = ([part if size == cache.slots else size for size in value.shape] for part in cache.part_sizes)
        return list(map(getattr(b, step.op), inner, shapes))

    if node.op != "matmul" or cache.slots not in node.inputs[1].shape[-2:] or not (found := parts(node.inputs[1])):
        return None
    (left, right), axis = node.inputs, len(node.output.shape) - 1
    if left.data_type != "float32":
        return None
    if right.shape[-1] == cache.slots:
        return cache.in_padded_order(b.concat([b.matmul(left, keys) for keys in found], axis))
    weights = b.where(cache.filled(), cache.by_slot(left), b.like(0, left))
    return b.add(*map(b.matmul, b.split(weights, cache.part_sizes, axis=len(left.shape) - 1), found))


def _before(value: Value, size: Size) -> Size:
    return product(value.shape[: value.shape.index(size)])
