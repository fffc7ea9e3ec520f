"""Operators from 8-bit tensors to an 8-bit result. Most are `dequantize_linear`, an operator, and `quantize_linear`.

A tensor is followed by its scale and its zero point, which are scalars. Those of the result come last.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._graph.conditions import at_most, divides, equal
from ..._graph.data_types import DataType
from ..._graph.sizes import Shape, product
from ..arguments import Float32, Operand
from ..convolution import window_options
from ..definition import Limits, Result, of, one, operator
from ..recorder import Recorder, padded, replaced
from ..windows import UNIT_WINDOW, options_of, windows
from .convolution3d import Convolution3d

BYTES: tuple[DataType, ...] = ("uint8", "int8")
_SCALE = of(("float32",), rank=0)
_UNARY = {
    **dict.fromkeys(("scale", "result_scale"), _SCALE),
    **dict.fromkeys(("zero_point", "result_zero_point"), of("input", rank=0)),
}
_BINARY = {**_UNARY, "other_scale": _SCALE, "other_zero_point": of("input", rank=0)}
_WEIGHTED = {**_UNARY, "weight_scale": Limits(("float32",), 0, 1)}


class Requantizing(Convolution3d[Operand]):
    @operator("composite", "elementwise", input=BYTES, output=BYTES)
    def flip_sign_bit(self, input: Operand) -> Result[Operand]:
        """int8 as uint8 by adding 128, or uint8 as int8 by subtracting it."""
        other: DataType = "uint8" if input.data_type == "int8" else "int8"
        shift = 128 if other == "uint8" else -128
        return one(
            input.shape,
            lambda: self.cast(self.add(self.cast(input, "int32"), self.scalar(shift, "int32")), other),
            other,
        )

    @operator("composite", input=("uint8",), table=of(BYTES, rank=1), output=Limits("table"))
    def lookup(self, input: Operand, table: Operand) -> Result[Operand]:
        """Replace each byte by its entry in a table."""
        self._require_shape("table", table, [256])
        return one(input.shape, lambda: self.gather(table, self.cast(input, "int32")))

    @operator("composite", input=BYTES, **_UNARY)
    def quantized_sigmoid(
        self, input: Operand, scale: Operand, zero_point: Operand, result_scale: Operand, result_zero_point: Operand
    ) -> Result[Operand]:
        """`sigmoid`, from bytes to bytes."""

        def decompose() -> Operand:
            floats = self.sigmoid(self._dequantize(input, scale, zero_point))
            return self._quantize(floats, result_scale, result_zero_point)

        return one(input.shape, decompose)

    @operator("composite", input=BYTES, **_UNARY)
    def quantized_leaky_relu(
        self,
        input: Operand,
        scale: Operand,
        zero_point: Operand,
        result_scale: Operand,
        result_zero_point: Operand,
        *,
        alpha: Float32 = 0.01,
    ) -> Result[Operand]:
        """`leaky_relu`, from bytes to bytes."""

        def decompose() -> Operand:
            floats = self.leaky_relu(self._dequantize(input, scale, zero_point), alpha=alpha)
            return self._quantize(floats, result_scale, result_zero_point)

        return one(input.shape, decompose)

    @operator("composite", input=BYTES, **_BINARY)
    def quantized_add(
        self,
        input: Operand,
        scale: Operand,
        zero_point: Operand,
        other: Operand,
        other_scale: Operand,
        other_zero_point: Operand,
        result_scale: Operand,
        result_zero_point: Operand,
    ) -> Result[Operand]:
        """`add`. The scales of the operands may be negative, which makes it a subtraction."""

        def decompose() -> Operand:
            floats = self.add(
                self._dequantize(input, scale, zero_point), self._dequantize(other, other_scale, other_zero_point)
            )
            return self._quantize(floats, result_scale, result_zero_point)

        return one(self._broadcast(input=input.shape, other=other.shape), decompose)

    @operator("composite", input=BYTES, **_BINARY)
    def quantized_mul(
        self,
        input: Operand,
        scale: Operand,
        zero_point: Operand,
        other: Operand,
        other_scale: Operand,
        other_zero_point: Operand,
        result_scale: Operand,
        result_zero_point: Operand,
    ) -> Result[Operand]:
        """`mul`, from bytes to bytes."""

        def decompose() -> Operand:
            floats = self.mul(
                self._dequantize(input, scale, zero_point), self._dequantize(other, other_scale, other_zero_point)
            )
            return self._quantize(floats, result_scale, result_zero_point)

        return one(self._broadcast(input=input.shape, other=other.shape), decompose)

    @operator("composite", input=Limits(BYTES, 3), **_UNARY)
    def quantized_global_average(
        self, input: Operand, scale: Operand, zero_point: Operand, result_scale: Operand, result_zero_point: Operand
    ) -> Result[Operand]:
        """The mean over every axis after the batch and the channels. Those axes stay, with size 1."""
        axes = range(2, len(input.shape))
        self._require_nonempty(input, axes)

        def decompose() -> Operand:
            floats = self.reduce_mean(self._dequantize(input, scale, zero_point), axes=axes, keep_dimensions=True)
            return self._quantize(floats, result_scale, result_zero_point)

        return one([*input.shape[:2], *[1] * len(axes)], decompose)

    @operator(
        "composite",
        input=Limits(BYTES, 2),
        weight=Limits(BYTES, 2),
        weight_zero_point=Limits("weight", 0, 1),
        **_WEIGHTED,
        bias=of(("int32", "float32"), rank=1),
        output=Limits((*BYTES, "float32"), 2),
    )
    def quantized_matmul(
        self,
        input: Operand,
        scale: Operand,
        zero_point: Operand,
        weight: Operand,
        weight_scale: Operand,
        weight_zero_point: Operand,
        *,
        result_scale: Operand | None = None,
        result_zero_point: Operand | None = None,
        bias: Operand | None = None,
    ) -> Result[Operand]:
        """`matmul`. Without a scale and a zero point of its own, the result is float32.

        A weight of rank 2 may have a scale and a zero point for each column, and a bias. That is float32 for a
        float result, and otherwise int32 with a scale of `scale * weight_scale`.
        """
        self._require_inner_sizes(input.shape, weight.shape)
        columns, is_matrix = weight.shape[-1], len(weight.shape) == 2
        self._require_broadcasts_to("weight_scale", weight_scale.shape, (columns,) * is_matrix)
        self._require_shape("weight_zero_point", weight_zero_point, weight_scale.shape)
        self._require_shape("bias", bias, [columns])
        is_quantized = result_scale is not None
        self._require(is_quantized == (result_zero_point is not None), "a result needs both a scale and a zero point")
        if bias is not None:
            bias_type = "int32" if is_quantized else "float32"
            self._require(is_matrix and bias.data_type == bias_type, f"a bias must be {bias_type}, and needs a matrix")

        def decompose() -> Operand:
            right = self._dequantize(weight, weight_scale, weight_zero_point)
            floats = self.matmul(self._dequantize(input, scale, zero_point), right)
            if bias is not None:
                floats = self.add(floats, self._bias(bias, scale, weight_scale) if is_quantized else bias)
            if result_scale is None or result_zero_point is None:
                return floats
            return self._quantize(floats, result_scale, result_zero_point)

        batch = self._broadcast(input=input.shape[:-2], weight=weight.shape[:-2])
        return one([*batch, input.shape[-2], columns], decompose, input.data_type if is_quantized else "float32")

    @operator(
        "composite",
        **dict.fromkeys(("input", "weight"), Limits(BYTES, 3, 5)),
        weight_zero_point=of("weight", rank=0),
        **_WEIGHTED,
        bias=of(("int32",), rank=1),
    )
    def quantized_conv(
        self,
        input: Operand,
        scale: Operand,
        zero_point: Operand,
        weight: Operand,
        weight_scale: Operand,
        weight_zero_point: Operand,
        result_scale: Operand,
        result_zero_point: Operand,
        *,
        bias: Operand | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
    ) -> Result[Operand]:
        """Convolution over one to three axes, in the default layouts of `conv2d`.

        The weight may have a scale for each output channel. The scale of the bias is `scale * weight_scale`.
        """
        options = window_options(padding, strides, dilations, len(input.shape) - 2)
        shape, kernel = convolved_shape(self, input, weight, groups, options), weight.shape[2:]
        self._require_broadcasts_to("weight_scale", weight_scale.shape, weight.shape[:1])
        self._require_shape("bias", bias, weight.shape[:1])

        def decompose() -> Operand:
            def with_two_spatial_axes(sizes: Shape) -> Shape:
                return (*sizes[:2], *padded(sizes[2:], 2))

            x, filter = (self.shaped(value, with_two_spatial_axes(value.shape)) for value in (input, weight))
            zeros = self.expand(weight_zero_point, weight_scale.shape)
            convolve: Any = self.conv3d if len(kernel) == 3 else self.conv2d
            floats = convolve(
                self._dequantize(x, scale, zero_point),
                self._dequantize(filter, weight_scale, zeros, axis=0),
                bias=None if bias is None else self._bias(bias, scale, weight_scale),
                groups=groups,
                **options_of([UNIT_WINDOW] * (len(kernel) == 1) + windows(kernel, **options)),
            )
            return self.shaped(self._quantize(floats, result_scale, result_zero_point), shape)

        return one(shape, decompose, **options)

    def _dequantize(self, input: Operand, scale: Operand, zero_point: Operand, axis: int = -1) -> Operand:
        """Dequantize. Vectors of scales and zero points lie along `axis`."""
        ones = (1,) * len(input.shape)
        shape = replaced(ones, axis % len(ones), product(scale.shape)) if ones else ()
        return self.dequantize_linear(input, self.shaped(scale, shape), self.shaped(zero_point, shape))

    def _quantize(self, input: Operand, scale: Operand, zero_point: Operand) -> Operand:
        ones = (1,) * len(input.shape)
        return self.quantize_linear(input, self.shaped(scale, ones), self.shaped(zero_point, ones))

    def _bias(self, bias: Operand, scale: Operand, weight_scale: Operand) -> Operand:
        return self.mul(self.cast(bias, "float32"), self.mul(scale, weight_scale))


def convolved_shape(
    b: Recorder[Operand], input: Operand, weight: Operand, groups: int, options: Mapping[str, Any]
) -> Shape:
    """Validate a convolution with channels first, over any number of axes."""
    (batch, channels, *lengths), (outputs, per_group, *kernel) = input.shape, weight.shape
    complaint = f"the weight {list(weight.shape)} with groups={groups} does not fit the input {list(input.shape)}"
    b._require(len(kernel) == len(lengths) and groups > 0, complaint)
    b._require(equal(per_group * groups, channels), complaint)
    b._require(divides(groups, outputs), complaint)
    sizes = [window.positions(n) for window, n in zip(windows(kernel, **options), lengths, strict=True)]
    for size in sizes:
        b._require(at_most(1, size), complaint)
    return batch, outputs, *sizes
