"""Summaries of the values that a tensor takes. Their size does not grow with the number of batches."""

from __future__ import annotations

import math

import numpy as np

from .._graph.data_types import Array

_BINS = 4096


class Channels:
    """The first two moments of each channel, and its extremes in each half of the data."""

    def __init__(self, axis: int, batches: int) -> None:
        self.axis, self.count, self._batches, self._added = axis, 0, batches, 0
        self.lows, self.highs = [np.zeros(1)] * 2, [np.zeros(1)] * 2
        self._sums = self._squares = np.zeros(1)

    def add(self, values: Array) -> None:
        split = values.reshape(math.prod(values.shape[: self.axis]), values.shape[self.axis], -1)
        parts = {int(2 * self._added >= self._batches): split}
        if self._batches == 1:
            parts = dict(enumerate(np.array_split(split, 2, axis=0 if len(split) > 1 else 2)))
        for half, part in parts.items():
            self.lows[half] = np.minimum(self.lows[half], part.min((0, 2), initial=0))
            self.highs[half] = np.maximum(self.highs[half], part.max((0, 2), initial=0))
        self._sums = self._sums + np.einsum("icj->c", split)
        self._squares = self._squares + np.einsum("icj,icj->c", split, split)
        self.count += values.size // split.shape[1]
        self._added += 1

    @property
    def mean(self) -> Array:
        return self._sums / self.count

    @property
    def mean_square(self) -> Array:
        return self._squares / self.count


class Histogram:
    """Counts of the values other than 0, in equal bins around 0. When a value lies beyond them, the bins are merged."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.counts = np.zeros(_BINS, np.int64)
        self._exponent: int | None = None  # The bins reach to this power of two.

    def add(self, values: Array) -> None:
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        if self.low == self.high:
            return
        exponent = math.frexp(max(-self.low, self.high))[1]
        for _ in range(exponent - (exponent if self._exponent is None else self._exponent)):
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(1), _BINS // 4)
        self._exponent = exponent
        positions = np.ldexp(values.ravel(), _BINS.bit_length() - 2 - exponent)
        np.floor(positions, out=positions)
        positions += _BINS // 2
        self.counts += np.bincount(positions.astype(np.intp), minlength=_BINS)
        self.counts[_BINS // 2] -= np.count_nonzero(values == 0)

    @property
    def centres(self) -> Array:
        return np.ldexp((np.arange(_BINS) + 0.5) * 2 / _BINS - 1, self._exponent or 0)
