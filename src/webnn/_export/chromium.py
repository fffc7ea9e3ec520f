"""Workarounds for the calls that Chromium 158's CPU back end gets wrong or refuses, though its limits list them.

Nothing tells a page which back end it has, so every export gets these forms. They are right in any browser, and
at every size of a dynamic dimension.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._graph.data_types import BITS, FLOATS, numpy_type
from .._graph.descriptor import is_static
from .._graph.nodes import Node, Value
from .._graph.sizes import Size, maximum, product
from .._operators.resampling import whole_factor
from .._operators.windows import Window, permutation, rearranged, windows
from .._passes.driver import Replacement, Rewriter
from .._passes.folding import constant_like
from .._passes.legalization.ranks import around, change_rank

_TRUE_MAX_RANK = 6


def avoid_chromium_faults(b: Rewriter, node: Node) -> Replacement:
    options, x = node.options, node.operands.get("input")
    match node.op:
        case "average_pool2d" | "l2_pool2d" | "max_pool2d" if options["dilations"] != (1, 1):
            return b.decompose(node)
        case "average_pool2d":
            return _average_without_padding(b, node)
        case "conv_transpose2d" if options["groups"] != 1 or options["dilations"] != (1, 1):
            return _as_convolution(b, node)
        case "conv_transpose2d" if any(options["padding"]) or _output_padding(node) != [0, 0]:
            return _cropped_afterwards(b, node)
        case "gather_elements" | "scatter_elements" if b.data(node.operands["indices"]) is None:
            return _by_coordinates(b, node)
        case "pad" if options["mode"] == "edge":
            return b.decompose(node)
        case "pow" if node.output.data_type not in FLOATS:  # This and the next are inexact for the largest integers.
            return b.decompose(node)
        case "quantize_linear" if BITS[node.output.data_type] == 32:
            return b.decompose(node)
        case "resample2d" if options["mode"] == "nearest-neighbor" and not _is_magnification(node):
            return b.decompose(node)  # Chromium breaks a tie between two neighbours toward the second.
        case op if (op == "concat" or op.startswith("reduce_")) and len(node.inputs[0].shape) > _TRUE_MAX_RANK:
            return change_rank(b, node)
        case "sign" if node.output.data_type in FLOATS:  # Chromium returns NaN for NaN.
            return b.decompose(node)
        case "slice" if (strides := _least_strides(node)) != options["strides"]:
            return b.repeat(node, strides=strides)
        case "softplus" if x is not None:  # Chromium overflows above 88.
            return b.add(b.relu(x), b.softplus(b.neg(b.abs(x))))
    return None


def _least_strides(node: Node) -> tuple[int, ...]:
    """Chromium refuses a stride beyond the size of a slice. The exported module sees to the dynamic sizes."""
    pairs = zip(node.options["strides"], node.options["sizes"], strict=True)
    return tuple(min(step, size) if isinstance(size, int) else step for step, size in pairs)


def _is_magnification(node: Node) -> bool:
    pairs = zip(node.inputs[0].shape, node.output.shape, strict=True)
    return all(old == new or whole_factor(old, new) for old, new in pairs)


def _by_coordinates(b: Rewriter, node: Node) -> Value:
    """Chromium's element-wise gather and scatter take only constant indices, but its N-D ones take any."""
    views: dict[str, Any] = {
        name: b.shaped(x, around(x.shape, node.options["axis"])) for name, x in node.operands.items()
    }
    indices = views["indices"]
    shape = (*indices.shape, 1)
    before, after = (
        b.expand(b.along(b.range(0, shape[axis], data_type=indices.data_type), axis, 4), shape) for axis in (0, 2)
    )
    views["indices"] = b.concat([before, b.reshape(indices, shape), after], 3)
    return b.shaped(b.scatter_nd(**views) if "updates" in views else b.gather_nd(**views), node.output.shape)


def _geometry(node: Node) -> dict[str, Any]:
    return {name: node.options[name] for name in ("padding", "strides", "dilations")}


def _pad_or_crop(b: Rewriter, x: Value, layout: str, margins: list[tuple[Size, Size]]) -> Value:
    """Pad each side of an image, or crop it where the margin is negative."""
    sides = [rearranged([0, 0, *side], "nchw", layout) for side in zip(*margins, strict=True)]
    before, after = ([maximum(n, 0) for n in side] for side in sides)
    sizes = tuple(size + first + last for size, first, last in zip(x.shape, *sides, strict=True))
    if any(n != 0 for n in before + after):
        x = b.pad(x, before, after)
    return x if sizes == x.shape else b.slice(x, [maximum(-n, 0) for n in sides[0]], sizes)


