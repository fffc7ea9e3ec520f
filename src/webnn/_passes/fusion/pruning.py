"""Computing only the rows that are used, as when a classifier reads one token of a transformer's last layer."""

from __future__ import annotations

from ..._graph.nodes import Graph, Node, Value, reader_counts
from ..._graph.sizes import Size
from ..._operators.definition import OPERATORS
from ..driver import Replacement, Rewriter, sweep
from ..target import Target
from .products import PRODUCTS

_COSTLY = frozenset(("matmul", *PRODUCTS))
_BY_ROW = _COSTLY | {"rms_normalization", "layer_normalization", "attention"}


def prune_rows(graph: Graph, target: Target) -> Graph:
    for node in graph.nodes:
        if (row := _row_taken(graph, node)) is not None and (region := _region(graph, node)):
            return _pruned(graph, node, region, row)
    return graph


def _row_taken(graph: Graph, node: Node) -> Size | None:
    """The row that the node takes of [batch, rows, features], if it takes just one."""
    if node.op not in ("gather", "slice") or len(shape := node.inputs[0].shape) != 3 or shape[1] == 1:
        return None
    if node.op == "slice":
        return (
            node.options["starts"][1]
            if node.options["sizes"] == (shape[0], 1, shape[2]) and node.options["strides"] == (1, 1, 1)
            else None
        )
    index = graph.constants.get(node.inputs[1])
    if node.options["axis"] != 1 or index is None or index.size != 1:
        return None
    if not isinstance(shape[1], int):  # Only the first and the last row are the same ones at every length.
        return {0: 0, -1: shape[1] - 1}.get(index.item())  # The gather has checked that there is one.
    return int(min(max(index.item(), -shape[1]), shape[1] - 1)) % shape[1]


def _row_wise_inputs(node: Node) -> list[Value] | None:
    """The inputs whose rows map one to one to the output's, or None if the node mixes rows."""
    if len(node.outputs) != 1 or len(shape := node.output.shape) != 3:
        return None
    if OPERATORS[node.op].elementwise:
        with_rows = [x for x in node.inputs if len(x.shape) > 1 and x.shape[-2] != 1]
        return with_rows if all(x.shape == shape for x in with_rows) else None
    first, *others = node.inputs or [node.output]
    if node.op not in _BY_ROW or first.shape[:2] != shape[:2] or len(first.shape) != 3 or first in others:
        return None
    mixes = node.options.get("axes", (2,)) != (2,) or node.options.get("causal")
    masks = [x for name, x in node.operands.items() if name in ("mask", "blank") and x.shape[-2] != 1]
    return None if mixes else [first, *masks]


def _region(graph: Graph, selection: Node) -> list[Node]:
    """The nodes whose results are used only for that row, if any of them is costly."""
    other_readers = reader_counts(graph)  # The readers that may need other rows.
    other_readers[selection.inputs[0]] -= 1
    region = []
    for node in reversed(graph.nodes):
        if (
            not other_readers[node.output]
            and node is not selection
            and (row_wise := _row_wise_inputs(node)) is not None
        ):
            region.append(node)
            other_readers.subtract(row_wise)
    return region[::-1] if any(node.op in _COSTLY for node in region) else []


def _pruned(graph: Graph, selection: Node, region: list[Node], row: Size) -> Graph:
    """Replace the node that takes the row by a copy of the region that computes only that row."""

    def prune(b: Rewriter, candidate: Node) -> Replacement:
        if candidate is not selection:
            return None
        rows: dict[Value, Value] = {}
        for node in region:
            row_wise = _row_wise_inputs(node) or []
            with b.in_place_of(node):
                for value in row_wise:
                    if value not in rows:
                        rows[value] = b.narrowed(value, len(value.shape) - 2, row, 1)
            changes = {name: rows[value] for name, value in node.operands.items() if value in row_wise}
            rows[node.output] = b.repeat_earlier(node, **changes)
        return b.shaped(rows[selection.inputs[0]], selection.output.shape)

    return sweep(graph, prune)
