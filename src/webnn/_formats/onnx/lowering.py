"""From a graph to ONNX nodes that compute what the spec says."""

from __future__ import annotations

from ..._graph.nodes import Graph, Value
from ..._passes.pipeline import legalize
from .emitter import Emitter


def lower(e: Emitter, graph: Graph) -> list[Value]:
    """Legalize and emit a graph whose inputs the emitter knows. Returns the values that hold its outputs."""
    graph = legalize(graph, e.target)
    e.constants.update(graph.constants)
    for node in graph.nodes:
        lowering = e.rules.find(node.op, node.accuracy)
        if lowering is None or not lowering.when(node):
            raise AssertionError(f"{node.op} has neither a lowering rule nor a decomposition")
        e.begin(node)
        names = lowering.emit(e, node)
        for value, name in zip(node.outputs, [names] if isinstance(names, str) else names, strict=True):
            e.define(value, name, boolean=lowering.boolean)
    return list(graph.outputs.values())
