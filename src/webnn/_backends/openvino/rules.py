"""OpenVINO's lowering rules for the spec's operators, where the standard ones do not suit it.

Many of its kernels turn NaN into a number. A relaxed node keeps the kernel and its fusions (see `Accuracy`), and any
other gets a guard, which OpenVINO runs in the same loop as the operator. These faults were found in version 2026.5.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ..._formats.onnx import recurrent, reduction, resampling
from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.names import onnx_name
from ..._formats.onnx.rules import STANDARD, Emit, Lowering, RuleTable, direct, is_float
from ..._graph.data_types import BITS, FLOATS, integer_range
from ..._graph.descriptor import is_static
from ..._graph.nodes import Accuracy, Node, Value
from ..._graph.sizes import maximum, minimum
from ..._operators.quantization import block_shapes
from ..._operators.recorder import padded
from ..ort import lowering as _cpu_rules  # noqa: F401  (It fills the table.)
from ..ort.tables import CPU

EXACT = 2**24  # OpenVINO computes with integers in float32, which has every whole number up to this.

OPENVINO = RuleTable("openvino", STANDARD)
lowers = OPENVINO.lowers


def cpu_rule(op: str, accuracy: Accuracy) -> Lowering:
    """ONNX Runtime's rule, for those that write only standard operators."""
    rule = CPU.find(op, accuracy)
    assert rule is not None
    return rule


def is_relaxed(node: Node) -> bool:
    return node.accuracy == "relaxed"


def _float(e: Emitter, number: float) -> str:
    return e.literal(number, "float32")


# Element-wise operators.


@lowers("greater", "greater_or_equal", boolean=True)
def _greater(e: Emitter, node: Node) -> str:
    """These two kernels are true for NaN, and their opposites are not."""
    a, b = node.inputs
    return e("Less" if node.op == "greater" else "LessOrEqual", e[b], e[a])


def _keeping_nan(e: Emitter, node: Node, emit: Emit) -> str:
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
    return e("Clip", e[node.inputs[0]], *(e.literal(end, node.output.data_type) for end in ends))


def _at_full_rank(e: Emitter, node: Node) -> str:
    """With a constant of one element it becomes a clamp, which would keep the rank of the other operand."""
    rank = len(node.output.shape)
    return e(onnx_name(node.op), *(e.shaped(value, padded(value.shape, rank)) for value in node.inputs))


lowers("clamp")(functools.partial(_keeping_nan, emit=_clamp))
lowers("relu", when=is_float)(functools.partial(_keeping_nan, emit=direct()))
lowers("max", "min")(functools.partial(_keeping_nan, emit=_at_full_rank))
# The reader takes an attribute of 0 for an absent one.
lowers("hard_sigmoid", when=lambda x: is_relaxed(x) and all(x.options.values()))(direct("alpha", "beta"))
# No formula in float32 alone meets WPT's tolerance over the whole range of these two, so ONNX Runtime gets them.
lowers("tan", "softplus", when=lambda node: node.accuracy != "strict")(direct())


def _exp(e: Emitter, node: Node) -> str:
    """The kernel overflows a little early, and has no subnormal results. Neither holds for its square."""
    if node.accuracy != "strict":
        return e("Exp", e[node.inputs[0]])
    root = e("Exp", e("Mul", e[node.inputs[0]], _float(e, 0.5)))
    return e("Mul", root, root)


lowers("exp")(functools.partial(_keeping_nan, emit=_exp))
for _op in ("elu", "gelu"):  # The kernels cancel just as ONNX Runtime's do.
    lowers(_op, accuracy="strict")(functools.partial(_keeping_nan, emit=cpu_rule(_op, "strict").emit))


@lowers("gelu", accuracy="half")
def _gelu(e: Emitter, node: Node) -> str:
    """The kernel gives NaN for ∞."""
    x = e[node.inputs[0]]
    return e("Where", e("Equal", x, _float(e, math.inf)), x, e("Gelu", x))


@lowers("cast", "identity", promotions={})
def _cast(e: Emitter, node: Node) -> str:
    """OpenVINO replaces float16 by float32 and merges casts, so whatever rounding a cast does is spelled out."""
    (value,), data_type = node.inputs, node.output.data_type
    if data_type == "float16" and value.data_type != "float16" and not is_relaxed(node):
        return e.cast(_rounded_to_float16(e, e.converted(value, "float32")), data_type)
    if value.data_type in FLOATS and data_type not in FLOATS:
        x = e("Clip", e.converted(value, "float32"), _float(e, -EXACT), _float(e, EXACT))
        return e.cast(e("Where", e("Less", x, _float(e, 0)), e("Ceil", x), e("Floor", x)), data_type)
    return e.converted(value, data_type)


