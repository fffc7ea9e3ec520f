"""Converters for Fourier transforms."""

from __future__ import annotations

import math

from ..._graph.conditions import at_most, equal
from ..._graph.sizes import Size
from ..._operators.composites.fourier import MAX_LENGTH
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported, axis_of

_NOTE = f"a fixed length of up to {MAX_LENGTH:,}"


def _fixed(length: Size) -> int:
    if not isinstance(length, int):
        raise Unsupported(f"the length of its transform, {length}, is dynamic")
    return length


@converts("DFT", note=_NOTE)
def _dft(
    b: ImportBuilder,
    x: Tensor,
    dft_length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    version: int,
) -> Operand:
    if version >= 20:
        (axis,) = given_axis.numbers("axis") if given_axis else [-2]
    axis = axis_of(axis, x.rank)
    whole = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    (length,) = dft_length.sizes("dft_length") if dft_length else [whole]
    return b.dft(x, axis, _fixed(length), inverse=bool(inverse), onesided=bool(onesided))


@converts("STFT", note=f"a constant step; frames of {_NOTE}")
def _stft(
    b: ImportBuilder,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Operand:
    batch, samples, parts = (*signal.shape, 1) if signal.rank == 2 else signal.shape  # PyTorch may omit the last axis.
    (step,) = frame_step.numbers("frame_step")
    (size,) = frame_length.sizes("frame_length") if frame_length else window.shape if window else [samples]
    length = _fixed(size)
    if min(step, length) < 1:
        raise Unsupported(f"it has frames of {length} samples, at steps of {step}")
    b.assume(at_most(length, samples), f"its signal of {samples} samples is shorter than a frame of {length}")
    # Frames are gathered in the longest blocks that they all consist of, which is quicker than by single samples.
    count, block = (samples - length) // step + 1, math.gcd(step, length)
    used = (count - 1) * (step // block) + length // block
    covered = b.narrowed(b.shaped(signal, [batch, samples * parts]), 1, 0, used * block * parts)
    starts = b.mul(b.coordinates(count, 0, 2, "int32"), b.scalar(step // block, "int32"))
    frames = b.gather(
        b.reshape(covered, [batch, used, block * parts]), b.add(starts, b.range(0, length // block)), axis=1
    )
    frames = b.to(b.reshape(frames, [batch, count, length, parts]), "float32")
    if window:
        b.assume(equal(window.shape[0], length), f"its window of {window.shape[0]} does not fit frames of {length}")
        frames = b.mul(frames, b.to(b.shaped(window, [length, 1]), "float32"))
    return b.to(b.dft(frames, 2, length, onesided=bool(onesided)), signal.data_type)
