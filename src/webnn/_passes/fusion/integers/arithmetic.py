"""Element-wise operators on bytes."""

from __future__ import annotations

import numpy as np

from ...._graph.nodes import Node, Value
from ...._graph.sizes import product
from ...driver import Rewriter
from ...encoding import Encoding
from ...evaluation import constant_data
from .operands import Operands, Quantized, clamped

# The kernels add terms in float32, in steps of the result. Up to these magnitudes, the error of a strict sum is under
# a hundredth of a step, and that of a relaxed one under a fifth.
_STRICT_TERM, _RELAXED_TERM = 2.0**15, 2.0**19
_LARGEST_PRODUCT = 2.0**30  # In steps too. A larger one would overflow int32 before it saturates.


def _fits(b: Rewriter, term: float, result: Encoding) -> bool:
    return abs(term) / result.scale < (_RELAXED_TERM if b.replacing.accuracy == "relaxed" else _STRICT_TERM)


def _scalar(b: Rewriter, value: Value) -> float | None:
    data = constant_data(b, value) if product(value.shape) == 1 else None
    return None if data is None else data.item()


def _scaled(x: Quantized, factor: float) -> Quantized:
    return Quantized(x.data, x.encoding._replace(scale=x.encoding.scale * factor))


def _add(b: Rewriter, x: Quantized, y: Quantized, result: Encoding) -> Value | None:
    if not all(_fits(b, 255 * each.encoding.scale, result) for each in (x, y)):
        return None
    x, y = (each.as_type(b, result.data_type) for each in (x, y))
    return b.quantized_add(*x.operands(b), *y.operands(b), *result.operands(b))


def affine(b: Rewriter, x: Quantized, factor: float, offset: float, result: Encoding) -> Value | None:
    """`x * factor + offset`. The kernel that adds is the quickest way to change an encoding."""
    x = _scaled(x.as_type(b, result.data_type), factor)
    if offset == 0 and np.float32(x.encoding.scale) == result.scale and x.encoding.zero == result.zero:
        return x.data
    if not _fits(b, offset, result) or not _fits(b, 255 * x.encoding.scale, result):
        return None
    one = Quantized(b.array(np.ones((), result.data_type)), Encoding(offset, 0, result.data_type))
    return b.quantized_add(*x.operands(b), *one.operands(b), *result.operands(b))


def binary(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    (left, right), sign = node.inputs, -1 if node.op == "sub" else 1
    x, y = operands.find(b, left), operands.find(b, right)
    if x and y and node.op == "mul":
        if not 255 * 255 * x.encoding.scale * y.encoding.scale / result.scale < _LARGEST_PRODUCT:
            return None
        x, y = (each.as_type(b, result.data_type) for each in (x, y))
        return b.quantized_mul(*x.operands(b), *y.operands(b), *result.operands(b))
    if x and y and node.op != "div":
        return _add(b, x, _scaled(y, sign), result)
    variable, scalar = x or y, _scalar(b, right if x else left)
    if not variable or scalar is None or variable.data.shape != node.output.shape:
        return None
    if node.op == "div":
        return affine(b, x, 1 / scalar, 0, result) if x and scalar else None
    if node.op == "mul":
        return affine(b, variable, scalar, 0, result)
    return affine(b, x, 1, sign * scalar, result) if x else affine(b, variable, sign, scalar, result)


def activation(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    if not (x := operands.find(b, node.inputs[0])) or x.data.shape != node.output.shape:
        return None
    if node.op in ("linear", "hard_sigmoid"):
        line = affine(b, x, node.options["alpha"], node.options["beta"], result)
        return clamped(b, line, result, 0, 1) if line and node.op == "hard_sigmoid" else line
    arguments = *x.as_type(b, result.data_type).operands(b), *result.operands(b)
    if node.op == "sigmoid":
        # The kernel's error is about 1e-7 whatever the result, which must be a small part of a step.
        return b.quantized_sigmoid(*arguments) if node.accuracy == "relaxed" or result.scale > 2**-14 else None
    slope = _scalar(b, node.inputs[1]) if node.op == "prelu" else node.options["alpha"]
    return b.quantized_leaky_relu(*arguments, alpha=slope) if slope is not None and np.isfinite(slope) else None
