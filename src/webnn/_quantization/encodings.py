"""Choosing how bytes stand for floats: a range for each activation, and a scale for each channel of a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._graph.data_types import Array
from .._passes.encoding import LEAST_SCALE, Encoding
from .statistics import Histogram

STEPS = 255  # In an activation's range.
WEIGHT_STEPS = 127  # On each side of a weight's zero.
_CLIPPING = np.geomspace(1, 1 / 16, 64)  # The shares of an extreme that are tried as the end of the range.
# Errors of clipping all point one way, where those of rounding cancel, and other data has more of them.
_CLIPPING_COST = 4


def encoding_for(low: float, high: float) -> Encoding:
    """The int8 encoding of a range that includes 0. A tensor that was always 0 gets the range from 0 to 1."""
    scale = float(np.float32(max((high - low or 1) / STEPS, LEAST_SCALE)))
    return Encoding(scale, round(-low / scale) - 128, "int8")


def best_range(histograms: Sequence[Histogram], *, may_clip: bool) -> tuple[float, float]:
    """The range with the least squared error: a narrower one rounds more finely, and clips more of the rare values."""
    low, high = min(x.low for x in histograms), max(x.high for x in histograms)
    if not may_clip or low == high:
        return low, high
    values = np.concatenate([np.clip(x.centres, x.low, x.high)[x.counts > 0] for x in histograms])
    counts = np.concatenate([x.counts[x.counts > 0] for x in histograms])

    def best(lows: Array, highs: Array) -> int:
        clipped = values - np.clip(values, lows[:, None], highs[:, None])
        rounding = counts.sum() * ((highs - lows) / STEPS) ** 2 / 12
        return int(np.argmin(_CLIPPING_COST * (clipped**2 @ counts) + rounding))

    lows, highs, chosen = low * _CLIPPING, high * _CLIPPING, 0
    for _ in range(2):  # The two ends hardly depend on each other, so each is chosen in turn.
        high = highs[best(lows[[chosen]], highs)]
        chosen = best(lows, np.array([high]))
    return lows[chosen], high


def weight_scales(weight: Array, axis: int, most: int, least: Array | float = 0.0) -> Array:
    """A scale for each position on an axis, in the weight's rank. A channel of zeros gets the least of the others."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    peaks = np.maximum(weight.max(others, keepdims=True), -weight.min(others, keepdims=True)).astype(np.float64)
    peaks[peaks == 0] = peaks[peaks > 0].min() if peaks.any() else 1
    scales: Array = np.maximum(peaks / most, np.maximum(least, LEAST_SCALE)).astype(np.float32)
    return scales


def rounded_weight(weight: Array, scales: Array, window: tuple[int, ...] = (), most: int = WEIGHT_STEPS) -> Array:
    """Round to the nearest step, except that the sum over the `window` axes is rounded to its nearest step too.

    Neighbouring pixels are alike, so the errors within a filter's window add up, unless they cancel as they do here.
    """
    steps = weight / scales
    numbers = np.rint(steps)
    if (size := math.prod(weight.shape[axis] for axis in window)) > 1:
        last = range(-len(window), 0)
        moved = np.moveaxis(numbers, window, last)
        errors = (moved - np.moveaxis(steps, window, last)).reshape(-1, size)
        excess = np.rint(errors.sum(1, keepdims=True))
        ranks = np.argsort(np.argsort(-np.sign(excess) * errors, axis=1), axis=1)
        moved -= (np.sign(excess) * (ranks < np.abs(excess))).reshape(moved.shape)
    whole: Array = numbers.clip(-most, most, out=numbers).astype(np.int8)
    return whole
