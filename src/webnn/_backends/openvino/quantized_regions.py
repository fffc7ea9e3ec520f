"""Rewrites that keep OpenVINO's low-precision transformations from the patterns which version 2026.5 gets wrong."""

from __future__ import annotations

from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import product
from ..._passes.driver import Replacement, Rewriter, first_of, map_operands, on, sweep
from ..._passes.folding import constant_like, evaluate_constants
from ..._passes.matching import made_by
from ..._passes.target import Target
from .precision import variable_values
from .rules import is_relaxed
from .weights import computed_constants, evaluator


def protect_quantized_regions(graph: Graph, target: Target) -> Graph:
    if not any(_starts_region(node, graph) for node in graph.nodes):
        return graph
    graph = sweep(graph, first_of(_fold_quantize, _round_before_concat))
    variable = variable_values(graph)
    activations = {
        node.output
        for node in graph.nodes
        if node.output.data_type == "float32" and node.operands.get("input", node.output) in variable
    }

    @on("average_pool2d", "concat", "gather", "reduce_sum")
    def fence(b: Rewriter, node: Node) -> Replacement:
        return _with_fence(b, node) if node.output in activations else None

    return _expand_terms(sweep(graph, fence))


def _starts_region(node: Node, graph: Graph) -> bool:
    """Whether it gives an activation a fixed encoding."""
    is_fixed = node.op == "dequantize_linear" and all(value in graph.constants for value in node.inputs[1:])
    return is_fixed and node.inputs[0] not in graph.constants


@on("quantize_linear")
def _fold_quantize(b: Rewriter, node: Node) -> Replacement:
    """Training leaves weights as floats that the graph quantizes. The other rewrites look for the bytes."""
    if not all(value in b.constants for value in node.inputs):
        return None
    return constant_like(b, evaluate_constants(b, node)[0], node.output)


def _expand_terms(graph: Graph) -> Graph:
    """Of a constant term that is still to be computed, it can apply the first channel to all of them."""
    known, evaluated = computed_constants(graph), evaluator()

    @on("add", "sub", "mul")
    def expand(b: Rewriter, node: Node) -> Replacement:
        if node.output in known or known.isdisjoint(node.inputs):
            return None
        return b.repeat(node, **map_operands(node, lambda x: evaluated(b, x) if x in known else x))

    return sweep(graph, expand)


@on("dequantize_linear")
def _round_before_concat(b: Rewriter, node: Node) -> Replacement:
    """OpenVINO would move the rounding there itself, and crashes on what some readers make of it."""
    quantize = made_by(b, node.inputs[0], "quantize_linear")
    if not quantize or not is_relaxed(quantize) or not _own_concat(b, quantize.inputs[0]):
        return None
    if any(product(x.inputs[1].shape) != 1 for x in (node, quantize)):
        return None

    def rounded(value: Value) -> Value:
        if concat := _own_concat(b, value):
            return b.repeat(concat, inputs=list(map(rounded, concat.inputs)))[0]
        return b.repeat(node, input=b.repeat(quantize, input=value)[0])[0]

    return rounded(quantize.inputs[0])


def _own_concat(b: Rewriter, value: Value) -> Node | None:
    return made_by(b, value, "concat") if b.readers(value) == 1 else None


def _with_fence(b: Rewriter, node: Node) -> Replacement:
    if node.op == "concat":  # It would move a later rounding onto operands that others read too.
        is_quantized = all(made_by(b, value, "dequantize_linear", "concat") for value in node.inputs)
        return None if is_quantized else _fenced(b, b.repeat(node)[0])
    if node.op == "average_pool2d":  # It would average the bytes, with 0 for the padding rather than their zero point.
        pad = made_by(b, node.inputs[0], "pad")
        return b.repeat(node, input=b.repeat(pad, input=_fenced(b, pad.inputs[0]))[0]) if pad else None
    # It misplaces a zero point in a sum, and the scales of a tensor's channels in a gather.
    return b.repeat(node, input=_fenced(b, node.inputs[0]))


def _fenced(b: Rewriter, x: Value) -> Value:
    """The same value, behind an operator that no transformation moves a dequantization through."""
    return b.where(b.is_nan(x), b.like(float("nan"), x), x)
