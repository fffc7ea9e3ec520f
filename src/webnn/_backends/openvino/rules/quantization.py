"""Quantization, in the forms from which OpenVINO finds its integer kernels and keeps weights compressed."""

from __future__ import annotations

from ...._formats.onnx.elementwise import is_per_tensor_or_per_axis, scaled_axes
from ...._formats.onnx.emitter import Emitter
from ...._graph.data_types import BITS, integer_range
from ...._graph.nodes import Node, Value
from ...._operators.quantization import block_shapes
from .table import is_relaxed, lowers


def _has_quantize_kernel(node: Node) -> bool:
    return is_relaxed(node) and BITS[node.output.data_type] == 8 and is_per_tensor_or_per_axis(node)


@lowers("quantize_linear", when=_has_quantize_kernel)
def _quantize(e: Emitter, node: Node) -> str:
    """The kernel multiplies by a reciprocal and adds the zero point before it rounds, so it breaks ties its own way."""
    input, scale, zero_point = node.inputs
    if scale not in e.constants or zero_point not in e.constants:  # For these it has only a slow reference kernel.
        steps = e("Add", e("Round", e("Div", e[input], e[scale])), e.converted(zero_point, "float32"))
        ends = (e.number(end) for end in integer_range(zero_point.data_type))
        return e.cast(e("Clip", steps, *ends), zero_point.data_type)
    axes = scaled_axes(node)
    flat = [e.shaped(value, [scale.shape[axis] for axis in axes]) for value in (scale, zero_point)]
    return e("QuantizeLinear", e[input], *flat, axis=axes[0] if axes else 0)


@lowers("dequantize_linear")
def _dequantize(e: Emitter, node: Node) -> str:
    input, scale, zero_point = node.inputs
    fine, coarse = block_shapes(input.shape, scale.shape)
    coarse = () if all(size == 1 for size in coarse) else coarse
    steps = e.cast(e.shaped(input, fine), "float32")
    if not _is_zero(e, zero_point):
        steps = e("Sub", steps, e.cast(e.shaped(zero_point, coarse), "float32"))
    result = e("Mul", steps, e.shaped(scale, coarse))
    return result if fine == input.shape else e.reshaped(result, input.shape)


def _is_zero(e: Emitter, value: Value) -> bool:
    return value in e.constants and not e.constants[value].any()
