"""NumPy kernels for matrix products, convolution, pooling and resampling."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._graph.data_types import FLOATS, Array, DataType
from .table import define, kernel

Pair = Sequence[int]


@kernel
def matmul(a: Array, b: Array) -> Any:
    return a @ b


@kernel
def gemm(a: Array, b: Array, alpha: float, beta: float, a_transpose: bool, b_transpose: bool, c: Any = None) -> Any:
    result = alpha * ((a.T if a_transpose else a) @ (b.T if b_transpose else b))
    return result if c is None else result + beta * c


def _arranged(array: Array, source: str, target: str) -> Array:
    return array.transpose([source.index(letter) for letter in target])


def _taps(
    kernel: Pair, counts: Pair, image: Pair, padding: Pair, strides: Pair, dilations: Pair
) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
    """For each position in the kernel: the windows in which it lies inside the image, and where in the image."""
    for tap in itertools.product(*map(range, kernel)):
        places = [np.arange(counts[i]) * strides[i] + tap[i] * dilations[i] - padding[2 * i] for i in range(2)]
        inside = [(places[i] >= 0) & (places[i] < image[i]) for i in range(2)]
        yield tap, (..., *np.ix_(*inside)), (..., *np.ix_(places[0][inside[0]], places[1][inside[1]]))


@kernel
def conv2d(
    input: Array,
    filter: Array,
    padding: Pair,
    strides: Pair,
    dilations: Pair,
    groups: int,
    input_layout: str,
    filter_layout: str,
    output_shape: tuple[int, ...],
    bias: Any = None,
) -> Array:
    result = np.zeros(output_shape)
    x, w, y = _grouped(input, filter, result, input_layout, filter_layout, "oihw", groups)
    for (i, j), windows, places in _taps(w.shape[-2:], y.shape[-2:], x.shape[-2:], padding, strides, dilations):
        seen = np.zeros(x.shape[:-2] + y.shape[-2:])
        seen[windows] = x[places]
        y += np.einsum("ngihw,goi->ngohw", seen, w[..., i, j], optimize=True)
    return _biased(result, bias, input_layout)


@kernel
def conv_transpose2d(
    input: Array,
    filter: Array,
    padding: Pair,
    strides: Pair,
    dilations: Pair,
    groups: int,
    input_layout: str,
    filter_layout: str,
    output_shape: tuple[int, ...],
    bias: Any = None,
) -> Array:
    result = np.zeros(output_shape)
    x, w, y = _grouped(input, filter, result, input_layout, filter_layout, "iohw", groups)
    for (i, j), windows, places in _taps(w.shape[-2:], x.shape[-2:], y.shape[-2:], padding, strides, dilations):
        y[places] += np.einsum("ngihw,gio->ngohw", x[windows], w[..., i, j], optimize=True)
    return _biased(result, bias, input_layout)


def _grouped(
    input: Array, filter: Array, result: Array, layout: str, filter_layout: str, order: str, groups: int
) -> tuple[Array, Array, Array]:
    """Views in one layout, with an axis for the groups split off the channels."""

    def split(array: Array, axis: int) -> Array:
        return array.reshape((*array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :]))

    x, y = (split(_arranged(array, layout, "nchw"), 1) for array in (input, result))
    return x, split(_arranged(filter, filter_layout, order), 0), y


def _biased(result: Array, bias: Array | None, layout: str) -> Array:
    if bias is not None:
        _arranged(result, layout, "nhwc")[...] += bias
    return result


def _pool(
    kind: str,
    input: Array,
    window_dimensions: Pair,
    padding: Pair,
    strides: Pair,
    dilations: Pair,
    layout: str,
    output_shape: tuple[int, ...],
) -> Array:
    result = np.zeros(output_shape, input.dtype)
    x, y = _arranged(input, layout, "nchw"), _arranged(result, layout, "nchw")
    count = np.zeros(y.shape[-2:])
    for _, windows, places in _taps(window_dimensions, y.shape[-2:], x.shape[-2:], padding, strides, dilations):
        if kind == "max":
            y[windows] = np.where(count[windows] == 0, x[places], np.maximum(y[windows], x[places]))
        else:
            y[windows] += x[places] ** 2 if kind == "l2" else x[places]
        count[windows] += 1
    if kind == "average":
        y /= np.maximum(count, 1)
    return np.sqrt(result) if kind == "l2" else result


define(
    average_pool2d=functools.partial(_pool, "average"),
    l2_pool2d=functools.partial(_pool, "l2"),
    max_pool2d=functools.partial(_pool, "max"),
)


@kernel
def resample2d(input: Array, mode: str, sizes: Pair, axes: Pair, output_type: DataType) -> Array:
    result, divisor = input.astype(np.float64), 1
    for axis, new in zip(axes, sizes, strict=True):
        old, unit = input.shape[axis], 2 * new  # Coordinates are counted in 1/unit, so that they are whole numbers.
        below, rest = np.divmod(np.clip((2 * np.arange(new) + 1) * old - new, 0, (old - 1) * unit), unit)
        if mode == "nearest-neighbor":
            result = np.take(result, below + (rest > new), axis)
        else:
            weight = rest.reshape([new] + [1] * (3 - axis))
            result = np.take(result, below, axis) * (unit - weight) + np.take(result, below + (rest > 0), axis) * weight
            divisor *= unit
    return result / divisor if output_type in FLOATS else np.floor(result / divisor + 0.5)
