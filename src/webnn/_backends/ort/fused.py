"""Lowering rules for the nodes that rewrites fuse. They are for the CPU, and all of their floats are float32."""

from __future__ import annotations

import onnx

from ..._formats.onnx.emitter import MICROSOFT, Emitter
from ..._formats.onnx.networks import convolution_geometry
from ..._graph.nodes import Node
from ..._operators.windows import permutation
from .tables import CPU


@CPU.lowers("_silu", promotions={})
def _silu(e: Emitter, node: Node) -> str:
    return e(f"{MICROSOFT}.QuickGelu", e[node.inputs[0]], alpha=1.0)


@CPU.lowers("_linear", promotions={})
def _linear(e: Emitter, node: Node) -> str:
    return e(f"{MICROSOFT}.FusedMatMul", *(e[value] for value in node.inputs), transB=1)


@CPU.lowers("_rms_normalization", promotions={})
def _rms_normalization(e: Emitter, node: Node) -> str:
    x, *scale = node.inputs
    factor = e[scale[0]] if scale else e.filled(x.shape[-1:], 1)
    return e("SimplifiedLayerNormalization", e[x], factor, axis=-1, epsilon=float(node.options["epsilon"]))


@CPU.lowers("_rotary", promotions={})
def _rotary(e: Emitter, node: Node) -> str:
    x, cos, sin = (e[value] for value in node.inputs)
    return e(f"{MICROSOFT}.RotaryEmbedding", x, e.literal([0]), cos, sin, num_heads=node.options["heads"])


@CPU.lowers("_blockwise_matmul", promotions={})
def _blockwise_matmul(e: Emitter, node: Node) -> str:
    options, sizes = node.options, {"K": node.inputs[0].shape[-1], "N": node.output.shape[-1]}
    layout = {"bits": options["bits"], "block_size": options["block_size"], "accuracy_level": 4 * options["reduced"]}
    return e(f"{MICROSOFT}.MatMulNBits", *(e[value] for value in node.inputs), **sizes, **layout)


@CPU.lowers("_blockwise_gather", promotions={})
def _blockwise_gather(e: Emitter, node: Node) -> str:
    indices, weight, *parameters = node.inputs
    table = e.initializer((rows := e.constants[weight]).reshape(len(rows), -1), "uint8")
    return e(f"{MICROSOFT}.GatherBlockQuantized", table, e[indices], *(e[x] for x in parameters), **node.options)


@CPU.lowers("_integer_matmul", promotions={})
def _integer_matmul(e: Emitter, node: Node) -> str:
    return e("MatMulInteger", *(e[value] for value in node.inputs))


@CPU.lowers("_integer_conv2d", promotions={})
def _integer_conv2d(e: Emitter, node: Node) -> str:
    names, options = [e[value] for value in node.inputs], node.options
    names[0] = e.transposed(names[0], permutation(options["input_layout"], "nchw"))
    names[3] = e.transposed(names[3], permutation(options["filter_layout"], "oihw"))
    result = e("QLinearConv", *names, group=options["groups"], **convolution_geometry(node))
    return e.transposed(result, permutation("nchw", options["input_layout"]))


@CPU.lowers("_native", promotions={})
def _native(e: Emitter, node: Node) -> list[str]:
    """A node of an imported model, as it was."""
    proto = onnx.NodeProto.FromString(node.options["node"])
    inputs = (e[node.operands[str(at)]] if name else "" for at, name in enumerate(proto.input))
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}
    return e.several(len(node.outputs), f"{proto.domain}.{proto.op_type}".lstrip("."), *inputs, **attributes)
