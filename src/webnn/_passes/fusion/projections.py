"""Merging the quantized products that read one input, such as the query, key and value, into one and a split."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._graph.nodes import Graph, Node, Value
from ..driver import Replacement, Rewriter, sweep


def merge_projections(graph: Graph) -> Graph:
    readers = collections.Counter(value for node in graph.nodes for value in node.inputs)
    groups: dict[Hashable, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        if node.op == "_blockwise_matmul" and all(x in graph.constants and readers[x] == 1 for x in node.inputs[1:]):
            groups[node.inputs[0], *node.operands, repr(node.options)].append(node)
    group_of = {node.output: group for group in groups.values() if len(group) > 1 for node in group}
    parts: dict[Value, Any] = {}

    def merge(b: Rewriter, node: Node) -> Replacement:
        if (group := group_of.get(node.output)) and node.output not in parts:
            first, *names = node.operands
            joined = (np.concatenate([b.constants[x.operands[name]] for x in group]) for name in names)
            operands = {first: node.inputs[0]} | {name: b.array(x) for name, x in zip(names, joined, strict=True)}
            widths: Any = [x.output.shape[-1] for x in group]
            output = Value((*node.output.shape[:-1], sum(widths)), node.output.data_type)
            (whole,) = b.fused(node.op, operands, node.options, output)
            parts.update(
                zip((x.output for x in group), b.split(whole, widths, axis=len(output.shape) - 1), strict=True)
            )
        return parts.get(node.output)

    return sweep(graph, merge) if group_of else graph
