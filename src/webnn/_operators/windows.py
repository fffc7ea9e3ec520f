"""The geometry of sliding windows and of layouts, shared by convolution, pooling and the back ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from .._graph.sizes import Size, ceil_div

T = TypeVar("T")


def permutation(source: str, target: str) -> tuple[int, ...]:
    """The transposition from one layout, such as "nhwc", to another."""
    return tuple(source.index(letter) for letter in target)


def rearranged(items: Sequence[T], source: str, target: str) -> tuple[T, ...]:
    return tuple(items[axis] for axis in permutation(source, target))


class Window(NamedTuple):
    """A sliding window along one spatial axis."""

    size: Size
    before: int
    after: int
    stride: int
    dilation: int

    @property
    def span(self) -> Size:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Size, rounding: str = "floor") -> Size:
        """How many positions the window takes on an axis of this length."""
        room = length + self.before + self.after - self.span
        return (room // self.stride if rounding == "floor" else ceil_div(room, self.stride)) + 1

    def least_length(self, length: Size) -> Size:
        """The least length on which the window takes this many positions."""
        return (length - 1) * self.stride + self.span - self.before - self.after


UNIT_WINDOW = Window(1, 0, 0, 1, 1)  # For an axis of size 1, which is added so that a signal can pass as an image.


def windows(
    sizes: Sequence[Size], padding: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[Window]:
    """The window along each axis, such as the height and then the width."""
    return [Window(sizes[i], padding[2 * i], padding[2 * i + 1], strides[i], dilations[i]) for i in range(len(sizes))]


def options_of(sliding: Sequence[Window]) -> dict[str, Any]:
    """The inverse of `windows`."""
    return {
        "padding": [amount for window in sliding for amount in (window.before, window.after)],
        "strides": [window.stride for window in sliding],
        "dilations": [window.dilation for window in sliding],
    }
