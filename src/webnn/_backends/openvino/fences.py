"""Keeping OpenVINO from fusing operators, or from moving one through another, where it would do so wrongly."""

from __future__ import annotations

from ..._graph.data_types import FLOATS
from ..._graph.nodes import Graph, Node, Value, variable_values
from ..._graph.sizes import product
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter, map_operands, on, sweep
from ..._passes.matching import is_pointwise
from ..._passes.target import Target

_TRANSPOSED = "conv_transpose2d", "conv_transpose3d"
_INCREASING = "clamp", "quantize_linear", "relu", "sigmoid", "tanh"
_BY_CHANNEL = "add", "sub", "mul", "div", "prelu", "batch_normalization", "quantize_linear"


def place_fences(graph: Graph, target: Target) -> Graph:
    return _fence_gathers(_fence_reductions(_fence_max_pooling(_fence_convolutions(graph))))


def fenced(b: Rewriter, x: Value) -> Value:
    """An optimization barrier: OpenVINO neither fuses this identity nor moves a dequantization through it."""
    return b.where(b.is_nan(x), b.like(float("nan"), x), x)


def _fence_convolutions(graph: Graph) -> Graph:
    """OpenVINO merges a pad of zeros wrongly into a transposed convolution's padding.

    It also moves the strides of a 1 by 1 filter up through pointwise operators, and fails at a pad or a split.
    """
    padded, cut, exposed = set[Value](), set[Value](), set[Value]()
    for node in graph.nodes:
        if node.op == "pad" or (node.op in ("reshape", "transpose") and node.inputs[0] in padded):
            padded.add(node.output)
        pointwise = node.op == "conv2d" and is_pointwise(node)
        follows = (pointwise or OPERATORS[node.op].elementwise) and not cut.isdisjoint(node.inputs)
        if follows or node.op in ("slice", "split") or node.output in padded:
            cut.update(node.outputs)
        is_strided = pointwise and max(node.options["strides"]) > 1
        if (is_strided and node.inputs[0] in cut) or (node.op in _TRANSPOSED and node.inputs[0] in padded):
            exposed.add(node.output)

    @on("conv2d", *_TRANSPOSED)
    def fence(b: Rewriter, node: Node) -> Replacement:
        return b.repeat(node, input=fenced(b, node.inputs[0])) if node.output in exposed else None

    return sweep(graph, fence)


def _fence_max_pooling(graph: Graph) -> Graph:
    """OpenVINO moves an activation from after a max pooling to before it, even one such as GELU that dips."""
    exposed = set[Value]()
    for node in reversed(graph.nodes):
        if OPERATORS[node.op].elementwise and (node.op not in _INCREASING or node.output in exposed):
            exposed.update(value for value in node.inputs if value.data_type in FLOATS)

    @on("max_pool2d")
    def fence(b: Rewriter, node: Node) -> Replacement:
        return fenced(b, b.repeat(node)[0]) if node.output in exposed else None

    return sweep(graph, fence)


def _fence_reductions(graph: Graph) -> Graph:
    """OpenVINO misreads a divisor, or a constant for each channel, that it has fused into a reduction of three axes."""
    variable, reduced, positions = variable_values(graph), set[Value](), dict[Value, int]()
    for node in graph.nodes:
        changing = [x for x in node.inputs if x in variable]
        follows = len(changing) == 1 and changing[0] in reduced
        if follows and node.op in _BY_CHANNEL and _varies_by_channel(node, changing[0]):
            positions[node.output] = node.inputs.index(changing[0])
        elif node.op.startswith("reduce_") or (follows and (OPERATORS[node.op].elementwise or node.op == "reshape")):
            reduced.update(x for x in node.outputs if x.data_type in FLOATS)

    @on(*_BY_CHANNEL)
    def fence(b: Rewriter, node: Node) -> Replacement:
        if node.output not in positions:
            return None
        operand = node.inputs[positions[node.output]]
        return b.repeat(node, **map_operands(node, lambda x: fenced(b, x) if x is operand else x))

    return sweep(graph, fence)


def _fence_gathers(graph: Graph) -> Graph:
    """OpenVINO drops a slice from 0 before `gather_elements`, which then fails or misreads negative indices.

    A reshape between the two prevents that. Its rank must differ from the slice's, or it could cancel other reshapes.
    """
    ranks: dict[Value, int] = {}  # The rank of the slice that each value may be a mere copy of.
    for node in graph.nodes:
        if node.op == "slice":
            ranks[node.output] = len(node.output.shape)
        elif node.op in ("reshape", "transpose", "expand") or OPERATORS[node.op].elementwise:
            ranks.update((node.output, ranks[x]) for x in node.inputs if x in ranks)
    exposed = {x.output: ranks[x.inputs[0]] for x in graph.nodes if x.op == "gather_elements" and x.inputs[0] in ranks}

    @on("gather_elements")
    def fence(b: Rewriter, node: Node) -> Replacement:
        if node.output not in exposed:
            return None
        added = 1 + (exposed[node.output] == len(node.output.shape) + 1)
        input, indices = (b.reshape(x, (1,) * added + x.shape) for x in node.inputs)
        return b.reshape(b.gather_elements(input, indices, axis=node.options["axis"] + added), node.output.shape)

    return sweep(graph, fence)


def _varies_by_channel(node: Node, operand: Value) -> bool:
    """OpenVINO expands even one divisor to a factor for each channel."""
    is_divided = node.op == "div" and node.inputs[0] is operand
    return is_divided or any(product(x.shape) != 1 for x in node.inputs if x is not operand)
