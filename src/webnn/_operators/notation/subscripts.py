"""Subscripts, as the arguments of `reverse`, `slice` and `reshape`, and the arrays of indices to apply after those."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ..._errors import ValidationError, brief
from ..._graph.sizes import DynamicSize, Shape, Size, bounds, ceil_div, maximum, minimum, never_negative
from ..._graph.sizes.public import plain_size
from .base import is_data


class Selection:
    def __init__(self, shape: Shape, index: object) -> None:
        self.reversed_axes: list[int] = []
        self.starts: list[Size] = []
        self.sizes: list[Size] = []
        self.strides: list[int] = []
        self.arrays: dict[int, Any] = {}  # By the axis of `shape` that each picks from.
        kept: list[Size] = []
        for item in _expanded_index(index, len(shape)):
            if item is None:
                kept.append(1)
            elif isinstance(item, slice):
                kept.append(self._take_range(item, shape[len(self.starts)]))
            elif (is_data(item) or isinstance(item, range)) and not isinstance(item, numbers.Real | np.bool_):
                self.arrays[len(kept)] = item
                kept.append(self._take_range(slice(None), shape[len(self.starts)]))
            else:
                self._take_one(_position(item), shape[len(self.starts)])
        self.shape = tuple(kept)
        self.needs_slice = tuple(self.sizes) != shape or any(self.starts) or any(step > 1 for step in self.strides)

    def _take_one(self, position: Size, size: Size) -> None:
        if isinstance(position, int) and not -bounds(size)[1] <= position < bounds(size)[1]:
            raise IndexError(f"the index {brief(position)} is out of range for axis {len(self.starts)}, of size {size}")
        self._take(position + size if _from_end(position) else position, 1, 1)

    def _take_range(self, item: slice, size: Size) -> Size:
        step = 1 if item.step is None else _position(item.step)
        if not isinstance(step, int) or step == 0:
            raise ValidationError(f"the step of a slice must be a whole number other than 0, not {step}")
        ends = [None if end is None else _position(end) for end in (item.start, item.stop)]
        if step < 0:
            self.reversed_axes.append(len(self.starts))
            ends = [None if end is None else -end - 1 for end in ends]
        start, stop = (
            default if end is None else maximum(size + end, 0) if _from_end(end) else minimum(end, size)
            for end, default in zip(ends, (0, size), strict=True)
        )
        span = maximum(stop - start, 0)
        if span == 0:
            shown = f"slice{brief((item.start, item.stop, item.step))}"
            raise ValidationError(f"{shown} selects nothing from an axis of size {size}, and a tensor cannot be empty")
        self._take(start, span, abs(step))
        return ceil_div(span, abs(step))

    def _take(self, start: Size, size: Size, stride: int) -> None:
        self.starts.append(start)
        self.sizes.append(size)
        self.strides.append(stride)


def _expanded_index(index: object, rank: int) -> list[Any]:
    """The items of an index, with `:` for each axis that an ellipsis stands for or that is left out."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    used = sum(item is not None for item in items) - len(ellipses)
    if used > rank:
        raise IndexError(f"there are {used} indices, but the rank is {rank}")
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def _position(item: object) -> Size:
    if isinstance(item, DynamicSize):
        return plain_size(item)
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return int(item)
    raise ValidationError(
        f"an index takes whole numbers, arrays of them, sizes, slices, None and ..., not {brief(item)}"
    )


def _from_end(position: Size) -> bool:
    if never_negative(position) or never_negative(-position - 1):
        return not never_negative(position)
    raise ValidationError(f"the index {position} may be negative or not, so it is unclear which end it counts from")