def _rounded_to_float16(e: Emitter, x: str) -> str:
    """Veltkamp's splitting keeps 11 bits. Each product is exact, so fusing it into a sum changes nothing."""
    big = e("Add", e("Mul", x, _float(e, 2.0**13)), x)
    normal = e("Sub", big, e("Sub", big, x))
    subnormal = e("Mul", e("Round", e("Mul", x, _float(e, 2.0**24))), _float(e, 2.0**-24))
    size = e("Abs", x)
    finite = e("Where", e("Less", size, _float(e, 2.0**-14)), subnormal, normal)
    return e("Where", e("Less", size, _float(e, 65520)), finite, e("Mul", x, _float(e, math.inf)))


# OpenVINO finds RMS normalization only in this form, and computes it by a division.
lowers("reciprocal")(lambda e, node: e("Pow", e[node.inputs[0]], _float(e, -1)))


@lowers("div")
def _div(e: Emitter, node: Node) -> str:
    """For integers that float32 holds, the rounded quotient has the same whole part as the exact one."""
    if is_float(node):
        dividend, divisor = node.inputs
        is_one = dividend in e.constants and (e.constants[dividend] == 1).all()
        if is_one and divisor.shape == node.output.shape:
            return e("Pow", e[divisor], _float(e, -1))
        return e("Div", *(e[value] for value in node.inputs))
    x = e("Div", *(e.converted(value, "float32") for value in node.inputs))
    return e.cast(e("Where", e("Less", x, _float(e, 0)), e("Ceil", x), e("Floor", x)), node.output.data_type)


@lowers("triangular")
def _triangular(e: Emitter, node: Node) -> str:
    """The reader adds the diagonal to the positions, where a far one would overflow."""
    rows, columns = node.output.shape[-2:]
    diagonal = maximum(minimum(node.options["diagonal"], columns), -rows)
    return e("Trilu", e[node.inputs[0]], e.scalar_size(diagonal), upper=int(node.options["upper"]))


# Reductions.


def _nan_where_any(e: Emitter, x: str, axis: int, result: str) -> str:
    return e("Where", e("IsNaN", e("ReduceSum", x, e.literal([axis]))), _float(e, math.nan), result)


@lowers("softmax")
def _softmax(e: Emitter, node: Node) -> str:
    """Beside a NaN, the kernel gives zeros."""
    result = e("Softmax", e[node.inputs[0]], axis=node.options["axis"])
    return result if is_relaxed(node) else _nan_where_any(e, result, node.options["axis"], result)


def _extreme(e: Emitter, node: Node, largest: bool) -> str:
    """The kernels skip NaN, and start from the furthest finite number. So a sum counts the other elements."""
    x, axes = e[node.inputs[0]], node.options["axes"]
    result = reduction.reduce(e, "ReduceMax" if largest else "ReduceMin", x, axes, node)
    if is_relaxed(node) or not is_float(node):
        return result
    start = _float(e, -math.inf if largest else math.inf)
    marks = e("Where", e("IsNaN", x), x, e("Where", e("Equal", x, start), _float(e, 0), _float(e, 1)))
    count = reduction.reduce(e, "ReduceSum", marks, axes, node)
    return e("Where", e("IsNaN", count), count, e("Where", e("Equal", count, _float(e, 0)), start, result))


lowers("reduce_max")(functools.partial(_extreme, largest=True))
lowers("reduce_min")(functools.partial(_extreme, largest=False))


@lowers("reduce_sum", promotions={"float16": "float32"})
def _sum(e: Emitter, node: Node) -> str:
    """Integer sums come here only if they are exact in float32."""
    total = reduction.reduce(e, "ReduceSum", e.converted(node.inputs[0], "float32"), node.options["axes"], node)
    return total if is_float(node) else e.cast(total, node.output.data_type)


@lowers("reduce_log_sum_exp")
def _log_sum_exp(e: Emitter, node: Node) -> str:
    """The kernel overflows. The greatest element is taken out first, unless it is infinite."""
    x, axes, most = e[node.inputs[0]], node.options["axes"], float(np.finfo(np.float32).max)
    if not axes:
        return x
    top = e("Clip", e("ReduceMax", x, e.literal(axes)), _float(e, -most), _float(e, most))
    powers = e("Where", e("IsNaN", x), x, e("Exp", e("Sub", x, top)))
    return e.reshaped(e("Add", e("Log", e("ReduceSum", powers, e.literal(axes))), top), node.output.shape)


