"""Resizing any axes. Positions are fractions of integers, so ties and weights are exact at any size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..._graph.conditions import at_most, either, equal
from ..._graph.data_types import FLOATS, STANDARD, DataType
from ..._graph.sizes import Shape, Size, bounds, maximum, product
from ..arguments import Extent, MLNumber, Operand
from ..definition import Limits, Result, one, operator
from ..dynamic import AnySize
from ..helpers import Helpers
from ..recorder import Recorder, check_axes


class Sampling(NamedTuple):
    """Element `i` of the `length` along an axis lies at `(start + i * step) / unit` in the input."""

    axis: int
    length: Size
    start: Size
    step: Size
    unit: Size

    @classmethod
    def half_pixel(cls, axis: int, length: Size, up: Size, down: Size) -> Sampling:
        """At the centres of the elements, for a scale of `up / down`."""
        return cls(axis, length, down - up, 2 * down, 2 * up)


def in_cheapest_order(samplings: Sequence[Sampling], shape: Shape) -> list[Sampling]:
    """The axes that shrink, and then those that grow.

    A gather costs most on the last axis, so that one is resized when the tensor is smallest.
    """

    def priority(sampling: Sampling) -> tuple[bool, int]:
        grows = bounds(sampling.length - shape[sampling.axis])[1] > 0
        return grows, -sampling.axis if grows else sampling.axis

    return sorted(samplings, key=priority)


class Resize(Helpers[Operand]):
    @operator("composite", input=Limits(STANDARD, 1))
    def resize(
        self,
        input: Operand,
        axes: Sequence[int],
        sizes: Sequence[Extent],
        starts: Sequence[AnySize] | None = None,
        steps: Sequence[AnySize] = (),
        units: Sequence[AnySize] = (),
        *,
        mode: Literal["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "round_prefer_floor",
        fill: MLNumber | None = None,
    ) -> Result[Operand]:
        """Sample the input as each axis's `Sampling` says, by default at the centres of the elements.

        "linear" takes the weighted mean of the two neighbours, and rounds a mean of bytes to the nearest, halves up.
        The other modes say how to round a position. One outside the input gives `fill`, or by default the edge.
        """
        samplings, shape = checked_samplings(self, input, axes, sizes, starts, steps, units)
        # Bytes are blended in whole numbers, and divided only at the end, by the product of the units.
        exact, denominator = mode == "linear" and input.data_type not in FLOATS, product(x.unit for x in samplings)
        if exact:
            self._require(input.data_type in ("int8", "uint8"), f"{input.data_type} cannot be resized linearly")
            self._require(at_most(denominator, 2**53), "its units are too fine for 64-bit sums")

        def decompose() -> Operand:
            x = self.to(input, "int64" if exact else "float32") if mode == "linear" else input
            for sampling in in_cheapest_order(samplings, input.shape):
                x = self._linear(x, sampling) if mode == "linear" else self._nearest(x, sampling, mode)
            if exact:  # `div` truncates, so the numerator is shifted to be positive.
                shifted = self.add(self.add(x, x), self.size(257 * denominator, "int64"))
                x = self.sub(self.div(shifted, self.size(2 * denominator, "int64")), self.like(128, x))
            return self._filled_outside(self.to(x, input.data_type), input, samplings, fill)

        return one(shape, decompose, sizes=tuple(x.length for x in samplings))

    def _filled_outside(self, x: Operand, input: Operand, samplings: Sequence[Sampling], fill: float | None) -> Operand:
        """The result `x`, with any `fill` at the positions outside the input."""
        if fill is not None:
            for sampling in samplings:
                outside = self.not_equal(*self._numerators(input, sampling))
                x = self.where(self.along(outside, sampling.axis, len(x.shape)), self.like(fill, x), x)
        return self.identity(x) if x is input else x

    def _nearest(self, x: Operand, sampling: Sampling, rounding: str) -> Operand:
        unit = sampling.unit
        shifts = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": (unit - 1) // 2, "round_prefer_ceil": unit // 2}
        below, _ = self._neighbours(x, sampling._replace(start=sampling.start + shifts[rounding]))
        return self.gather(x, self.to(below, "int32"), axis=sampling.axis)

    def _linear(self, x: Operand, sampling: Sampling) -> Operand:
        """Blend along one axis. An int64 result is scaled by the unit, so that every weight is a whole number."""
        below, remainder = self._neighbours(x, sampling)
        above = self.add(below, self.min(remainder, self.like(1, remainder)))
        weight, whole = self.to(remainder, x.data_type), self.size_vector([sampling.unit], x.data_type)
        if x.data_type == "float32":
            weight, whole = self.div(weight, whole), self.like(1, x)
        weight = self.along(weight, sampling.axis, len(x.shape))
        first, second = (self.gather(x, self.to(at, "int32"), axis=sampling.axis) for at in (below, above))
        return self.add(self.mul(first, self.sub(whole, weight)), self.mul(second, weight))

    def _neighbours(self, x: Operand, sampling: Sampling) -> tuple[Operand, Operand]:
        """The index at or before each position, and the numerator of the fraction that remains."""
        _, clamped = self._numerators(x, sampling)
        unit = self.size_vector([maximum(sampling.unit, 1)], clamped.data_type)
        below = self.div(clamped, unit)
        return below, self.sub(clamped, self.mul(below, unit))

    def _numerators(self, x: Operand, sampling: Sampling) -> tuple[Operand, Operand]:
        """The numerators of the positions, before and after they are clamped to the input."""
        numbers = sampling.start, sampling.step, (x.shape[sampling.axis] - 1) * sampling.unit
        extremes = *numbers, sampling.unit, sampling.length * sampling.step
        # Browsers cannot divide int64. The limit leaves room for the sum of two terms.
        data_type: DataType = "int32" if all(abs(end) < 2**30 for n in extremes for end in bounds(n)) else "int64"
        start, step, last = (self.size_vector([number], data_type) for number in numbers)
        exact = self.add(self.mul(self.range(0, sampling.length, data_type=data_type), step), start)
        return exact, self.min(self.max(exact, self.like(0, exact)), last)


def checked_samplings(
    b: Recorder[Operand],
    input: Operand,
    axes: Sequence[int],
    sizes: Sequence[Extent],
    starts: Sequence[Size] | None,
    steps: Sequence[Size],
    units: Sequence[Size],
) -> tuple[list[Sampling], list[Size]]:
    """Check the arguments, and give them by axis, with the result's shape."""
    axes, lengths = check_axes("axes", axes, input, ()), b._sizes("sizes", sizes, len(axes))
    if starts is None:
        samplings = [Sampling.half_pixel(x, n, n, input.shape[x]) for x, n in zip(axes, lengths, strict=True)]
    else:
        complaint = "each axis needs a start, step and unit"
        b._require(len(starts) == len(steps) == len(units) == len(axes), complaint)
        samplings = list(map(Sampling, axes, lengths, starts, steps, units))
    shape = list(input.shape)
    for axis, size in zip(axes, lengths, strict=True):
        complaint = f"axis {axis} of the input, of shape {list(input.shape)}, must not be empty"
        b._require(either(at_most(1, shape[axis]), equal(size, 0)), complaint)
        shape[axis] = size
    return samplings, shape
