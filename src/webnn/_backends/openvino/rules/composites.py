"""Composites. OpenVINO finds attention, normalizations and gates in their decompositions by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...._formats.onnx.emitter import Emitter
from ...._formats.onnx.rules import direct, is_float
from ...._graph.data_types import BITS
from ...._graph.nodes import Node
from ...._graph.sizes import product
from ...ort.resizing import convention_of, scales_of
from .table import EXACT, cpu_rule, is_relaxed, lowers


def _as_on_cpu(op: str, when: Callable[[Node], bool]) -> None:
    rule = cpu_rule(op, "relaxed")
    lowers(op, promotions=rule.promotions, when=lambda node: rule.when(node) and when(node))(rule.emit)


lowers("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")(direct())
_as_on_cpu("conv3d", is_float)
_as_on_cpu("conv_transpose3d", is_float)
_as_on_cpu("grid_sample", lambda node: is_relaxed(node) and len(node.output.shape) == 4)


_as_on_cpu("tanh_gelu", is_relaxed)
lowers("mish", accuracy="relaxed")(direct())


def _has_resize_kernel(node: Node) -> bool:
    """The kernel blends neighbours on the last two axes of an image, and reads the edge for any that lie outside."""
    options, shape = node.options, node.output.shape
    if not is_float(node) or len(shape) != 4 or min(options["axes"], default=0) < 2 or 0 in shape:
        return False
    is_plain = options["fill"] is None and not options.get("antialias") and not options.get("exclude_outside")
    is_blend = options["mode"] in ("linear", "cubic")
    return is_plain and is_blend and convention_of(node) is not None and 0 not in (scales_of(node) or ())


@lowers("resize", "filtered_resize", accuracy="relaxed", when=_has_resize_kernel)
def _resize(e: Emitter, node: Node) -> str:
    scales, options = scales_of(node), node.options
    extent = [e.literal(scales, "float32")] if scales else ["", e.sizes(node.output.shape)]
    attributes = {"mode": options["mode"], "coordinate_transformation_mode": convention_of(node)}
    if options["mode"] == "cubic":
        attributes["cubic_coeff_a"] = float(options["cubic_coefficient"])
    return e("Resize", e[node.inputs[0]], "", *extent, **attributes)


def _blockwise_matrix(e: Emitter, node: Node) -> str:
    """OpenVINO keeps a weight compressed only if exactly these operators follow it."""
    weight, scale, zero_point = node.operands["weight"], node.operands["scale"], node.operands.get("zero_point")
    middle = 2 ** (BITS[weight.data_type] - 1)
    zero = e.converted(zero_point, "float32") if zero_point else e.cast(e.literal(middle, "uint8"), "float32")
    floats = e("Mul", e("Sub", e.converted(weight, "float32"), zero), e[scale])
    return e.reshaped(floats, [weight.shape[0], product(weight.shape[1:])])


def _is_matrix(node: Node) -> bool:
    """The patterns fail on a single row, and `weights.py` expands the decomposition instead."""
    return bool(node.operands["weight"].shape[0] != 1)


def _fills_its_blocks(node: Node) -> bool:
    return node.inputs[0].shape[-1] == product(node.operands["weight"].shape[1:])


@lowers("blockwise_gather", when=lambda node: _is_matrix(node) and node.operands["weight"].shape[0] < EXACT)
def _blockwise_gather(e: Emitter, node: Node) -> str:
    rows: Any = node.operands["weight"].shape[0]
    indices = e("Clip", e.converted(node.inputs[0], "int64"), e.literal(-rows), e.literal(rows - 1))
    return e("Gather", _blockwise_matrix(e, node), indices)


@lowers("blockwise_matmul", when=lambda node: _is_matrix(node) and _fills_its_blocks(node))
def _blockwise_matmul(e: Emitter, node: Node) -> str:
    return e("MatMul", e[node.inputs[0]], e.transposed(_blockwise_matrix(e, node), (1, 0)))
