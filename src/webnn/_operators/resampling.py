"""Resizing along two axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .._graph.conditions import at_most
from .._graph.data_types import FLOATS
from .._graph.sizes import Size
from .activation import Activation
from .arguments import Extent, Float32, Operand
from .definition import Result, of, one, operator
from .recorder import check_axes


class Resampling(Activation[Operand]):
    @operator(input=of((*FLOATS, "int8", "uint8"), rank=4))
    def resample2d(
        self,
        input: Operand,
        *,
        mode: Literal["nearest-neighbor", "linear"] = "nearest-neighbor",
        scales: Sequence[Float32] | None = None,
        sizes: Sequence[Extent] | None = None,
        axes: Sequence[int] | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """Resize two `axes`, by default `[2, 3]`, to `sizes`, or else by `scales` with the new sizes rounded down.

        Samples sit at the centres of the elements. A tie between two nearest neighbours goes to the first. Linear
        resampling of integers rounds to the nearest, and halves up.
        """
        scales = (1.0, 1.0) if scales is None else scales
        self._require(len(scales) == 2 and min(scales) > 0, f"scales={list(scales)} must be two positive numbers")
        chosen = check_axes("axes", axes, input, (2, 3))
        self._require(len(chosen) == 2, f"axes={list(chosen)} must have 2 items")
        self._require_filled(input, chosen)
        if sizes is None:
            ratios = [scale.as_integer_ratio() for scale in scales]
            targets = tuple(input.shape[axis] * up // down for axis, (up, down) in zip(chosen, ratios, strict=True))
        else:
            targets = self._sizes("sizes", sizes, 2)
        shape = list(input.shape)
        for axis, size in zip(chosen, targets, strict=True):
            self._require(at_most(1, size), f"axis {axis}, of size {input.shape[axis]}, would be resized to {size}")
            shape[axis] = size

        def nearest() -> Operand:
            result = input
            for axis, size in zip(chosen, targets, strict=True):
                if size != input.shape[axis]:
                    result = self.gather(result, self._nearest_positions(input.shape[axis], size), axis=axis)
            return result

        def linear_in_integers() -> Operand:
            result = self.add(self.cast(input, "int64"), self._scalar(128, "int64"))  # So that `div` rounds down.
            for axis, size in zip(chosen, targets, strict=True):
                result = self._blend(result, axis, size)
            half = self._size_vector([2 * targets[0] * targets[1]], "int64")
            rounded = self.div(self.add(result, half), self.add(half, half))
            return self.cast(self.sub(rounded, self._scalar(128, "int64")), input.data_type)

        linear = None if input.data_type in FLOATS else linear_in_integers
        return one(shape, linear if mode == "linear" else nearest, scales=None, sizes=targets, axes=chosen)

    def _nearest_positions(self, old: Size, new: Size) -> Operand:
        """`ceil((i + 0.5) * old / new - 1)` for each `i`, in integers so that ties are exact."""
        return self.div(self._line(new, 2 * old, old - 1), self._size_vector([2 * new], "int64"))

    def _blend(self, input: Operand, axis: int, new: Size) -> Operand:
        """Linear resampling along one axis, times `2 * new`, which makes every weight a whole number."""
        old, unit = input.shape[axis], self._size_vector([2 * new], "int64")
        place = self.relu(self._line(new, 2 * old, old - new))
        below = self.div(place, unit)
        weight = self._along(self.sub(place, self.mul(below, unit)), axis, 4)
        first, second = (self.gather(input, at, axis=axis) for at in (below, self.add(below, self._scalar(1, "int64"))))
        return self.add(self.mul(first, self.sub(unit, weight)), self.mul(second, weight))

    def _line(self, count: Size, slope: Size, offset: Size) -> Operand:
        steps = self.mul(self.range(0, count, data_type="int64"), self._size_vector([slope], "int64"))
        return self.add(steps, self._size_vector([offset], "int64"))
