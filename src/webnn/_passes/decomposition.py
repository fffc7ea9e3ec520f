"""Replacing composites by their decompositions."""

from __future__ import annotations

import dataclasses

from .._graph.nodes import Graph, Node
from .._operators.definition import OPERATORS
from .driver import on, sweep_until_stable
from .target import Support, Target

# Every operator of the public API, without limits. A saved graph holds these, and each has a NumPy kernel.
PUBLIC_OPERATORS = Target("reference", {name: Support() for name, op in OPERATORS.items() if not op.composite})


def decompose_composites(graph: Graph, target: Target) -> Graph:
    """Decompose the composites and extensions that the target lacks, so that later passes see what they are made of."""
    if all(OPERATORS[node.op].in_spec or target.accepts(node) for node in graph.nodes):
        return graph
    composites = on(*(name for name, op in OPERATORS.items() if op.composite or not (op.in_spec or target.has(name))))
    return sweep_until_stable(graph, composites(lambda b, node: None if target.accepts(node) else b.decompose(node)))


def without_composites(graph: Graph) -> Graph:
    """Decompose every composite, and nothing else. The first node made from each takes over its run-time conditions."""
    decomposed = decompose_composites(graph, PUBLIC_OPERATORS)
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
