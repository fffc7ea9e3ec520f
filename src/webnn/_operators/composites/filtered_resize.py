"""Cubic and antialiased resizing: along one axis at a time, each result is a weighted sum of gathered taps."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.conditions import at_most
from ..._graph.data_types import FLOATS, DataType
from ..._graph.sizes import Size, maximum, product
from ..arguments import Extent, Float32, MLNumber, Operand
from ..definition import Limits, Result, one, operator
from ..dynamic import AnySize
from ..recorder import replaced
from .interpolation import SUPPORT, Filter, Interpolation
from .resize import Resize, Sampling, checked_samplings, in_cheapest_order

_FLOAT_PRECISION = 2**20  # A few operations in float32 are off by less than one part in this many.


class FilteredResize(Interpolation[Operand], Resize[Operand]):
    @operator("composite", input=Limits(FLOATS, 1))
    def filtered_resize(
        self,
        input: Operand,
        axes: Sequence[int],
        sizes: Sequence[Extent],
        starts: Sequence[AnySize] | None = None,
        steps: Sequence[AnySize] = (),
        units: Sequence[AnySize] = (),
        *,
        mode: Filter = "cubic",
        cubic_coefficient: Float32 = -0.75,
        antialias: Sequence[Sequence[AnySize]] | None = None,
        exclude_outside: bool = False,
        fill: MLNumber | None = None,
    ) -> Result[Operand]:
        """As `resize`, with a filter whose weights are scaled to a sum of 1.

        `antialias` has each axis's scale, as a numerator and a denominator. A scale below 1 widens the filter by its
        reciprocal. A tap outside the input reads the edge, or with `exclude_outside` is left out.
        """
        samplings, shape = checked_samplings(self, input, axes, sizes, starts, steps, units)
        scales = dict(zip(axes, antialias or [(1, 1)] * len(axes), strict=True))
        for _, length, start, step, unit in samplings:
            self._require(at_most(1, length), f"sizes={list(sizes)} would leave nothing to filter")
            start, step = maximum(start, -start), maximum(step, -step)
            for term in (start, step, 2 * unit + (start + length * step) // _FLOAT_PRECISION):
                self._require(at_most(term, 2**31 - 1), "its positions are too fine for 32-bit integers")

        def decompose() -> Operand:
            x = self.to(input, "float32")
            for sampling in in_cheapest_order(samplings, input.shape):
                axis, length, (up, down) = sampling.axis, x.shape[sampling.axis], scales[sampling.axis]
                indices, offsets = self._filter_taps(sampling, SUPPORT[mode], up, maximum(up, down))
                weights = self._filter_weights(offsets, mode, cubic_coefficient)
                clamped = self._clamped(indices, 0, length - 1)
                if exclude_outside:
                    weights = self._zeroed_outside(weights, indices, clamped)
                clamped = self._redirect_zero_weights(clamped, weights, length)
                weights = self.div(weights, self.reduce_sum(weights, axes=[1], keep_dimensions=True))
                x = self._weighted_sums(x, axis, clamped, weights)
            return self._filled_outside(self.to(x, input.data_type), input, samplings, fill)

        return one(shape, decompose, sizes=tuple(x.length for x in samplings))

    def _filter_taps(self, sampling: Sampling, support: int, up: Size, down: Size) -> tuple[Operand, Operand]:
        """The indices within reach of each position, and their offsets from it times `up / down`."""
        below, remainders = self._whole_positions(sampling)
        reach = (support * down - 1) // maximum(up, 1) + 1
        taps = self.range(1 - reach, reach + 1)
        # The division comes last, so that a tap at the very end of the filter gets a weight of exactly 0.
        whole, above, under = (self.size(x, "float32") for x in (sampling.unit, up, down))
        offsets = self.sub(self.mul(self.cast(taps, "float32"), whole), self.cast(remainders, "float32"))
        return self.add(below, taps), self.div(self.mul(offsets, above), self.mul(whole, under))

    def _whole_positions(self, sampling: Sampling) -> tuple[Operand, Operand]:
        """Columns of the index at or before each position, and of the numerator of the fraction that remains.

        Browsers cannot divide int64. A numerator may wrap in int32, but what is left of it after an estimate of the
        quotient in float32 does not.
        """

        def fraction(data_type: DataType) -> tuple[Operand, Operand]:
            start, step, unit = (self.size(x, data_type) for x in (sampling.start, sampling.step, sampling.unit))
            return self.add(self.mul(self.coordinates(sampling.length, 0, 2, data_type), step), start), unit

        estimate, (numerators, unit) = self.cast(self.div(*fraction("float32")), "int32"), fraction("int32")
        rest = self.sub(numerators, self.mul(estimate, unit))
        correction = self.div(rest, unit)
        overshoots = self.cast(self.lesser(rest, self.mul(correction, unit)), "int32")  # `div` truncates.
        below = self.add(estimate, self.sub(correction, overshoots))
        return below, self.sub(numerators, self.mul(below, unit))

    def _weighted_sums(self, x: Operand, axis: int, indices: Operand, weights: Operand) -> Operand:
        """`indices` and `weights` have a row for each result. The index after the axis's last reads 0."""
        before, length, after = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
        # With the axis first, the gather and the arithmetic work on long rows, which is several times as fast.
        rows = self.transpose(self.shaped(x, [before, length, after]), permutation=[1, 0, 2])
        taps = self.gather(self.pad(self.reshape(rows, [length, before * after]), [0, 0], [1, 0]), indices)
        sums = self.reduce_sum(self.mul(taps, self.along(weights, 1, 3)), axes=[1])
        sums = self.transpose(self.reshape(sums, [indices.shape[0], before, after]), permutation=[1, 0, 2])
        return self.shaped(sums, replaced(x.shape, axis, indices.shape[0]))
