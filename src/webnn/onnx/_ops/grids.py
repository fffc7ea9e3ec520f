"""Converters for sampling grids."""

from __future__ import annotations

from typing import Any

from ..._graph.sizes import maximum, product
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor


@converts("GridSample", note="1-D to 3-D; floats")
def _grid_sample(
    b: ImportBuilder,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: Any = "zeros",
) -> Operand:
    kind: Any = mode.removeprefix("bi")  # Before opset 20 the modes were "bilinear" and "bicubic".
    return b.grid_sample(x, grid, mode=kind, padding=padding_mode, align_corners=bool(align_corners))


@converts("AffineGrid", note="a size from shapes and constants")
def _affine_grid(b: ImportBuilder, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Operand:
    batch, _, *image = size.sizes("size")
    rank = len(image)
    columns = [b.scalar(1, "float32")]
    for axis, length in enumerate(image):
        numerators = b.along(b.range(1 - length, length, 2, "float32"), axis, rank + 1)
        columns.insert(0, b.div(numerators, b.size(maximum(length - bool(align_corners), 1), "float32")))
    points = b.concat([b.expand(column, [*image, 1]) for column in columns], rank)
    matrices = b.transpose(b.to(theta, "float32"), permutation=[0, 2, 1])
    grid = b.matmul(b.reshape(points, [product(image), rank + 1]), matrices)
    return b.to(b.reshape(grid, [batch, *image, rank]), theta.data_type)
