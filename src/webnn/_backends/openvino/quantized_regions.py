"""Rewrites that keep OpenVINO's low-precision transformations from the patterns which version 2026.5 gets wrong."""

from __future__ import annotations

import collections

from ..._graph.nodes import Graph, Node, Value, variable_values
from ..._passes.driver import Replacement, Rewriter, first_of, map_operands, on, sweep
from ..._passes.evaluation import computed_constants, constant_like, evaluate_constants, evaluator
from ..._passes.matching import made_by, number
from ..._passes.target import Target
from .fences import fenced


def protect_quantized_regions(graph: Graph, target: Target) -> Graph:
    if not any(_starts_region(node, graph) for node in graph.nodes):
        return graph
    graph = sweep(graph, first_of(_fold_quantize, _fence_scaling_of_concat, _fence_negation))
    variable = variable_values(graph)
    activations = {
        node.output
        for node in graph.nodes
        if node.output.data_type == "float32" and node.operands.get("input", node.output) in variable
    }
    roundings = collections.defaultdict[Value, list[Node]](list)
    for node in graph.nodes:
        if node.op == "quantize_linear":
            roundings[node.inputs[0]].append(node)

    @on("average_pool2d", "concat", "conv2d", "gather", "reduce_log_sum", "reduce_sum")
    def fence(b: Rewriter, node: Node) -> Replacement:
        if node.output not in activations:
            return None
        return _concat_in_floats(b, node, roundings[node.output]) if node.op == "concat" else _with_fence(b, node)

    return _fold_terms(sweep(graph, fence))


def _starts_region(node: Node, graph: Graph) -> bool:
    """Whether it gives an activation a fixed encoding."""
    is_fixed = node.op == "dequantize_linear" and all(value in graph.constants for value in node.inputs[1:])
    return is_fixed and node.inputs[0] not in graph.constants


@on("quantize_linear")
def _fold_quantize(b: Rewriter, node: Node) -> Replacement:
    """Quantization-aware training leaves weights as floats, but the other rewrites look for the bytes."""
    if not all(value in b.constants for value in node.inputs):
        return None
    return constant_like(b, evaluate_constants(b, node)[0], node.output)


def _fold_terms(graph: Graph) -> Graph:
    """Compute constant terms now. Otherwise OpenVINO can apply a term's first channel to all channels."""
    known, evaluated = computed_constants(graph), evaluator()

    @on("add", "sub", "mul")
    def expand(b: Rewriter, node: Node) -> Replacement:
        if node.output in known or known.isdisjoint(node.inputs):
            return None
        return b.repeat(node, **map_operands(node, lambda x: evaluated(b, x) if x in known else x))

    return sweep(graph, expand)


@on("add", "sub", "mul", "div", "batch_normalization")
def _fence_scaling_of_concat(b: Rewriter, node: Node) -> Replacement:
    """OpenVINO moves the rounding of a concat to its operands, and crashes if a scaling was merged into that."""

    def behind_fence(value: Value) -> Value:
        dequantize = made_by(b, value, "dequantize_linear")
        quantize = dequantize and made_by(b, dequantize.inputs[0], "quantize_linear")
        return fenced(b, value) if quantize and made_by(b, quantize.inputs[0], "concat") else value

    operands = map_operands(node, behind_fence)
    return None if operands == node.operands else b.repeat(node, **operands)


@on("quantize_linear")
def _fence_negation(b: Rewriter, node: Node) -> Replacement:
    """OpenVINO would merge a negative factor into the rounding, whose bounds are then the wrong way round."""
    inner = made_by(b, node.inputs[0], "mul", "div", "neg")
    factors = [data for value in inner.inputs if (data := b.data(value)) is not None] if inner else []
    is_negative = inner and (inner.op == "neg" or any((data < 0).any() for data in factors))
    return b.repeat(node, input=fenced(b, node.inputs[0])) if is_negative else None


def _concat_in_floats(b: Rewriter, node: Node, roundings: list[Node]) -> Replacement:
    """OpenVINO joins bytes correctly only along the channels, and in different encodings only if they are unsigned."""
    sources = [made_by(b, value, "dequantize_linear") for value in node.inputs]
    known = [source for source in sources if source]
    encodings = {tuple(number(b, value) for value in x.inputs[1:]) for x in (*known, *roundings)}
    if len(known) == len(sources) and not any(None in encoding for encoding in encodings):
        is_unsigned = all(x.operands["zero_point"].data_type == "uint8" for x in (*known, *roundings))
        if node.options["axis"] == 1 and (len(encodings) == 1 or is_unsigned):
            return None
    inputs = [fenced(b, value) if source else value for value, source in zip(node.inputs, sources, strict=True)]
    return fenced(b, b.repeat(node, inputs=inputs)[0])


def _with_fence(b: Rewriter, node: Node) -> Replacement:
    """Fence a node from the dequantization that OpenVINO would move through it."""
    if node.op == "conv2d":  # It scales a result that is not rounded for only one of its readers.
        return fenced(b, b.repeat(node)[0]) if b.readers(node.output) > 1 else None
    if node.op == "average_pool2d":  # It would average the bytes, with 0 for the padding rather than their zero point.
        pad = made_by(b, node.inputs[0], "pad")
        return b.repeat(node, input=b.repeat(pad, input=fenced(b, pad.inputs[0]))[0]) if pad else None
    # It misplaces a zero point in a sum, and the scales of a tensor's channels in a gather.
    return b.repeat(node, input=fenced(b, node.inputs[0]))
