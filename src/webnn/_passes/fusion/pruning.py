"""Computing only the rows that are used, as when a classifier reads one token of a transformer's last layer."""

from __future__ import annotations

import collections
import dataclasses

from ..._graph.nodes import Graph, Node, Value, live_nodes
from ..._graph.sizes import Size
from ..._operators.recorder import replaced
from ..driver import Rewriter, mapped

_ELEMENTWISE = frozenset("add sub mul div erf gelu relu sigmoid tanh _silu".split())
_BY_ROW = frozenset("matmul _linear _blockwise_matmul _rms_normalization layer_normalization _attention".split())
_WORTH_IT = frozenset("matmul _linear _blockwise_matmul".split())


def prune_rows(graph: Graph) -> Graph:
    for node in graph.nodes:
        if (row := _row_taken(graph, node)) is not None and (region := _region(graph, node)):
            return _pruned(graph, node, region, row)
    return graph


def _row_taken(graph: Graph, node: Node) -> Size | None:
    """For a node that takes one row, of [batch, rows, features]."""
    if node.op not in ("gather", "slice") or len(shape := node.inputs[0].shape) != 3 or shape[1] == 1:
        return None
    if node.op == "slice":
        return (
            node.options["starts"][1]
            if node.options["sizes"] == (shape[0], 1, shape[2]) and node.options["strides"] == (1, 1, 1)
            else None
        )
    index = graph.constants.get(node.inputs[1])
    if node.options["axis"] != 1 or index is None or index.size != 1 or not isinstance(shape[1], int):
        return None
    return int(min(max(index.item(), -shape[1]), shape[1] - 1)) % shape[1]


def _followed(node: Node) -> list[Value] | None:
    """The inputs whose rows are the node's, or None if it mixes rows."""
    if len(node.outputs) != 1 or len(shape := node.output.shape) != 3:
        return None
    if node.op in _ELEMENTWISE:
        tall = [x for x in node.inputs if len(x.shape) > 1 and x.shape[-2] != 1]
        return tall if all(x.shape == shape for x in tall) else None
    first, *others = node.inputs or [node.output]
    if node.op not in _BY_ROW or first.shape[:2] != shape[:2] or len(first.shape) != 3 or first in others:
        return None
    mixes = node.options.get("axes", (2,)) != (2,) or node.options.get("causal") or "mask" in node.operands
    return None if mixes else [first]


def _region(graph: Graph, taker: Node) -> list[Node]:
    """The nodes of which nothing but that row is used."""
    unmet = collections.Counter([*graph.outputs.values(), *(x for node in graph.nodes for x in node.inputs)])
    unmet[taker.inputs[0]] -= 1
    region = []
    for node in reversed(graph.nodes):
        if not unmet[node.output] and node is not taker and (followed := _followed(node)) is not None:
            region.append(node)
            unmet.subtract(followed)
    return region[::-1] if any(node.op in _WORTH_IT for node in region) else []


def _pruned(graph: Graph, taker: Node, region: list[Node], row: Size) -> Graph:
    b, rows = Rewriter(graph.constants), dict[Value, Value]()

    def cut(value: Value) -> Value:
        if value not in rows:
            rows[value] = b.slice(value, [0, row, 0], replaced(value.shape, 1, 1))
        return rows[value]

    for node in region:
        b.replacing, followed = node, _followed(node) or ()
        operands = mapped(node, lambda value: cut(value) if value in followed else value)  # noqa: B023
        options = (
            {**node.options, "lengths": (1, node.options["lengths"][1])} if node.op == "_attention" else node.options
        )
        output = Value(replaced(node.output.shape, 1, 1), node.output.data_type)
        rows[node.output] = b.fused(node.op, operands, options, output)[0]
    last = Node(
        "reshape", {"input": rows[taker.inputs[0]]}, {"new_shape": taker.output.shape}, taker.outputs, taker.label
    )
    at = graph.nodes.index(taker)
    nodes, _ = live_nodes([*graph.nodes[:at], *b.nodes, last, *graph.nodes[at + 1 :]], graph.outputs.values())
    return dataclasses.replace(graph, nodes=nodes)
