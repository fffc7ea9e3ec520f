"""Quantized activations in the forms from which other runtimes make their integer kernels. No value changes."""

from __future__ import annotations

import dataclasses

import numpy as np

from .._graph.nodes import Graph, Value
from .._passes.driver import Rewriter
from .._passes.target import Target
from .chromium.quantization import encoding


def with_layout_for_integers(graph: Graph, target: Target) -> Target:
    """Chromium convolves in integers only with channels last, so that is the layout if the limits name none."""
    signed = {x.output for x in graph.nodes if (found := encoding(x, graph.constants)) and found.data_type == "int8"}
    is_quantized = any(node.op == "conv2d" and node.inputs[0] in signed for node in graph.nodes)
    return dataclasses.replace(target, layout="nhwc") if is_quantized and target.layout is None else target


def with_unsigned_activations(graph: Graph) -> Graph:
    """Shift int8 activations to uint8. On x86, onnxruntime keeps those that have two readers out of its kernels.

    If all the zero points are 0, the graph is meant for an engine that needs just that, and stays as it is.
    """
    edges = {x: found for x in graph.nodes if (found := encoding(x, graph.constants)) and found.data_type == "int8"}
    made = {x.output: found for x, found in edges.items() if x.op == "quantize_linear" and x.accuracy == "relaxed"}
    if not any(found.zero_point for found in made.values()):
        return graph
    # Bytes can be shifted only if nothing but a conversion reads them, as its first operand.
    other_reads = (node.inputs[1:] if node in edges else node.inputs for node in graph.nodes)
    exposed = set(graph.outputs.values()).union(*other_reads)
    shifted = {value: Value(value.shape, "uint8") for value in made if value not in exposed}
    b = Rewriter(graph.constants)
    for node in graph.nodes:
        if node in edges and (node.output in shifted or node.inputs[0] in shifted):
            x, scale, _ = node.inputs
            zero_point = b.array(np.full((1,) * len(scale.shape), edges[node].zero_point + 128, np.uint8))
            operands = {"input": shifted.get(x, x), "scale": scale, "zero_point": zero_point}
            node = dataclasses.replace(node, operands=operands, outputs=(shifted.get(node.output, node.output),))
        b.record(node)
    return b.finish(graph.inputs, graph.outputs)
