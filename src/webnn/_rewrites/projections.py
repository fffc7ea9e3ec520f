"""Merging the products that read one input, such as the query, key and value, into one product and a split."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._graph.nodes import Graph, Node, Value
from .driver import Replacement, Rewriter, sweep

# For each kind of product, the axis of its constants that runs along its outputs.
_OUTPUT_AXES = {"_blockwise_matmul": 0, "_linear": 0, "matmul": 1}


def merge_projections(graph: Graph, ops: tuple[str, ...]) -> Graph:
    readers = collections.Counter(value for node in graph.nodes for value in node.inputs)
    groups: dict[Hashable, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        fits = node.op in ops and (node.op != "matmul" or len(node.inputs[1].shape) == 2)
        if fits and all(x in graph.constants and readers[x] == 1 for x in node.inputs[1:]):
            groups[node.op, node.inputs[0], *node.operands, repr(node.options)].append(node)
    group_of = {node.output: group for group in groups.values() if len(group) > 1 for node in group}
    parts: dict[Value, Any] = {}

    def merge(b: Rewriter, node: Node) -> Replacement:
        if (group := group_of.get(node.output)) and node.output not in parts:
            first, *names = node.operands
            joined = (
                np.concatenate([b._constants[x.operands[name]] for x in group], _OUTPUT_AXES[node.op]) for name in names
            )
            operands = {first: node.inputs[0]} | {
                name: b.array(x)._value for name, x in zip(names, joined, strict=True)
            }
            widths: Any = [x.output.shape[-1] for x in group]
            output = Value((*node.output.shape[:-1], sum(widths)), node.output.data_type)
            (whole,) = b.fused(node.op, operands, node.options, output)
            parts.update(
                zip((x.output for x in group), b.split(whole, widths, axis=len(output.shape) - 1), strict=True)
            )
        return parts.get(node.output)

    return sweep(graph, merge) if group_of else graph
