"""Three-dimensional convolution and its transpose, each as one two-dimensional one.

Depth becomes part of the batch, and the filter's depth part of the channels. So the filter is only reshaped, and an
export holds no second copy of it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.conditions import at_most, divides, equal
from ..._graph.data_types import FLOATS
from ..._graph.sizes import Size, ceil_div
from ..arguments import Operand
from ..convolution import window_options
from ..definition import Result, of, one, operator
from ..helpers import Helpers
from ..recorder import Recorder, check_list
from ..windows import Window, options_of, windows


class Convolution3d(Helpers[Operand]):
    @operator("composite", input=of(FLOATS, rank=5), bias=of("input", rank=1))
    def conv3d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
        bias: Operand | None = None,
    ) -> Result[Operand]:
        """As `conv2d` in its default layouts, with a depth before the height in every shape and option."""
        options = window_options(padding, strides, dilations, 3)
        (batch, channels, *volume), (outputs, per_group, *kernel) = input.shape, filter.shape
        _check_volumes(self, input, filter, groups, per_group * groups)
        self._require_shape("bias", bias, [outputs])
        sliding = windows(kernel, **options)
        sizes = _output_sizes(self, [w.positions(n) for w, n in zip(sliding, volume, strict=True)], input, filter)

        def decompose() -> Operand:
            depth, count = sliding[0], sizes[0]
            planes = self.reshape(input, [batch, channels, volume[0], volume[1] * volume[2]])
            if depth.before or depth.after:
                planes = self.pad(planes, [0, 0, depth.before, 0], [0, 0, depth.after, 0])
            starts = self.mul(self.coordinates(count, 0, 2, "int32"), self.scalar(depth.stride, "int32"))
            offsets = self.mul(self.range(0, depth.size), self.scalar(depth.dilation, "int32"))
            stacks = self.gather(planes, self.add(starts, offsets), axis=2)
            stacks = self.reshape(stacks, [batch, channels, count, depth.size * planes.shape[3]])
            images = self.conv2d(
                self.reshape(self.swap_middle_axes(stacks), [batch * count, channels * depth.size, *volume[1:]]),
                self.reshape(filter, [outputs, per_group * depth.size, *kernel[1:]]),
                groups=groups,
                bias=bias,
                **options_of(sliding[1:]),
            )
            result = self.swap_middle_axes(self.reshape(images, [batch, count, outputs, sizes[1] * sizes[2]]))
            return self.reshape(result, [batch, outputs, *sizes])

        return one([batch, outputs, *sizes], decompose, **options)

    @operator("composite", input=of(FLOATS, rank=5), bias=of("input", rank=1))
    def conv_transpose3d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        output_padding: Sequence[int] | None = None,
        groups: int = 1,
        bias: Operand | None = None,
    ) -> Result[Operand]:
        """As `conv_transpose2d` in its default layouts, with a depth before the height in every shape and option."""
        options = window_options(padding, strides, dilations, 3)
        extra = check_list("output_padding", output_padding, 3, least=0)
        (batch, channels, *volume), (inputs, per_group, *kernel) = input.shape, filter.shape
        _check_volumes(self, input, filter, groups, inputs)
        self._require_shape("bias", bias, [outputs := per_group * groups])
        sliding = windows(kernel, **options)
        complaint = f"output_padding={list(extra)} must be less than strides={list(options['strides'])}"
        self._require(all(more < w.stride for more, w in zip(extra, sliding, strict=True)), complaint)
        lengths = [w.least_length(n) + more for w, n, more in zip(sliding, volume, extra, strict=True)]
        sizes = _output_sizes(self, lengths, input, filter)

        def decompose() -> Operand:
            depth, area = sliding[0], sizes[1] * sizes[2]
            planes = self.swap_middle_axes(self.reshape(input, [batch, channels, volume[0], volume[1] * volume[2]]))
            images = self.conv_transpose2d(
                self.reshape(planes, [batch * volume[0], channels, *volume[1:]]),
                self.reshape(filter, [inputs, per_group * depth.size, *kernel[1:]]),
                groups=groups,
                output_padding=extra[1:],
                **options_of(sliding[1:]),
            )
            parts = self.swap_middle_axes(self.reshape(images, [batch, volume[0], outputs, depth.size * area]))
            parts = self.pad(self.reshape(parts, [batch, outputs, volume[0] * depth.size, area]), [0] * 4, [0, 0, 1, 0])
            result = self.reduce_sum(self.gather(parts, self._overlaps(depth, volume[0], sizes[0]), axis=2), axes=[3])
            result = result if bias is None else self.add(result, self.along(bias, 1, 4))
            return self.reshape(result, [batch, outputs, *sizes])

        return one([batch, outputs, *sizes], decompose, output_padding=extra, **options)

    def _overlaps(self, window: Window, inputs: Size, outputs: Size) -> Operand:
        """For each output plane, a row of the parts that add up to it.

        Part `i * window.size + k` is input plane `i` through plane `k` of the filter. A row is filled up
        with the number after the last part.
        """
        zero, stride, dilation, size, planes, spare = (
            self.size(x, "int32")
            for x in (0, window.stride, window.dilation, window.size, inputs, inputs * window.size)
        )
        places = self.along(self.range(window.before, window.before + outputs), 0, 2)
        sources = self.sub(self.div(places, stride), self.range(0, ceil_div(window.span, window.stride)))
        offsets = self.sub(places, self.mul(sources, stride))
        taps = self.div(offsets, dilation)
        has_source = self.logical_and(self.greater_or_equal(sources, zero), self.lesser(sources, planes))
        has_tap = self.logical_and(self.equal(self.mul(taps, dilation), offsets), self.lesser(taps, size))
        return self.where(self.logical_and(has_source, has_tap), self.add(self.mul(sources, size), taps), spare)


def _check_volumes(b: Recorder[Operand], input: Operand, filter: Operand, groups: int, channels: Size) -> None:
    """`channels` is the number that the filter takes."""
    b._require(groups > 0, "groups must be at least 1")
    b._require_nonempty(input, range(1, 5))
    b._require_nonempty(filter, range(5))
    complaint = f"the filter {list(filter.shape)} with groups={groups} does not fit the input {list(input.shape)}"
    b._require(equal(input.shape[1], channels), complaint)
    b._require(divides(groups, filter.shape[0]), complaint)


def _output_sizes(b: Recorder[Operand], sizes: list[Size], input: Operand, filter: Operand) -> list[Size]:
    complaint = f"the filter {list(filter.shape)} leaves nothing of the input {list(input.shape)} and its padding"
    for size in sizes:
        b._require(at_most(1, size), complaint)
    return sizes
