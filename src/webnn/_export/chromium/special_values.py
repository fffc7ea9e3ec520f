"""Workarounds for the kernels that lose NaN or an infinity, or go wrong at the ends of a type's range."""

from __future__ import annotations

import math

import numpy as np

from ..._graph.data_types import BITS, FLOATS
from ..._graph.nodes import Node, Value
from ..._graph.sizes import bounds, product
from ..._passes.driver import Replacement, Rewriter, on
from ..._passes.matching import either_way, made_by, number

_LARGE = 2.0**120  # Chromium's `log` and `sqrt` are wrong from about 2^127.
_GREATEST = float(np.finfo(np.float32).max)
_SAFE_SCALE = 2.0**32  # Neither a dequantized number nor the product of two overflows below this.


def is_finite(b: Rewriter, value: Value) -> bool:
    """Whether the value is known to hold no NaN and no infinity."""
    if value.data_type not in FLOATS:
        return True
    if (data := b.data(value)) is not None:
        return bool(np.isfinite(data).all())
    if value.data_type != "float32" or not (node := made_by(b, value, "cast", "dequantize_linear")):
        return False
    if node.op == "cast":
        return node.inputs[0].data_type not in FLOATS
    return (scale := b.data(node.operands["scale"])) is not None and bool((np.abs(scale) < _SAFE_SCALE).all())


@on("max", "min")
def extremum(b: Rewriter, node: Node) -> Replacement:
    """Chromium drops a NaN in one of the operands."""
    if all(is_finite(b, x) for x in node.inputs):
        return None
    beats = b.greater if node.op == "max" else b.lesser
    for x, other in either_way(node):
        if is_finite(b, other):
            if x.shape == node.output.shape and (bound := number(b, other)) is not None:
                return b.clamp(x, min_value=bound) if node.op == "max" else b.clamp(x, max_value=bound)
            return b.where(beats(other, x), other, x)
    first, second = node.inputs
    return b.where(b.logical_or(beats(first, second), b.is_nan(first)), first, second)


@on("reduce_max", "reduce_min", "arg_max", "arg_min")
def reduced_extremum(b: Rewriter, node: Node) -> Replacement:
    """Chromium passes over NaN. A sum of magnitudes is NaN only if one of them is."""
    x, options = node.inputs[0], node.options
    if is_finite(b, x):
        return None
    axes = options["axes"] if "axes" in options else [options["axis"]]
    total = b.reduce_sum(b.abs(x), axes=axes, keep_dimensions=options["keep_dimensions"])
    with_nan = total if "axes" in options else b.arg_max(b.cast(b.is_nan(x), "int32"), **options)
    return b.where(b.is_nan(total), with_nan, b.repeat(node)[0])


@on("gemm")
def gemm(b: Rewriter, node: Node) -> Replacement:
    """Unless its weights are constants, Chromium saturates. It also drops a term whose factor is 0."""
    if node.accuracy == "relaxed" or all(is_finite(b, x) for x in node.inputs):
        return None
    is_plain = node.options["alpha"] == node.options["beta"] == 1
    return None if is_plain and all(x in b.constants for x in node.inputs[1:]) else b.decompose(node)


@on("pow")
def power(b: Rewriter, node: Node) -> Replacement:
    """Chromium is inexact for the largest integers, and saturates where a lone float exponent is a whole number."""
    (base, exponent), shape = node.inputs, node.output.shape
    if base.data_type not in FLOATS:
        return b.decompose(node)
    known = number(b, exponent)
    if known == 3:
        return b.shaped(b.mul(b.mul(base, base), base), shape)
    if (known is not None and (known <= 2 or known % 1)) or bounds(product(exponent.shape))[0] > 1:
        return None
    if base.shape == exponent.shape:
        return None
    return b.pow(*(x if x.shape == shape else b.expand(x, shape) for x in node.inputs))


@on("quantize_linear", "dequantize_linear")
def wide_quantization(b: Rewriter, node: Node) -> Replacement:
    """Chromium adds or subtracts the zero point in float32, which is inexact for the largest integers."""
    zero_point = node.operands["zero_point"]
    is_symmetric = (zeros := b.data(zero_point)) is not None and not zeros.any()
    is_right = BITS[zero_point.data_type] < 32 or (node.op == "dequantize_linear" and is_symmetric)
    return None if is_right else b.decompose(node)


@on("prelu")
def prelu(b: Rewriter, node: Node) -> Replacement:
    """Chromium multiplies the slope by 0 where the input is positive, which gives NaN for an infinite one."""
    return None if is_finite(b, node.operands["slope"]) else b.decompose(node)


@on("sign")
def sign(b: Rewriter, node: Node) -> Replacement:
    """Chromium returns NaN for NaN."""
    return b.decompose(node) if node.output.data_type in FLOATS else None


@on("softplus")
def softplus(b: Rewriter, node: Node) -> Replacement:
    """Chromium overflows above 88."""
    (x,) = node.inputs
    return b.add(b.relu(x), b.softplus(b.neg(b.abs(x))))


@on("sqrt")
def square_root(b: Rewriter, node: Node) -> Replacement:
    (x,) = node.inputs
    if node.accuracy != "strict":
        return None
    factor = b.where(b.greater(x, b.like(_LARGE, x)), b.like(2, x), b.like(1, x))
    return b.mul(b.sqrt(b.div(x, b.mul(factor, factor))), factor)


@on("exp", "log", "reduce_log_sum", "reduce_log_sum_exp")
def exponentials(b: Rewriter, node: Node) -> Replacement:
    x = b.to(node.inputs[0], "float32")
    match node.op:
        case "exp":
            result = _exp(b, x)
        case "log":
            result = _log(b, x)
        case "reduce_log_sum":
            result = _log(b, b.reduce_sum(x, **node.options))
        case _:  # Chromium does not subtract the greatest element, so its sum overflows or underflows.
            peak = b.reduce_max(x, axes=node.options["axes"], keep_dimensions=True)
            peak = b.clamp(peak, min_value=-_GREATEST, max_value=_GREATEST)
            total = b.reduce_sum(_exp(b, b.sub(x, peak)), **node.options)
            result = b.add(_log(b, total), b.shaped(peak, total.shape))
    return b.to(result, node.output.data_type)


def _exp(b: Rewriter, x: Value) -> Value:
    """Chromium gives 0 for NaN, and overflows a little early. Adding `x` to so large a power only restores NaN."""
    large = b.add(b.mul(b.exp(b.sub(x, b.like(1, x))), b.like(math.e, x)), x)
    return b.where(b.lesser(x, b.like(88, x)), b.exp(x), large)


def _log(b: Rewriter, x: Value) -> Value:
    """Chromium gives about 88 for NaN, for ∞ and for all of the greatest numbers."""
    large = b.add(b.log(b.mul(x, b.like(0.25, x))), b.like(math.log(4), x))
    return b.where(b.lesser(x, b.like(_LARGE, x)), b.log(x), b.where(b.lesser(x, b.like(math.inf, x)), large, x))
