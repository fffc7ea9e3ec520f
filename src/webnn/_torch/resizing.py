"""Resizing and pooling that PyTorch's ONNX exporter lacks or gets wrong, written with operators that it gets right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def cubic(distance: Tensor) -> Tensor:
    """Keys' cubic filter with a = -0.5, which PyTorch uses when it antialiases."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def antialiased(
    weight: Callable[[Tensor], Tensor],
    x: Tensor,
    sizes: Sequence[int] | None,
    align_corners: bool,
    factors: Sequence[float] | None,
) -> Any:
    """The exporter drops the scale factors, and takes `align_corners` in ONNX's sense."""
    if not align_corners and not factors:
        return NotImplemented
    for axis in (3, 2):
        old, factor = x.shape[axis], factors[axis - 2] if factors else 0
        if (new := sizes[axis - 2] if sizes else torch.sym_int(old * factor)) == old:
            continue
        step = ((old - 1) / (new - 1) if new > 1 else 0) if align_corners else 1 / factor
        centres, places = ((torch.arange(size) + 0.5) for size in (new, old))
        weights = weight((places[:, None] - step * centres).abs() / torch.sym_max(step, 1.0))
        x = (x.movedim(axis, 3) @ (weights / weights.sum(0)).to(x.dtype)).movedim(3, axis)
    return x


def adaptive_average_3d(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """An average over a box is one over its height and width, and then one over its depth."""
    depth, height, width = sizes
    planes = torch.nn.functional.adaptive_avg_pool2d(x.flatten(0, -4), (height, width)).flatten(2)
    return torch.nn.functional.adaptive_avg_pool2d(planes, (depth, height * width)).reshape(*x.shape[:-3], *sizes)
