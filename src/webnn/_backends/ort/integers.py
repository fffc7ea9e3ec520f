"""The CPU's kernels for the composites on 8-bit integers.

They are written with channels first. The engine's optimizer turns them to channels last, and cancels the transposes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._formats.onnx.emitter import ELEMENT_TYPES, MICROSOFT, Emitter
from ..._formats.onnx.networks import geometry
from ..._formats.onnx.recurrent import ONNX_DIRECTIONS
from ..._formats.onnx.rules import STANDARD
from ..._graph.conditions import at_most
from ..._graph.data_types import DataType
from ..._graph.nodes import Node, Value
from ..._graph.sizes import product
from ..._operators.composites.requantizing import BYTES
from ..._operators.windows import permutation
from ..._passes.fusion.integers.operands import selects
from ..._passes.matching import windows_of
from .probes import SAFE_WEIGHT, Behavior, behavior, weight_magnitude
from .tables import CPU

_kernel = functools.partial(CPU.lowers, promotions={})

_LOOKUP_ROWS = 64
_LEAST_USES = 96  # Recoding an input pays if each of its elements is in this many products.


def _behavior(e: Emitter) -> Behavior:
    """A target with a loader is an export, which runs on other processors."""
    return Behavior() if e.target.loader else behavior()


_GUARDED, _MAX_POOL = STANDARD.rule("quantize_linear"), STANDARD.rule("max_pool2d")


@CPU.lowers("quantize_linear", when=_GUARDED.when)
def _quantize(e: Emitter, node: Node) -> str | Sequence[str]:
    """The standard rule's guard for NaN takes several times as long as the kernel, so it is left out if it can be."""
    input, *parameters = node.inputs
    needs_no_guard = node.accuracy == "relaxed" or (
        node.output.data_type == "uint8" and _behavior(e).quantizes_nan_to_zero
    )
    if not needs_no_guard or product(parameters[0].shape) != 1:
        return _GUARDED.emit(e, node)
    return e("QuantizeLinear", e[input], *(e.reshaped(e[value], []) for value in parameters))


@_kernel("dynamic_quantize", when=lambda node: node.inputs[0].data_type == "float32")
def _dynamic_quantize(e: Emitter, node: Node) -> list[str]:
    return e.several(3, "DynamicQuantizeLinear", e[node.inputs[0]])


@_kernel("round_to_16_bits", accuracy="relaxed")  # The kernel turns NaN into a number.
def _round_to_16_bits(e: Emitter, node: Node) -> str:
    input, scale = (e[value] for value in node.inputs)
    zero = e("Cast", e.literal(node.options["zero_point"], "int32"), to=TensorProto.UINT16)
    return e("DequantizeLinear", e("QuantizeLinear", input, scale, zero), scale, zero)


@_kernel("flip_sign_bit")
def _flip_sign_bit(e: Emitter, node: Node) -> str:
    return _recoded(e, node.inputs[0], node.output.data_type)


@_kernel("lookup")
def _lookup(e: Emitter, node: Node) -> str:
    """GatherElements is four times as quick as Gather. Its threads share out rows, so the table is repeated."""
    input, table = node.inputs
    rows = math.gcd(_LOOKUP_ROWS, math.prod(size for size in input.shape if isinstance(size, int)))
    indices = e("Reshape", e.cast(e[input], "int32"), e.literal([rows, -1]))
    tables = e("Expand", e[table], e.literal([rows, 256]))
    return e.reshaped(e("GatherElements", tables, indices, axis=1), input.shape)


def _contrib(op: str, op_type: str, *attributes: str) -> None:
    @_kernel(op)
    def emit(e: Emitter, node: Node) -> str:
        options = {name: float(node.options[name]) for name in attributes}
        return e(f"{MICROSOFT}.{op_type}", *(e[value] for value in node.inputs), **options)


_contrib("quantized_add", "QLinearAdd")
_contrib("quantized_mul", "QLinearMul")
_contrib("quantized_sigmoid", "QLinearSigmoid")
_contrib("quantized_leaky_relu", "QLinearLeakyRelu", "alpha")
_contrib("quantized_global_average", "QLinearGlobalAveragePool")


@_kernel("integer_matmul")
def _integer_matmul(e: Emitter, node: Node) -> str:
    names, _ = _operands(e, node, _behavior(e).saturates)
    return e("MatMulInteger", *names.values())


@_kernel("integer_conv")
def _integer_conv(e: Emitter, node: Node) -> str:
    """Here the filter is the left factor, so it is the input that is quicker as int8."""
    outputs, _, *window = node.operands["weight"].shape
    is_worth_flipping = at_most(_LEAST_USES * node.options["groups"], outputs * product(window)) is True
    signed: DataType = "int8" if is_worth_flipping and not _behavior(e).saturates else "uint8"
    types: list[DataType] = [signed, "uint8", signed, "uint8"]
    names = (_recoded(e, value, data_type) for value, data_type in zip(node.inputs, types, strict=True))
    return e("ConvInteger", *names, **_convolution_attributes(node))


