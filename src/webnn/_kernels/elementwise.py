"""NumPy kernels that work element by element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._graph.data_types import FLOATS, Array, DataType, integer_range
from .table import define, kernel

_erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])

define(
    add=lambda a, b: np.add(a, b),
    sub=lambda a, b: np.subtract(a, b),
    mul=lambda a, b: np.multiply(a, b),
    max=lambda a, b: np.maximum(a, b),
    min=lambda a, b: np.minimum(a, b),
    equal=lambda a, b: a == b,
    not_equal=lambda a, b: a != b,
    greater=lambda a, b: a > b,
    greater_or_equal=lambda a, b: a >= b,
    lesser=lambda a, b: a < b,
    lesser_or_equal=lambda a, b: a <= b,
    logical_not=lambda a: a == 0,
    logical_and=lambda a, b: (a != 0) & (b != 0),
    logical_or=lambda a, b: (a != 0) | (b != 0),
    logical_xor=lambda a, b: (a != 0) ^ (b != 0),
    is_nan=lambda a: np.isnan(a),
    is_infinite=lambda a: np.isinf(a),
    where=lambda condition, true_value, false_value: np.where(condition != 0, true_value, false_value),
    abs=lambda input: np.abs(input),
    neg=lambda input: np.negative(input),
    sign=lambda input: np.where(input > 0, 1, np.where(input < 0, -1, 0)),
    ceil=lambda input: np.ceil(input),
    floor=lambda input: np.floor(input),
    round_even=lambda input: np.rint(input),
    cos=lambda input: np.cos(input),
    sin=lambda input: np.sin(input),
    tan=lambda input: np.tan(input),
    erf=lambda input: _erf(input),
    exp=lambda input: np.exp(input),
    log=lambda input: np.log(input),
    reciprocal=lambda input: 1 / input,
    sqrt=lambda input: np.sqrt(input),
    clamp=lambda input, min_value, max_value: np.minimum(np.maximum(input, min_value), max_value),
    relu=lambda input: np.maximum(input, 0),
    sigmoid=lambda input: 1 / (1 + np.exp(-input)),
    tanh=lambda input: np.tanh(input),
    leaky_relu=lambda input, alpha: np.where(input < 0, alpha * input, input),
    prelu=lambda input, slope: np.where(input < 0, slope * input, input),
    elu=lambda input, alpha: np.where(input < 0, alpha * np.expm1(input), input),
    gelu=lambda input: 0.5 * input * _erfc(-input / math.sqrt(2)),
    hard_sigmoid=lambda input, alpha, beta: np.clip(alpha * input + beta, 0, 1),
    hard_swish=lambda input: input * np.clip(input + 3, 0, 6) / 6,
    linear=lambda input, alpha, beta: alpha * input + beta,
    softplus=lambda input: np.logaddexp(0, input),
    softsign=lambda input: input / (1 + np.abs(input)),
)


@kernel
def div(a: Array, b: Array, output_type: DataType) -> Any:
    if output_type in FLOATS:
        return a / b
    return (a - np.fmod(a, b)) // b  # NumPy gives 0 for a division by 0, and wraps the minimum over -1.


@kernel
def pow(a: Array, b: Array, output_type: DataType) -> Any:
    if output_type in FLOATS:
        # Given one exponent for all, NumPy takes a square root for 0.5, which differs for -0 and -infinity.
        bases, exponents = np.broadcast_arrays(a, b)
        return np.power(np.append(bases, [1, 1]), np.append(exponents, [1, 1]))[:-2].reshape(bases.shape)
    power = np.power(a, np.where(b < 0, b % 2, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, power)


@kernel
def cast(input: Array, output_type: DataType) -> Array:
    return input if output_type in FLOATS or input.dtype.kind != "f" else _saturate(input, output_type)


def _saturate(numbers: Array, data_type: DataType) -> Array:
    low, high = integer_range(data_type)
    inside = (numbers > low) & (numbers < float(high))
    result = np.where(inside, numbers, 0).astype(np.uint64 if data_type == "uint64" else np.int64)
    result[numbers <= low] = low
    result[numbers >= float(high)] = high
    return result


@kernel
def quantize_linear(input: Array, scale: Array, zero_point: Array, output_type: DataType) -> Array:
    # Which way a quotient rounds depends on its precision, so it is rounded to float32 first, as engines hold it.
    steps = np.rint((input / _blockwise(scale, input.shape)).astype(np.float32))
    return _saturate(np.asarray(steps + _blockwise(zero_point, input.shape)), output_type)


@kernel
def dequantize_linear(input: Array, scale: Array, zero_point: Array) -> Any:
    return (input.astype(np.float64) - _blockwise(zero_point, input.shape)) * _blockwise(scale, input.shape)


def _blockwise(blocks: Array, shape: tuple[int, ...]) -> Array:
    result = blocks.astype(np.float64)
    for axis, size in enumerate(shape):
        result = np.repeat(result, size // max(blocks.shape[axis], 1), axis)
    return result
