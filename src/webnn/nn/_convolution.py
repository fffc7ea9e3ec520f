"""Convolutions of signals and images."""

from __future__ import annotations

from typing import Any, Literal

from .._errors import ValidationError
from .._functional.padding import pad_last_axes
from .._operators.arguments import parse_choice
from ._parameter import Parameter
from ._windows import Sizes, Windowed, edges, planar

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvolutionBase(Windowed):
    weight: Parameter
    padding_mode = "zeros"  # For the pickles of earlier releases.

    def _set_channels(self, in_channels: int, out_channels: int, groups: int) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValidationError(
                f"{type(self).__name__}: groups={groups} must divide {in_channels} and {out_channels} channels"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups

    def _filter(self) -> Any:
        return self.weight if self._axes == 2 else self.weight.unsqueeze(2)


class _Convolution(_ConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | Literal["same", "valid"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    ) -> None:
        what = type(self).__name__
        self._set_channels(in_channels, out_channels, groups)
        super().__init__(kernel_size, stride, 0 if isinstance(padding, str) else padding, dilation)
        if isinstance(padding, str) and parse_choice(padding, f"{what}: padding", ("same", "valid")) == "same":
            if max(self.stride) > 1:
                raise ValidationError(f"{what}: padding='same' needs a stride of 1, not {stride}")
            self.padding = "same"
        self.padding_mode = parse_choice(padding_mode, f"{what}: padding_mode", _PADDING_MODES)
        self.weight = Parameter([out_channels, in_channels // groups, *self.kernel_size])
        self.bias = Parameter([out_channels]) if bias else None

    def _on_images(self, x: Any) -> Any:
        if self.padding == "same":
            reaches = [(size - 1) * step for size, step in zip(self.kernel_size, self.dilation, strict=True)]
            padding = edges([reach // 2 for reach in reaches], [reach - reach // 2 for reach in reaches])
        else:
            padding = edges(self.padding, self.padding)
        if self.padding_mode != "zeros" and any(padding):
            x, padding = pad_last_axes(x, padding[2:] + padding[:2], self.padding_mode), (0, 0, 0, 0)
        return x.conv2d(self._filter(), bias=self.bias, groups=self.groups, padding=padding, **self._steps())


class _TransposedConvolution(_ConvolutionBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: Literal["zeros"] = "zeros",
    ) -> None:
        what = type(self).__name__
        self._set_channels(in_channels, out_channels, groups)
        super().__init__(kernel_size, stride, padding, dilation)
        parse_choice(padding_mode, f"{what}: padding_mode", ("zeros",))
        self.output_padding = self._sizes("output_padding", output_padding, 0)
        if any(
            extra >= max(steps) for extra, *steps in zip(self.output_padding, self.stride, self.dilation, strict=True)
        ):
            raise ValidationError(
                f"{what}: output_padding={output_padding} must be less than the stride or the dilation"
            )
        self.weight = Parameter([in_channels, out_channels // groups, *self.kernel_size])
        self.bias = Parameter([out_channels]) if bias else None

    def _on_images(self, x: Any) -> Any:
        # The spec's `output_padding` is less than the stride. Each whole stride beyond that is one more input of zeros.
        strides, extras = planar(self.stride, 1), planar(self.output_padding, 0)
        added, extras = zip(*map(divmod, extras, strides), strict=True)
        if any(added):
            x = x.pad((0, 0, 0, 0), (0, 0, *added))
        options = {"bias": self.bias, "groups": self.groups, "output_padding": extras}
        return x.conv_transpose2d(self._filter(), padding=edges(self.padding, self.padding), **options, **self._steps())


class Conv1d(_Convolution):
    """A convolution of signals."""

    _axes = 1


class Conv2d(_Convolution):
    """A convolution of images."""

    _axes = 2


class ConvTranspose1d(_TransposedConvolution):
    """A transposed convolution of signals."""

    _axes = 1


class ConvTranspose2d(_TransposedConvolution):
    """A transposed convolution of images."""

    _axes = 2
