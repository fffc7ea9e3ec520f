"""Floats that stand for fractions: the scales of a Resize, and sizes that pass through floats.

PyTorch exports the size of an interpolation as `int(floor(float(n) * 1.5))`. The float is an ordinary operand. We also
record its exact value, so that rounding it gives a size again. The two agree while the factor is a multiple of 1/64
and the result fits float32's 24 bits.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from onnx import TensorProto

from .._graph.sizes import never_negative
from ._tensor import ImportBuilder, Tensor

_DENOMINATOR = 64


def simplest_fraction(number: float) -> Fraction:
    """The fraction of least denominator that is the same in float32: 7/10 for 0.699999988, and 1/3 for 0.333333343."""
    single = np.float32(number)
    if (exact := Fraction(float(single))).denominator == 1:
        return exact
    low, high = ((exact + Fraction(float(np.nextafter(single, np.float32(end))))) / 2 for end in (-np.inf, np.inf))
    return _simplest_between(low, high)


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """Follow the continued fractions of the two ends until they differ."""
    if (whole := math.ceil(low)) <= high:
        return Fraction(whole)
    return whole - 1 + 1 / _simplest_between(1 / (high - whole + 1), 1 / (low - whole + 1))


def note_fraction(op_type: str, inputs: Sequence[Tensor | None], result: Tensor) -> None:
    """Record the exact value of a mapped node's result, if it is a dynamic size times or over a constant."""
    if op_type not in ("Mul", "Div") or result.element != TensorProto.FLOAT:
        return
    sizes, factor = inputs if op_type == "Div" or (inputs[0] and inputs[0].symbolic) else inputs[::-1]
    if not sizes or sizes.data is None or not sizes.symbolic or not factor or factor.data is None or factor.symbolic:
        return
    with np.errstate(all="ignore"):
        steps = (
            _DENOMINATOR * factor.data.astype(float) if op_type == "Mul" else _DENOMINATOR / factor.data.astype(float)
        )
    if np.all((steps == np.round(steps)) & (steps > 0) & (steps < 2**24)):
        result.numerators = np.asarray(sizes.data * steps.astype(np.int64).astype(object), object)


def round_fraction(
    b: ImportBuilder, op_type: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Tensor | None:
    """The result of a Floor, a Ceil or a Cast to integers, if its input is a recorded fraction or a dynamic size."""
    x = inputs[0] if len(inputs) == 1 else None
    if x is None or x.numerators is None:
        return x if x and x.symbolic and op_type in ("Floor", "Ceil") else None
    if op_type in ("Floor", "Ceil"):
        return b.known(
            np.asarray((x.numerators + (_DENOMINATOR - 1) * (op_type == "Ceil")) // _DENOMINATOR, object), x.element
        )
    if op_type == "Cast" and attributes.get("to") in (TensorProto.INT32, TensorProto.INT64):
        truncates_down = all(map(never_negative, x.numerators.flat))
        return b.known(np.asarray(x.numerators // _DENOMINATOR, object), attributes["to"]) if truncates_down else None
    return None
