"""NumPy kernels that combine elements along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.data_types import Array
from .table import define, kernel

define(
    reduce_sum=lambda input, axes, keep_dimensions: np.sum(input, axes, keepdims=keep_dimensions),
    reduce_sum_square=lambda input, axes, keep_dimensions: np.sum(input * input, axes, keepdims=keep_dimensions),
    reduce_l1=lambda input, axes, keep_dimensions: np.sum(np.abs(input), axes, keepdims=keep_dimensions),
    reduce_l2=lambda input, axes, keep_dimensions: np.sqrt(np.sum(input * input, axes, keepdims=keep_dimensions)),
    reduce_log_sum=lambda input, axes, keep_dimensions: np.log(np.sum(input, axes, keepdims=keep_dimensions)),
    reduce_mean=lambda input, axes, keep_dimensions: np.mean(input, axes, keepdims=keep_dimensions),
    reduce_max=lambda input, axes, keep_dimensions: np.max(input, axes, keepdims=keep_dimensions),
    reduce_min=lambda input, axes, keep_dimensions: np.min(input, axes, keepdims=keep_dimensions),
    reduce_product=lambda input, axes, keep_dimensions: np.prod(input, axes, keepdims=keep_dimensions),
    arg_max=lambda input, axis, keep_dimensions: np.argmax(input, axis, keepdims=keep_dimensions),
    arg_min=lambda input, axis, keep_dimensions: np.argmin(input, axis, keepdims=keep_dimensions),
)


@kernel
def reduce_log_sum_exp(input: Array, axes: tuple[int, ...], output_shape: tuple[int, ...]) -> Any:
    peak = np.max(input, axes, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.reshape(np.log(np.sum(np.exp(input - peak), axes, keepdims=True)) + peak, output_shape)


@kernel
def cumulative_sum(input: Array, axis: int, exclusive: bool, reversed: bool) -> Array:
    if reversed:
        return np.flip(cumulative_sum(np.flip(input, axis), axis, exclusive, False), axis)
    sums = np.cumulative_sum(input, axis=axis, include_initial=exclusive)
    return np.take(sums, np.arange(input.shape[axis]), axis)


@kernel
def softmax(input: Array, axis: int) -> Any:
    powers = np.exp(input - np.max(input, axis, keepdims=True, initial=-np.inf))
    return powers / np.sum(powers, axis, keepdims=True)


@kernel
def batch_normalization(
    input: Array, mean: Array, variance: Array, axis: int, epsilon: float, scale: Any = None, bias: Any = None
) -> Any:
    mean, variance = (_spread(vector, [axis], input.ndim) for vector in (mean, variance))
    return _affine((input - mean) / np.sqrt(variance + epsilon), scale, bias, [axis])


@kernel
def instance_normalization(input: Array, layout: str, epsilon: float, scale: Any = None, bias: Any = None) -> Any:
    return _affine(
        _standardize(input, (layout.index("h"), layout.index("w")), epsilon), scale, bias, [layout.index("c")]
    )


@kernel
def layer_normalization(
    input: Array, axes: tuple[int, ...], epsilon: float, scale: Any = None, bias: Any = None
) -> Any:
    return _affine(_standardize(input, axes, epsilon), scale, bias, axes)


def _standardize(input: Array, axes: tuple[int, ...], epsilon: float) -> Any:
    return (input - np.mean(input, axes, keepdims=True)) / np.sqrt(np.var(input, axes, keepdims=True) + epsilon)


def _affine(input: Any, scale: Array | None, bias: Array | None, axes: Sequence[int]) -> Any:
    if scale is not None:
        input = input * _spread(scale, axes, input.ndim)
    return input if bias is None else input + _spread(bias, axes, input.ndim)


def _spread(array: Array, axes: Sequence[int], rank: int) -> Array:
    """Put the array's axes at the positions `axes`, with ones between them."""
    return np.moveaxis(array.reshape(array.shape + (1,) * (rank - array.ndim)), range(array.ndim), axes)
