"""Two-dimensional pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from .._graph.conditions import at_most, either, equal
from .._graph.data_types import FLOATS, STANDARD
from .._graph.sizes import Size
from .arguments import Extent, Layout, Operand
from .convolution import window_options
from .definition import Result, of, one, operator
from .reduction import Reduction
from .windows import Window, rearranged, windows

Rounding: TypeAlias = Literal["floor", "ceil"]
Kind: TypeAlias = Literal["average", "l2", "max"]


class Pooling(Reduction[Operand]):
    @operator(input=of(FLOATS, rank=4))
    def average_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[Extent] | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        layout: Layout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[Extent] | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """The mean of each window, not counting positions outside the input. The options are those of `max_pool2d`."""
        options = window_options(padding, strides, dilations)
        return self._pool("average", input, window_dimensions, options, layout, output_shape_rounding, output_sizes)

    @operator(input=of(FLOATS, rank=4))
    def l2_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[Extent] | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        layout: Layout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[Extent] | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """The square root of the sum of the squares in each window. The options are those of `max_pool2d`."""
        options = window_options(padding, strides, dilations)
        return self._pool("l2", input, window_dimensions, options, layout, output_shape_rounding, output_sizes)

    @operator(input=of(STANDARD, rank=4))
    def max_pool2d(
        self,
        input: Operand,
        *,
        window_dimensions: Sequence[Extent] | None = None,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        layout: Layout = "nchw",
        output_shape_rounding: Rounding = "floor",
        output_sizes: Sequence[Extent] | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """The greatest element of each window. Positions outside the input are ignored; a window with no other gives 0.

        `window_dimensions` is `[height, width]`, by default the whole image. `padding`, `strides` and `dilations` are
        as in `conv2d`. `output_shape_rounding="ceil"` adds a last window that overhangs the padded input.
        `output_sizes` chooses the rounding by naming its result.
        """
        options = window_options(padding, strides, dilations)
        return self._pool("max", input, window_dimensions, options, layout, output_shape_rounding, output_sizes)

    def _pool(
        self,
        kind: Kind,
        input: Operand,
        window_dimensions: Sequence[Extent] | None,
        options: Mapping[str, Any],
        layout: Layout,
        rounding: Rounding,
        output_sizes: Sequence[Extent] | None,
    ) -> Result[Operand]:
        batch, channels, *image = rearranged(input.shape, layout, "nchw")
        axes = layout.index("h"), layout.index("w")
        self._require_nonempty(input, [1, 2, 3])
        kernel = tuple(image) if window_dimensions is None else self._sizes("window_dimensions", window_dimensions, 2)
        sliding = windows(kernel, **options)
        counts = {
            mode: [w.positions(n, mode) for w, n in zip(sliding, image, strict=True)] for mode in ("floor", "ceil")
        }
        wanted = None if output_sizes is None else self._sizes("output_sizes", output_sizes, 2)
        if wanted is not None:
            complaint = f"output_sizes={list(wanted)} must be {counts['floor']} (floor) or {counts['ceil']} (ceil)"
            for i, j in itertools.product(range(2), repeat=2):  # Both must be the floor, or both the ceiling.
                self._require(
                    either(equal(wanted[i], counts["floor"][i]), equal(wanted[j], counts["ceil"][j])), complaint
                )
        sizes = wanted or counts[rounding]
        for name, window, length, size in zip(("height", "width"), sliding, image, sizes, strict=True):
            padded = length + window.before + window.after
            self._require(at_most(1, window.size), f"window_dimensions={list(kernel)} must not be empty")
            self._require(
                at_most(1, size), f"the window spans {window.span} in {name}, more than the padded input's {padded}"
            )

        def decompose() -> Operand:
            if kind == "max" and all(w == Window(n, 0, 0, w.stride, 1) for w, n in zip(sliding, image, strict=True)):
                return self.reduce_max(input, axes=axes, keep_dimensions=True)
            result = self.mul(input, input) if kind == "l2" else input
            for axis, window, size in zip(axes, sliding, sizes, strict=True):
                result = self._pool_axis(kind, result, axis, window, size)
            return self.sqrt(result) if kind == "l2" else result

        shape = rearranged([batch, channels, *sizes], "nchw", layout)
        return one(shape, decompose, window_dimensions=kernel, output_sizes=wanted, **options)

    def _pool_axis(self, kind: Kind, input: Operand, axis: int, window: Window, count: Size) -> Operand:
        """Gather every window along one axis and reduce it. This works for any type, geometry and dynamic size."""
        data_type = input.data_type
        starts, offsets = (
            self.mul(self.range(0, length, data_type="int64"), self._scalar(step, "int64"))
            for length, step in ((count, window.stride), (window.size, window.dilation))
        )
        positions = self.add(self.reshape(starts, [count, 1]), self.sub(offsets, self._scalar(window.before, "int64")))
        inside = self.logical_and(
            self.greater_or_equal(positions, self._scalar(0, "int64")),
            self.lesser(positions, self._size_vector([input.shape[axis]], "int64")),
        )
        inside = self.reshape(inside, [count, window.size, *[1] * (3 - axis)])
        neutral = self._scalar(-math.inf if kind == "max" else 0, data_type)
        taps = self.where(inside, self.gather(input, positions, axis=axis), neutral)
        if kind == "max":
            greatest = self.reduce_max(taps, axes=[axis + 1])
            any_inside = self.reduce_max(self.cast(inside, "int32"), axes=[1])  # Not every browser reduces bytes.
            return self.where(self.cast(any_inside, "uint8"), greatest, self._scalar(0, data_type))
        total = self.reduce_sum(taps, axes=[axis + 1])
        if kind == "l2":
            return total
        return self.div(total, self.clamp(self.reduce_sum(self.cast(inside, data_type), axes=[1]), min_value=1))
