"""The CPU's kernels for composites, except attention. They are used only in float32."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._formats.onnx.emitter import ELEMENT_TYPES, MICROSOFT, Emitter
from ..._formats.onnx.networks import convolution_geometry, matmul_operands
from ..._formats.onnx.rules import is_float
from ..._graph.blocks import BLOCK_SIZES
from ..._graph.data_types import BITS, pack, unpack
from ..._graph.nodes import Node, Value
from ..._operators.windows import permutation
from ..._passes.matching import never_empty
from .tables import CPU

# Without VNNI, x86 adds two products of an unsigned and a signed byte in 16 bits, and saturates beyond this weight.
_SAFE_WEIGHT = 64

kernel = functools.partial(CPU.lowers, promotions={}, when=is_float)


@kernel("silu", accuracy="relaxed")  # It is as inaccurate as the engine's Sigmoid.
def _silu(e: Emitter, node: Node) -> str:
    return e(f"{MICROSOFT}.QuickGelu", e[node.inputs[0]], alpha=1.0)


@kernel("fully_connected")
def _fully_connected(e: Emitter, node: Node) -> str:
    return e(f"{MICROSOFT}.FusedMatMul", *matmul_operands(e, node), transB=1)


@kernel("rms_normalization")
def _rms_normalization(e: Emitter, node: Node) -> str:
    x, *scale = node.inputs
    factor = e[scale[0]] if scale else e.filled(x.shape[-1:], 1)
    return e("SimplifiedLayerNormalization", e[x], factor, axis=-1, epsilon=node.options["epsilon"])


@kernel("rotary_embedding", when=lambda node: is_float(node) and never_empty(node.output.shape))
def _rotary_embedding(e: Emitter, node: Node) -> str:
    x, cos, sin = (e[value] for value in node.inputs)
    return e(f"{MICROSOFT}.RotaryEmbedding", x, e.literal([0]), cos, sin, num_heads=node.options["heads"])


@kernel("dynamic_quantize")
def _dynamic_quantize(e: Emitter, node: Node) -> list[str]:
    return e.several(3, "DynamicQuantizeLinear", e[node.inputs[0]])


def _has_whole_zero_points(node: Node) -> bool:
    return "zero_point" not in node.operands or node.inputs[3].data_type != "float32"


def _has_blockwise_matmul(node: Node) -> bool:
    """In full precision only 4 bits with whole zero points are quick, and 8 bits never take float zero points."""
    weight = node.operands["weight"]
    is_narrow, is_whole = weight.data_type == "uint4", _has_whole_zero_points(node)
    is_quick = (is_narrow or is_whole) if node.options["reduced"] else (is_narrow and is_whole)
    return is_quick and weight.shape[2] in BLOCK_SIZES and isinstance(node.inputs[0].shape[-1], int)


@kernel("blockwise_matmul", when=_has_blockwise_matmul)
def _blockwise_matmul(e: Emitter, node: Node) -> str:
    x, weight = node.inputs[:2]
    names, layout = _blockwise(e, node, weight.shape[:2])
    # With int8 activations, onnxruntime 1.32 gives zeros unless it can prepack the scales.
    may_round = (node.options["reduced"] or e.target.reduced) and all(value in e.constants for value in node.inputs[1:])
    level = 4 if may_round else 0
    return e(f"{MICROSOFT}.MatMulNBits", e[x], *names, K=x.shape[-1], N=weight.shape[0], accuracy_level=level, **layout)


@kernel("blockwise_gather", when=lambda node: _has_whole_zero_points(node) and node.inputs[1].shape[2] in BLOCK_SIZES)
def _blockwise_gather(e: Emitter, node: Node) -> str:
    rows: Any = node.operands["weight"].shape[0]
    (table, *parameters), layout = _blockwise(e, node, (rows,))
    indices = e("Clip", e.converted(node.inputs[0], "int64"), e.literal(-rows), e.literal(rows - 1))
    return e(f"{MICROSOFT}.GatherBlockQuantized", table, indices, *parameters, **layout)


def _blockwise(e: Emitter, node: Node, outer: Any) -> tuple[list[str], dict[str, Any]]:
    """The inputs and attributes for a blockwise weight. The kernels take it as bytes, of shape [*outer, -1]."""
    _, weight, *parameters = node.inputs
    shape: Any = weight.shape[:2]
    names = [e.initializer(e.constants[weight].reshape(*outer, -1), "uint8")]
    for value in parameters:
        if value not in e.constants:
            names.append(e.reshaped(e[value], shape))
        elif value.data_type == "uint4" and shape[1] % 2:  # Each row of zero points must start on a new byte.
            rows = np.pad(unpack(e.constants[value], shape, "uint4").view(np.uint8), [(0, 0), (0, 1)])
            names.append(e.initializer(pack(rows, "uint4").reshape(shape[0], -1), "uint8"))
        else:
            element: Any = "float32" if value.data_type == "float32" else "uint8"
            names.append(e.initializer(e.constants[value].reshape(shape[0], -1), element))
    return names, {"bits": BITS[weight.data_type], "block_size": weight.shape[2]}


@kernel("integer_matmul", when=lambda node: True)
def _integer_matmul(e: Emitter, node: Node) -> str:
    names, _ = _unsaturating(e, node, "weight")
    return e("MatMulInteger", *names.values())


@kernel("integer_conv2d", when=lambda node: never_empty(node.inputs[0].shape))
def _integer_conv2d(e: Emitter, node: Node) -> str:
    (names, shifted), options = _unsaturating(e, node, "filter"), node.options
    names["input"] = e.transposed(names["input"], permutation(options["input_layout"], "nchw"))
    names["filter"] = e.transposed(names["filter"], permutation(options["filter_layout"], "oihw"))
    result = e("QLinearConv", *names.values(), group=options["groups"], **convolution_geometry(node))
    result = e.cast(e("BitwiseXor", result, e.literal(0x80, "uint8")), "int8") if shifted else result
    return e.transposed(result, permutation("nchw", options["input_layout"]))


def _unsaturating(e: Emitter, node: Node, weight: str) -> tuple[dict[str, str], bool]:
    """The operands' names, with int8 shifted to uint8 unless the weight is safe, and whether the input was shifted."""
    data = e.constants.get(node.operands[weight])
    is_safe = data is not None and data.dtype == np.int8 and data.min() >= -_SAFE_WEIGHT and data.max() <= _SAFE_WEIGHT

    def name(value: Value) -> str:
        if is_safe or value.data_type != "int8":
            return e[value]
        if value in e.constants and not e.target.loader:
            return e.initializer(np.asarray(e.constants[value].view(np.uint8) ^ np.uint8(0x80)), "uint8")
        return e.once("BitwiseXor", e.once("Cast", e[value], to=ELEMENT_TYPES["uint8"]), e.literal(0x80, "uint8"))

    names = {role: name(value) for role, value in node.operands.items()}
    return names, not is_safe and node.inputs[0].data_type == "int8"