def _average_without_padding(b: Rewriter, node: Node) -> Replacement:
    """Chromium counts padding in the divisor. So pad explicitly, and scale each mean to the true count."""
    layout, kernel = node.options["layout"], node.options["window_dimensions"]
    image, sizes = (rearranged(value.shape, layout, "nchw")[2:] for value in (node.inputs[0], node.output))
    axes = list(zip(windows(kernel, **_geometry(node)), image, sizes, strict=True))
    if not any(node.options["padding"]) and all(size == w.positions(length) for w, length, size in axes):
        return None
    margins = [(w.before, maximum(w.least_length(size) + w.after - length, 0)) for w, length, size in axes]
    x = _pad_or_crop(b, node.operands["input"], layout, [*margins])
    means = b.average_pool2d(x, window_dimensions=kernel, strides=node.options["strides"], layout=layout)
    cuts = [(0, size - have) for size, have in zip(sizes, rearranged(means.shape, layout, "nchw")[2:], strict=True)]
    scale = b.shaped(_window_over_count(b, axes, x), rearranged([1, 1, *sizes], "nchw", layout))
    return b.mul(_pad_or_crop(b, means, layout, [*cuts]), scale)


def _window_over_count(b: Rewriter, axes: list[tuple[Window, Size, Size]], like: Value) -> Value:
    """For each position of a window, its area over that of its part within the image."""
    area, counts = product(window.size for window, _, _ in axes), list[Any]()
    if is_static(tuple(n for window, length, size in axes for n in (window.size, length, size))):
        fixed: list[Any] = axes
        for window, length, size in fixed:
            starts = np.arange(size) * window.stride - window.before
            counts.append(np.clip(starts + window.size, 0, length) - np.clip(starts, 0, length))
        return constant_like(b, (area / np.maximum(np.outer(*counts), 1)).astype(numpy_type(like.data_type)), like)
    for window, length, size in axes:
        starts = b.range(-window.before, size * window.stride - window.before, window.stride, "int64")
        ends = b.min(b.add(starts, b.size(window.size, "int64")), b.size(length, "int64"))
        counts.append(b.clamp(b.cast(b.sub(ends, b.relu(starts)), "float32"), min_value=1))
    return b.to(b.div(b.size(area, "float32"), b.mul(b.along(counts[0], 0, 2), counts[1])), like.data_type)


def _output_padding(node: Node) -> list[Size]:
    """How far a transposed convolution's output goes beyond the least that it can be, in height and width."""
    layout = node.options["input_layout"]
    image, sizes = (rearranged(value.shape, layout, "nchw")[2:] for value in (node.inputs[0], node.output))
    kernel = rearranged(node.operands["filter"].shape, node.options["filter_layout"], "iohw")[2:]
    least: list[Any] = [w.least_length(n) for w, n in zip(windows(kernel, **_geometry(node)), image, strict=True)]
    return [size - other for size, other in zip(sizes, least, strict=True)]


def _cropped_afterwards(b: Rewriter, node: Node) -> Value:
    """Chromium refuses most paddings of a transposed convolution, so its result is cropped instead."""
    layout, padding, bias = node.options["input_layout"], node.options["padding"], node.operands.get("bias")
    (whole,) = b.repeat(node, padding=None, output_padding=None, output_sizes=None, bias=None)
    margins = [(-padding[2 * i], extra - padding[2 * i + 1]) for i, extra in enumerate(_output_padding(node))]
    result = _pad_or_crop(b, whole, layout, margins)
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
        for w, extra in zip(windows(kernel, **_geometry(node)), _output_padding(node), strict=True)
    ]
    filter = b.reshape(b.reverse(filter, axes=[2, 3]), [groups, channels // groups, per_group, product(kernel)])
    filter = b.reshape(b.transpose(filter, permutation=[0, 2, 1, 3]), [groups * per_group, channels // groups, *kernel])
    x = _pad_or_crop(b, x, "nchw", margins)
    result = b.conv2d(x, filter, groups=groups, dilations=options["dilations"], bias=operands.get("bias"))
    return b.transpose(result, permutation=permutation("nchw", layout))
