"""Python's `//` and `%`, which round the quotient down, so that the remainder has the sign of the divisor."""

from __future__ import annotations

import math

from ..._graph.data_types import FLOATS, STANDARD
from ..arguments import Operand
from ..definition import Result, one, operator
from ..helpers import Helpers

_SPLIT_FACTOR = 2.0**12  # The product of two numbers of 12 bits is exact in float32.
_ROUNDS = 4  # Each finds at least 11 bits of a float quotient.


class Remainders(Helpers[Operand]):
    @operator("composite", "elementwise", a=STANDARD)
    def remainder(self, a: Operand, b: Operand) -> Result[Operand]:
        """`a % b`. For floats it is exact while `|a / b|` is below 2⁴⁰. Beyond that it is either exact or NaN."""
        shape = self._broadcast(a=a.shape, b=b.shape)
        return one(shape, lambda: self.to(self.floored_remainder(*self._widened_floats(a, b)), a.data_type))

    @operator("composite", "elementwise", a=STANDARD)
    def floor_divide(self, a: Operand, b: Operand) -> Result[Operand]:
        """`a // b`: the floor of the exact quotient, not of the rounded one, so that `1 // 0.1` is 9."""

        def decompose() -> Operand:
            x, y = self._widened_floats(a, b)
            rest, quotient = self.truncated_remainder(x, y), self.div(x, y)
            excess = self.cast(self._was_rounded_up(rest, y), x.data_type)
            if x.data_type not in FLOATS:
                return self.sub(quotient, excess)
            near = self.sub(self.div(self.sub(x, rest), y), excess)
            below = self.floor(near)  # Rounding errors are undone as in Python: to the nearest, and halves down.
            whole = self.add(below, self.cast(self.greater(self.sub(near, below), self.like(0.5, x)), "float32"))
            # Without a remainder, the quotient is whole or not finite already. Python has none for an infinity.
            is_undefined = self.logical_and(self.is_infinite(x), self.not_equal(y, self.like(0, y)))
            otherwise = self.where(is_undefined, self.like(math.nan, x), quotient)
            return self.to(self.where(self.is_nan(rest), otherwise, whole), a.data_type)

        return one(self._broadcast(a=a.shape, b=b.shape), decompose)

    def floored_remainder(self, a: Operand, b: Operand) -> Operand:
        """The remainder with the sign of the divisor, of integers or float32."""
        rest = self.truncated_remainder(a, b)
        return self.where(self._was_rounded_up(rest, b), self.add(rest, b), rest)

    def truncated_remainder(self, a: Operand, b: Operand) -> Operand:
        """The remainder with the sign of the dividend, as in C, of integers or float32."""
        if a.data_type not in FLOATS:
            return self.sub(a, self.mul(self.div(a, b), b))
        # Long division. With the divisor in two halves and short quotients, no product or difference is rounded.
        rest, divisor, zero = self.abs(a), self.abs(b), self.like(0, a)
        high = self._leading_bits(divisor)
        low = self.sub(divisor, high)
        for _ in range(_ROUNDS):
            ratio = self.div(rest, divisor)
            digits = self._leading_bits(self.mul(self.sign(ratio), self.floor(self.abs(ratio))))
            rest = self.sub(self.sub(rest, self.mul(digits, high)), self.mul(digits, low))
        rest = self.where(self.lesser(rest, zero), self.add(rest, divisor), rest)
        rest = self.where(self.equal(rest, divisor), zero, rest)  # A GPU's `x / x` may be just below 1.
        is_reduced = self.logical_and(self.greater_or_equal(rest, zero), self.lesser(rest, divisor))
        signed = self.where(is_reduced, self.mul(self.sign(a), rest), self.like(math.nan, a))
        return self.where(self.lesser(self.abs(a), divisor), a, signed)

    def _leading_bits(self, x: Operand) -> Operand:
        """Round to about 12 bits, by Veltkamp's splitting. A large number is scaled first, to avoid overflow."""
        scale = self.where(self.greater(self.abs(x), self.like(1, x)), self.like(2.0**-14, x), self.like(1, x))
        small = self.mul(x, scale)
        shifted = self.mul(small, self.like(_SPLIT_FACTOR, x))
        return self.div(self.sub(self.add(shifted, small), shifted), scale)

    def _was_rounded_up(self, rest: Operand, divisor: Operand) -> Operand:
        """Where truncation rounded the quotient up, which leaves a remainder whose sign is not the divisor's."""
        zero = self.like(0, rest)
        opposed = self.logical_xor(self.lesser(rest, zero), self.lesser(divisor, zero))
        return self.logical_and(self.not_equal(rest, zero), opposed)

    def _widened_floats(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        return (self.to(a, "float32"), self.to(b, "float32")) if a.data_type in FLOATS else (a, b)
