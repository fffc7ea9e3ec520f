"""Converters for quantized operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._graph.conditions import at_most, equal
from ..._graph.data_types import DataType, numpy_type
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node
from ..._graph.sizes import Size, bounds, broadcast, product
from ..._operators.composites.quantized import EXACT_IN_FLOAT32
from ..._operators.recorder import padded, replaced
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported, axis_of, data_type_of
from .convolution import as_image, as_rank, convolve
from .matrix import as_matrices


def _blocks(b: ImportBuilder, x: Tensor, parameter: Tensor, axis: int, block_size: int) -> Operand:
    """A scale or zero point in WebNN's form: of the input's rank, with sizes that divide the input's."""
    if product(parameter.shape) == 1 and (parameter.rank <= 1 or not block_size):
        return b.shaped(parameter, [1] * x.rank)
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    if not block_size:
        b.assume(equal(parameter.shape[0], length), f"it has {parameter.shape[0]} scales for an axis of size {length}")
        return b.shaped(parameter, replaced((1,) * x.rank, axis, parameter.shape[0]))
    if parameter.shape[axis] * block_size == length:
        return parameter
    if parameter.data is not None and isinstance(length, int):  # The last block is short, so repeat for each element.
        return b.known(np.take(parameter.data, np.arange(length) // block_size, axis), parameter.element)
    return b.gather(parameter, b.div(b.range(0, length), b.size(block_size, "int32")), axis=axis)


def _parameters(
    b: ImportBuilder, x: Tensor, scale: Tensor, zero: Tensor | None, data_type: DataType, axis: int, block_size: int
) -> tuple[Operand, Operand]:
    scales = _blocks(b, x, scale, axis, block_size)
    if zero is not None:
        return scales, _blocks(b, x, zero, axis, block_size)
    if is_static(scales.shape):
        shape: Any = scales.shape
        return scales, b.known(np.zeros(shape, numpy_type(data_type)))
    return scales, b.expand(b.known(np.zeros((), numpy_type(data_type))), scales.shape)


@converts("QuantizeLinear", note="to 8 bits and 4 bits; to 16 bits if only DequantizeLinear reads the result")
def _quantize(
    b: ImportBuilder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Operand:
    if precision not in (0, scale.element):
        raise Unsupported("it divides in a precision other than its scale's")
    data_type = data_type_of(zero.element if zero else output_dtype or TensorProto.UINT8)
    return b.quantize_linear(b.to(x, scale.data_type), *_parameters(b, x, scale, zero, data_type, axis, block_size))


@converts("DequantizeLinear", note="from integers")
def _dequantize(
    b: ImportBuilder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Operand:
    scales, zeros = _parameters(b, x, scale, zero, x.data_type, axis, block_size)
    return b.dequantize_linear(x, b.to(scales, data_type_of(output_dtype or scale.element)), zeros)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(b: ImportBuilder, x: Tensor) -> list[Operand]:
    return b.dynamic_quantize(x)


def _centred(b: ImportBuilder, x: Tensor, zero: Tensor | None, axis: int) -> Operand:
    """Subtract the zero point from the integers, and give floats. A vector of zero points lies along `axis`."""
    if zero is None:
        zero = b.known(np.zeros((), numpy_type(x.data_type)))
    shape = replaced((1,) * x.rank, axis % x.rank, zero.shape[0]) if zero.rank == 1 else padded(zero.shape, x.rank)
    return b.dequantize_linear(x, b.expand(b.known(np.float32(1)), shape), b.shaped(zero, shape))


def _with_size(b: ImportBuilder, x: Tensor, axis: int, size: Size, complaint: str) -> Tensor:
    """Give the summed axis the weight's size. Slices of an axis that stayed dynamic would hide any excess."""
    b.assume(equal(x.shape[axis], size), complaint)
    return x if x.shape[axis] == size else b.adopt(b.reshape(x, replaced(x.shape, axis, size)))


def _exact_sum(
    b: ImportBuilder,
    length: Size,
    terms_each: Size,
    weight: Tensor,
    zero: Tensor | None,
    axes: Any,
    part: Callable[..., Operand],
) -> Operand:
    """Sum products of 8-bit integers with float kernels, cutting `length` into pieces whose sums are exact."""
    whole = None
    offsets = np.zeros(1, np.int16) if zero is None else zero.data
    if weight.data is not None and offsets is not None and (offsets == offsets.flat[0]).all():
        centred = weight.data.astype(np.int16) - np.int16(offsets.flat[0])
        whole = 255 * int(np.abs(centred, out=centred).sum(axes, np.int64).max())
    most = bounds(terms_each)[1]
    step = length if whole is not None and whole <= EXACT_IN_FLOAT32 else EXACT_IN_FLOAT32 // (255 * 255 * most)
    if at_most(length, int(step) if isinstance(step, float) else step) is True:
        return b.cast(part(0, length), "int32")
    if not isinstance(length, int) or not isinstance(step, int) or not step:
        raise Unsupported("its sums are too long, or of too uncertain a length, to be exact in float32")
    pieces = (b.cast(part(start, min(step, length - start)), "int32") for start in range(0, length, step))
    return functools.reduce(b.add, pieces)


@converts("MatMulInteger", note="a fixed inner size")
def _matmul_integer(
    b: ImportBuilder, x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None
) -> Operand:
    def multiply(left: Operand, right: Operand) -> Operand:
        def part(start: int, size: Size) -> Operand:
            return b.matmul(
                b.narrowed(left, len(left.shape) - 1, start, size), b.narrowed(right, len(right.shape) - 2, start, size)
            )

        return _exact_sum(b, y.shape[axis], 1, y, y_zero, axis, part)

    axis = max(y.rank - 2, 0)
    x = _with_size(b, x, x.rank - 1, y.shape[axis], f"{list(x.shape)} and {list(y.shape)} do not multiply")
    return as_matrices(b, _centred(b, x, x_zero, -2), _centred(b, y, y_zero, -1), multiply)


@converts("ConvInteger", note="1-D to 3-D")
def _conv_integer(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Operand:
    if x.rank == 3:  # A signal is reshaped while it is bytes, so that nothing comes between the steps below.
        row: dict[str, Any] = {"dilations": [1, *(dilations or [1])], "strides": [1, *(strides or [1])]}
        row["pads"] = [amount for side in pads for amount in (0, side)]
        image_x, image_w = (b.adopt(as_image(b, value)) for value in (x, w))
        return as_rank(b, _conv_integer(b, image_x, image_w, x_zero, w_zero, auto_pad=auto_pad, group=group, **row), 3)
    x = _with_size(b, x, 1, w.shape[1] * group, f"its input {list(x.shape)} does not fit its filter {list(w.shape)}")
    image, filter, (batch, _, *area) = _centred(b, x, x_zero, 1), _centred(b, w, w_zero, 0), x.shape

    def part(start: int, size: Size) -> Operand:
        source = b.narrowed(image, 1, start, size) if group == 1 else image
        if group > 1 and size != w.shape[1]:
            grouped = b.narrowed(b.reshape(image, [batch, group, w.shape[1], *area]), 2, start, size)
            source = b.reshape(grouped, [batch, group * size, *area])
        piece = b.narrowed(filter, 1, start, size)
        return convolve(
            b, source, piece, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
        )

    return _exact_sum(b, w.shape[1], product(w.shape[2:]), w, w_zero, tuple(range(1, w.rank)), part)


def dequantized(b: ImportBuilder, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = -1) -> Operand:
    """An operand of an operator on bytes, in float32. Its scale and zero point may lie along `axis`, or broadcast."""

    def aligned(parameter: Operand) -> Operand:
        is_vector = len(parameter.shape) == 1 and x.rank > 1
        along = (
            replaced((1,) * x.rank, axis % x.rank, *parameter.shape) if is_vector else padded(parameter.shape, x.rank)
        )
        return b.shaped(parameter, (1,) * x.rank if product(parameter.shape) == 1 else along)

    scales, zeros = aligned(b.to(scale, "float32")), aligned(zero or b.known(np.zeros((), numpy_type(x.data_type))))
    if scales.shape != zeros.shape:
        shape = tuple(map(broadcast, scales.shape, zeros.shape))
        scales, zeros = b.expand(scales, shape), b.expand(zeros, shape)
    return b.dequantize_linear(x, scales, zeros)


def dequantized_bias(b: ImportBuilder, bias: Tensor, x_scale: Tensor, w_scale: Tensor) -> Operand:
    if x_scale.data is not None and w_scale.data is not None:
        return dequantized(b, bias, b.known(x_scale.data.reshape(()) * w_scale.data), None)
    return dequantized(b, bias, b.adopt(b.mul(b.shaped(x_scale, []), w_scale)), None)


def quantized(b: ImportBuilder, x: Operand, scale: Tensor, zero: Tensor | None, data_type: DataType) -> Operand:
    """The result of an operator on bytes. It has this data type if no zero point gives another."""
    ones, zero = [1] * len(x.shape), zero or b.known(np.zeros((), numpy_type(data_type)))
    return b.quantize_linear(x, b.to(b.shaped(scale, ones), "float32"), b.shaped(zero, ones))


@converts("QLinearMatMul")
def _qlinear_matmul(
    b: ImportBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Operand:
    factors = dequantized(b, x, x_scale, x_zero, axis=-2), dequantized(b, y, y_scale, y_zero)
    return quantized(b, as_matrices(b, *factors, b.matmul), scale, zero, x.data_type)


@converts("QLinearConv", note="1-D to 3-D")
def _qlinear_conv(
    b: ImportBuilder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Operand:
    image, filter = dequantized(b, x, x_scale, x_zero, axis=1), dequantized(b, w, w_scale, w_zero, axis=0)
    shift = None if bias is None else dequantized_bias(b, bias, x_scale, w_scale)
    return quantized(b, convolve(b, image, filter, shift, **geometry), scale, zero, x.data_type)


def resized_bytes(b: ImportBuilder, x: Tensor, resize: Callable[[Tensor], Operand]) -> Operand | None:
    """Interpolate the bytes of a quantized tensor as floats, to the nearest byte. None for any other tensor."""
    wanted = x.key
    for node in reversed(b.entries):
        if isinstance(node, Node) and wanted in node.outputs:
            if node.op == "quantize_linear":
                one = b.known(np.float32(1))
                return quantized(b, resize(b.adopt(dequantized(b, x, one, None))), one, None, x.data_type)
            wanted = next((value for value in node.inputs if value.data_type == x.data_type), None)
    return None
