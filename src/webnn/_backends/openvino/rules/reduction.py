"""Reductions, and softmax."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...._formats.onnx import reduction
from ...._formats.onnx.emitter import Emitter
from ...._formats.onnx.names import onnx_name
from ...._formats.onnx.rules import HALF, is_float
from ...._graph.nodes import Node
from .table import is_relaxed, lowers


@lowers("softmax")
def _softmax(e: Emitter, node: Node) -> str:
    """Beside a NaN, the kernel gives zeros."""
    axis = node.options["axis"]
    result = e("Softmax", e[node.inputs[0]], axis=axis)
    if is_relaxed(node):
        return result
    return e("Where", e("IsNaN", e("ReduceSum", result, e.literal([axis]))), e.number(math.nan), result)


def _extreme(e: Emitter, node: Node, largest: bool) -> str:
    """The kernels skip NaN, and start from the furthest finite number. So a sum counts the other elements."""
    x, axes = e[node.inputs[0]], node.options["axes"]
    result = reduction.reduce(e, "ReduceMax" if largest else "ReduceMin", x, axes, node)
    # Dynamic quantization has no defined result for numbers that are not finite, so it needs no correction.
    if not is_float(node) or (node.origin or node).op == "dynamic_quantize":
        return result
    start = e.number(-math.inf if largest else math.inf)
    marks = e("Where", e("IsNaN", x), x, e("Where", e("Equal", x, start), e.number(0), e.number(1)))
    count = reduction.reduce(e, "ReduceSum", marks, axes, node)
    return e("Where", e("IsNaN", count), count, e("Where", e("Equal", count, e.number(0)), start, result))


lowers("reduce_max")(functools.partial(_extreme, largest=True))
lowers("reduce_min")(functools.partial(_extreme, largest=False))


@lowers("reduce_sum", promotions=HALF)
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
    top = e("Clip", e("ReduceMax", x, e.literal(axes)), e.number(-most), e.number(most))
    powers = e("Where", e("IsNaN", x), x, e("Exp", e("Sub", x, top)))
    return e.reshaped(e("Add", e("Log", e("ReduceSum", powers, e.literal(axes))), top), node.output.shape)


@lowers("arg_max", "arg_min")
def _position(e: Emitter, node: Node) -> str:
    """The kernel sorts, so a NaN could end anywhere. Marks on the NaNs therefore take the place of such a row."""
    x, axis = e.converted(node.inputs[0], "float32"), node.options["axis"]
    if is_float(node):
        marks = e("Where", e("IsNaN", x), e.number(1 if node.op == "arg_max" else -1), e.number(0))
        x = e("Where", e("Equal", e("ReduceSum", marks, e.literal([axis])), e.number(0)), x, marks)
    result = e(onnx_name(node.op), x, axis=axis, keepdims=int(node.options["keep_dimensions"]))
    return e.cast(result, node.output.data_type)
