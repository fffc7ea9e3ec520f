"""Blockwise quantization: a matrix as 4-bit or 8-bit integers, with a scale and a zero point for each block."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .data_types import Array, DataType, pack, unpack

BLOCK_SIZES = (16, 32, 64, 128, 256)  # Those that engines have kernels for.
_CHUNK = 1 << 16  # This many elements are quantized at a time, so that temporaries stay in the CPU's cache.
# For each bit width, the quantization levels that are tried for the largest magnitude in a block.
_EXTREME_LEVELS = {4: (7, 7.5, 8, 8.5, 9), 8: (127,)}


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
        """Quantize a finite matrix. The block `size` must divide the length of its rows."""
        (rows, length), top = matrix.shape, 2**bits - 1
        numbers, zeros = np.empty(matrix.shape, np.uint8), np.empty((rows, length // size), np.uint8)
        scales, step = np.empty(zeros.shape, matrix.dtype), max(_CHUNK // length, 1)
        for part in (slice(start, start + step) for start in range(0, rows, step)):
            # With one block in each column, NumPy reduces across whole rows, which is several times faster.
            x = np.ascontiguousarray(matrix[part].reshape(-1, size).T, np.float32)
            scale, zero = _scales_and_zero_points(x, bits, matrix.dtype)
            numbers[part] = np.clip(np.rint(x / scale) + zero, 0, top).T.reshape(-1, length)
            scales[part], zeros[part] = scale.reshape(-1, length // size), zero.reshape(-1, length // size)
        data_type: DataType = "uint4" if bits == 4 else "uint8"
        return cls((rows, length), data_type, pack(numbers, data_type), scales, pack(zeros, data_type))

    def expanded(self) -> Array:
        numbers = unpack(self.numbers, self.shape, self.data_type).astype(np.float32).reshape(*self.scales.shape, -1)
        numbers -= unpack(self.zeros, self.scales.shape, self.data_type).astype(np.float32)[..., None]
        numbers *= self.scales[..., None]
        return numbers.reshape(self.shape).astype(self.scales.dtype, copy=False)


def _scales_and_zero_points(x: Array, bits: int, dtype: np.dtype[np.floating]) -> tuple[Array, Array]:
    """Fit a positive scale and a zero point to each column, by weighted least squares.

    The range is almost symmetric, as the engine's fastest kernels require, with the one extra level on the side of the
    largest magnitude. Each error is weighted by the square of its value, because large weights matter most to a
    network: an unweighted fit gave a worse perplexity than no fit at all.
    """
    half, limits, low, high = 2 ** (bits - 1), np.finfo(dtype), x.min(0), x.max(0)
    extreme = np.where(high > -low, high, low)
    unit = x / np.where(extreme == 0, 1, -extreme)  # The extreme is at -1.
    weight, best, scale = unit * unit, np.zeros_like(extreme), np.zeros_like(extreme)
    for level in _EXTREME_LEVELS[bits]:
        steps = np.clip(np.rint(unit * level), -half, half - 1)
        weighted = weight * steps
        correlation = np.einsum("ij,ij->j", weighted, unit)
        fit = correlation / np.maximum(np.einsum("ij,ij->j", weighted, steps), 1)
        scale, best = np.where(correlation * fit > best, fit, scale), np.maximum(correlation * fit, best)
    scale = np.clip(scale * np.abs(extreme), limits.tiny, limits.max / half).astype(dtype).astype(np.float32)
    is_mirrored = (extreme > 0) & (bits == 4)  # The extra level is then above the zero point, rather than below.
    return scale, np.float32(half) - is_mirrored
