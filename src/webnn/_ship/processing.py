"""Putting the steps before and after a model in its graph. Each is a function that records them on a builder."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .._graph.data_types import Array
from .._graph.nodes import Graph, Value
from .._operators.builder import Builder
from .._passes.decomposition import without_composites
from .._passes.driver import map_operands
from .._passes.evaluation import evaluate_graph
from .._passes.specialization import dynamic_dimensions, specialize


def inline(b: Builder[Value], graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Record a graph's nodes on these inputs, which must have the shapes and types of its own. Returns its outputs."""
    given = {graph.inputs[name]: value for name, value in inputs.items()}
    b.constants.update(graph.constants)
    b.dimensions.update(dynamic_dimensions(graph))
    for node in graph.nodes:
        b.record(node.reading(map_operands(node, lambda value: given.get(value, value))))
    return {name: given.get(value, value) for name, value in graph.outputs.items()}


def computed(steps: Callable[..., Value], *arrays: Array) -> Array:
    """The result of `steps(b, *values)` for these arrays, by the NumPy kernels."""
    b = Builder[Value]()
    return evaluate_graph(b.finish({}, {"result": steps(b, *map(b.array, arrays))}))[0]


def evaluated(graph: Graph, sizes: Mapping[str, int], feeds: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs of a graph at these sizes, by the NumPy kernels."""
    graph = without_composites(specialize(graph, sizes))
    constants = {**graph.constants, **{value: feeds[name] for name, value in graph.inputs.items()}}
    return dict(zip(graph.outputs, evaluate_graph(Graph({}, constants, graph.nodes, graph.outputs)), strict=True))
