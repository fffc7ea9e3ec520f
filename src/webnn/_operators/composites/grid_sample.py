"""Sampling an image or a volume at positions that are data."""

from __future__ import annotations

import functools
import itertools
from typing import Literal, TypeAlias

from ..._graph.conditions import at_most
from ..._graph.data_types import FLOATS
from ..._graph.sizes import Size, maximum, product
from ..arguments import Operand
from ..definition import Limits, Result, one, operator
from .interpolation import SUPPORT, Interpolation

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]

# From this coordinate on every tap is outside the input. Unless it is reflected, an infinite one can be clamped to it.
FAR_OUTSIDE = 16
_CUBIC_COEFFICIENT = -0.75
_LONGEST = 2**22  # Up to this length, float32 holds every index and every half in a period of reflection.


class GridSample(Interpolation[Operand]):
    @operator("composite", input=Limits(FLOATS, 3, 5), grid=Limits(FLOATS, 3, 5), output=Limits("input", 3, 5))
    def grid_sample(
        self,
        input: Operand,
        grid: Operand,
        *,
        mode: Mode = "linear",
        padding: Padding = "zeros",
        align_corners: bool = False,
    ) -> Result[Operand]:
        """Interpolate `[batch, channels, *image]` at each point of `[batch, *points, coordinates]`.

        The coordinates start with that of the last axis. -1 and 1 are the ends of an axis, or with `align_corners` the
        centres of its first and last elements. `padding` says what a tap outside the input reads.
        """
        (batch, channels, *image), points = input.shape, grid.shape[1:-1]
        self._require(len(points) == len(image), f"grid {list(grid.shape)} must have the rank of {list(input.shape)}")
        self._require_shape("grid", grid, [batch, *points, len(image)])
        self._require_nonempty(input, range(2, len(input.shape)))
        for length in image:
            self._require(at_most(length, _LONGEST), f"an axis of {length} is longer than the limit, {_LONGEST}")

        def decompose() -> Operand:
            # With the channels last, a tap is one row of a table. A last row holds zeros.
            area, count = product(image), product(points)
            pixels = self.transpose(self.shaped(input, [batch, channels, area]), permutation=[0, 2, 1])
            table = self.pad(self.reshape(self.to(pixels, "float32"), [batch * area, channels]), [0, 0], [1, 0])
            coordinates = self.shaped(self.to(grid, "float32"), [batch, count, len(image)])
            if padding != "reflection":
                coordinates = self.clamp(coordinates, min_value=-FAR_OUTSIDE, max_value=FAR_OUTSIDE)
            by_axis = []
            for axis, length in enumerate(image):
                coordinate = self.shaped(self.narrowed(coordinates, 2, len(image) - 1 - axis, 1), [batch, count])
                position, stride = self._grid_position(coordinate, length, align_corners), product(image[axis + 1 :])
                taps = self._axis_taps(position, length, mode, padding, align_corners)
                by_axis.append([(self.mul(index, self.size(stride, "int32")), weight) for index, weight in taps])
            first_rows = self.mul(self.coordinates(batch, 0, 2, "int32"), self.size(area, "int32"))

            def term(taps: tuple[tuple[Operand, Operand], ...]) -> Operand:
                rows = functools.reduce(self.add, (index for index, _ in taps), first_rows)
                weights = functools.reduce(self.mul, (weight for _, weight in taps))
                values = self.gather(table, self._redirect_zero_weights(rows, weights, batch * area))
                return values if mode == "nearest" else self.mul(values, self.along(weights, 1, 3))

            total = self.to(functools.reduce(self.add, map(term, itertools.product(*by_axis))), input.data_type)
            return self.shaped(self.transpose(total, permutation=[0, 2, 1]), [batch, channels, *points])

        return one([batch, channels, *points], decompose)

    def _grid_position(self, coordinate: Operand, length: Size, align_corners: bool) -> Operand:
        unit, half = self.like(1, coordinate), self.like(0.5, coordinate)
        scaled = self.mul(self.add(coordinate, unit), self.size(length - align_corners, "float32"))
        return self.mul(scaled if align_corners else self.sub(scaled, unit), half)

    def _axis_taps(
        self, position: Operand, length: Size, mode: Mode, padding: Padding, align_corners: bool
    ) -> list[tuple[Operand, Operand]]:
        """The index and the weight of each tap along one axis."""
        if mode == "nearest":
            places, weights = [self.round_even(position)], [self.like(1, position)]
        else:
            below, support = self.floor(position), SUPPORT[mode]
            steps = [self.like(step, below) for step in range(1 - support, support + 1)]
            places, fraction = [self.add(below, step) for step in steps], self.sub(position, below)
            weights = [self._filter_weights(self.sub(step, fraction), mode, _CUBIC_COEFFICIENT) for step in steps]
        if padding == "reflection":
            places = [self._reflected(place, length, align_corners) for place in places]
        clamped = [self._clamped(place, 0, length - 1) for place in places]
        if padding == "zeros":
            weights = list(map(self._zeroed_outside, weights, places, clamped))
        return [(self.cast(place, "int32"), weight) for place, weight in zip(clamped, weights, strict=True)]

    def _reflected(self, place: Operand, length: Size, align_corners: bool) -> Operand:
        period = self.size(maximum(2 * (length - align_corners), 1), "float32")
        # Adding 0.5 keeps an inexact division from falling just short of a whole number.
        turns = self.floor(self.div(self.add(place, self.like(0.5, place)), period))
        middle = self.mul(self.size(2 * length - 1 - align_corners, "float32"), self.like(0.5, place))
        return self.sub(middle, self.abs(self.sub(self.sub(place, self.mul(turns, period)), middle)))
