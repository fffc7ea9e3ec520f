"""Convolution and its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .._graph.conditions import Condition, at_most, divides, equal
from .._graph.data_types import FLOATS
from .._graph.sizes import Size
from .arguments import Extent, Layout, Operand
from .definition import Result, of, one, operator
from .recorder import Recorder, check_list
from .windows import rearranged, windows

FilterLayout: TypeAlias = Literal["oihw", "hwio", "ohwi", "ihwo"]


def window_options(
    padding: Sequence[int] | None, strides: Sequence[int] | None, dilations: Sequence[int] | None, rank: int = 2
) -> dict[str, Any]:
    return {
        "padding": check_list("padding", padding, 2 * rank, least=0),
        "strides": check_list("strides", strides, rank, least=1),
        "dilations": check_list("dilations", dilations, rank, least=1),
    }


def _groups_divide(groups: int, channels: Size, side: str) -> tuple[Condition, str]:
    return divides(groups, channels), f"groups={groups} does not divide the {channels} {side} channels"


class Convolution(Recorder[Operand]):
    @operator(input=of(FLOATS, rank=4), bias=of("input", rank=1))
    def conv2d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: FilterLayout = "oihw",
        bias: Operand | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """Two-dimensional convolution (cross-correlation, as in other frameworks).

        `padding` is `[top, bottom, left, right]`, by default zeros. `strides` and `dilations` are `[height, width]`,
        by default ones. With `groups`, the filter's "i" axis holds the input channels of one group. The output has
        the input's layout, and `bias` one element for each of its channels.
        """
        options = window_options(padding, strides, dilations)
        batch, channels, *image = rearranged(input.shape, input_layout, "nchw")
        outputs, per_group, *kernel = rearranged(filter.shape, filter_layout, "oihw")
        self._check_convolution(input, filter, groups)
        self._require(*_groups_divide(groups, channels, "input"))
        self._require(
            equal(per_group * groups, channels),
            f"the input has {channels} channels, but the {filter_layout} filter {list(filter.shape)} "
            f"with groups={groups} takes {per_group * groups}",
        )
        self._require(*_groups_divide(groups, outputs, "output"))
        self._require_shape("bias", bias, [outputs])
        sizes = []
        for name, window, length in zip(("height", "width"), windows(kernel, **options), image, strict=True):
            padded = length + window.before + window.after
            complaint = f"the filter spans {window.span} in {name}, more than the padded input's {padded}"
            self._require(at_most(window.span, padded), complaint)
            sizes.append(window.positions(length))
        return one(rearranged([batch, outputs, *sizes], "nchw", input_layout), **options)

    @operator(input=of(FLOATS, rank=4), bias=of("input", rank=1))
    def conv_transpose2d(
        self,
        input: Operand,
        filter: Operand,
        *,
        padding: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        output_padding: Sequence[int] | None = None,
        output_sizes: Sequence[Extent] | None = None,
        groups: int = 1,
        input_layout: Layout = "nchw",
        filter_layout: Literal["iohw", "hwoi", "ohwi"] = "iohw",
        bias: Operand | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """The transpose of `conv2d`: each input element adds a scaled copy of the filter to the output.

        `padding` is cut from the output's edges. A stride leaves a choice of output sizes: `output_padding` adds to
        the least, or `output_sizes` names one, and then `output_padding` is ignored. With `groups`, the filter's "o"
        axis holds the output channels of one group.
        """
        options = window_options(padding, strides, dilations)
        extra = check_list("output_padding", output_padding, 2, least=0)
        wanted = None if output_sizes is None else self._sizes("output_sizes", output_sizes, 2)
        batch, channels, *image = rearranged(input.shape, input_layout, "nchw")
        inputs, per_group, *kernel = rearranged(filter.shape, filter_layout, "iohw")
        self._check_convolution(input, filter, groups)
        self._require_at_build(*_groups_divide(groups, channels, "input"))
        complaint = (
            f"the input has {channels} channels, but the {filter_layout} filter {list(filter.shape)} takes {inputs}"
        )
        self._require(equal(channels, inputs), complaint)
        self._require_shape("bias", bias, [per_group * groups])
        sizes = []
        for axis, window in enumerate(windows(kernel, **options)):
            least = window.least_length(image[axis])
            if wanted is None:
                complaint = f"output_padding={list(extra)} must be less than strides={list(options['strides'])}"
                self._require(extra[axis] < window.stride, complaint)
                sizes.append(least + extra[axis])
            else:
                complaint = (
                    f"output_sizes[{axis}] is {wanted[axis]}, but must be {least} to {least + window.stride - 1}"
                )
                self._require(at_most(least, wanted[axis]), complaint)
                self._require(at_most(wanted[axis], least + window.stride - 1), complaint)
                sizes.append(wanted[axis])
            complaint = f"padding={list(options['padding'])} leaves an output size of {sizes[axis]}"
            self._require(at_most(1, sizes[axis]), complaint)
        shape = rearranged([batch, per_group * groups, *sizes], "nchw", input_layout)
        return one(shape, output_padding=extra, output_sizes=wanted, **options)

    def _check_convolution(self, input: Operand, filter: Operand, groups: int) -> None:
        self._require(groups > 0, "groups must be at least 1")
        self._require_nonempty(input, [1, 2, 3])
        for size in filter.shape:
            self._require(at_most(1, size), f"the filter, of shape {list(filter.shape)}, must not be empty")
