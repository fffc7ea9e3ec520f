"""Converters for normalizations. ONNX keeps epsilon in float32, so float16 is widened around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.sizes import product
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported, axis_of


def _widened(b: ImportBuilder, *operands: Operand | None) -> list[Any]:
    return [None if operand is None else b.to(operand, "float32") for operand in operands]


@converts("BatchNormalization", note="not in training mode")
def _batch_normalization(
    b: ImportBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Operand:
    if training_mode or not spatial:
        raise Unsupported("it is in training mode" if training_mode else "it has spatial=0")
    input, factor, shift, *statistics = _widened(b, x, scale, bias, mean, variance)
    return b.to(b.batch_normalization(input, *statistics, scale=factor, bias=shift, epsilon=epsilon), x.data_type)


@converts("InstanceNormalization")
def _instance_normalization(
    b: ImportBuilder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Operand:
    input, factor, shift = _widened(b, x, scale, bias)
    image = input if x.rank == 4 else b.reshape(input, [*x.shape[:2], 1, product(x.shape[2:])])
    return b.to(
        b.shaped(b.instance_normalization(image, scale=factor, bias=shift, epsilon=epsilon), x.shape), x.data_type
    )


@converts("LayerNormalization")
def layer_normalization(
    b: ImportBuilder,
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Operand:
    axes = range(axis_of(axis, len(x.shape)), len(x.shape))
    input, factor, shift = _widened(b, x, scale, bias)
    if all(operand is None or operand.shape == x.shape[axes[0] :] for operand in (scale, bias)):
        return b.to(b.layer_normalization(input, scale=factor, bias=shift, axes=axes, epsilon=epsilon), x.data_type)
    result = b.mul(b.layer_normalization(input, axes=axes, epsilon=epsilon), factor)
    return b.to(result if shift is None else b.add(result, shift), x.data_type)


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    b: ImportBuilder, x: Operand, scale: Operand, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Operand:
    input, factor = _widened(b, x, scale)
    first = axis_of(axis, len(x.shape))
    normal = b.rms_normalization(b.shaped(input, [*x.shape[:first], product(x.shape[first:])]), epsilon=epsilon)
    return b.to(b.mul(b.shaped(normal, x.shape), factor), scale.data_type)


@converts("GroupNormalization")
def _group_normalization(
    b: ImportBuilder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Operand:
    input, factor, shift = _widened(b, x, scale, bias)
    batch, channels, *image = x.shape
    groups = b.reshape(input, [batch, num_groups, channels // num_groups, product(image)])
    # Before opset 21 the scale and bias are for each group, and from then on for each channel.
    if scale.shape[0] == num_groups:
        result = b.reshape(b.instance_normalization(groups, scale=factor, bias=shift, epsilon=epsilon), x.shape)
    else:
        normal = b.reshape(b.instance_normalization(groups, epsilon=epsilon), x.shape)
        result = b.add(b.mul(normal, b.along(factor, 1, x.rank)), b.along(shift, 1, x.rank))
    return b.to(result, x.data_type)


@converts("LpNormalization")
def _lp_normalization(b: ImportBuilder, x: Tensor, *, axis: int = -1, p: int = 2) -> Operand:
    norm = {1: b.reduce_l1, 2: b.reduce_l2}[p](x, axes=[axis_of(axis, x.rank)], keep_dimensions=True)
    return b.div(x, b.where(b.equal(norm, b.like(0, x)), b.like(1, x), norm))


@converts("LRN")
def _local_response_normalization(
    b: ImportBuilder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Operand:
    (input,) = _widened(b, x)
    batch, channels, *image = x.shape
    squares = b.reshape(b.mul(input, input), [batch, 1, channels, product(image)])
    box = b.known(np.full((1, 1, size, 1), alpha / size, np.float32))
    energy = b.conv2d(
        squares, box, padding=[(size - 1) // 2, size // 2, 0, 0], bias=b.known(np.full(1, bias, np.float32))
    )
    return b.to(b.div(input, b.pow(b.reshape(energy, x.shape), b.like(beta, input))), x.data_type)
