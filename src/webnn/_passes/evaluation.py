"""Computing constants while a graph compiles, with the NumPy kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._graph.data_types import FOUR_BIT, Array, pack, unpack
from .._graph.descriptor import is_static
from .._graph.nodes import Graph, Node, Value
from .._graph.signature import evaluate_shape
from .._kernels import KernelCall
from .._operators.definition import OPERATORS
from .driver import Rewriter, map_operands
from .matching import made_by

_MAX_DEPTH = 4
# What quantization-aware training does to a weight, a scale or a zero point.
_ON_WEIGHTS = "quantize_linear", "dequantize_linear", "cast", "expand", "reshape", "transpose", "mul"


def evaluate(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The results of one of the spec's operators at fixed sizes, given an array for each of `node.inputs`."""
    return KernelCall(node, {})(arrays)


def evaluate_constants(b: Rewriter, node: Node) -> list[Array]:
    """As `evaluate`, for a node that reads only constants."""
    return evaluate(node, [unpack(b.constants[x], evaluate_shape(x.shape, {}), x.data_type) for x in node.inputs])


def constant_like(b: Rewriter, array: Array, like: Value) -> Value:
    """A constant of unpacked elements, in the data type of another value."""
    return b.constant(pack(array, like.data_type), array.shape, like.data_type)


def evaluate_graph(graph: Graph) -> list[Array]:
    """The outputs of a graph that has no inputs, composites or dynamic sizes."""
    arrays = {x: unpack(data, evaluate_shape(x.shape, {}), x.data_type) for x, data in graph.constants.items()}
    for node in graph.nodes:
        arrays.update(zip(node.outputs, evaluate(node, [arrays[x] for x in node.inputs]), strict=True))
    return [arrays[value] for value in graph.outputs.values()]


def constant_data(b: Rewriter, value: Value, depth: int = 0) -> Array | None:
    """The elements of a constant, or of a value that a few of the operators on weights compute from constants."""
    if value.data_type in FOUR_BIT or not is_static(value.shape):
        return None
    if (data := b.data(value)) is not None or depth > _MAX_DEPTH:
        return data
    node = made_by(b, value, *_ON_WEIGHTS)
    arrays = []
    for operand in node.inputs if node else ():
        if (array := constant_data(b, operand, depth + 1)) is None:
            return None
        arrays.append(array)
    return evaluate(node, arrays)[0] if node else None


def computed_constants(graph: Graph) -> set[Value]:
    """The results of nodes that read only constants, or other such results."""
    known = set(graph.constants)
    for node in graph.nodes:
        if OPERATORS[node.op].in_spec and known.issuperset(node.inputs) and not any(node.dynamic_sizes()):
            known.update(node.outputs)
    return known.difference(graph.constants)


def evaluator() -> Callable[[Rewriter, Value], Value]:
    """A function that turns any of the `computed_constants` into a constant. It computes each only once."""
    found: dict[Value, Value] = {}

    def evaluated(b: Rewriter, value: Value) -> Value:
        if value not in found and (node := b.producer(value)):
            results = evaluate_constants(b, node.reading(map_operands(node, lambda x: evaluated(b, x))))
            found.update((old, constant_like(b, new, old)) for old, new in zip(node.outputs, results, strict=True))
        return found.get(value, value)

    return evaluated
