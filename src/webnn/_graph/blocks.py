"""A matrix of floats as small integers, with a scale and a zero point for each block of a row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .data_types import Array, DataType, pack, unpack

_CHUNK = 1 << 16  # Elements at a time, so that the temporaries stay in the processor's cache.
# Leaving the extremes of a block outside its range gives the rest finer steps. The best of these is kept.
_SHRINKS = {4: (1.0, 0.96, 0.92, 0.88), 8: (1.0,)}


@dataclass(frozen=True, eq=False)
class Blocks:
    """The operands of `dequantize_linear`, in stored form."""

    shape: tuple[int, int]
    data_type: DataType
    numbers: Array
    scales: Array
    zeros: Array

    @classmethod
    def of(cls, matrix: Array, bits: int, size: int) -> Blocks:
        """`matrix` is finite, and `size` divides its rows."""
        (rows, length), top = matrix.shape, 2**bits - 1
        numbers, zeros = np.empty(matrix.shape, np.uint8), np.empty((rows, length // size), np.uint8)
        scales, step = np.empty(zeros.shape, matrix.dtype), max(_CHUNK // length, 1)
        for part in (slice(start, start + step) for start in range(0, rows, step)):
            # With a block in each column, its reductions run across whole rows, which is several times quicker.
            x = np.ascontiguousarray(matrix[part].reshape(-1, size).T, np.float32)
            tries = [_rounded(x, top, shrink, matrix.dtype) for shrink in _SHRINKS[bits]]
            best = np.argmin([error for *_, error in tries], axis=0)
            scale, zero = (np.choose(best, [found[index] for found in tries]) for index in (0, 1))
            numbers[part] = np.clip(np.rint(x / scale) + zero, 0, top).T.reshape(-1, length)
            scales[part], zeros[part] = scale.reshape(-1, length // size), zero.reshape(-1, length // size)
        data_type: DataType = "uint4" if bits == 4 else "uint8"
        return cls((rows, length), data_type, pack(numbers, data_type), scales, pack(zeros, data_type))

    def expanded(self) -> Array:
        numbers = unpack(self.numbers, self.shape, self.data_type).astype(np.float32).reshape(*self.scales.shape, -1)
        numbers -= unpack(self.zeros, self.scales.shape, self.data_type).astype(np.float32)[..., None]
        numbers *= self.scales[..., None]
        return numbers.reshape(self.shape).astype(self.scales.dtype, copy=False)


def _rounded(x: Array, top: int, shrink: float, dtype: np.dtype[np.floating]) -> tuple[Array, Array, Array]:
    """The scale, zero point and squared error of each column. Zero is always exact, and a scale always positive."""
    low, high = np.minimum(x.min(0), 0) / top, np.maximum(x.max(0), 0) / top
    scale = np.maximum((high - low) * shrink, np.finfo(dtype).tiny).astype(dtype).astype(np.float32)
    zero = np.clip(np.rint(-low / scale * (top * shrink)), 0, top)
    steps = x / scale
    steps -= np.clip(np.rint(steps), -zero, top - zero)
    return scale, zero, np.einsum("ij,ij->j", steps, steps) * np.square(scale, dtype=np.float64)
