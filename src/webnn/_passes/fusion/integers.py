"""Products and convolutions in which both sides are dequantized 8-bit integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.data_types import Array
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.sizes import product
from ..driver import Replacement, Rewriter, on
from ..matching import made_by, never_empty, number
from .products import as_product

_LONGEST_SUM = 2**31 // 255**2  # Of products of bytes, in int32.
# Without VNNI, x86 adds two products of an unsigned and a signed byte in 16 bits, and saturates beyond this.
_SAFE_WEIGHT = 64


@on("matmul", "gemm")
def fuse_integer_matmul(b: Rewriter, node: Node) -> Replacement:
    found = as_product(b, node)
    x = found and _activations(b, found.input)
    weight = found and x and _weights(b, found.weight, 0 if found.is_transposed else 1, x[0])
    if not found or not x or not weight:
        return None
    numbers, scales, zeros = weight
    operands = {
        "input": x[0],
        "weight": b.array(numbers.T if found.is_transposed else numbers),
        "zero_point": x[2],
        "weight_zero_point": b.array(zeros),
    }
    output = Value((*found.input.shape[:-1], node.output.shape[-1]), "int32")
    result = b.cast(b.fused("_integer_matmul", operands, {}, output)[0], "float32")
    if number(b, x[1]) != 1 or (scales != 1).any():
        result = b.mul(result, b.mul(x[1], b.array(scales)))
    return found.finished(b, result)


@on("quantize_linear")
def fuse_integer_convolution(b: Rewriter, node: Node) -> Replacement:
    """The engine's kernel gives bytes, so the result must be quantized too. A `relu` between becomes a clamp."""
    source, scale, zero = node.inputs
    relu = made_by(b, source, "relu")
    conv = made_by(b, relu.inputs[0] if relu else source, "conv2d")
    x = conv and _activations(b, conv.inputs[0])
    if not conv or not x or not never_empty(conv.inputs[0].shape) or b.readers(conv.output) > 1:
        return None
    weight = _weights(b, conv.inputs[1], conv.options["filter_layout"].index("o"), x[0])
    steps = number(b, x[1]) or 0, number(b, scale) or 0
    if not weight or zero.data_type != x[0].data_type or not all(0 < step < np.inf for step in steps):
        return None
    numbers, scales, zeros = weight
    if number(b, zero) is None or (zeros != zeros.flat[0]).any() or not (scales > 0).all():
        return None
    parts = [*x, *map(b.array, (numbers, scales, zeros.flat[0])), *(b.shaped(y, []) for y in (scale, zero))]
    if "bias" in conv.operands:
        if (bias := _whole_bias(b, conv.operands["bias"], scales * np.float32(steps[0]))) is None:
            return None
        parts.append(b.array(bias))
    names = "input scale zero_point filter filter_scale filter_zero_point output_scale output_zero_point bias".split()
    operands = dict(zip(names, parts, strict=False))
    (result,) = b.fused("_integer_conv2d", operands, conv.options, node.output)
    floor: Any = number(b, zero)
    return b.clamp(result, min_value=floor) if relu and floor > np.iinfo(zero.data_type).min else result


def _activations(b: Rewriter, value: Value) -> list[Value] | None:
    """The bytes, with their one scale and zero point."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in ("uint8", "int8") or product(node.inputs[1].shape) != 1:
        return None
    if value.data_type != "float32":
        return None
    return [node.inputs[0], *(b.shaped(x, []) for x in node.inputs[1:])]


def _weights(b: Rewriter, value: Value, axis: int, partner: Value) -> tuple[Array, Array, Array] | None:
    """Constant bytes of a type whose kernel is exact, with a scale and a zero point for all or for each on an axis."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in ("uint8", "int8") or not is_static(value.shape):
        return None
    numbers, scales, zeros = map(b.data, node.inputs)
    if numbers is None or scales is None or zeros is None or numbers.size > _LONGEST_SUM * numbers.shape[axis]:
        return None
    if not np.isfinite(scales).all():  # Applied after the sum, it would give an infinity where there is a NaN.
        return None
    if scales.size != 1 and not scales.size == scales.shape[axis] == numbers.shape[axis]:
        return None
    scales, zeros = (x.reshape(-1 if x.size > 1 else ()) for x in (scales, zeros))
    if numbers.dtype == np.int8 and numbers.min() >= -_SAFE_WEIGHT and numbers.max() <= _SAFE_WEIGHT:
        return numbers, scales, zeros
    if partner.data_type != "uint8":
        return None
    if numbers.dtype == np.int8:
        numbers, zeros = (np.asarray(x.view(np.uint8) ^ np.uint8(0x80)) for x in (numbers, zeros))
    return numbers, scales, zeros


def _whole_bias(b: Rewriter, bias: Value, steps: Array) -> Array | None:
    node = made_by(b, bias, "dequantize_linear")
    numbers, scales, zeros = map(b.data, node.inputs) if node else (None, None, None)
    if numbers is None or scales is None or zeros is None or numbers.dtype != np.int32 or zeros.any():
        return None
    fits = scales.size in (1, numbers.size) and np.allclose(scales, steps, rtol=2e-7, atol=0)
    return numbers if fits and np.abs(numbers.astype(np.int64)).max() < 2**30 else None
