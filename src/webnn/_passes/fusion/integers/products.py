"""Matrix products in which both sides are dequantized bytes."""

from __future__ import annotations

import numpy as np

from ...._graph.conditions import at_most
from ...._graph.nodes import Node, Value
from ...._graph.sizes import bounds, product
from ...._operators.composites.requantizing import BYTES
from ...driver import Replacement, Rewriter, Rule, on
from ...encoding import Encoding
from ...evaluation import constant_data
from ...matching import either_way, is_plain_product, made_by
from .operands import LONGEST_SUM, Operands, room_for_bias, whole_bias

_Factor = tuple[Value, Value, Value]  # Bytes, their scale and their zero point.


def multiply(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    """The product with a quantized result."""
    x = operands.find(b, node.inputs[0])
    if not x or not (weight := _right_factor(b, node, operands)):
        return None
    steps, bias = np.float32(x.encoding.scale) * b.constants[weight[1]], None
    if not result.takes_sums(steps):
        return None
    if "c" in node.operands:
        term = node.operands["c"]
        if not product(term.shape) == product(term.shape[-1:]) == node.output.shape[1]:
            return None
        whole, length = whole_bias(b, term, steps, may_round=False), weight[0].shape[0]
        if whole is None or not isinstance(length, int) or abs(whole).max() > room_for_bias(length):
            return None  # A float result is nearly as quick, and takes any bias.
        bias = b.array(whole.astype(np.int32))
    scale, zero = result.operands(b)
    left = x.as_type(b, result.data_type).operands(b)
    sums = b.quantized_matmul(*left, *weight, bias=bias, result_scale=scale, result_zero_point=zero)
    return _unless_empty(b, sums, left[0], weight[0], zero)


def float_product_rule(operands: Operands) -> Rule:
    @on("matmul", "gemm")
    def multiply_to_floats(b: Rewriter, node: Node) -> Replacement:
        x = operands.find(b, node.inputs[0])
        left = x.operands(b) if x else _dynamic_factor(b, node.inputs[0])
        if not left or not (right := _right_factor(b, node, operands)):
            return None
        result = _unless_empty(b, b.quantized_matmul(*left, *right), left[0], right[0], b.scalar(0, "float32"))
        return b.add(result, node.operands["c"]) if "c" in node.operands else result

    return multiply_to_floats


@on("add")
def absorb_bias(b: Rewriter, node: Node) -> Replacement:
    for sums, bias in either_way(node):
        inner = made_by(b, sums, "quantized_matmul")
        if not inner or sums.data_type != "float32" or "bias" in inner.operands or b.readers(sums) > 1:
            continue
        if bias.shape == sums.shape[-1:] and len(inner.operands["weight"].shape) == 2:
            return b.repeat_earlier(inner, bias=bias)
    return None


def _unless_empty(b: Rewriter, sums: Value, left: Value, right: Value, zero: Value) -> Value:
    """The kernels leave their result unwritten if the sums have no terms, which a dynamic size may allow."""
    lengths = left.shape[-1], right.shape[-2]
    if any(at_most(size, length) is True for length in lengths for size in (1, *sums.shape)):
        return sums
    return b.where(b.equal(b.size(lengths[0], "int32"), b.scalar(0, "int32")), zero, sums)


def _dynamic_factor(b: Rewriter, value: Value) -> _Factor | None:
    """Match bytes that are dequantized with one scale and zero point, which need not be constants."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in BYTES or value.data_type != "float32":
        return None
    data, scale, zero = node.inputs
    if product(scale.shape) != 1 or ((known := constant_data(b, scale)) is not None and not np.isfinite(known).all()):
        return None
    return data, b.shaped(scale, []), b.shaped(zero, [])


def _right_factor(b: Rewriter, node: Node, operands: Operands) -> _Factor | None:
    """The second operand as `matmul` takes it, with constant scales. None if the kernels cannot do the product."""
    options, value = node.options, node.inputs[1]
    if not is_plain_product(node):
        return None
    length, is_transposed = node.inputs[0].shape[-1], options.get("b_transpose")
    if bounds(length)[1] > LONGEST_SUM and (isinstance(length, int) or node.accuracy != "relaxed"):
        return None
    if len(value.shape) == 2 and (weight := operands.weight(b, value)):
        if not (parameters := weight.along(0 if is_transposed else 1)):
            return None
        data = weight.transposed(b, (1, 0) if is_transposed else (0, 1), operands.target).data
        return data, b.array(parameters[0]), b.array(parameters[1])
    if not (y := operands.find(b, value)):
        return None
    return b.transpose(y.data) if is_transposed else y.data, *y.encoding.operands(b)
