"""Keeping OpenVINO from fusing operators, or from moving one through another, where it would do so wrongly."""

from __future__ import annotations

from ..._graph.data_types import FLOATS
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import product
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter, map_operands, on, sweep
from ..._passes.target import Target
from .precision import variable_values

_BY_CHANNEL = "add", "sub", "mul", "div", "prelu", "batch_normalization", "quantize_linear"


def fenced(b: Rewriter, x: Value) -> Value:
    """The same value, behind an operator that is not fused, and that no dequantization is moved through."""
    return b.where(b.is_nan(x), b.like(float("nan"), x), x)


def fence_reductions(graph: Graph, target: Target) -> Graph:
    """Fused into a reduction of three axes, a divisor or a constant for each channel is read at the wrong place."""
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


def _varies_by_channel(node: Node, operand: Value) -> bool:
    """OpenVINO expands even one divisor to a factor for each channel."""
    return node.op == "div" or any(product(x.shape) != 1 for x in node.inputs if x is not operand)
