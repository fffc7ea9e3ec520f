"""Merging the quantized products that read one input, such as the query, key and value, into one and a split."""

from __future__ import annotations

import collections
from collections.abc import Hashable

import numpy as np

from ..._graph.conditions import divides
from ..._graph.nodes import Graph, Node, Value, reader_counts
from ..._graph.sizes import product, total
from ..driver import Replacement, Rewriter, sweep
from ..target import Target


def merge_projections(graph: Graph, target: Target) -> Graph:
    """Products for which an imported model asks reduced precision stay apart: merging those only slows the build."""
    products = [x for x in graph.nodes if x.op == "blockwise_matmul" and (x.origin or not x.options["reduced"])]
    if not products:
        return graph
    readers, groups = reader_counts(graph), collections.defaultdict[Hashable, list[Node]](list)
    for node in products:
        input, *weights = node.inputs
        whole_bytes = divides(2, product(weights[-1].shape)) is True  # Else 4-bit zero points end mid-byte.
        if whole_bytes and all(x in graph.constants and readers[x] == 1 for x in weights):
            groups[input, *[(x.data_type, x.shape[1:]) for x in weights], node.options["reduced"]].append(node)
    group_of = {node.output: group for group in groups.values() if len(group) > 1 for node in group}
    parts: dict[Value, Value] = {}

    def merge(b: Rewriter, node: Node) -> Replacement:
        if (group := group_of.get(node.output)) and node.output not in parts:
            widths = [x.output.shape[-1] for x in group]
            stacked = {}
            for name, value in list(node.operands.items())[1:]:
                stored = np.concatenate([b.constants[x.operands[name]] for x in group])
                stacked[name] = b.constant(stored, (total(widths), *value.shape[1:]), value.data_type)
            (whole,) = b.repeat(node, **stacked)
            pieces = b.split(whole, widths, axis=len(whole.shape) - 1)
            parts.update(zip((x.output for x in group), pieces, strict=True))
        return parts.get(node.output)

    return sweep(graph, merge) if group_of else graph
