"""What convolution and pooling layers share. WebNN's windows have two axes, so a signal is an image of one row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from .._errors import ValidationError, brief
from .._graph.sizes import MAX_DIMENSION, whole_number
from ._batching import has_batch
from ._module import Module

Sizes: TypeAlias = int | Sequence[int]  # One for all axes, or one for each.


class Spatial(Module):
    """A layer for [batch, channels, ...] or [channels, ...], which `_on_images` computes on four axes."""

    _axes: ClassVar[int]  # How many follow the channels.

    def forward(self, x: Any) -> Any:
        is_batch, is_signal = has_batch(self, x, self._axes + 2), self._axes == 1
        y = x if is_batch else x.unsqueeze(0)
        y = self._on_images(y.unsqueeze(2)).squeeze(2) if is_signal else self._on_images(y)
        return y if is_batch else y.squeeze(0)

    def _on_images(self, x: Any) -> Any:
        raise NotImplementedError

    def _per_axis(self, name: str, value: Any) -> Sequence[Any]:
        items = value if isinstance(value, list | tuple) else (value,) * self._axes
        if len(items) != self._axes:
            wanted = "one number or two" if self._axes == 2 else "one number"
            raise ValidationError(f"{type(self).__name__}: {name} must be {wanted}, not {brief(value)}")
        return items

    def _sizes(self, name: str, value: Sizes, least: int = 1) -> tuple[int, ...]:
        what = f"{type(self).__name__}: {name}"
        return tuple(whole_number(item, what, least, MAX_DIMENSION) for item in self._per_axis(name, value))


class Windowed(Spatial):
    def __init__(self, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> None:
        self.kernel_size, self.stride = self._sizes("kernel_size", kernel_size), self._sizes("stride", stride)
        self.padding: Any = self._sizes("padding", padding, 0)
        self.dilation = self._sizes("dilation", dilation)

    def _steps(self) -> dict[str, Any]:
        return {"strides": planar(self.stride, 1), "dilations": planar(self.dilation, 1)}


def planar(sizes: Sequence[Any], for_rows: int) -> tuple[Any, ...]:
    """The setting for both axes of an image."""
    return tuple(sizes) if len(sizes) == 2 else (for_rows, *sizes)


def edges(before: Sequence[int], after: Sequence[int]) -> tuple[int, ...]:
    """The spec's `padding`: top, bottom, left and right."""
    (top, left), (bottom, right) = planar(before, 0), planar(after, 0)
    return top, bottom, left, right
