"""Lowering rules for reductions and normalizations."""

from __future__ import annotations

from ..._graph.nodes import Node, Value
from ..._graph.sizes import bounds
from ..._passes.target import Promotions
from .emitter import Emitter
from .names import onnx_name
from .rules import HALF, WRAPPING, is_float, lowers

_ORDERED: Promotions = {**HALF, "uint32": "int64"}
_SIGN_BIT = -(2**63)
_FLOAT_REDUCTIONS = "reduce_sum_square", "reduce_l1", "reduce_l2", "reduce_log_sum", "reduce_mean", "reduce_product"


def reduce(e: Emitter, op_type: str, name: str, axes: tuple[int, ...], node: Node) -> str:
    keepdims = int(node.options["keep_dimensions"])
    if axes:
        return e(op_type, name, e.literal(axes), keepdims=keepdims)
    # To ONNX no axes means all of them, and kernels differ on the attribute that says otherwise.
    last = e.literal([-1])
    return e(op_type, e("Unsqueeze", name, last), last, keepdims=0)


@lowers(*_FLOAT_REDUCTIONS, when=is_float)
def _float_reduction(e: Emitter, node: Node) -> str:
    return reduce(e, onnx_name(node.op), e[node.inputs[0]], node.options["axes"], node)


@lowers("reduce_sum", promotions=WRAPPING)
def _sum(e: Emitter, node: Node) -> str:
    input, axes = node.inputs[0], node.options["axes"]
    result = e[input]
    if is_float(node):
        return reduce(e, "ReduceSum", result, axes, node)
    # Integer ReduceSum goes through double, and so loses bits and saturates. CumSum is exact, and wraps.
    for axis in axes:
        if bounds(input.shape[axis])[0] < 1:
            result = e("Pad", result, e.literal([1, 0]), "", e.literal([axis]))
        result = e("Gather", e("CumSum", result, e.literal(axis)), e.literal([-1]), axis=axis)
    return e("Squeeze", result, e.literal(axes)) if axes and not node.options["keep_dimensions"] else result


@lowers("cumulative_sum", promotions=WRAPPING)
def _cumulative_sum(e: Emitter, node: Node) -> str:
    options = node.options
    flags = {"exclusive": int(options["exclusive"]), "reverse": int(options["reversed"])}
    return e("CumSum", e[node.inputs[0]], e.literal(options["axis"]), **flags)


def _comparable(e: Emitter, value: Value) -> str:
    """The value in a type that has kernels, with its order kept."""
    if value.data_type != "uint64":
        return e[value]
    return e("BitwiseXor", e.converted(value, "int64"), e.literal(_SIGN_BIT))


def _has_nan(e: Emitter, axes: tuple[int, ...], node: Node) -> str:
    """The comparing kernels skip a NaN unless it comes first. A sum of magnitudes is NaN exactly if one is."""
    return e("IsNaN", reduce(e, "ReduceL1", e[node.inputs[0]], axes, node))


def _with_nan(e: Emitter, node: Node, result: str) -> str:
    return e("Where", _has_nan(e, node.options["axes"], node), e.number(float("nan")), result)


@lowers("reduce_max", "reduce_min", promotions=_ORDERED)
def _extreme(e: Emitter, node: Node) -> str:
    input, axes = node.inputs[0], node.options["axes"]
    result = reduce(e, onnx_name(node.op), _comparable(e, input), axes, node)
    if input.data_type == "uint64":
        return e.cast(e("BitwiseXor", result, e.literal(_SIGN_BIT)), "uint64")
    return _with_nan(e, node, result) if is_float(node) else result


@lowers("reduce_log_sum_exp")
def _log_sum_exp(e: Emitter, node: Node) -> str:
    return _with_nan(e, node, reduce(e, "ReduceLogSumExp", e[node.inputs[0]], node.options["axes"], node))


@lowers("arg_max", "arg_min", promotions=_ORDERED)
def _position(e: Emitter, node: Node) -> str:
    input, axis = node.inputs[0], node.options["axis"]
    attributes = {"axis": axis, "keepdims": int(node.options["keep_dimensions"])}
    result = e(onnx_name(node.op), _comparable(e, input), **attributes)
    if is_float(node):
        first_nan = e("ArgMax", e.cast(e("IsNaN", e[input]), "uint8"), **attributes)
        result = e("Where", _has_nan(e, (axis,), node), first_nan, result)
    return e.cast(result, node.output.data_type)


# The kernel computes `x * k + (bias - mean * k)`, which cancels near the mean.
@lowers(
    "batch_normalization", accuracy="relaxed", when=lambda node: node.options["axis"] == 1 and len(node.inputs) == 5
)
def _batch_normalization(e: Emitter, node: Node) -> str:
    operands = (e[node.operands[name]] for name in ("input", "scale", "bias", "mean", "variance"))
    return e("BatchNormalization", *operands, epsilon=node.options["epsilon"])


@lowers("instance_normalization", when=lambda node: node.options["layout"] == "nchw")
def _instance_normalization(e: Emitter, node: Node) -> str:
    input = node.inputs[0]
    scale, bias = (
        e[node.operands[name]] if name in node.operands else e.filled(input.shape[1:2], default)
        for name, default in (("scale", 1), ("bias", 0))
    )
    return e("InstanceNormalization", e[input], scale, bias, epsilon=node.options["epsilon"])


def _over_last_axes(node: Node) -> bool:
    axes, rank = node.options["axes"], len(node.output.shape)
    return bool(axes) and axes == tuple(range(rank - len(axes), rank))


@lowers("layer_normalization", when=_over_last_axes)
def _layer_normalization(e: Emitter, node: Node) -> str:
    input, operands, count = node.inputs[0], node.operands, len(node.options["axes"])
    scale = e[operands["scale"]] if "scale" in operands else e.filled(input.shape[-count:], 1)
    bias = [e[operands["bias"]]] if "bias" in operands else []
    return e("LayerNormalization", e[input], scale, *bias, axis=-count, epsilon=node.options["epsilon"])
