"""Linear quantization, with one scale for a whole tensor, for an axis or for each block."""

from __future__ import annotations

import numpy as np

from .._graph.blocks import Blocks
from .._graph.conditions import at_most, divides
from .._graph.data_types import BITS, FLOATS, FOUR_BIT, DataType, integer_range, parse_data_type
from .._graph.sizes import Shape, Size
from .arguments import Operand
from .definition import Limits, Result, one, operator
from .movement import Movement

QUANTIZED: tuple[DataType, ...] = ("int32", "uint32", "int8", "uint8", *FOUR_BIT)


class Quantization(Movement[Operand]):
    @operator(input=FLOATS, zero_point=QUANTIZED, output=Limits("zero_point"))
    def quantize_linear(
        self, input: Operand, scale: Operand, zero_point: Operand, *, label: str = ""
    ) -> Result[Operand]:
        """`round_even(input / scale) + zero_point`, saturated to the type of `zero_point`. NaN becomes 0.

        `scale` and `zero_point` have one shape, of the input's rank. Each of their sizes divides the input's, and an
        element applies to a whole block.
        """
        self._check_blocks(input, scale, zero_point)

        def decompose() -> Operand:
            target = zero_point.data_type
            low, high = integer_range(target)
            wide = BITS[target] == 32  # For these types a float cannot hold the sum exactly.
            values, scales, zeros = self._in_blocks(input, scale, self.cast(zero_point, "int64" if wide else "float32"))
            steps = self.round_even(self.div(values, scales))
            if wide:
                shifted = self.add(self.cast(self.clamp(steps, min_value=-(2**33), max_value=2**33), "int64"), zeros)
                shifted = self.where(self.is_nan(steps), self._scalar(0, "int64"), shifted)
            else:
                shifted = self.add(self.cast(steps, "float32"), zeros)
                if target not in FOUR_BIT:
                    return self.cast(self.reshape(shifted, input.shape), target)  # A cast saturates.
                shifted = self.cast(shifted, "int32")
            return self.cast(self.reshape(self.clamp(shifted, min_value=low, max_value=high), input.shape), target)

        return one(input.shape, decompose)

    @operator(input=QUANTIZED, scale=FLOATS, output=Limits("scale"))
    def dequantize_linear(
        self, input: Operand, scale: Operand, zero_point: Operand, *, label: str = ""
    ) -> Result[Operand]:
        """`(input - zero_point) * scale`, in the type of `scale`. Blocks are as in `quantize_linear`."""
        self._check_blocks(input, scale, zero_point)

        def decompose() -> Operand:
            exact = "int64" if BITS[input.data_type] == 32 else "float32"
            values, scales, zeros = self._in_blocks(self.cast(input, exact), scale, self.cast(zero_point, exact))
            steps = self.cast(self.sub(values, zeros), "float32")  # They may overflow float16 when the result does not.
            return self.cast(self.reshape(self.mul(steps, self.cast(scales, "float32")), input.shape), scale.data_type)

        return one(input.shape, decompose)

    def _check_blocks(self, input: Operand, scale: Operand, zero_point: Operand) -> None:
        complaint = (
            f"scale has shape {list(scale.shape)}, which does not divide the input's {list(input.shape)} in blocks"
        )
        self._require(
            len(scale.shape) == len(input.shape),
            f"scale has shape {list(scale.shape)}, but needs the rank of the input, whose shape is {list(input.shape)}",
        )
        self._require_shape("zero_point", zero_point, scale.shape)
        for blocks, size in zip(scale.shape, input.shape, strict=True):
            if blocks != size:
                self._require(at_most(1, blocks), complaint)
                self._require(divides(blocks, size), complaint)

    def _in_blocks(self, input: Operand, scale: Operand, zero_point: Operand) -> list[Operand]:
        fine, coarse = block_shapes(input.shape, scale.shape)
        return [self.reshape(input, fine), self.reshape(scale, coarse), self.reshape(zero_point, coarse)]


def block_shapes(input: Shape, scale: Shape) -> tuple[Shape, Shape]:
    """The two shapes with each blocked axis split in two, after which ordinary broadcasting applies."""
    fine: list[Size] = []
    coarse: list[Size] = []
    for size, blocks in zip(input, scale, strict=True):
        plain = blocks in (1, size)
        fine += [size] if plain else [blocks, size // blocks]
        coarse += [blocks] if plain else [blocks, 1]
    return tuple(fine), tuple(coarse)


def dequantized(b: Quantization[Operand], blocks: Blocks) -> Operand:
    """Record a quantized weight as the `dequantize_linear` of three constants."""
    return b.dequantize_linear(
        b._stored_constant(blocks.numbers, blocks.shape, blocks.data_type),
        b._stored_constant(blocks.scales, blocks.scales.shape, parse_data_type(blocks.scales.dtype)),
        b._stored_constant(blocks.zeros, blocks.scales.shape, blocks.data_type),
    )


def copied(b: Quantization[Operand], input: Operand) -> Operand:
    """`identity`, for the 4-bit types too."""
    if input.data_type not in FOUR_BIT:
        return b.identity(input)
    ones, zero = (1,) * len(input.shape), np.zeros(1, np.uint8)
    steps = b.reshape(b._scalar(1, "float32"), ones), b._stored_constant(zero, ones, input.data_type)
    return b.quantize_linear(b.dequantize_linear(input, *steps), *steps)
