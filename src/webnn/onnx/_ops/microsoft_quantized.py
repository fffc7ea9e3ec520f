"""Converters for the operators of the domain com.microsoft whose weights are quantized."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from ..._graph.conditions import equal
from ..._graph.data_types import FOUR_BIT, Array, DataType, numpy_type
from ..._graph.sizes import Size, ceil_div
from ..._operators.recorder import padded, replaced
from .._registry import MICROSOFT, converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported, axis_of
from .microsoft import assume_shape, wide_sum
from .recurrent import DIRECTIONS

_INT8_ACTIVATIONS = 4


def _constant(x: Tensor, what: str) -> Array:
    if x.data is None or x.symbolic:
        raise Unsupported(f"its {what} are not constant")
    return x.data


def _unsigned_type(bits: int) -> DataType:
    if bits not in (4, 8):
        raise Unsupported(f"WebNN has no integers of {bits} bits")
    return "uint4" if bits == 4 else "uint8"


def _nibbles(rows: Array, count: Size) -> Array:
    """Unpack 4-bit numbers along the last axis. A row of odd length ends in padding, to fill its last byte."""
    return np.stack([rows & 15, rows >> 4], -1).reshape(*rows.shape[:-1], -1)[..., :count]


@converts("MatMulNBits", domain=MICROSOFT, note="constant weights of 4 or 8 bits; no g_idx")
def _matmul_n_bits(
    b: ImportBuilder,
    x: Tensor,
    weights: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # The least precision that is allowed.
    weight_prepacked: int = 0,
) -> Operand:
    if g_idx is not None or weight_prepacked:
        raise Unsupported("its weights are prepacked" if weight_prepacked else "it has g_idx")
    data_type, packed, blocks = _unsigned_type(bits), _constant(weights, "weights"), -(-K // block_size)
    if weights.data_type != "uint8" or packed.size * 8 != N * blocks * block_size * bits:
        raise Unsupported(f"its weights are not {N} rows of {blocks} blocks, packed in bytes")
    b.assume(equal(x.shape[-1], K), f"its input has shape {list(x.shape)}, and K is {K}")

    # The bytes are already in WebNN's stored form, so the weights are never copied.
    shape, each = (N, blocks, block_size), (N, blocks, 1)
    stored = np.ascontiguousarray(packed).reshape(-1 if bits == 4 else shape)
    integers = b.constant(stored, shape, data_type)
    factors = b.to(
        b.shaped(scales if scales.data is None else b.known(scales.data, TensorProto.FLOAT), each), "float32"
    )
    points: Operand | None = None
    if zeros is not None and zeros.data_type == "uint8":
        rows = _constant(zeros, "packed zero points").reshape(N, -(-blocks * bits // 8))
        rows = _nibbles(rows, blocks) if bits == 4 else rows
        if (rows != 2 ** (bits - 1)).any():  # Kernels are quicker with the default.
            points = b.known(rows.reshape(each).astype(numpy_type(data_type)))
    elif zeros is not None:
        points = b.to(b.shaped(zeros, each), "float32")
    reduced = accuracy_level == _INT8_ACTIVATIONS and x.data_type == "float32"
    matrix = b.to(b.shaped(x, padded((*x.shape[:-1], K), 2)), "float32")
    result = b.shaped(
        b.blockwise_matmul(matrix, integers, factors, zero_point=points, reduced=reduced), [*x.shape[:-1], N]
    )
    return b.to(wide_sum(b, result, bias), x.data_type)


@converts("GatherBlockQuantized", domain=MICROSOFT, note="constant integers of 4 or 8 bits")
def _gather_block_quantized(
    b: ImportBuilder,
    x: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Operand:
    """Gather first, so that the whole table never exists as floats. WebNN gathers nothing smaller than a byte."""
    axis, blocked = axis_of(gather_axis, x.rank), axis_of(quantize_axis, x.rank)
    narrow, width = x.data_type in FOUR_BIT, _unsigned_type(bits)
    paired = not narrow and width == "uint4"
    if not (bits == 4 if narrow else x.data_type == "uint8" and axis == 0 and blocked == x.rank - 1 > 0):
        raise Unsupported(f"{x.data_type} data with bits={bits} is not supported on these axes")
    byte = np.int8 if x.data_type == "int4" else np.uint8
    table = _constant(x, "data").astype(byte, copy=False)
    length = table.shape[blocked] * (2 if paired else 1)
    blocks = ceil_div(length, block_size)
    assume_shape(b, "scales", scales, replaced(x.shape, blocked, blocks))
    if zeros is None:
        points = np.full(_constant(scales, "scales").shape, 0 if narrow else 2 ** (bits - 1), byte)
    else:
        assume_shape(b, "zero_points", zeros, replaced(x.shape, blocked, ceil_div(blocks, 2) if paired else blocks))
        points = _constant(zeros, "zero points").astype(byte)
        points = _nibbles(points, blocks) if paired else points

    chosen, count = b.to(indices, "int64"), b.size(x.shape[axis], "int64")
    chosen = b.where(b.lesser(chosen, b.like(0, chosen)), b.add(chosen, count), chosen)
    integers = b.gather(b.known(table), chosen, axis=axis)
    if paired:
        integers = _split_bytes(b, integers)

    def gathered(parameter: Operand) -> Operand:
        if blocked == axis:
            return b.gather(parameter, b.div(chosen, b.like(block_size, chosen)), axis=axis)
        rows = b.gather(parameter, chosen, axis=axis)
        if length % block_size == 0:
            return rows
        owners = b.known(np.arange(length) // block_size)  # The last block is short, so repeat for each element.
        return b.gather(rows, owners, axis=blocked if blocked < axis else blocked + indices.rank - 1)

    result = b.dequantize_linear(integers, gathered(scales), gathered(b.known(points)))
    # An index out of range gives zeros here, where WebNN clamps it.
    inside = b.logical_and(b.greater_or_equal(chosen, b.like(0, chosen)), b.lesser(chosen, count))
    return b.where(b.shaped(inside, [*indices.shape, *[1] * (x.rank - axis - 1)]), result, b.like(0, result))


def _split_bytes(b: ImportBuilder, x: Operand) -> Operand:
    """Unpack two 4-bit numbers from each byte, as `_nibbles` does, but at run time."""
    pairs = b.cast(b.reshape(x, [*x.shape, 1]), "int32")
    high = b.div(pairs, b.like(16, pairs))
    both = b.concat([b.sub(pairs, b.mul(high, b.like(16, pairs))), high], len(x.shape))
    return b.cast(b.reshape(both, [*x.shape[:-1], 2 * x.shape[-1]]), "uint8")


@converts("DynamicQuantizeLSTM", domain=MICROSOFT, note="the default activations; no clip or peepholes")
def _dynamic_quantize_lstm(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *parameters: Tensor | None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
) -> list[Operand]:
    given = [parameter for parameter in parameters if parameter is not None]
    if input_forget or peepholes is not None or len(given) != 4:
        raise Unsupported("it has peepholes or coupled gates, or lacks a scale or a zero point")
    w_scale, w_zero, r_scale, r_zero = given
    bias, recurrent_bias = (None, None) if biases is None else b.split(biases, 2, axis=1)
    order: Any = DIRECTIONS[direction]
    options = {"lengths": lengths, "initial_hidden_state": hidden, "initial_cell_state": cell}
    *last, sequence = b.dynamic_quantized_lstm(
        x, w, w_scale, w_zero, r, r_scale, r_zero, bias=bias, recurrent_bias=recurrent_bias, direction=order, **options
    )
    return [sequence, *last]