@_kernel("dynamic_quantized_lstm")
def _dynamic_quantized_lstm(e: Emitter, node: Node) -> list[str]:
    operands, (directions, size, gates) = node.operands, node.operands["recurrent_weight"].shape

    def name(role: str) -> str:
        if (value := operands.get(role)) is None:
            return e.filled([directions, gates], 0) if role.endswith("bias") else ""
        return _recoded(e, value, "uint8") if value.data_type == "int8" and _behavior(e).saturates else e[value]

    if lengths := name("lengths"):
        lengths = e("Clip", lengths, e.literal(0, "int32"), e.cast(e.scalar_size(node.inputs[0].shape[0]), "int32"))
    inputs = [
        *map(name, ("input", "weight", "recurrent_weight")),
        e("Concat", name("bias"), name("recurrent_bias"), axis=1),
    ]
    inputs += [lengths, name("initial_hidden_state"), name("initial_cell_state"), ""]
    inputs += map(name, ("weight_scale", "weight_zero_point", "recurrent_scale", "recurrent_zero_point"))
    direction = ONNX_DIRECTIONS[node.options["direction"]]
    sequence, *last = e.several(3, f"{MICROSOFT}.DynamicQuantizeLSTM", *inputs, hidden_size=size, direction=direction)
    return [*last, sequence]


@CPU.lowers("max_pool2d", when=_MAX_POOL.when)
def _max_pool2d(e: Emitter, node: Node) -> str | Sequence[str]:
    """On bytes, the kernel for channels last is ten times as quick as the other, even with two transposes."""
    options, layout = node.options, node.options["layout"]
    if node.output.data_type not in BYTES or not selects(node):
        return _MAX_POOL.emit(e, node)
    sliding = windows_of(node, options["window_dimensions"])
    image = e.transposed(e[node.inputs[0]], permutation(layout, "nhwc"))
    result = e(f"{MICROSOFT}.NhwcMaxPool", image, kernel_shape=options["window_dimensions"], **geometry(sliding))
    return e.transposed(result, permutation("nhwc", layout))


@_kernel("quantized_matmul")
def _quantized_matmul(e: Emitter, node: Node) -> str:
    names, data_type = _operands(e, node, _behavior(e).saturates)
    if node.output.data_type == "float32":
        order = "input", "weight", "scale", "weight_scale", "zero_point", "weight_zero_point", "bias"
        return e(f"{MICROSOFT}.MatMulIntegerToFloat", *(names[role] for role in order if role in names))
    if "bias" not in names:
        return _as_result(e, node, e("QLinearMatMul", *names.values()), data_type)
    (input, *factors, scale, zero, bias), (*outer, length) = names.values(), node.inputs[0].shape
    if len(outer) == 1:
        return _as_result(e, node, e(f"{MICROSOFT}.QGemm", input, *factors, bias, scale, zero), data_type)
    result = e(f"{MICROSOFT}.QGemm", e.reshaped(input, [product(outer), length]), *factors, bias, scale, zero)
    return _as_result(e, node, e.reshaped(result, node.output.shape), data_type)


@_kernel("quantized_conv")
def _quantized_conv(e: Emitter, node: Node) -> str:
    (outputs, per_group, *_), found = node.operands["weight"].shape, _behavior(e)
    is_depthwise = per_group == 1 and outputs == node.options["groups"] > 1
    names, data_type = _operands(e, node, found.saturates_depthwise if is_depthwise else found.saturates)
    return _as_result(e, node, e("QLinearConv", *names.values(), **_convolution_attributes(node)), data_type)


def _convolution_attributes(node: Node) -> dict[str, Any]:
    return {"group": node.options["groups"], **geometry(windows_of(node, node.operands["weight"].shape[2:]))}


def _operands(e: Emitter, node: Node, saturates: bool) -> tuple[dict[str, str], DataType]:
    """The operands' names in the types that are quickest and exact, and the type that the input then has.

    An int8 weight is two to three times as quick as a uint8 one, and an int8 input takes no other. Even a relaxed
    graph gets exact sums, since saturation is not a rounding error: it can move a result by a fifth of its range.
    """
    weight = node.operands["weight"]
    weight_type: DataType = "int8"
    if saturates and weight_magnitude(e.constants.get(weight)) > SAFE_WEIGHT:
        weight_type = "uint8"
    input_type = "uint8" if weight_type == "uint8" else node.inputs[0].data_type
    types = dict.fromkeys(("input", "zero_point", "result_zero_point"), input_type)
    types |= dict.fromkeys(("weight", "weight_zero_point"), weight_type)
    return {role: _recoded(e, x, types.get(role, x.data_type)) for role, x in node.operands.items()}, input_type


def _as_result(e: Emitter, node: Node, name: str, data_type: DataType) -> str:
    return name if data_type == node.output.data_type else _flipped(e, name, node.output.data_type)


def _recoded(e: Emitter, value: Value, data_type: DataType) -> str:
    if value.data_type == data_type:
        return e[value]
    if value in e.constants and not e.target.loader:  # An export holds each weight once, and its engine folds the flip.
        return e.initializer(np.asarray(e.constants[value].view(np.uint8) ^ np.uint8(0x80)).view(data_type), data_type)
    return _flipped(e, e[value], data_type)


def _flipped(e: Emitter, name: str, data_type: DataType) -> str:
    """The addition wraps, and is ten times as quick as BitwiseXor."""
    half = e.literal(128, "uint8")
    if data_type == "uint8":
        return e.once("Add", e.once("Cast", name, to=ELEMENT_TYPES["uint8"]), half)
    return e.once("Cast", e.once("Add", name, half), to=ELEMENT_TYPES["int8"])
