"""The inverse trigonometric functions, and the hyperbolic ones with their inverses, to a few ULP.

Their usual formulas cancel near 0, so a polynomial takes over there. No step overflows unless the result does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._graph.data_types import FLOATS
from ..arguments import Operand
from ..definition import Result, one, operator
from ..helpers import Helpers

# The coefficients of x^3, x^5 and so on, from least-squares fits of the relative error at Chebyshev nodes. Each is
# within half a ULP of float32 up to |x| = 1, or for atanh up to 1/2.
_ATAN = (
    -0.33333293, 0.19998391, -0.14262576, 0.10943566, -0.0837856, 0.05753647, -0.03076298, 0.0106942635, -0.0017448575
)  # fmt: skip
_ASINH = (-0.16666624, 0.07498577, -0.044476487, 0.029411264, -0.019086009, 0.010317544, -0.0037689034, 0.0006566507)
_ATANH = (0.33333725, 0.19978528, 0.14664823, 0.08265983, 0.1813547)
_SINH = (0.16666716, 0.008330254, 0.00020374203)

_LARGE = 2.0**12  # From here on, `a * a + 1` rounds to `a * a` in float32.
_LARGEST_EXPONENT = 89  # sinh and cosh overflow at 89.4.


class Trigonometry(Helpers[Operand]):
    @operator("composite", "elementwise", input=FLOATS)
    def asin(self, input: Operand) -> Result[Operand]:
        """The inverse sine, in radians."""

        def formula(x: Operand) -> Operand:
            unit = self.like(1, x)
            return self._atan(self.div(x, self.sqrt(self.mul(self.sub(unit, x), self.add(unit, x)))))

        return one(input.shape, lambda: self._widened(input, formula))

    @operator("composite", "elementwise", input=FLOATS)
    def acos(self, input: Operand) -> Result[Operand]:
        """The inverse cosine, in radians."""

        def formula(x: Operand) -> Operand:
            unit = self.like(1, x)
            return self._multiple(self._atan(self.div(self.sqrt(self.sub(unit, x)), self.sqrt(self.add(unit, x)))), 2)

        return one(input.shape, lambda: self._widened(input, formula))

    @operator("composite", "elementwise", input=FLOATS)
    def atan(self, input: Operand) -> Result[Operand]:
        """The inverse tangent, in radians."""
        return one(input.shape, lambda: self._widened(input, self._atan))

    @operator("composite", "elementwise", input=FLOATS)
    def sinh(self, input: Operand) -> Result[Operand]:
        """The hyperbolic sine."""

        def formula(x: Operand) -> Operand:
            return self._odd(x, 1, _SINH, lambda a: self._exponentials(a, -1))

        return one(input.shape, lambda: self._widened(input, formula))

    @operator("composite", "elementwise", input=FLOATS)
    def cosh(self, input: Operand) -> Result[Operand]:
        """The hyperbolic cosine."""
        return one(input.shape, lambda: self._widened(input, lambda x: self._exponentials(self.abs(x), 1)))

    @operator("composite", "elementwise", input=FLOATS)
    def asinh(self, input: Operand) -> Result[Operand]:
        """The inverse hyperbolic sine."""

        def formula(x: Operand) -> Operand:
            return self._odd(x, 1, _ASINH, lambda a: self._log_of_root(a, 1))

        return one(input.shape, lambda: self._widened(input, formula))

    @operator("composite", "elementwise", input=FLOATS)
    def acosh(self, input: Operand) -> Result[Operand]:
        """The inverse hyperbolic cosine."""

        def formula(x: Operand) -> Operand:
            half_angle = self._series(self.sqrt(self._multiple(self.sub(x, self.like(1, x)), 0.5)), _ASINH)
            return self.where(self.lesser(x, self.like(3, x)), self._multiple(half_angle, 2), self._log_of_root(x, -1))

        return one(input.shape, lambda: self._widened(input, formula))

    @operator("composite", "elementwise", input=FLOATS)
    def atanh(self, input: Operand) -> Result[Operand]:
        """The inverse hyperbolic tangent."""

        def far(a: Operand) -> Operand:
            unit = self.like(1, a)
            return self._multiple(self.log(self.div(self.add(unit, a), self.sub(unit, a))), 0.5)

        return one(input.shape, lambda: self._widened(input, lambda x: self._odd(x, 0.5, _ATANH, far)))

    def _widened(self, input: Operand, formula: Callable[[Operand], Operand]) -> Operand:
        """Compute in float32, so that a result in float16 is rounded only once."""
        return self.to(formula(self.to(input, "float32")), input.data_type)

    def _atan(self, x: Operand) -> Operand:
        """Beyond 1, the angle is a right angle less that of the reciprocal."""
        unit = self.like(1, x)
        is_steep = self.greater(self.abs(x), unit)
        angle = self._series(self.where(is_steep, self.div(unit, x), x), _ATAN)
        return self.where(is_steep, self.sub(self._signed(self.like(math.pi / 2, x), x), angle), angle)

    def _exponentials(self, a: Operand, sign: int) -> Operand:
        """`(exp(a) + sign * exp(-a)) / 2`, for `a >= 0`.

        The whole part is looked up in a table, since `exp` overflows too soon, and in Chromium loses up to 7 bits.
        """
        whole = self.round_even(self.clamp(a, max_value=_LARGEST_EXPONENT))
        table = self.array((np.exp(np.arange(_LARGEST_EXPONENT + 1)) / 2).astype(np.float32))
        half = self.mul(self.gather(table, self.cast(whole, "int32")), self.exp(self.sub(a, whole)))
        return self.add(half, self.div(self.like(sign / 4, a), half))

    def _log_of_root(self, a: Operand, offset: int) -> Operand:
        """`log(a + sqrt(a * a + offset))`, for `a >= 1`."""
        is_large = self.greater(a, self.like(_LARGE, a))
        root = self.sqrt(self.add(self.mul(a, a), self.like(offset, a)))
        logarithm = self.log(self.where(is_large, a, self.add(a, root)))
        return self.where(is_large, self.add(logarithm, self.like(math.log(2), a)), logarithm)

    def _odd(self, x: Operand, reach: float, series: Sequence[float], far: Callable[[Operand], Operand]) -> Operand:
        """An odd function, which is the series within `reach` of 0, and is given by `far` of the magnitude beyond."""
        a = self.abs(x)
        return self.where(self.greater(a, self.like(reach, x)), self._signed(far(a), x), self._series(x, series))

    def _series(self, x: Operand, coefficients: Sequence[float]) -> Operand:
        """`x + c0 * x^3 + c1 * x^5 + ...` by Horner's rule. `x` is the last factor, which keeps the sign of a zero."""
        square, total = self.mul(x, x), self.like(coefficients[-1], x)
        for coefficient in reversed((1, *coefficients[:-1])):
            total = self.add(self.mul(total, square), self.like(coefficient, x))
        return self.mul(total, x)

    def _signed(self, magnitude: Operand, x: Operand) -> Operand:
        return self.where(self.lesser(x, self.like(0, x)), self.neg(magnitude), magnitude)

    def _multiple(self, x: Operand, factor: float) -> Operand:
        return self.mul(x, self.like(factor, x))
