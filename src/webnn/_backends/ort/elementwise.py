"""Lowering rules for element-wise operators, activations and quantization."""

from __future__ import annotations

from ..._graph.data_types import FOUR_BIT
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node
from .emitter import Emitter
from .table import HALF, direct, is_float, lowers

# Absent on purpose: Sign returns NaN for NaN, Sigmoid loses all relative precision below about -5, HardSwish is
# several ULPs off near -3, and PRelu broadcasts one way only. Their decompositions run instead.
_SAME_NAME = (
    "add sub mul div max min abs neg ceil floor cos sin tan erf exp log reciprocal sqrt tanh gelu softplus softsign"
)
for _op in _SAME_NAME.split():
    lowers(_op)(direct(_op.capitalize()))

for _op, _op_type in {
    "equal": "Equal",
    "greater": "Greater",
    "greater_or_equal": "GreaterOrEqual",
    "lesser": "Less",
    "lesser_or_equal": "LessOrEqual",
    "is_nan": "IsNaN",
    "is_infinite": "IsInf",
}.items():
    lowers(_op, boolean=True)(direct(_op_type))

lowers("round_even")(direct("Round"))
lowers("elu")(direct("Elu", "alpha"))
lowers("leaky_relu")(direct("LeakyRelu", "alpha"))
lowers("hard_sigmoid")(direct("HardSigmoid", "alpha", "beta"))
lowers("softmax")(direct("Softmax", "axis"))
lowers("relu", when=lambda node: node.output.data_type != "int64")(direct("Relu"))
lowers("pow", when=is_float)(direct("Pow"))  # Integer Pow goes through double, and so loses bits and saturates.


@lowers("logical_not", "logical_and", "logical_or", "logical_xor", boolean=True)
def _logical(e: Emitter, node: Node) -> str:
    return e(node.op.removeprefix("logical_").capitalize(), *map(e.boolean, node.inputs))


@lowers("where", carriers={**HALF, "uint64": "int64"})
def _where(e: Emitter, node: Node) -> str:
    condition, true_value, false_value = node.inputs
    return e("Where", e.boolean(condition), e[true_value], e[false_value])


@lowers("identity", "cast", carriers={})
def _cast(e: Emitter, node: Node) -> str:
    return e.converted(node.inputs[0], node.output.data_type)


@lowers("clamp")
def _clamp(e: Emitter, node: Node) -> str:
    # Both bounds are always given: an absent one would stop at the largest finite float.
    low, high = (e.literal(node.options[name], node.output.data_type) for name in ("min_value", "max_value"))
    return e("Clip", e[node.inputs[0]], low, high)


def _scaled_axes(node: Node) -> list[int]:
    return [axis for axis, blocks in enumerate(node.operands["scale"].shape) if blocks != 1]


def _blocked_axes(node: Node) -> list[int]:
    shape = node.operands["input"].shape
    return [axis for axis, blocks in enumerate(node.operands["scale"].shape) if blocks != shape[axis]]


def _is_per_axis(node: Node) -> bool:
    return len(_scaled_axes(node)) <= 1 and not set(_scaled_axes(node)) & set(_blocked_axes(node))


def _has_kernel(node: Node) -> bool:
    """ONNX has one scale for the tensor, one for each position on an axis, or blocks along a single axis."""
    input, scale, zero_point = node.inputs
    if zero_point.data_type in ("int32", "uint32") or not is_static(scale.shape):
        return False
    in_blocks = is_static(input.shape) and len(_blocked_axes(node)) == 1 and scale.shape != (1,)
    if zero_point.data_type in FOUR_BIT:  # A per-axis zero point needs Reshape, and quantizing Where: neither takes it.
        return in_blocks and node.op == "dequantize_linear"
    return in_blocks or _is_per_axis(node)


@lowers("quantize_linear", "dequantize_linear", when=_has_kernel)
def _quantization(e: Emitter, node: Node) -> str:
    input, scale, zero_point = node.inputs
    op_type = "QuantizeLinear" if node.op == "quantize_linear" else "DequantizeLinear"
    if _is_per_axis(node) and zero_point.data_type not in FOUR_BIT:
        axes = _scaled_axes(node)
        flat = (e.reshaped(e[value], [scale.shape[axis] for axis in axes]) for value in (scale, zero_point))
        result = e(op_type, e[input], *flat, axis=axes[0] if axes else 0)
    else:
        (axis,) = _blocked_axes(node)
        result = e(
            op_type, e[input], e[scale], e[zero_point], axis=axis, block_size=input.shape[axis] // scale.shape[axis]
        )
    if node.op == "dequantize_linear":
        return result
    return e("Where", e("IsNaN", e[input]), e.literal(0, zero_point.data_type), result)