@lowers("arg_max", "arg_min")
def _position(e: Emitter, node: Node) -> str:
    """The kernel sorts, so a NaN could end anywhere. Marks on the NaNs therefore take the place of such a row."""
    x, axis = e.converted(node.inputs[0], "float32"), node.options["axis"]
    if is_float(node):
        marks = e("Where", e("IsNaN", x), _float(e, 1 if node.op == "arg_max" else -1), _float(e, 0))
        x = e("Where", e("Equal", e("ReduceSum", marks, e.literal([axis])), _float(e, 0)), x, marks)
    result = e(onnx_name(node.op), x, axis=axis, keepdims=int(node.options["keep_dimensions"]))
    return e.cast(result, node.output.data_type)


# Quantization, in the forms from which OpenVINO finds its integer kernels and keeps weights compressed.


def has_one_scale_an_axis(node: Node) -> bool:
    input, scale, _ = node.inputs
    axes = [axis for axis, blocks in enumerate(scale.shape) if blocks != 1]
    per_axis = len(axes) <= 1 and all(scale.shape[axis] == input.shape[axis] for axis in axes)
    return per_axis and is_static(scale.shape)


def _has_quantize_kernel(node: Node) -> bool:
    return is_relaxed(node) and BITS[node.output.data_type] == 8 and has_one_scale_an_axis(node)


@lowers("quantize_linear", when=_has_quantize_kernel)
def _quantize(e: Emitter, node: Node) -> str:
    """The kernel multiplies by a reciprocal and adds the zero point before it rounds, so it breaks ties its own way."""
    input, scale, zero_point = node.inputs
    if scale not in e.constants or zero_point not in e.constants:  # For these it has only a slow reference kernel.
        steps = e("Add", e("Round", e("Div", e[input], e[scale])), e.converted(zero_point, "float32"))
        ends = (_float(e, end) for end in integer_range(zero_point.data_type))
        return e.cast(e("Clip", steps, *ends), zero_point.data_type)
    axes = [axis for axis, blocks in enumerate(scale.shape) if blocks != 1]
    flat = [e.shaped(value, [scale.shape[axis] for axis in axes]) for value in (scale, zero_point)]
    return e("QuantizeLinear", e[input], *flat, axis=axes[0] if axes else 0)


@lowers("dequantize_linear")
def _dequantize(e: Emitter, node: Node) -> str:
    input, scale, zero_point = node.inputs
    fine, coarse = block_shapes(input.shape, scale.shape)
    coarse = () if all(size == 1 for size in coarse) else coarse
    steps = e.cast(e.shaped(input, fine), "float32")
    if not _is_zero(e, zero_point):
        steps = e("Sub", steps, e.cast(e.shaped(zero_point, coarse), "float32"))
    result = e("Mul", steps, e.shaped(scale, coarse))
    return result if fine == input.shape else e.reshaped(result, input.shape)


def _is_zero(e: Emitter, value: Value) -> bool:
    return value in e.constants and not e.constants[value].any()


# Layers.


def _has_fixed_filter(node: Node) -> bool:
    channels = node.inputs[0].shape[node.options["input_layout"].index("c")]
    return is_static(node.operands["filter"].shape) and isinstance(channels, int)


for _op in ("conv2d", "conv_transpose2d"):
    lowers(_op, when=_has_fixed_filter)(cpu_rule(_op, "strict").emit)


lowers("l2_pool2d", when=lambda node: False)(direct())  # The reader refuses a dynamic batch.


def _has_resize_kernel(node: Node) -> bool:
    """It resizes only the last two axes, and the standard rule moves them there only for the linear mode."""
    is_placed = node.options["mode"] == "linear" or min(node.options["axes"]) >= 2
    return is_placed and resampling.has_kernel(node)


lowers("resample2d", when=_has_resize_kernel)(resampling.resize)


def _has_recurrent_kernel(node: Node) -> bool:
    """Its kernels lose NaN and have no peepholes, and it cannot read the loop that the standard rule falls back on."""
    usual = ("sigmoid", "tanh", "tanh")[: len(node.options["activations"])]
    return is_relaxed(node) and "peephole_weight" not in node.operands and tuple(node.options["activations"]) == usual


lowers("gru", "lstm", when=_has_recurrent_kernel)(recurrent.without_branch)
