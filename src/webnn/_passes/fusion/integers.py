"""Products and convolutions in which both sides are dequantized 8-bit integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.data_types import Array
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.sizes import product
from ..driver import Replacement, Rewriter, Rule, on
from ..matching import made_by, never_empty, number
from ..target import Target
from .products import as_product

LONGEST_SUM = 2**31 // 255**2  # This many products of two bytes fit in int32.


def integer_rules(target: Target) -> list[tuple[str, Rule]]:
    """Each rule, with the operator that it makes."""
    return [
        ("integer_matmul", fuse_integer_matmul),
        ("integer_matmul", drop_round_trip),
        ("integer_conv2d", fuse_integer_convolution),
    ]


@on("matmul", "gemm")
def fuse_integer_matmul(b: Rewriter, node: Node) -> Replacement:
    found = as_product(b, node)
    x = found and _activations(b, found.input)
    weight = found and x and _weights(b, found.weight, 0 if found.is_transposed else 1)
    if not found or not x or not weight:
        return None
    numbers, scales, zeros = weight
    matrix = b.array(numbers.T if found.is_transposed else numbers)
    result = b.cast(b.integer_matmul(x[0], matrix, x[2], b.array(zeros)), "float32")
    if number(b, x[1]) != 1 or (scales != 1).any():
        result = b.mul(result, b.mul(x[1], b.array(scales)))
    return found.finished(b, result)


@on("cast")
def drop_round_trip(b: Rewriter, node: Node) -> Replacement:
    """Keep in int32 an integer product that went through float32 only because WebNN has no other way to write it."""
    inner = made_by(b, node.inputs[0], "cast")
    if inner and node.output.data_type == "int32" and made_by(b, inner.inputs[0], "integer_matmul"):
        return inner.inputs[0] if inner.output.data_type == "float32" else None
    return None


@on("quantize_linear")
def fuse_integer_convolution(b: Rewriter, node: Node) -> Replacement:
    """`integer_conv2d` gives bytes, so the result must be quantized too. A `relu` between becomes a clamp."""
    source, scale, zero = node.inputs
    relu = made_by(b, source, "relu")
    conv = made_by(b, relu.inputs[0] if relu else source, "conv2d")
    x = conv and _activations(b, conv.inputs[0])
    if not conv or not x or not never_empty(conv.inputs[0].shape) or b.readers(conv.output) > 1:
        return None
    weight = _weights(b, conv.inputs[1], conv.options["filter_layout"].index("o"))
    steps = number(b, x[1]) or 0, number(b, scale) or 0
    if not weight or zero.data_type != x[0].data_type or not all(0 < step < np.inf for step in steps):
        return None
    numbers, scales, zeros = weight
    if number(b, zero) is None or (zeros != zeros.flat[0]).any() or not (scales > 0).all():
        return None
    bias = None
    if "bias" in conv.operands:
        if (whole := _whole_bias(b, conv.operands["bias"], scales * np.float32(steps[0]))) is None:
            return None
        bias = b.array(whole)
    operands: list[Any] = [*x, *map(b.array, (numbers, scales, zeros.flat[0])), b.shaped(scale, []), b.shaped(zero, [])]
    result = b.integer_conv2d(*operands, bias=bias, **conv.options)
    floor: Any = number(b, zero)
    return b.clamp(result, min_value=floor) if relu and floor > np.iinfo(zero.data_type).min else result


def _activations(b: Rewriter, value: Value) -> list[Value] | None:
    """Match bytes that are dequantized with one scale and zero point. Returns those three."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in ("uint8", "int8") or product(node.inputs[1].shape) != 1:
        return None
    if value.data_type != "float32":
        return None
    return [node.inputs[0], *(b.shaped(x, []) for x in node.inputs[1:])]


def _weights(b: Rewriter, value: Value, axis: int) -> tuple[Array, Array, Array] | None:
    """Match dequantized constant bytes, with a scale and a zero point for the tensor or for each position on `axis`."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in ("uint8", "int8") or not is_static(value.shape):
        return None
    numbers, scales, zeros = map(b.data, node.inputs)
    if numbers is None or scales is None or zeros is None or numbers.size > LONGEST_SUM * numbers.shape[axis]:
        return None
    if not np.isfinite(scales).all():  # Applied after the sum, it would give an infinity where there is a NaN.
        return None
    if scales.size != 1 and not scales.size == scales.shape[axis] == numbers.shape[axis]:
        return None
    scales, zeros = (x.reshape(-1 if x.size > 1 else ()) for x in (scales, zeros))
    return numbers, scales, zeros


def _whole_bias(b: Rewriter, bias: Value, steps: Array) -> Array | None:
    """The int32 form of a bias, if it is dequantized with the same scales as the sums that it is added to."""
    node = made_by(b, bias, "dequantize_linear")
    numbers, scales, zeros = map(b.data, node.inputs) if node else (None, None, None)
    if numbers is None or scales is None or zeros is None or numbers.dtype != np.int32 or zeros.any():
        return None
    fits = scales.size in (1, numbers.size) and np.allclose(scales, steps, rtol=2e-7, atol=0)
    return numbers if fits and np.abs(numbers.astype(np.int64)).max() < 2**30 else None
