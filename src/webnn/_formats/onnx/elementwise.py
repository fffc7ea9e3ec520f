"""Lowering rules for element-wise operators, activations and quantization."""

from __future__ import annotations

import numpy as np

from ..._graph.descriptor import is_static
from ..._graph.nodes import Node
from .emitter import Emitter
from .names import onnx_name
from .rules import HALF, direct, is_float, lowers

lowers("add", "sub", "mul", "div", "max", "min", "abs", "neg", "ceil", "floor", "round_even", "reciprocal")(direct())
lowers("cos", "sin", "tan", "erf", "exp", "log", "sqrt", "tanh", "gelu", "softplus", "softsign")(direct())
lowers("equal", "greater", "greater_or_equal", "lesser", "lesser_or_equal", boolean=True)(direct())
lowers("is_nan", "is_infinite", boolean=True)(direct())
lowers("elu", "leaky_relu")(direct("alpha"))
lowers("hard_sigmoid")(direct("alpha", "beta"))
lowers("softmax")(direct("axis"))
lowers("relu", when=is_float)(direct())  # An integer Relu before a Clip makes the optimizer fail.
lowers("pow", when=is_float)(direct())  # Integer Pow goes through double, and so loses bits and saturates.

# Sigmoid loses all relative precision below about -5, HardSwish is many ULPs off near -3, PRelu broadcasts one way
# only, and Sign returns NaN for NaN. So their decompositions run, unless a node's accuracy is relaxed.
lowers("sigmoid", "hard_swish", accuracy="relaxed")(direct())
lowers("prelu", accuracy="relaxed", when=lambda x: is_float(x) and x.inputs[0].shape == x.output.shape)(direct())


@lowers("logical_not", "logical_and", "logical_or", "logical_xor", boolean=True)
def _logical(e: Emitter, node: Node) -> str:
    return e(onnx_name(node.op), *map(e.boolean, node.inputs))


@lowers("where", promotions={**HALF, "uint64": "int64"})
def _where(e: Emitter, node: Node) -> str:
    condition, true_value, false_value = node.inputs
    return e("Where", e.boolean(condition), e[true_value], e[false_value])


@lowers("identity", "cast", promotions={})
def _cast(e: Emitter, node: Node) -> str:
    return e.converted(node.inputs[0], node.output.data_type)


@lowers("clamp")
def _clamp(e: Emitter, node: Node) -> str:
    # Both bounds are always given: an absent one would stop at the largest finite float.
    low, high = (e.literal(node.options[name], node.output.data_type) for name in ("min_value", "max_value"))
    return e("Clip", e[node.inputs[0]], low, high)


def scaled_axes(node: Node) -> list[int]:
    return [axis for axis, blocks in enumerate(node.operands["scale"].shape) if blocks != 1]


def is_per_tensor_or_per_axis(node: Node) -> bool:
    """Whether there is one scale for the tensor, or one for each position on an axis."""
    (input, scale, _), axes = node.inputs, scaled_axes(node)
    return len(axes) <= 1 and all(scale.shape[axis] == input.shape[axis] for axis in axes) and is_static(scale.shape)


def _has_kernel(node: Node) -> bool:
    """The engine has blockwise kernels too, but its optimizer moves a transpose through them without the scales."""
    return is_per_tensor_or_per_axis(node) and node.inputs[2].data_type in ("int8", "uint8")


@lowers("quantize_linear", "dequantize_linear", when=_has_kernel)
def _quantization(e: Emitter, node: Node) -> str:
    (input, scale, zero_point), axes = node.inputs, scaled_axes(node)
    flat = [e.reshaped(e[value], [scale.shape[axis] for axis in axes]) for value in (scale, zero_point)]
    result = e(onnx_name(node.op), e[input], *flat, axis=axes[0] if axes else 0)
    if node.op == "dequantize_linear":
        return result
    known = e.constants.get(scale)
    # NaN is quantized to 0. With a scale that is 0 or not finite, the division can make a NaN too.
    is_ordinary = known is not None and known.all() and np.isfinite(known).all()
    quotient = e[input] if is_ordinary else e("Div", e[input], e[scale])
    return e("Where", e("IsNaN", quotient), e.literal(0, zero_point.data_type), result)
