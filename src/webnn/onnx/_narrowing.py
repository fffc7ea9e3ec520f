"""Compiling a partition without the outputs that nobody asks for, such as the weights of each attention."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Set

from .._backends.base import Backend
from .._forking import new_lock
from .._graph.nodes import Graph, live_nodes
from .._runtime.executable import Executable


class Narrowing:
    """The first run decides whether to narrow, and the first that needs more goes back to the whole, for good."""

    def __init__(self, graph: Graph, backend: Backend, part: bool) -> None:
        self._graph, self._backend, self._lock = graph, backend, new_lock()
        self.latest = Executable("InferenceSession", graph, backend, part=part)
        self._dropped: frozenset[Hashable] | None = None

    def executable(self, needed: Set[Hashable] | None) -> Executable:
        """One that has these outputs, or with None all of them."""
        with self._lock:
            if self._dropped is None:
                narrow = self._graph if needed is None else _narrowed(self._graph, needed)
                if narrow is not self._graph:
                    self.latest = Executable("run", narrow, self._backend, part=True)
                self._dropped = frozenset(self._graph.outputs.values()).difference(narrow.outputs.values())
            elif self._dropped and (needed is None or not self._dropped.isdisjoint(needed)):
                self.latest, self._dropped = Executable("run", self._graph, self._backend, part=True), frozenset()
            return self.latest


def _narrowed(graph: Graph, needed: Set[Hashable]) -> Graph:
    """The graph itself, unless less would save a product, or free a softmax to be fused."""
    outputs = {name: value for name, value in graph.outputs.items() if value in needed}
    if not outputs or len(outputs) == len(graph.outputs):
        return graph
    nodes, used = live_nodes(graph.nodes, outputs.values())
    dead = set(graph.nodes).difference(nodes)
    exposed = {*(value for node in dead for value in node.inputs), *graph.outputs.values()}.difference(outputs.values())
    saves = any(node.op in ("matmul", "gemm", "conv2d", "blockwise_matmul", "group_query_attention") for node in dead)
    if not saves and not any(node.op == "softmax" and _reaches(graph, node.output, exposed) for node in nodes):
        return graph
    constants = {value: data for value, data in graph.constants.items() if value in used}
    return dataclasses.replace(graph, constants=constants, nodes=nodes, outputs=outputs)


def _reaches(graph: Graph, value: Hashable, targets: Set[Hashable]) -> bool:
    """Whether it, or a reshape of it, is one of the targets."""
    reshapes = (node.output for node in graph.nodes if node.op == "reshape" and node.inputs[0] is value)
    return value in targets or any(_reaches(graph, x, targets) for x in reshapes)
