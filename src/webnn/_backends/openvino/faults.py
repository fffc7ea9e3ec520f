"""The nodes that OpenVINO 2026.5 fails on or gets wrong, and that no rewrite helps. ONNX Runtime runs them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..._graph.data_types import Array
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.sizes import bounds
from ..._operators.windows import rearranged
from ..._passes.matching import is_pointwise, windows_of
from .rules import is_relaxed

_FAR = 2**12  # With a padding, stride or dilation from here on, its kernels fail to compile, or never finish.

_LOOP_RANK = 6  # The usual number of axes of its element-wise loops.


def meets_fault(node: Node, constants: Mapping[Value, Array]) -> bool:
    geometry = (number for name in ("padding", "strides", "dilations") for number in node.options.get(name, ()))
    if "dilations" in node.options and max(geometry) >= _FAR:
        return True
    if any(len(x.shape) > _LOOP_RANK and not is_static(x.shape) for x in (*node.inputs, *node.outputs)):
        return node.op not in ("reshape", "transpose")  # OpenVINO may reuse a loop compiled for fewer axes.
    if node.op in ("blockwise_gather", "blockwise_matmul"):  # OpenVINO's patterns want constant scales and zero points.
        return not all(value in constants for value in node.inputs[1:])
    if node.op == "conv2d" and (_may_skip_rows(node) or _has_columns_of_padding(node)):
        return True
    if node.op == "conv2d" and is_pointwise(node):  # OpenVINO moves the strides before the padding.
        return any(node.options["padding"]) and max(node.options["strides"]) > 1
    if node.op == "conv_transpose2d" and not is_relaxed(node):
        # OpenVINO multiplies the filter by zeros between elements.
        filter = constants.get(node.operands["filter"])
        return filter is None or not np.isfinite(filter).all()
    if node.op in ("add", "sub", "mul", "div", "gemm"):  # A vector cannot be fused into a product of dynamic width.
        terms = (node.output, *node.inputs[2:]) if node.op == "gemm" else node.inputs
        widths = [value.shape[-1] for value in terms if value.shape and value.shape[-1] != 1]
        return len({isinstance(width, int) for width in widths}) > 1
    return False


def _may_skip_rows(node: Node) -> bool:
    """On an image of one channel, if a stride leaves one column, the kernel reads the wrong rows."""
    layout = node.options["input_layout"]
    channels, (rows, columns) = node.inputs[0].shape[layout.index("c")], rearranged(node.output.shape, layout, "hw")
    return channels == 1 and node.options["strides"][1] > 1 and rows != 1 and bounds(columns)[0] <= 1


def _has_columns_of_padding(node: Node) -> bool:
    """Whether a window can lie wholly beside the image. With AVX2, the kernel then errs or crashes."""
    options = node.options
    taps = rearranged(node.operands["filter"].shape, options["filter_layout"], "hw")
    across = windows_of(node, taps)[1]
    return max(across.before, across.after) >= bounds(across.span)[0]
