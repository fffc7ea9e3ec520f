"""Element-wise operators and casts."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...._formats.onnx.emitter import Emitter
from ...._formats.onnx.movement import clamped_triangular
from ...._formats.onnx.names import onnx_name
from ...._formats.onnx.rules import Emit, direct, is_float
from ...._graph.data_types import FLOATS, DataType
from ...._graph.nodes import Node
from ...._operators.recorder import padded
from .table import EXACT, cpu_rule, is_relaxed, lowers


@lowers("greater", "greater_or_equal", boolean=True)
def _greater(e: Emitter, node: Node) -> str:
    """These two kernels are true for NaN, and their opposites are not."""
    a, b = node.inputs
    return e("Less" if node.op == "greater" else "LessOrEqual", e[b], e[a])


def _keeping_nan(e: Emitter, node: Node, emit: Emit) -> str:
    """Emit a kernel that loses NaN, and then restore that from the operands, unless the node is relaxed."""
    result = emit(e, node)
    assert isinstance(result, str)
    for value in node.inputs if is_float(node) and not is_relaxed(node) else ():
        if (data := e.constants.get(value)) is None or np.isnan(data).any():
            result = e("Where", e("IsNaN", e[value]), e[value], result)
    return result


def _clamp(e: Emitter, node: Node) -> str:
    """An integer type's own bounds may not fit in 32 bits."""
    limit = math.inf if is_float(node) else EXACT
    ends = (max(-limit, min(node.options[name], limit)) for name in ("min_value", "max_value"))
    (x,), bounds = node.inputs, [e.literal(end, node.output.data_type) for end in ends]
    if set(x.shape) == {1}:  # If it turns out constant, it may be taken for a bound, and the bound's rank is kept.
        low, high = (e.reshaped(bound, x.shape) for bound in bounds)
        return e("Min", e("Max", e[x], low), high)
    return e("Clip", e[x], *bounds)


def _at_full_rank(e: Emitter, node: Node) -> str:
    """OpenVINO turns a `max` or `min` with one number into a clamp, which keeps the rank of the other operand."""
    rank = len(node.output.shape)
    return e(onnx_name(node.op), *(e.shaped(value, padded(value.shape, rank)) for value in node.inputs))


lowers("clamp")(functools.partial(_keeping_nan, emit=_clamp))
lowers("relu", when=is_float)(functools.partial(_keeping_nan, emit=direct()))
lowers("max", "min")(functools.partial(_keeping_nan, emit=_at_full_rank))
# OpenVINO's ONNX reader takes an attribute of 0 for an absent one.
lowers("hard_sigmoid", when=lambda x: is_relaxed(x) and all(x.options.values()))(direct("alpha", "beta"))
# No formula in float32 alone meets WPT's tolerance over the whole range of these two, so ONNX Runtime gets them.
lowers("tan", "softplus", when=lambda node: node.accuracy != "strict")(direct())


def _exp(e: Emitter, node: Node) -> str:
    """The kernel overflows a little early, and has no subnormal results. Neither holds for its square."""
    if node.accuracy != "strict":
        return e("Exp", e[node.inputs[0]])
    root = e("Exp", e("Mul", e[node.inputs[0]], e.number(0.5)))
    return e("Mul", root, root)


lowers("exp")(functools.partial(_keeping_nan, emit=_exp))
for _op in ("elu", "gelu"):  # The kernels cancel just as ONNX Runtime's do.
    lowers(_op, accuracy="strict")(functools.partial(_keeping_nan, emit=cpu_rule(_op, "strict").emit))


@lowers("gelu", accuracy="half")
def _gelu(e: Emitter, node: Node) -> str:
    """The kernel gives NaN for ∞."""
    x = e[node.inputs[0]]
    return e("Where", e("Equal", x, e.number(math.inf)), x, e("Gelu", x))


@lowers("cast", "identity", promotions={})
def _cast(e: Emitter, node: Node) -> str:
    """OpenVINO replaces float16 by float32 and merges casts, so whatever rounding a cast does is spelled out."""
    (value,), data_type = node.inputs, node.output.data_type
    if data_type == "float16" and value.data_type != "float16" and not is_relaxed(node):
        return e.cast(_rounded_to_float16(e, e.converted(value, "float32")), data_type)
    if value.data_type in FLOATS and data_type not in FLOATS:
        return _truncated(e, e("Clip", e.converted(value, "float32"), e.number(-EXACT), e.number(EXACT)), data_type)
    return e.converted(value, data_type)


def _truncated(e: Emitter, x: str, data_type: DataType) -> str:
    return e.cast(e("Where", e("Less", x, e.number(0)), e("Ceil", x), e("Floor", x)), data_type)


def _rounded_to_float16(e: Emitter, x: str) -> str:
    """Veltkamp's splitting keeps 11 bits. Each product is exact, so fusing it into a sum changes nothing."""
    big = e("Add", e("Mul", x, e.number(2.0**13)), x)
    normal = e("Sub", big, e("Sub", big, x))
    subnormal = e("Mul", e("Round", e("Mul", x, e.number(2.0**24))), e.number(2.0**-24))
    size = e("Abs", x)
    finite = e("Where", e("Less", size, e.number(2.0**-14)), subnormal, normal)
    return e("Where", e("Less", size, e.number(65520)), finite, e("Mul", x, e.number(math.inf)))


# OpenVINO finds RMS normalization only in this form, and computes it by a division.
lowers("reciprocal")(lambda e, node: e("Pow", e[node.inputs[0]], e.number(-1)))


@lowers("div")
def _div(e: Emitter, node: Node) -> str:
    """For integers that float32 holds, the rounded quotient has the same whole part as the exact one."""
    if is_float(node):
        dividend, divisor = node.inputs
        is_one = dividend in e.constants and (e.constants[dividend] == 1).all()
        if is_one and divisor.shape == node.output.shape:  # As for `reciprocal`.
            return e("Pow", e[divisor], e.number(-1))
        return e("Div", *(e[value] for value in node.inputs))
    return _truncated(e, e("Div", *(e.converted(value, "float32") for value in node.inputs)), node.output.data_type)


# OpenVINO's ONNX reader adds the diagonal to the positions, where a far one would overflow.
lowers("triangular")(clamped_triangular)
