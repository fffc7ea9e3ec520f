"""The discrete Fourier transform, in O(n log n) operations with O(n) constants.

A short transform is one product with a matrix. Cooley and Tukey's algorithm splits a longer one into those, and
Bluestein's turns one of prime length into a convolution. The last axis of a tensor holds the real and imaginary parts,
or only the real part.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from ..._graph.data_types import FLOATS, Array
from ..._graph.sizes import Size, minimum, product
from ..arguments import Operand
from ..definition import Limits, Result, one, operator
from ..helpers import Helpers
from ..recorder import replaced

MAX_LENGTH = 1 << 20
_LONGEST_MATRIX = 128  # For complex numbers, this matrix takes 256 KiB.
_NEGLIGIBLE = 2.0**-60  # Far below the rounding error of float32.


class Fourier(Helpers[Operand]):
    @operator("composite", input=Limits(FLOATS, 2))
    def dft(
        self, input: Operand, axis: int, length: int, *, inverse: bool = False, onesided: bool = False
    ) -> Result[Operand]:
        """Transform along `axis`, which is first cut or padded with zeros to `length`.

        With `onesided` the signal is real, and its spectrum has only the first `length // 2 + 1` frequencies.
        """
        *shape, parts = input.shape
        self._require(axis < len(shape), f"axis={axis} is not a signal axis of the input {list(input.shape)}")
        self._require(1 <= length <= MAX_LENGTH, f"its length is {length}, but must be 1 to {MAX_LENGTH}")
        allowed = [1 + inverse] if onesided else [1, 2]
        self._require(parts in allowed, f"the last axis has {parts} parts, but must have one of {allowed}")
        self._require_nonempty(input, [axis])
        half = length // 2 + 1
        taken, given = (half if onesided and inverse else length), (half if onesided and not inverse else length)
        result_shape = (*replaced(tuple(shape), axis, given), 1 if onesided and inverse else 2)

        def decompose() -> Operand:
            before, after, kept = product(shape[:axis]), product(shape[axis + 1 :]), minimum(shape[axis], taken)
            x = self.shaped(self.to(input, "float32"), [before, shape[axis], after, parts])
            x = self.reshape(self.swap_middle_axes(self.narrowed(x, 1, 0, kept)), [before * after, kept, parts])
            if kept != taken:
                x = self.pad(x, [0, 0, 0], [0, taken - kept, 0])
            if onesided and inverse:
                x = self._mirrored(x, length)
            x = self.narrowed(self._fft(x, 1 if inverse else -1, given), 2, 0, result_shape[-1])
            if inverse:
                x = self.div(x, self.like(length, x))
            if parts == 1:
                x = self._with_real_ends(x, length)
            x = self.swap_middle_axes(self.reshape(x, [before, after, given, result_shape[-1]]))
            return self.to(self.reshape(x, result_shape), input.data_type)

        return one(result_shape, decompose)

    def _fft(self, x: Operand, sign: int, count: int | None = None) -> Operand:
        """The first `count` frequencies of each row of `[rows, length, parts]`. `sign` is that of the exponent."""
        rows, length, parts = x.shape
        assert isinstance(length, int)
        count = count or length
        if length <= _LONGEST_MATRIX:
            roots = _roots(sign * np.outer(np.arange(length), np.arange(count)), length)
            matrix = np.stack([_pairs(roots), _pairs(1j * roots)][: 1 if parts == 1 else 2], 1).reshape(-1, 2 * count)
            spectra = self.matmul(self.reshape(x, [rows, length * parts]), self.array(matrix))
            return self.reshape(spectra, [rows, count, 2])
        factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        if factor == 1:
            return self._bluestein(x, sign, length, count)
        return self.narrowed(self._cooley_tukey(x, sign, length // factor, factor), 1, 0, count)

    def _cooley_tukey(self, x: Operand, sign: int, height: int, width: int) -> Operand:
        """With each signal as a matrix: transform the columns, apply the twiddle factors, and transform the rows."""
        rows, length, parts = x.shape
        x = self.swap_middle_axes(self.reshape(x, [rows, height, width, parts]))
        x = self.reshape(self._fft(self.reshape(x, [rows * width, height, parts]), sign), [rows, length, 2])
        x = self._complex_mul(x, _roots(sign * np.outer(np.arange(width), np.arange(height)).ravel(), height * width))
        x = self.swap_middle_axes(self.reshape(x, [rows, width, height, 2]))
        x = self.reshape(self._fft(self.reshape(x, [rows * height, width, 2]), sign), [rows, height, width, 2])
        return self.reshape(self.swap_middle_axes(x), [rows, length, 2])

    def _bluestein(self, x: Operand, sign: int, length: int, count: int) -> Operand:
        """Since 2jk = j² + k² - (k - j)², it multiplies by a chirp, convolves with one, and multiplies again."""
        padded_length = 1 << (length + count - 2).bit_length()
        chirp = _roots(sign * np.arange(length, dtype=np.int64) ** 2, 2 * length)
        kernel = np.concatenate([chirp[:count], np.zeros(padded_length - count - length + 1), chirp[:0:-1]]).conj()
        spectrum = self._fft(self.pad(self._complex_mul(x, chirp), [0, 0, 0], [0, padded_length - length, 0]), -1)
        return self._complex_mul(
            self._fft(self._complex_mul(spectrum, np.fft.fft(kernel) / padded_length), 1, count), chirp[:count]
        )

    def _complex_mul(self, x: Operand, factors: Array) -> Operand:
        """Multiply each row of `[rows, length, parts]` by a complex vector."""
        if x.shape[2] == 1:
            return self.mul(x, self.array(_pairs(factors)))
        rows, length, _ = x.shape
        turned = self.matmul(self.reshape(x, [rows * length, 2]), self.array(_pairs(np.array([1j, -1]))))  # `x * 1j`.
        # Each part of a factor is stored twice, since broadcasting over so short an axis is slow.
        real, imaginary = (self.array(_pairs(part * (1 + 1j))) for part in (factors.real, factors.imag))
        return self.add(self.mul(x, real), self.mul(self.reshape(turned, x.shape), imaginary))

    def _mirrored(self, x: Operand, length: int) -> Operand:
        """The whole spectrum of a real signal. Its second half is the conjugate of the first, in reverse."""
        if (count := (length - 1) // 2) == 0:
            return x
        mirror = self.reverse(self.narrowed(x, 1, 1, count), axes=[1])
        return self.concat([x, self.mul(mirror, self.array(np.array([1, -1], np.float32)))], 1)

    def _with_real_ends(self, x: Operand, length: int) -> Operand:
        """A real signal's spectrum is real at 0 and at half the length, so its phase there is 0 or π.

        Rounding errors would make some of those -π. So would an exact 0, in the formula that PyTorch's exporters write
        for `atan2`, and vocoders such as Kokoro's read that phase. So the imaginary part is positive and negligible.
        """
        ends: list[Size] = [0] if length % 2 else [0, length // 2]
        pieces = []
        for end, following in itertools.pairwise([*ends, x.shape[1]]):
            real = self.slice(x, [0, end, 0], [x.shape[0], 1, 1])
            pieces.append(self.concat([real, self.mul(self.abs(real), self.like(_NEGLIGIBLE, x))], 2))
            if following != end + 1:
                pieces.append(self.narrowed(x, 1, end + 1, following - end - 1))
        return self.concat(pieces, 1)


def _roots(powers: Array, order: int) -> Array:
    """`exp(2πi * powers / order)`, which is exact at the quarter turns."""
    powers = powers % order
    roots = np.exp(2j * np.pi * powers / order)
    return np.where(4 * powers % order == 0, roots.round(), roots)


def _pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1).astype(np.float32)
