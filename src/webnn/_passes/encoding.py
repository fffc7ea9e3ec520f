"""The scale and zero point of a whole tensor, which calibration chooses and the integer rewrites read."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._graph.data_types import Array, DataType, integer_range
from .._graph.nodes import Value
from .._operators.builder import Builder

LEAST_SCALE = 2.0**-60  # The product of two such scales is still a normal float32.


class Encoding(NamedTuple):
    """How bytes stand for real numbers: as `(byte - zero) * scale`."""

    scale: float
    zero: int
    data_type: DataType

    def as_type(self, data_type: DataType) -> Encoding:
        """The encoding of the same numbers in the other type of byte."""
        shift = integer_range(data_type)[0] - integer_range(self.data_type)[0]
        return Encoding(self.scale, self.zero + shift, data_type)

    def operands(self, b: Builder[Value], rank: int = 0) -> tuple[Value, Value]:
        """The scale and the zero point, as constants of this rank."""
        ones = (1,) * rank
        return b.array(np.full(ones, self.scale, np.float32)), b.array(np.full(ones, self.zero, self.data_type))

    def quantized(self, real: float) -> int:
        """The byte nearest to a number, which is not NaN."""
        with np.errstate(over="ignore"):
            steps = np.rint(np.float32(real) / np.float32(self.scale))
        return int(np.clip(steps + self.zero, *integer_range(self.data_type)))

    def saturates_within(self, low: float, high: float) -> bool:
        """Whether a clamp to these bounds before `quantize_linear` would change none of its results."""
        return (self.quantized(low), self.quantized(high)) == integer_range(self.data_type)

    def takes_sums(self, steps: Array) -> bool:
        """Whether a kernel can scale sums with these steps to this encoding, with no overflow of float32."""
        return bool((abs(steps) < self.scale * 2.0**60).all())

    def holds(self, real: float) -> bool:
        """Whether a byte stands for exactly this number."""
        return not math.isnan(real) and real == np.float32(self.scale) * np.float32(self.quantized(real) - self.zero)
