"""Simplification, which changes no result: common subexpressions, constant folding, and merged data movement."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .._graph.data_types import memory_key
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import Shape, Size
from .driver import Replacement, Rewriter, first_of, on, sweep
from .folding import fold
from .matching import made_by, only_made_by
from .target import Target

_COMPARED_BYTES = 64


def simplify(graph: Graph, target: Target) -> Graph:
    seen: dict[Hashable, Replacement] = {}

    def simplified(b: Rewriter, node: Node) -> Replacement:
        inputs = [_operand_key(b, value) for value in node.inputs]
        key = node.op, node.accuracy, *node.operands, *inputs, repr(node.options)
        if key in seen:
            return seen[key]
        replacement = fold(b, node, target) or _merge_movement(b, node)
        seen[key] = list(node.outputs) if replacement is None else replacement
        return replacement

    return sweep(graph, simplified)


def _operand_key(b: Rewriter, value: Value) -> Hashable:
    """Small constants are compared by their contents, and large ones by their memory."""
    if (data := b.data(value)) is None:
        return value
    contents = data.tobytes() if data.nbytes <= _COMPARED_BYTES else memory_key(data)
    return value.shape, value.data_type, contents


@on("reshape")
def merge_reshapes(b: Rewriter, node: Node) -> Replacement:
    inner = made_by(b, node.inputs[0], "reshape")
    if not inner and node.inputs[0].shape != node.output.shape:
        return None
    return b.shaped((inner or node).inputs[0], node.output.shape)


@on("transpose")
def merge_transposes(b: Rewriter, node: Node) -> Replacement:
    order = node.options["permutation"]
    if made_by(b, node.inputs[0], "transpose") or _moves_nothing(node.inputs[0], order):
        return transposed(b, node.inputs[0], order)
    return _transposed_once(b, node.inputs[0], order)


@on("expand", "pad", "split")
def drop_copies(b: Rewriter, node: Node) -> Replacement:
    """These only copy their input if they keep its shape."""
    return node.inputs[0] if [value.shape for value in node.outputs] == [node.inputs[0].shape] else None


_merge_movement = first_of(merge_reshapes, merge_transposes, drop_copies)


def transposed(b: Rewriter, value: Value, order: Any) -> Value:
    """Transpose a value, merging with a transpose before it. One that moves only axes of size 1 is a reshape."""
    if inner := made_by(b, value, "transpose"):
        value, order = inner.inputs[0], [inner.options["permutation"][axis] for axis in order]
    if _moves_nothing(value, order):
        return b.shaped(value, [value.shape[axis] for axis in order])
    return _transposed_once(b, value, order) or b.transpose(value, permutation=order)


def _transposed_once(b: Rewriter, value: Value, order: Any) -> Value | None:
    """Merge with a transpose before a reshape, if that only splits and joins axes, and one transpose is no slower."""
    reshape = made_by(b, value, "reshape")
    inner = reshape and only_made_by(b, reshape.inputs[0], "transpose")
    factors = _common_factors(inner.output.shape, value.shape) if inner and b.readers(value) <= 1 else None
    if not inner or factors is None or len(factors) > max(len(inner.output.shape), len(value.shape)):
        return None
    before = sorted(factors, key=lambda factor: inner.options["permutation"][factor.old_axis])
    after = sorted(factors, key=lambda factor: order.index(factor.new_axis))
    merged = [before.index(factor) for factor in after]
    if not is_quick_transpose([axis for axis in merged if before[axis].size != 1]):
        return None
    moved = transposed(b, b.shaped(inner.inputs[0], [factor.size for factor in before]), merged)
    return b.shaped(moved, [value.shape[axis] for axis in order])


def is_quick_transpose(order: Sequence[int]) -> bool:
    """Whether a transpose moves only one axis, or whole rows. Kernels move any other element by element."""
    rests = ([other for other in order if other != axis] for axis in order)
    return not order or order[-1] == max(order) or any(rest == sorted(rest) for rest in rests)


class _Factor(NamedTuple):
    """A part of an axis of one shape, which is also a part of an axis of another."""

    size: Size
    old_axis: int
    new_axis: int


def _common_factors(old: Shape, new: Shape) -> list[_Factor] | None:
    """The coarsest shape that reshapes to both by joining axes. It keeps the old one's axes of size 1."""
    if 0 in old or not new:
        return None
    factors, new_axis, wanted = [], 0, new[0]
    for old_axis, left in enumerate(old):
        while True:
            while wanted == 1 and left != 1 and new_axis + 1 < len(new):
                wanted = new[new_axis := new_axis + 1]
            size = next((x for x, y in ((left, wanted), (wanted, left)) if y // x * x == y), None)
            if size is None or (size == 1 and left != 1):
                return None
            factors.append(_Factor(size, old_axis, new_axis))
            left, wanted = left // size, wanted // size
            if left == 1:
                break
    return factors if wanted == 1 and all(size == 1 for size in new[new_axis + 1 :]) else None


def _moves_nothing(value: Value, order: Any) -> bool:
    moved = [axis for axis in order if value.shape[axis] != 1]
    return moved == sorted(moved)
