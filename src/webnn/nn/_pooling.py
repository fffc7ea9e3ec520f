"""Pooling of signals and images. A window's `stride` is by default its `kernel_size`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._errors import NotSupportedError, ValidationError
from .._functional.pooling import adaptive_average
from .._graph.sizes import MAX_DIMENSION, bounds, whole_number
from ._windows import Sizes, Spatial, Windowed, edges, planar


class _Pool(Windowed):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        self.ceil_mode = ceil_mode
        if any(2 * padding > size for padding, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValidationError(f"{type(self).__name__}: padding={padding} is over half of kernel_size={kernel_size}")

    def _overhang(self) -> list[int]:
        """Emulate `ceil_mode` with extra end padding: a last window may overhang, but not start in the padding."""
        axes = zip(self.kernel_size, self.dilation, self.padding, self.stride, strict=True)
        return [
            max(min(stride - 1, (size - 1) * dilation - padding), 0) if self.ceil_mode else 0
            for size, dilation, padding, stride in axes
        ]

    def _pooling(self, padding: Sequence[int]) -> dict[str, Any]:
        after = [amount + extra for amount, extra in zip(padding, self._overhang(), strict=True)]
        return self._steps() | {"window_dimensions": planar(self.kernel_size, 1), "padding": edges(padding, after)}


def _padded(x: Any, options: dict[str, Any], value: float) -> Any:
    """Apply the padding of a pooling's options beforehand, so that it counts as elements of this value."""
    top, bottom, left, right = options.pop("padding")
    return x.pad((0, 0, top, left), (0, 0, bottom, right), value=value)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        if return_indices:
            raise NotSupportedError(
                f"{type(self).__name__}: WebNN's pooling has no indices, so return_indices must be False"
            )
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)

    def _on_images(self, x: Any) -> Any:
        options = self._pooling(self.padding)
        axes = zip(x.shape[-self._axes :], self.dilation, self.padding, strict=True)
        if any(padding and dilation > max(bounds(size)[0], 1) for size, dilation, padding in axes):
            # A dilated window may then step over the whole image. WebNN gives 0 for it, and PyTorch gives -inf.
            x = _padded(x, options, -math.inf)
        return x.max_pool2d(**options)


class _AveragePool(_Pool):
    divisor_override: int | None = None  # For the pickles of earlier releases.

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override == 0:
            raise ValidationError(f"{type(self).__name__}: divisor_override must not be 0")
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def _on_images(self, x: Any) -> Any:
        options = self._pooling(self.padding)
        if self.divisor_override:
            return _padded(x, options, 0).average_pool2d(**options) * (
                math.prod(self.kernel_size) / self.divisor_override
            )
        if self.count_include_pad and any(self.padding):
            amounts = 0, 0, *planar(self.padding, 0)
            return x.pad(amounts, amounts).average_pool2d(**self._pooling([0] * self._axes))
        return x.average_pool2d(**options)


class _AdaptiveAveragePool(Spatial):
    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        what, sizes = f"{type(self).__name__}: output_size", self._per_axis("output_size", output_size)
        self.output_size = tuple(None if size is None else whole_number(size, what, 1, MAX_DIMENSION) for size in sizes)

    def _on_images(self, x: Any) -> Any:
        if planar(self.output_size, 1) == (1, 1):
            return x.average_pool2d()
        return adaptive_average(type(self).__name__, x, self.output_size)


class MaxPool1d(_MaxPool):
    """The greatest element of each window of a signal."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """The greatest element of each window of an image."""

    _axes = 2


class AvgPool1d(_AveragePool):
    """The mean of each window of a signal. Unlike `average_pool2d`, it counts the padding by default."""

    _axes = 1


class AvgPool2d(_AveragePool):
    """The mean of each window of an image. Unlike `average_pool2d`, it counts the padding by default."""

    _axes = 2


class AdaptiveAvgPool1d(_AdaptiveAveragePool):
    """Average pooling to a given `output_size`. Unless that is 1, the signal's length must be fixed."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAveragePool):
    """Average pooling to a given `output_size`. An axis's size must be fixed, unless that is 1 or None for it."""

    _axes = 2
