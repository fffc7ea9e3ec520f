"""The int32 sums of a dynamically quantized model, each of which would otherwise go to ONNX Runtime and back.

The model only casts them to float32. So they are summed in float32, as OpenVINO does when it reads such a model itself.
"""

from __future__ import annotations

import numpy as np

from ..._graph.nodes import Graph, Node, Value
from ..._operators.composites.requantizing import BYTES
from ..._operators.definition import OPERATORS
from ..._operators.recorder import padded
from ..._passes.driver import Replacement, Rewriter, on, sweep
from ..._passes.fusion.integers import fuse_integer_operators
from ..._passes.matching import made_by
from ..._passes.target import Target
from ..ort.lowering import target_for as onnxruntime_target
from .rules import is_relaxed


def sum_in_floats(graph: Graph, target: Target) -> Graph:
    """The importer cuts a long sum into pieces, which the fusion for ONNX Runtime joins again."""
    return sweep(fuse_integer_operators(graph, onnxruntime_target("cpu")), _cast_of_sums)


@on("cast")
def _cast_of_sums(b: Rewriter, node: Node) -> Replacement:
    is_match = is_relaxed(node) and (node.inputs[0].data_type, node.output.data_type) == ("int32", "float32")
    return _as_floats(b, node.inputs[0]) if is_match else None


def _as_floats(b: Rewriter, value: Value) -> Value | None:
    """The value in float32, if it is a sum of products of bytes."""
    if (node := b.producer(value)) is None:
        return None
    if node.op == "cast":
        source = node.inputs[0]
        product = made_by(b, _unmoved(b, source), "matmul", "conv2d")
        is_match = product and source.data_type == "float32" and all(_is_centred(b, x) for x in product.inputs)
        return source if is_match else None
    if node.op in ("integer_matmul", "integer_conv"):
        input, weight, zero_point, weight_zero_point = node.inputs
        left, right = _centred(b, input, zero_point), _centred(b, weight, weight_zero_point)
        if node.op == "integer_matmul":
            return b.matmul(left, right)
        return (b.conv2d if len(input.shape) == 4 else b.conv3d)(left, right, **node.options)
    if node.op not in ("add", "reshape", "transpose"):
        return None
    operands = {name: _as_floats(b, x) for name, x in node.operands.items()}
    return b.repeat(node, **operands)[0] if all(operands.values()) else None


def _unmoved(b: Rewriter, value: Value) -> Value:
    while (node := b.producer(value)) and OPERATORS[node.op].moves and "input" in node.operands:
        value = node.operands["input"]
    return value


def _is_centred(b: Rewriter, value: Value) -> bool:
    """Whether it is bytes less their zero point."""
    node = made_by(b, _unmoved(b, value), "dequantize_linear")
    scales = b.data(node.inputs[1]) if node and node.inputs[0].data_type in BYTES else None
    return scales is not None and bool((scales == 1).all())


def _centred(b: Rewriter, value: Value, zero_point: Value) -> Value:
    """Bytes less their zero point, as floats."""
    shape = padded(zero_point.shape, len(value.shape))
    return b.dequantize_linear(value, b.array(np.ones(np.array(shape, int), np.float32)), b.shaped(zero_point, shape))
