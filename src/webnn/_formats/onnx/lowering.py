"""From a WebNN graph to an ONNX model that the engine runs as the spec says."""

from __future__ import annotations

from ..._graph.nodes import Graph, Node, Value
from ..._passes.driver import Replacement, Rewriter, sweep, sweep_until_stable
from ..._passes.guards import guard
from .emitter import Emitter
from .rules import HALF, Lowering


def lower(e: Emitter, graph: Graph) -> list[Value]:
    """Emit a graph whose inputs the emitter knows. Returns the values that hold its outputs."""

    def rule_for(node: Node) -> Lowering | None:
        return e.rules.find(node.op, node.accuracy)

    def legalize(b: Rewriter, node: Node) -> Replacement:
        """Bring a node one step nearer to something that has a lowering rule."""
        lowering = rule_for(node)
        promotions = lowering.promotions if lowering else HALF
        if any(value.data_type in promotions for value in node.inputs):
            return b.retyped(node, promotions)
        return None if lowering and lowering.when(node) else b.decompose(node)

    graph = sweep_until_stable(graph, legalize)  # Before the guards, because decompositions need them too.
    if (guarded := sweep(graph, guard)) is not graph:
        graph = sweep_until_stable(guarded, legalize)
    e.constants.update(graph.constants)
    for node in graph.nodes:
        lowering = rule_for(node)
        assert lowering, f"{node.op} was not legalized"
        e.begin(node)
        names = lowering.emit(e, node)
        for value, name in zip(node.outputs, [names] if isinstance(names, str) else names, strict=True):
            e.define(value, name, boolean=lowering.boolean)
    return list(graph.outputs.values())
