"""Simplification, which changes no result: common subexpressions, constant folding, and merged data movement."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .._graph.data_types import memory_key
from .._graph.nodes import Graph, Node, Value
from .driver import Replacement, Rewriter, first_of, on, sweep
from .folding import fold
from .matching import made_by
from .target import Target

_COMPARED_BYTES = 64


def simplify(graph: Graph, target: Target) -> Graph:
    seen: dict[Hashable, Replacement] = {}

    def simplified(b: Rewriter, node: Node) -> Replacement:
        inputs = [_identity(b, value) for value in node.inputs]
        key = node.op, node.accuracy, *node.operands, *inputs, repr(node.options)
        if key in seen:
            return seen[key]
        replacement = fold(b, node, target) or _merge_movement(b, node)
        seen[key] = list(node.outputs) if replacement is None else replacement
        return replacement

    return sweep(graph, simplified)


def _identity(b: Rewriter, value: Value) -> Hashable:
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
    return None


_merge_movement = first_of(merge_reshapes, merge_transposes)


def transposed(b: Rewriter, value: Value, order: Any) -> Value:
    if inner := made_by(b, value, "transpose"):
        value, order = inner.inputs[0], [inner.options["permutation"][axis] for axis in order]
    if _moves_nothing(value, order):
        return b.shaped(value, [value.shape[axis] for axis in order])
    return b.transpose(value, permutation=order)


def _moves_nothing(value: Value, order: Any) -> bool:
    moved = [axis for axis in order if value.shape[axis] != 1]
    return moved == sorted(moved)
