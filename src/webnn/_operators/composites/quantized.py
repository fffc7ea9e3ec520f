"""Operators that compute on quantized tensors without first expanding them to floats.

A *blockwise* weight is a constant of [rows, blocks, block size]. Its scale and zero point are [rows, blocks, 1], as
`dequantize_linear` takes them. The zero point is by default the middle of the weight's range, and may be a float.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.conditions import at_most
from ..._graph.data_types import BITS, DataType, pack
from ..._graph.nodes import Value
from ..._graph.sizes import product
from ..arguments import Operand
from ..convolution import window_options
from ..definition import OPERATORS, Limits, Result, many, of, one, operator
from ..helpers import Helpers
from ..indexing import INDICES
from ..recorder import Recorder
from ..recurrent import Direction
from .requantizing import BYTES, convolved_shape

EXACT_IN_FLOAT32 = 2**24  # float32 holds every whole number up to this.
_EXACT_TERMS = EXACT_IN_FLOAT32 // 255**2  # A sum of this many products of bytes is exact in float32.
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

    @operator("composite", input=_FLOAT, scale=of(_FLOAT, rank=0))
    def round_to_16_bits(self, input: Operand, scale: Operand, *, zero_point: int = 0) -> Result[Operand]:
        """Quantize to uint16, which WebNN lacks, and dequantize again."""
        self._require(zero_point < 2**16, f"zero_point is {zero_point}, which uint16 does not hold")

        def decompose() -> Operand:
            steps = self.round_even(self.div(input, scale))
            return self.mul(self.clamp(steps, min_value=-zero_point, max_value=2**16 - 1 - zero_point), scale)

        return one(input.shape, decompose)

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
        self._require_nonempty(input, range(len(ones)))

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
        """`(input - zero_point) @ (weight - weight_zero_point)`, exactly. `weight_zero_point` may be per column."""
        self._require_inner_sizes(input.shape, weight.shape)
        self._require_broadcasts_to("weight_zero_point", weight_zero_point.shape, weight.shape[1:])
        length: Any = weight.shape[0]
        self._require(isinstance(length, int), f"the weight must have a fixed number of rows, not {length}")

        def decompose() -> Operand:
            """The spec multiplies only floats, so the sum is cut into pieces that are exact in float32."""
            left = self.sub(self.cast(input, "float32"), self.cast(zero_point, "float32"))
            right = self.sub(self.cast(weight, "float32"), self.cast(weight_zero_point, "float32"))
            pieces = []
            for start in range(0, length, _EXACT_TERMS):
                span = start, min(_EXACT_TERMS, length - start)
                piece = self.matmul(self.narrowed(left, len(left.shape) - 1, *span), self.narrowed(right, 0, *span))
                pieces.append(self.cast(piece, "int32"))
            return functools.reduce(self.add, pieces)

        return one([*input.shape[:-1], weight.shape[1]], decompose)

    @operator(
        "composite",
        **dict.fromkeys(("input", "weight"), Limits(BYTES, 4, 5)),
        zero_point=of("input", rank=0),
        weight_zero_point=of("weight", rank=0),
        output=Limits(("int32",), 4, 5),
    )
    def integer_conv(
        self,
        input: Operand,
        weight: Operand,
        zero_point: Operand,
        weight_zero_point: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
    ) -> Result[Operand]:
        """The exact `conv2d` or `conv3d` of `input - zero_point` and `weight - weight_zero_point`, channels first."""
        options = window_options(padding, strides, dilations, len(input.shape) - 2)
        shape = convolved_shape(self, input, weight, groups, options)
        length: Any = product(weight.shape[1:])
        self._require(isinstance(length, int), f"the weight must have a fixed shape, not {list(weight.shape)}")

        def decompose() -> Operand:
            """As in `integer_matmul`, but each piece is a whole convolution, with the other taps set to 0."""
            image = self.sub(self.cast(input, "float32"), self.cast(zero_point, "float32"))
            filter = self.sub(self.cast(weight, "float32"), self.cast(weight_zero_point, "float32"))
            piece_of_tap: Any = np.arange(length) // _EXACT_TERMS
            builder: Any = self  # Only a `Builder` decomposes, and it has every composite.
            convolve, pieces = builder.conv2d if len(shape) == 4 else builder.conv3d, []
            for piece in np.unique(piece_of_tap):
                taps = self.mul(filter, self.shaped(self.array(np.float32(piece_of_tap == piece)), weight.shape[1:]))
                pieces.append(self.cast(convolve(image, taps, groups=groups, **options), "int32"))
            return functools.reduce(self.add, pieces)

        return one(shape, decompose, **options)

    @operator(
        "composite",
        **dict.fromkeys(("input", "initial_hidden_state", "initial_cell_state"), of(_FLOAT, rank=3)),
        **dict.fromkeys(("weight", "recurrent_weight"), of(BYTES, rank=3)),
        **dict.fromkeys(("weight_scale", "recurrent_scale"), Limits(_FLOAT, 1, 2)),
        weight_zero_point=Limits("weight", 1, 2),
        recurrent_zero_point=Limits("recurrent_weight", 1, 2),
        **dict.fromkeys(("bias", "recurrent_bias"), of(_FLOAT, rank=2)),
        lengths=of(("int32",), rank=1),
    )
    def dynamic_quantized_lstm(
        self,
        input: Operand,
        weight: Operand,
        weight_scale: Operand,
        weight_zero_point: Operand,
        recurrent_weight: Operand,
        recurrent_scale: Operand,
        recurrent_zero_point: Operand,
        *,
        bias: Operand | None = None,
        recurrent_bias: Operand | None = None,
        lengths: Operand | None = None,
        initial_hidden_state: Operand | None = None,
        initial_cell_state: Operand | None = None,
        direction: Direction = "forward",
    ) -> Result[list[Operand]]:
        """`recurrent_layer` for an LSTM whose weights are quantized, and transposed to [directions, inputs, gates].

        Each has a scale and a zero point for each direction, or for each direction and gate. A kernel may round the
        input and the hidden state to 8 bits.
        """
        weights = (weight, weight_scale, weight_zero_point), (recurrent_weight, recurrent_scale, recurrent_zero_point)
        for data, scale, zero_point in weights:
            self._require_shape("a scale", scale, data.shape[::2][: len(scale.shape)])
            self._require_shape("a zero point", zero_point, scale.shape)
        options: dict[str, Any] = {"bias": bias, "recurrent_bias": recurrent_bias, "lengths": lengths}
        options |= {"initial_hidden_state": initial_hidden_state, "initial_cell_state": initial_cell_state}
        described = (Value((x.shape[0], x.shape[2], x.shape[1]), "float32") for x in (weight, recurrent_weight))
        result = OPERATORS["recurrent_layer"].rule(self, input, *described, "lstm", direction=direction, **options)

        def floats(data: Operand, *parameters: Operand) -> Operand:
            scale, zero_point = (self.shaped(x, [x.shape[0], 1, product(x.shape[1:])]) for x in parameters)
            return self.transpose(self.dequantize_linear(data, scale, zero_point), permutation=[0, 2, 1])

        def decompose() -> list[Operand]:
            builder: Any = self  # Only a `Builder` decomposes, and it has every composite.
            matrices = (floats(*each) for each in weights)
            return list(builder.recurrent_layer(input, *matrices, "lstm", direction=direction, **options))

        return dataclasses.replace(result, decompose=decompose, resolved={})


def _check_blockwise(b: Recorder[Operand], weight: Operand, scale: Operand, zero_point: Operand | None) -> None:
    b._require(weight in b._constants, "weight must be a constant")
    b._require_shape("scale", scale, (*weight.shape[:2], 1))
    b._require_shape("zero_point", zero_point, scale.shape)
    if zero_point is not None and zero_point.data_type != "float32":
        is_valid = zero_point.data_type == weight.data_type and zero_point in b._constants
        b._require(is_valid, f"zero_point must be float32, or a constant of {weight.data_type}")
