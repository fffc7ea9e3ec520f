"""Workarounds for convolution and its transpose."""

from __future__ import annotations

from typing import Any

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, product
from ..._operators.windows import permutation, rearranged, windows
from ..._passes.driver import Replacement, Rewriter, on
from ..._passes.matching import made_by
from .images import geometry, image_size, pad_or_crop


def native_filter_layout(node: Node) -> str:
    """The layout that Chromium transposes the filter of a `conv2d` to. Depthwise convolutions have their own."""
    counts = {value.shape[node.options["input_layout"].index("c")] for value in (node.inputs[0], node.output)}
    return "ihwo" if node.options["groups"] > 1 and counts == {node.options["groups"]} else "ohwi"


@on("conv2d")
def quantized_filter(b: Rewriter, node: Node) -> Replacement:
    """Chromium transposes a filter but not its scales. So store a filter with several in the layout that it wants."""
    source, layout = made_by(b, node.operands["filter"], "dequantize_linear"), native_filter_layout(node)
    if source is None or not all(x in b.constants for x in source.inputs) or source.inputs[0].data_type != "int8":
        return None
    order = permutation(node.options["filter_layout"], layout)
    if b.constants[source.operands["scale"]].size == 1 or order[layout.index("o")] == layout.index("o"):
        return None
    stored, scale, zero_point = (b.transpose(x, permutation=order) for x in source.inputs)
    return b.repeat(node, filter=b.dequantize_linear(stored, scale, zero_point), filter_layout=layout)


@on("conv_transpose2d")
def transposed_convolution(b: Rewriter, node: Node) -> Replacement:
    if node.options["groups"] != 1 or node.options["dilations"] != (1, 1):
        return _as_convolution(b, node)
    if any(node.options["padding"]) or _output_padding(node) != [0, 0]:
        return _cropped_afterwards(b, node)
    return None


def _output_padding(node: Node) -> list[Size]:
    """How far a transposed convolution's output goes beyond the least that it can be, in height and width."""
    layout = node.options["input_layout"]
    image, sizes = (image_size(value, layout) for value in (node.inputs[0], node.output))
    kernel = rearranged(node.operands["filter"].shape, node.options["filter_layout"], "iohw")[2:]
    least: list[Any] = [w.least_length(n) for w, n in zip(windows(kernel, **geometry(node)), image, strict=True)]
    return [size - other for size, other in zip(sizes, least, strict=True)]


def _cropped_afterwards(b: Rewriter, node: Node) -> Value:
    """Chromium refuses most paddings of a transposed convolution, so its result is cropped instead."""
    layout, padding, bias = node.options["input_layout"], node.options["padding"], node.operands.get("bias")
    (whole,) = b.repeat(node, padding=None, output_padding=None, output_sizes=None, bias=None)
    margins = [(-padding[2 * i], extra - padding[2 * i + 1]) for i, extra in enumerate(_output_padding(node))]
    result = pad_or_crop(b, whole, layout, margins)
    return result if bias is None else b.add(result, b.along(bias, layout.index("c"), 4))


def _as_convolution(b: Rewriter, node: Node) -> Value:
    """Chromium refuses groups and dilations here. So dilate the input, and convolve it with the flipped filter."""
    operands, options = node.operands, node.options
    layout, groups, (down, across) = options["input_layout"], options["groups"], options["strides"]
    x = b.transpose(operands["input"], permutation=permutation(layout, "nchw"))
    filter = b.transpose(operands["filter"], permutation=permutation(options["filter_layout"], "iohw"))
    (batch, channels, height, width), (_, per_group, *kernel) = x.shape, filter.shape
    x = b.pad(b.reshape(x, [batch * channels * height, 1, width, 1]), [0] * 4, [0, down - 1, 0, across - 1])
    x = b.reshape(x, [batch, channels, height * down, width * across])
    margins: list[Any] = [
        (w.span - 1 - w.before, w.span - w.after + extra - w.stride)
        for w, extra in zip(windows(kernel, **geometry(node)), _output_padding(node), strict=True)
    ]
    filter = b.reshape(b.reverse(filter, axes=[2, 3]), [groups, channels // groups, per_group, product(kernel)])
    filter = b.reshape(b.transpose(filter, permutation=[0, 2, 1, 3]), [groups * per_group, channels // groups, *kernel])
    x = pad_or_crop(b, x, "nchw", margins)
    result = b.conv2d(x, filter, groups=groups, dilations=options["dilations"], bias=operands.get("bias"))
    return b.transpose(result, permutation=permutation("nchw", layout))
