"""Resizing with gathers. Positions are fractions of 64-bit integers, so ties and weights are exact at any size."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._graph.data_types import DataType
from .._graph.sizes import Size, bounds, maximum
from .._operators.arguments import Operand
from .._operators.builder import Builder


class Sampling(NamedTuple):
    """Element `i` of the `length` along an axis lies at `(start + i * step) / unit` in the input."""

    axis: int
    length: Size
    start: Size
    step: Size
    unit: Size

    @classmethod
    def half_pixel(cls, axis: int, length: Size, up: Size, down: Size) -> Sampling:
        """At the centres of the elements, for a scale of `up / down`."""
        return cls(axis, length, down - up, 2 * down, 2 * up)


def whole_factor(small: Size, large: Size) -> int:
    """How many times one size goes into another, or 0 if that is not a fixed whole number."""
    factor = large // small
    return factor if isinstance(factor, int) and factor * small == large else 0


def nearest(b: Builder[Operand], x: Operand, samplings: Iterable[Sampling], rounding: str) -> Operand:
    """The element at each position, rounded as ONNX's `nearest_mode` says."""
    for sampling in _cheapest_order(x, samplings):
        unit = sampling.unit
        shifts = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": (unit - 1) // 2, "round_prefer_ceil": unit // 2}
        shifted = sampling._replace(start=sampling.start + shifts[rounding])
        x = b.gather(x, b.cast(_neighbours(b, x, shifted)[0], "int32"), axis=sampling.axis)
    return x


def linear(b: Builder[Operand], x: Operand, samplings: Iterable[Sampling]) -> Operand:
    """The weighted mean of the elements on either side of each position, of float32."""
    for sampling in _cheapest_order(x, samplings):
        below, remainder = _neighbours(b, x, sampling)
        above = b.add(below, b.min(remainder, b.scalar(1, "int64")))
        weight = b.div(b.cast(remainder, "float32"), _number(b, sampling.unit, "float32"))
        weight = b.along(weight, sampling.axis, len(x.shape))
        first, second = (b.gather(x, b.cast(at, "int32"), axis=sampling.axis) for at in (below, above))
        x = b.add(b.mul(first, b.sub(b.scalar(1, "float32"), weight)), b.mul(second, weight))
    return x


def lies_outside(b: Builder[Operand], x: Operand, sampling: Sampling) -> Operand:
    """Whether each position is before the first element or after the last, laid along the axis."""
    return b.along(b.not_equal(*_numerators(b, x, sampling)), sampling.axis, len(x.shape))


def _numerators(b: Builder[Operand], x: Operand, sampling: Sampling) -> tuple[Operand, Operand]:
    """The numerators of the positions, before and after they are clamped to the input."""
    exact = b.line(sampling.length, sampling.step, sampling.start)
    last = _number(b, (x.shape[sampling.axis] - 1) * sampling.unit)
    return exact, b.min(b.max(exact, b.scalar(0, "int64")), last)


def _neighbours(b: Builder[Operand], x: Operand, sampling: Sampling) -> tuple[Operand, Operand]:
    """The index at or before each position, and the numerator of the fraction that remains."""
    _, clamped = _numerators(b, x, sampling)
    unit = _number(b, maximum(sampling.unit, 1))
    below = b.div(clamped, unit)
    return below, b.sub(clamped, b.mul(below, unit))


def _number(b: Builder[Operand], size: Size, data_type: DataType = "int64") -> Operand:
    return b.size_vector([size], data_type)


def _cheapest_order(x: Operand, samplings: Iterable[Sampling]) -> list[Sampling]:
    """A gather costs most on the last axis, so that axis takes its turn when the tensor is smallest."""

    def turn(sampling: Sampling) -> tuple[bool, int]:
        grows = bounds(sampling.length - x.shape[sampling.axis])[1] > 0
        return grows, -sampling.axis if grows else sampling.axis

    return sorted(samplings, key=turn)
