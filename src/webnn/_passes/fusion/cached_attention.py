"""Giving `cached_attention` the operators before it that its kernel can do too."""

from __future__ import annotations

from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Size
from ..driver import Replacement, Rewriter, on, sweep
from ..matching import made_by
from ..target import Target


def absorb_into_cached_attention(graph: Graph, target: Target) -> Graph:
    """Let `cached_attention` do the rotary embedding before it, and the split of a merged projection before that."""

    @on("cached_attention")
    def absorb(b: Rewriter, node: Node) -> Replacement:
        replacement = None
        for find in (_rotation, _packing):
            if changes := find(b, node):
                results = b.repeat(node, **changes)
                if target.accepts(b.nodes[-1]):
                    node, replacement = b.nodes[-1], results
        return replacement

    return sweep(graph, absorb)


def _rotation(b: Rewriter, node: Node) -> dict[str, Value | None]:
    """The new operands, if the query and the key are rotated by rows of two tables that start after the past."""
    q, k = (made_by(b, node.operands.get(name, node.output), "rotary_embedding") for name in ("query", "key"))
    if not q or not k or q.inputs[1:] != k.inputs[1:] or "cos" in node.operands:
        return {}
    cos, sin = (_table_of(b, rows, node.operands["past_key"].shape[2]) for rows in q.inputs[1:])
    fits = cos and sin and cos.shape == sin.shape
    return {"query": q.inputs[0], "key": k.inputs[0], "cos": cos, "sin": sin} if fits else {}


def _table_of(b: Rewriter, rows: Value, first: Size) -> Value | None:
    """The table that these are consecutive whole rows of, from the `first`."""
    node = made_by(b, rows, "slice")
    if node and (node.options["starts"], node.options["strides"]) == ((first, 0), (1, 1)):
        return node.inputs[0] if node.inputs[0].shape[1] == rows.shape[1] else None
    return None


def _packing(b: Rewriter, node: Node) -> dict[str, Value | None]:
    """The new operands, if the query, key and value are the three parts of one tensor."""
    query, key, value = (node.operands.get(name) for name in ("query", "key", "value"))
    split = made_by(b, node.inputs[0], "split")
    if not split or split.outputs != (query, key, value) or split.options["axis"] != 2 or len(split.output.shape) != 3:
        return {}
    return {"query": split.inputs[0], "key": None, "value": None}
