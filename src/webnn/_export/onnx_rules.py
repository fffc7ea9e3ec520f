"""Lowering rules for a model that leaves this process, where any runtime should see what is quantized."""

from __future__ import annotations

from .._formats.onnx.emitter import Emitter
from .._formats.onnx.rules import STANDARD, RuleTable
from .._graph.data_types import FOUR_BIT
from .._graph.descriptor import is_static
from .._graph.nodes import Node, Value
from .._graph.sizes import Shape
from .._passes.driver import Replacement, Rewriter, on

EXPORT = RuleTable("export", STANDARD)


def _granularity(node: Node) -> tuple[Shape, dict[str, int]] | None:
    """The shape of ONNX's scale, and the attributes that go with it. None if ONNX cannot express the blocks."""
    sizes, blocks = node.inputs[0].shape, node.operands["scale"].shape
    if not is_static(blocks):
        return None
    match [axis for axis, count in enumerate(blocks) if count != 1]:
        case []:
            return (), {}
        case [axis] if blocks[axis] == sizes[axis]:
            return (blocks[axis],), {"axis": axis}
    # ONNX has blocks along one axis, and a scale for each position on the others.
    axis, *others = [axis for axis, count in enumerate(blocks) if count != sizes[axis]] or [0]
    length = sizes[axis] // blocks[axis]
    return (blocks, {"axis": axis, "block_size": length}) if isinstance(length, int) and not others else None


@on("dequantize_linear")
def decompose_inexpressible(b: Rewriter, node: Node) -> Replacement:
    """Decompose what DequantizeLinear cannot express. A lowering rule cannot decline a node for its constants."""
    (input, _, zero_point), granularity = node.inputs, _granularity(node)
    zeros = b.data(zero_point)
    if (
        granularity is None
        or input.data_type == "uint32"
        or (input.data_type == "int32" and (zeros is None or zeros.any()))  # ONNX allows it no zero point.
        or (input.data_type in FOUR_BIT and zeros is None)  # Few runtimes can reshape 4-bit values.
        # onnxruntime 1.32 moves a transpose through blocks that are not weights, and leaves the scales behind.
        or ("block_size" in granularity[1] and b.data(input) is None)
    ):
        return b.decompose(node)
    return None


@EXPORT.lowers("dequantize_linear")
def _dequantize(e: Emitter, node: Node) -> str:
    (input, scale, zero_point), granularity = node.inputs, _granularity(node)
    assert granularity, "decompose_inexpressible has not run"
    shape, attributes = granularity
    parameters = [scale] if input.data_type == "int32" else [scale, zero_point]
    return e("DequantizeLinear", e[input], *(_shaped(e, value, shape) for value in parameters), **attributes)


@EXPORT.lowers("quantize_linear", accuracy="relaxed", when=STANDARD.rule("quantize_linear").when)
def _quantize(e: Emitter, node: Node) -> str:
    """A guard for NaN would hide from other runtimes the pairs of nodes by which they find their integer kernels."""
    (input, *parameters), granularity = node.inputs, _granularity(node)
    assert granularity
    shape, attributes = granularity
    return e("QuantizeLinear", e[input], *(_shaped(e, value, shape) for value in parameters), **attributes)


def _shaped(e: Emitter, value: Value, shape: Shape) -> str:
    """Reshape a value. A constant stays an initializer, since other tools find quantized weights only in those."""
    if value.shape == shape:
        return e[value]
    if value not in e.constants:
        return e.reshaped(e[value], shape)
    reshaped = Value(shape, value.data_type)
    e.constants[reshaped] = e.constants[value]
    return e[reshaped]
