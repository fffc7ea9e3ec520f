"""Converters for element-wise operators and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._formats.onnx.names import onnx_name
from ..._graph.data_types import FLOATS, numpy_type
from .._registry import converts
from .._tensor import BOOL, ImportBuilder, Operand, Tensor, Unsupported, data_type_of


def _unary(method: str) -> Callable[..., Any]:
    return lambda b, x: getattr(b, method)(x)


def _binary(method: str) -> Callable[..., Any]:
    return lambda b, x, y: getattr(b, method)(x, y)


for _op in "ceil floor round_even neg reciprocal sqrt cos sin tan erf exp log".split():
    converts(onnx_name(_op))(_unary(_op))
for _op in "hard_swish relu sigmoid softplus softsign tanh".split():
    converts(onnx_name(_op))(_unary(_op))
for _op in "asin acos atan sinh cosh asinh acosh atanh".split():
    converts(onnx_name(_op), note="[cost](onnx.md#operators-that-webnn-lacks)")(_unary(_op))
for _op in "add div mul sub prelu".split():
    converts(onnx_name(_op))(_binary(_op))
for _op in "logical_and logical_or logical_xor equal greater greater_or_equal lesser lesser_or_equal".split():
    converts(onnx_name(_op), boolean=True)(_binary(_op))

converts("Not", boolean=True)(_unary("logical_not"))
converts("IsNaN", boolean=True)(_unary("is_nan"))
converts("Identity")(lambda b, x: x)
converts("Abs")(lambda b, x: x if x.data_type.startswith("u") else b.abs(x))
converts("Max")(lambda b, x, *others: functools.reduce(b.max, others, x))
converts("Min")(lambda b, x, *others: functools.reduce(b.min, others, x))
converts("Sum")(lambda b, x, *others: functools.reduce(b.add, others, x))
converts("Mean")(lambda b, x, *others: b.div(functools.reduce(b.add, others, x), b.like(1 + len(others), x)))
converts("Where", boolean=1)(lambda b, condition, x, y: b.where(condition, x, y))
converts("Elu")(lambda b, x, *, alpha=1.0: b.elu(x, alpha=alpha))
converts("LeakyRelu")(lambda b, x, *, alpha=0.01: b.leaky_relu(x, alpha=alpha))
converts("HardSigmoid")(lambda b, x, *, alpha=0.2, beta=0.5: b.hard_sigmoid(x, alpha=alpha, beta=beta))


@converts("Selu")
def _selu(b: ImportBuilder, x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Operand:
    return b.mul(b.elu(x, alpha=alpha), b.like(gamma, x))


@converts("Gelu")
def gelu(b: ImportBuilder, x: Tensor, *, approximate: str = "none") -> Operand:
    return b.gelu(x) if approximate == "none" else b.tanh_gelu(x)


@converts("Sign")
def _sign(b: ImportBuilder, x: Tensor) -> Operand:
    if x.data_type.startswith("u"):
        return b.clamp(x, max_value=1)
    return b.where(b.is_nan(x), x, b.sign(x)) if x.data_type in FLOATS else b.sign(x)


@converts("IsInf", boolean=True)
def _is_inf(b: ImportBuilder, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Operand:
    if detect_negative and detect_positive:
        return b.is_infinite(x)
    return b.equal(x, b.like(math.inf if detect_positive else -math.inf if detect_negative else math.nan, x))


@converts("Pow", note="not an integer to a power of another type")
def _pow(b: ImportBuilder, x: Tensor, y: Tensor) -> Operand:
    if x.data_type == y.data_type:
        return b.pow(x, y)
    if x.data_type not in FLOATS:
        raise Unsupported(f"it raises {x.data_type} to a power of type {y.data_type}")
    return b.to(b.pow(b.to(x, "float32"), b.to(y, "float32")), x.data_type)


@converts("Mod", note="integers")
def _mod(b: ImportBuilder, x: Tensor, y: Tensor, *, fmod: int = 0) -> Operand:
    if x.data_type in FLOATS:
        raise Unsupported("WebNN has no remainder that is exact for all floats")
    return b.truncated_remainder(x, y) if fmod or x.data_type.startswith("u") else b.floored_remainder(x, y)


@converts("Clip")
def _clip(
    b: ImportBuilder,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Operand:
    # In ONNX an absent bound is the type's largest finite value, so it still clips an infinity.
    top = float(np.finfo(numpy_type(x.data_type)).max) if x.data_type in FLOATS else math.inf
    limits = [-top if min is None else min, top if max is None else max]
    if all(bound is None or (bound.known.data is not None and not bound.symbolic) for bound in (low, high)):
        least, most = (
            limit if t is None else t.numbers("bound")[0] for t, limit in zip((low, high), limits, strict=True)
        )
        return b.clamp(x, min_value=most if least > most else least, max_value=most)
    first, last = (
        b.like(limit, x) if t is None else b.shaped(t, []) for t, limit in zip((low, high), limits, strict=True)
    )
    return b.min(b.max(x, first), last)


@converts("Cast", note="between WebNN's types and bool")
def _cast(b: ImportBuilder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Operand:
    if to == x.element:
        return x
    if to == BOOL:
        return b.adopt(b.not_equal(x, b.like(0, x)), boolean=True)
    return b.adopt(b.cast(x, data_type_of(to)))


@converts("CastLike", note="between WebNN's types and bool")
def _cast_like(b: ImportBuilder, x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Operand:
    return _cast(b, x, to=other.element)


@converts("Dropout", note="not in training mode")
def _dropout(
    b: ImportBuilder,
    x: Tensor,
    rate: Any = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0,
    seed: int = 0,
    version: int,
) -> list[Operand]:
    if training is not None and any(training.numbers("training_mode")):
        raise Unsupported("it is in training mode")
    mask = b.adopt(b.expand(b.like(1, x) if version < 10 else b.known(True), x.shape), boolean=version >= 10)
    return [x, mask]
