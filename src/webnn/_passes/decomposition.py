"""A graph in the terms of the public API, for the reference back end and for files."""

from __future__ import annotations

import dataclasses

from .._graph.nodes import Graph, Node
from .._operators.definition import OPERATORS
from .driver import on, sweep_until_stable


def without_composites(graph: Graph) -> Graph:
    """Decompose every composite, and nothing else. The first node made from each takes over its run-time conditions."""
    composites = on(*(name for name, op in OPERATORS.items() if op.composite))
    decomposed = sweep_until_stable(graph, composites(lambda b, node: b.decompose(node)))
    if decomposed is graph:
        return graph
    seen: set[Node] = set()
    nodes = []
    for node in decomposed.nodes:
        if node.origin and node.origin not in seen:
            seen.add(node.origin)
            node = dataclasses.replace(node, conditions=node.origin.conditions)
        nodes.append(node)
    return dataclasses.replace(decomposed, nodes=nodes)
