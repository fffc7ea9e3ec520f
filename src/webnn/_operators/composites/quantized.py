"""Operators that compute on quantized tensors without first expanding them to floats.

A *blockwise* weight is a constant of [rows, blocks, block size]. Its scale and zero point are [rows, blocks, 1], as
`dequantize_linear` takes them. The zero point is by default the middle of the weight's range, and may be a float.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._graph.conditions import at_most
from ..._graph.data_types import BITS, DataType, pack
from ..._graph.sizes import product
from ..arguments import Operand
from ..definition import Limits, Result, many, of, one, operator
from ..helpers import Helpers
from ..indexing import INDICES
from ..recorder import Recorder
from .requantizing import BYTES

EXACT_IN_FLOAT32 = 2**24  # float32 holds every whole number up to this.
_FLOAT: tuple[DataType, ...] = ("float32",)
_BLOCKWISE = {
    "weight": of(("uint4", "uint8"), rank=3),
    "scale": of(_FLOAT, rank=3),
    "zero_point": of(("uint4", "uint8", "float32"), rank=3),
}


class Quantized(Helpers[Operand]):
    @operator("composite", input=Limits(_FLOAT, 2), **_BLOCKWISE)
    def blockwise_matmul(
        self,
        input: Operand,
        weight: Operand,
        scale: Operand,
        *,
        zero_point: Operand | None = None,
        reduced: bool = False,
    ) -> Result[Operand]:
        """`input @ weight.T` for a blockwise weight, whose rows may be longer than the input's to fill a last block.

        With `reduced`, a kernel may round the input to 8 bits, a block at a time.
        """
        _check_blockwise(self, weight, scale, zero_point)
        (rows, blocks, size), length = weight.shape, input.shape[-1]
        complaint = f"input has {length} columns, which do not make {blocks} blocks of {size}"
        self._require(at_most(length, blocks * size), complaint)
        self._require(at_most((blocks - 1) * size + 1, length), complaint)

        def decompose() -> Operand:
            matrix = self.narrowed(self._blockwise_matrix(weight, scale, zero_point), 1, 0, length)
            return self.matmul(input, self.transpose(matrix))

        return one([*input.shape[:-1], rows], decompose)

    @operator("composite", indices=INDICES, **_BLOCKWISE, output=Limits(_FLOAT, 1))
    def blockwise_gather(
        self, indices: Operand, weight: Operand, scale: Operand, *, zero_point: Operand | None = None
    ) -> Result[Operand]:
        """`gather` of the rows of a blockwise weight."""
        _check_blockwise(self, weight, scale, zero_point)
        shape = [*indices.shape, product(weight.shape[1:])]
        return one(shape, lambda: self.gather(self._blockwise_matrix(weight, scale, zero_point), indices))

    def _blockwise_matrix(self, weight: Operand, scale: Operand, zero_point: Operand | None) -> Operand:
        def filled(shape: Any, number: int) -> Operand:
            return self.constant(pack(np.full(shape, number, np.uint8), weight.data_type), shape, weight.data_type)

        if zero_point is None:
            zero_point = filled((*weight.shape[:2], 1), 2 ** (BITS[weight.data_type] - 1))
        if zero_point.data_type == weight.data_type:
            floats = self.dequantize_linear(weight, scale, zero_point)
        else:  # The zero points of `dequantize_linear` are whole numbers.
            whole = self.dequantize_linear(weight, self.array(np.ones((1, 1, 1), np.float32)), filled((1, 1, 1), 0))
            floats = self.mul(self.sub(whole, zero_point), scale)
        return self.reshape(floats, [weight.shape[0], product(weight.shape[1:])])

    @operator("composite", input=_FLOAT, outputs=("uint8", "float32"))
    def dynamic_quantize(self, input: Operand) -> Result[list[Operand]]:
        """Quantize to uint8, over the input's range widened to hold 0. Returns the scale and the zero point too."""
        ones = [1] * len(input.shape)
        self._require_filled(input, range(len(ones)))

        def decompose() -> list[Operand]:
            low, high = self.clamp(self.reduce_min(input), max_value=0), self.clamp(self.reduce_max(input), min_value=0)
            step = self.div(self.sub(high, low), self.like(255, input))
            scale = self.where(self.equal(low, high), self.like(1, input), step)
            zero = self.cast(self.round_even(self.neg(self.div(low, scale))), "uint8")
            return [self.quantize_linear(input, self.shaped(scale, ones), self.shaped(zero, ones)), scale, zero]

        return many([input.shape, (), ()], decompose, ["uint8", "float32", "uint8"])

    @operator(
        "composite",
        input=Limits(BYTES, 2),
        weight=of(BYTES, rank=2),
        zero_point=of("input", rank=0),
        weight_zero_point=Limits("weight", 0, 1),
        output=Limits(("int32",), 2),
    )
    def integer_matmul(
        self, input: Operand, weight: Operand, zero_point: Operand, weight_zero_point: Operand
    ) -> Result[Operand]:
        """`(input - zero_point) @ (weight - weight_zero_point)`, exactly. The weight may have one for each column."""
        self._require_chained(input.shape, weight.shape)
        self._require_broadcasts_to("weight_zero_point", weight_zero_point.shape, weight.shape[1:])
        length: Any = weight.shape[0]
        self._require(isinstance(length, int), f"the weight must have a fixed number of rows, not {length}")

        def decompose() -> Operand:
            """The spec multiplies only floats, so the sum is cut into pieces that are exact in float32."""
            left = self.sub(self.cast(input, "float32"), self.cast(zero_point, "float32"))
            right = self.sub(self.cast(weight, "float32"), self.cast(weight_zero_point, "float32"))
            step, pieces = EXACT_IN_FLOAT32 // 255**2, []
            for start in range(0, length, step):
                span = start, min(step, length - start)
                piece = self.matmul(self.narrowed(left, len(left.shape) - 1, *span), self.narrowed(right, 0, *span))
                pieces.append(self.cast(piece, "int32"))
            return functools.reduce(self.add, pieces)

        return one([*input.shape[:-1], weight.shape[1]], decompose)


def _check_blockwise(b: Recorder[Operand], weight: Operand, scale: Operand, zero_point: Operand | None) -> None:
    b._require(weight in b._constants, "weight must be a constant")
    b._require_shape("scale", scale, (*weight.shape[:2], 1))
    b._require_shape("zero_point", zero_point, scale.shape)
    if zero_point is not None and zero_point.data_type != "float32":
        is_valid = zero_point.data_type == weight.data_type and zero_point in b._constants
        b._require(is_valid, f"zero_point must be float32, or a constant of {weight.data_type}")
