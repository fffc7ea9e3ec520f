"""Modules for images of shape [batch, channels, height, width]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import ops
from .._errors import ValidationError, brief
from .._graph.descriptor import is_static
from .._graph.sizes import MAX_DIMENSION, bounds, whole_number
from ._module import Module, filled
from ._parameter import Parameter

Pair: TypeAlias = int | Sequence[int]


def _pair(module: Module, name: str, value: Pair, least: int = 1) -> tuple[int, ...]:
    what, items = f"{type(module).__name__}: {name}", value if isinstance(value, list | tuple) else (value, value)
    if len(items) != 2:
        raise ValidationError(f"{what} must be one number or two, not {brief(value)}")
    return tuple(whole_number(item, what, least, MAX_DIMENSION) for item in items)


class _Windowed(Module):
    def __init__(self, kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> None:
        self.kernel_size, self.stride = _pair(self, "kernel_size", kernel_size), _pair(self, "stride", stride)
        self.padding, self.dilation = _pair(self, "padding", padding, 0), _pair(self, "dilation", dilation)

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
        self.groups, self.output_padding = groups, _pair(self, "output_padding", output_padding, 0)
        self.weight = Parameter([in_channels, self._per_group(in_channels, out_channels, groups)[1], *self.kernel_size])
        self.bias = Parameter([out_channels]) if bias else None

    def forward(self, x: Any) -> Any:
        options = {"bias": self.bias, "groups": self.groups, "output_padding": self.output_padding}
        return x.conv_transpose2d(self.weight, **options, **self._window())


class _Pool(_Windowed):
    def __init__(self, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        self.ceil_mode = ceil_mode
        if any(2 * padding > size for padding, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValidationError(f"{type(self).__name__}: padding={padding} is over half of kernel_size={kernel_size}")

    def _pooling(self, before: Sequence[int]) -> dict[str, Any]:
        """Emulate `ceil_mode` with extra end padding: a last window may overhang, but not start in the padding."""
        padding = []
        for axis, start in enumerate(before):
            reach = (self.kernel_size[axis] - 1) * self.dilation[axis] - self.padding[axis]
            padding += [start, start + (max(min(self.stride[axis] - 1, reach), 0) if self.ceil_mode else 0)]
        return self._window() | {"window_dimensions": self.kernel_size, "padding": padding}


class MaxPool2d(_Pool):
    """The greatest element of each window. `stride` is by default `kernel_size`."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)

    def forward(self, x: Any) -> Any:
        options = self._pooling(self.padding)
        axes = zip(x.shape[2:], self.dilation, self.padding, strict=False)
        if any(padding and dilation > max(bounds(size)[0], 1) for size, dilation, padding in axes):
            # A dilated window may then step over the whole image. WebNN gives 0 for it, and PyTorch gives -inf.
            top, bottom, left, right = options.pop("padding")
            x = x.pad((0, 0, top, left), (0, 0, bottom, right), value=-math.inf)
        return x.max_pool2d(**options)


class AvgPool2d(_Pool):
    """The mean of each window. Unlike `average_pool2d`, it counts the padding by default."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Any) -> Any:
        if self.count_include_pad and any(self.padding):
            return x.pad((0, 0, *self.padding), (0, 0, *self.padding)).average_pool2d(**self._pooling((0, 0)))
        return x.average_pool2d(**self._pooling(self.padding))


class AdaptiveAvgPool2d(Module):
    """Average pooling to a given `output_size`. Unless that is 1, the image's size must be fixed."""

    def __init__(self, output_size: Pair) -> None:
        self.output_size = _pair(self, "output_size", output_size)

    def forward(self, x: Any) -> Any:
        if self.output_size == (1, 1):
            return x.average_pool2d()
        if len(x.shape) != 4 or not is_static(x.shape[2:]):
            raise ValidationError(f"AdaptiveAvgPool2d: {list(x.shape)} must have four axes, with the last two fixed")
        for axis, count in zip((2, 3), self.output_size, strict=True):
            length, leading = x.shape[axis], (slice(None),) * axis
            if length % count == 0:
                step = (length // count, 1) if axis == 2 else (1, length // count)
                x = x.average_pool2d(window_dimensions=step, strides=step)
            else:
                spans = (slice(i * length // count, -(-(i + 1) * length // count)) for i in range(count))
                x = ops.concat([x[*leading, at].reduce_mean(axes=[axis], keep_dimensions=True) for at in spans], axis)
        return x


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
