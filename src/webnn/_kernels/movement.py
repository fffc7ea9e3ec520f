"""NumPy kernels that move elements, or make them from sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._graph.data_types import Array
from .table import define


def _slice(input: Array, starts: Sequence[int], sizes: Sequence[int], strides: Sequence[int]) -> Array:
    return input[tuple(slice(a, a + n, step) for a, n, step in zip(starts, sizes, strides, strict=True))]


def _pad(
    input: Array, beginning_padding: Sequence[int], ending_padding: Sequence[int], mode: str, value: float
) -> Array:
    widths = list(zip(beginning_padding, ending_padding, strict=True))
    if not widths:
        return input
    if mode == "constant":
        return np.pad(input, widths, constant_values=input.dtype.type(value))
    return np.pad(input, widths, "edge" if mode == "edge" else "reflect")


def _triangular(input: Array, upper: bool, diagonal: int) -> Array:
    row, column = np.indices(input.shape[-2:], sparse=True)
    return np.where(column - row >= diagonal if upper else column - row <= diagonal, input, 0)


def _positions(indices: Array, size: int) -> Array:
    return np.clip(indices.astype(np.int64), -size, size - 1)


def _coordinates(input: Array, indices: Array) -> tuple[Array, ...]:
    return tuple(_positions(indices[..., axis], input.shape[axis]) for axis in range(indices.shape[-1]))


def _scatter_elements(input: Array, indices: Array, updates: Array, axis: int) -> Array:
    result = input.copy()
    np.put_along_axis(result, _positions(indices, input.shape[axis]), updates, axis)
    return result


def _scatter_nd(input: Array, indices: Array, updates: Array) -> Array:
    result = input.copy()
    result[_coordinates(input, indices)] = updates
    return result


define(
    widens=False,
    identity=lambda input: input,
    reshape=lambda input, new_shape: input.reshape(new_shape),
    expand=lambda input, new_shape: np.broadcast_to(input, new_shape),
    transpose=lambda input, permutation: input.transpose(permutation),
    reverse=lambda input, axes: np.flip(input, axes),
    slice=_slice,
    concat=lambda inputs, axis: np.concatenate(inputs, axis),
    split=lambda input, splits, axis: np.split(input, np.cumsum(splits)[:-1], axis),
    tile=lambda input, repetitions: np.tile(input, repetitions),
    pad=_pad,
    triangular=_triangular,
    gather=lambda input, indices, axis: np.take(input, _positions(indices, input.shape[axis]), axis),
    gather_elements=lambda input, indices, axis: np.take_along_axis(
        input, _positions(indices, input.shape[axis]), axis
    ),
    gather_nd=lambda input, indices: input[_coordinates(input, indices)],
    scatter_elements=_scatter_elements,
    scatter_nd=_scatter_nd,
    shape=lambda input: np.array(input.shape),
    range=lambda start, limit, delta: np.arange(start, limit, delta),
    _size_vector=lambda sizes: np.array(sizes),
)
