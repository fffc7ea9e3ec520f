"""Layers that change the resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import ops
from .._errors import ValidationError
from .._graph.sizes import MAX_DIMENSION, whole_number
from ._module import Module


class Upsample(Module):
    """`ops.interpolate`, with these settings."""

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: Any) -> Any:
        settings = self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        return ops.interpolate(x, *settings)


class PixelShuffle(Module):
    """Turns each `upscale_factor ** 2` channels into a square block of one channel's pixels."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = whole_number(upscale_factor, "PixelShuffle: upscale_factor", 1, MAX_DIMENSION)

    def forward(self, x: Any) -> Any:
        side = self.upscale_factor
        *batch, channels, height, width = _divisible(self, x, (side * side, 1, 1))
        blocks = x.reshape(-1, side, side, height, width).permute(0, 3, 1, 4, 2)
        return blocks.reshape([*batch, channels // (side * side), height * side, width * side])


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = whole_number(downscale_factor, "PixelUnshuffle: downscale_factor", 1, MAX_DIMENSION)

    def forward(self, x: Any) -> Any:
        side = self.downscale_factor
        *batch, channels, height, width = _divisible(self, x, (1, side, side))
        rows, columns = height // side, width // side
        blocks = x.reshape(math.prod(x.shape[:-2]), rows, side, columns, side).permute(0, 2, 4, 1, 3)
        return blocks.reshape([*batch, channels * side * side, rows, columns])


def _divisible(module: Module, x: Any, factors: tuple[int, int, int]) -> Any:
    """The input's shape, whose last three sizes must be multiples of `factors`. The reshapes check dynamic ones."""
    if x.ndim < 3 or any(isinstance(size, int) and size % n for size, n in zip(x.shape[-3:], factors, strict=True)):
        raise ValidationError(f"{type(module).__name__}: the shape {list(x.shape)} must end in multiples of {factors}")
    return x.shape
