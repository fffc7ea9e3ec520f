"""The CPU's kernels for the composites on 8-bit integers."""

from __future__ import annotations

import numpy as np

from ..._formats.onnx.emitter import ELEMENT_TYPES, Emitter
from ..._formats.onnx.networks import convolution_geometry
from ..._graph.nodes import Node, Value
from ..._operators.windows import permutation
from ..._passes.matching import never_empty
from .fused import kernel

# Without VNNI, x86 adds two products of an unsigned and a signed byte in 16 bits, and saturates beyond this weight.
_SAFE_WEIGHT = 64


@kernel("dynamic_quantize")
def _dynamic_quantize(e: Emitter, node: Node) -> list[str]:
    return e.several(3, "DynamicQuantizeLinear", e[node.inputs[0]])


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
