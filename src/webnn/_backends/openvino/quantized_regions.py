"""Rewrites that keep OpenVINO's low-precision transformations from the patterns which version 2026.5 gets wrong."""

from __future__ import annotations

from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import product
from ..._passes.driver import Replacement, Rewriter, first_of, on, sweep
from ..._passes.matching import made_by
from ..._passes.target import Target
from .rules import is_relaxed


def protect_quantized_regions(graph: Graph, target: Target) -> Graph:
    if not any(node.op == "dequantize_linear" and node.inputs[0] not in graph.constants for node in graph.nodes):
        return graph
    variable = set(graph.inputs.values())
    for node in graph.nodes:
        if not variable.isdisjoint(node.inputs):
            variable.update(node.outputs)
    # It misplaces a zero point in a sum, and the scales of a tensor's channels in a gather.
    readers = (node for node in graph.nodes if node.op in ("gather", "reduce_sum") and node.inputs[0] in variable)
    fenced = {node.output for node in readers if node.output.data_type == "float32"}

    @on("gather", "reduce_sum")
    def read_floats(b: Rewriter, node: Node) -> Replacement:
        return b.repeat(node, input=_fenced(b, node.inputs[0])) if node.output in fenced else None

    return sweep(graph, first_of(_round_before_concat, _pad_in_floats, read_floats))


@on("dequantize_linear")
def _round_before_concat(b: Rewriter, node: Node) -> Replacement:
    """OpenVINO would move the rounding there itself, and crashes on what some readers make of it."""
    quantize = made_by(b, node.inputs[0], "quantize_linear")
    if not quantize or not is_relaxed(quantize) or not made_by(b, quantize.inputs[0], "concat"):
        return None
    if any(product(x.inputs[1].shape) != 1 for x in (node, quantize)):
        return None

    def rounded(value: Value) -> Value:
        if concat := made_by(b, value, "concat"):
            return b.repeat(concat, inputs=list(map(rounded, concat.inputs)))[0]
        return b.repeat(node, input=b.repeat(quantize, input=value)[0])[0]

    return rounded(quantize.inputs[0])


@on("average_pool2d")
def _pad_in_floats(b: Rewriter, node: Node) -> Replacement:
    """It would average the bytes, with 0 for the padding rather than their zero point."""
    pad = made_by(b, node.inputs[0], "pad")
    return b.repeat(node, input=b.repeat(pad, input=_fenced(b, pad.inputs[0]))[0]) if pad else None


def _fenced(b: Rewriter, x: Value) -> Value:
    """The same value, behind an operator that no transformation moves a dequantization through."""
    return b.where(b.is_nan(x), b.like(float("nan"), x), x)
