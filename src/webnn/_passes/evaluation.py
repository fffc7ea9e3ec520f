"""Computing a graph of constants with the NumPy kernels."""

from __future__ import annotations

from .._graph.data_types import Array, unpack
from .._graph.nodes import Graph
from .._graph.signature import evaluate_shape
from .folding import evaluate


def evaluate_graph(graph: Graph) -> list[Array]:
    """The outputs of a graph that has no inputs, composites or dynamic sizes."""
    arrays = {x: unpack(data, evaluate_shape(x.shape, {}), x.data_type) for x, data in graph.constants.items()}
    for node in graph.nodes:
        arrays.update(zip(node.outputs, evaluate(node, [arrays[x] for x in node.inputs]), strict=True))
    return [arrays[value] for value in graph.outputs.values()]
