"""Modules for images of shape [batch, channels, height, width]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from .._errors import ValidationError, brief
from .._graph.sizes import MAX_DIMENSION, whole_number
from .._runtime.parameter import Parameter
from ._module import Module, filled

Pair: TypeAlias = int | Sequence[int]


class _Windowed(Module):
    def __init__(self, kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> None:
        self.kernel_size, self.stride = self._pair("kernel_size", kernel_size), self._pair("stride", stride)
        self.padding, self.dilation = self._pair("padding", padding, 0), self._pair("dilation", dilation)

    def _pair(self, name: str, value: Pair, least: int = 1) -> tuple[int, ...]:
        what, items = f"{type(self).__name__}: {name}", value if isinstance(value, list | tuple) else (value, value)
        if len(items) != 2:
            raise ValidationError(f"{what} must be one number or two, not {brief(value)}")
        return tuple(whole_number(item, what, least, MAX_DIMENSION) for item in items)

    def _window(self) -> dict[str, Any]:
        rows, columns = self.padding
        return {"strides": self.stride, "dilations": self.dilation, "padding": (rows, rows, columns, columns)}

    def _per_group(self, in_channels: int, out_channels: int, groups: int) -> tuple[int, int]:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValidationError(
                f"{type(self).__name__}: groups={groups} must divide {in_channels} and {out_channels} channels"
            )
        return in_channels // groups, out_channels // groups


class Conv2d(_Windowed):
    """A convolution, with zero padding."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        self.groups = groups
        self.weight = Parameter(
            [out_channels, self._per_group(in_channels, out_channels, groups)[0], *self.kernel_size]
        )
        self.bias = Parameter([out_channels]) if bias else None

    def forward(self, x: Any) -> Any:
        return x.conv2d(self.weight, bias=self.bias, groups=self.groups, **self._window())


class ConvTranspose2d(_Windowed):
    """A transposed convolution."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Pair = 1,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        self.groups, self.output_padding = groups, self._pair("output_padding", output_padding, 0)
        self.weight = Parameter([in_channels, self._per_group(in_channels, out_channels, groups)[1], *self.kernel_size])
        self.bias = Parameter([out_channels]) if bias else None

    def forward(self, x: Any) -> Any:
        options = {"bias": self.bias, "groups": self.groups, "output_padding": self.output_padding}
        return x.conv_transpose2d(self.weight, **options, **self._window())


class MaxPool2d(_Windowed):
    """The greatest element of each window. `stride` is by default `kernel_size`."""

    def __init__(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)

    def forward(self, x: Any) -> Any:
        return x.max_pool2d(window_dimensions=self.kernel_size, **self._window())


class AvgPool2d(_Windowed):
    """The mean of each window. Unlike `average_pool2d`, it counts the padding by default."""

    def __init__(
        self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, *, count_include_pad: bool = True
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, 1)
        self.count_include_pad = count_include_pad

    def forward(self, x: Any) -> Any:
        window = self._window()
        if self.count_include_pad and any(self.padding):
            x, window["padding"] = x.pad((0, 0, *self.padding), (0, 0, *self.padding)), None
        return x.average_pool2d(window_dimensions=self.kernel_size, **window)


class BatchNorm2d(Module):
    """Normalizes each channel by its running statistics, then scales and shifts."""

    def __init__(self, num_features: int, eps: float = 1e-5, *, affine: bool = True) -> None:
        self.eps = eps
        self.weight = filled((num_features,), 1) if affine else None
        self.bias = filled((num_features,), 0) if affine else None
        self.running_mean, self.running_var = filled((num_features,), 0), filled((num_features,), 1)

    def forward(self, x: Any) -> Any:
        statistics = self.running_mean, self.running_var
        return x.batch_normalization(*statistics, scale=self.weight, bias=self.bias, epsilon=self.eps)
