"""Workarounds for pooling."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..._graph.conditions import at_most
from ..._graph.data_types import numpy_type
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, maximum, product
from ..._operators.windows import Window, rearranged, windows
from ..._passes.driver import Replacement, Rewriter, on
from ..._passes.evaluation import constant_like
from .images import geometry, image_size, pad_or_crop
from .special_values import is_finite

Axis: TypeAlias = tuple[Window, Size, Size]  # A window, and the lengths of the input and of the output.


@on("l2_pool2d")
def decompose_l2_pool(b: Rewriter, node: Node) -> Replacement:
    """Chromium takes a mean that may leave out the padding, and multiplies it by the area of a whole window."""
    return b.decompose(node)


@on("max_pool2d")
def max_pool(b: Rewriter, node: Node) -> Replacement:
    """Chromium refuses dilations, and has no 0 for a window that lies wholly outside the image."""
    is_right = node.options["dilations"] == (1, 1) and all(map(_meets_the_image, _axes(node)))
    return None if is_right else b.decompose(node)


@on("average_pool2d")
def average_pool(b: Rewriter, node: Node) -> Replacement:
    """Chromium counts padding in the divisor. So pad explicitly, and scale each mean to the true count."""
    x, layout, axes = node.inputs[0], node.options["layout"], _axes(node)
    keeps_nan = node.accuracy != "relaxed" and not is_finite(b, x)
    if node.options["dilations"] != (1, 1):
        return b.decompose(node)
    if (keeps_nan or is_padded(node)) and all(map(_covers_the_image, axes)):
        return b.reduce_mean(x, axes=[layout.index("h"), layout.index("w")], keep_dimensions=True)
    if keeps_nan and not _has_fast_kernel([window for window, _, _ in axes]):
        return b.decompose(node)
    if not is_padded(node):
        return _means(b, node, x, keeps_nan) if keeps_nan else None
    margins = [(w.before, maximum(w.least_length(size) + w.after - length, 0)) for w, length, size in axes]
    means = _means(b, node, pad_or_crop(b, x, layout, margins), keeps_nan)
    sizes = image_size(node.output, layout)
    cuts = [(0, size - have) for size, have in zip(sizes, image_size(means, layout), strict=True)]
    scale = b.shaped(_window_over_count(b, axes, x), rearranged([1, 1, *sizes], "nchw", layout))
    return b.mul(pad_or_crop(b, means, layout, cuts), scale)


def is_padded(node: Node) -> bool:
    """Whether a window may reach beyond the image."""
    return any(node.options["padding"]) or any(size != w.positions(length) for w, length, size in _axes(node))


def _axes(node: Node) -> list[Axis]:
    lengths, sizes = (image_size(value, node.options["layout"]) for value in (node.inputs[0], node.output))
    return list(zip(windows(node.options["window_dimensions"], **geometry(node)), lengths, sizes, strict=True))


def _meets_the_image(axis: Axis) -> bool:
    """Whether each position of the window is known to cover some of the image."""
    window, length, size = axis
    if at_most(window.before + 1, window.size) is not True:
        return False
    overhang = window.after + (size != window.positions(length)) * (window.stride - 1)
    last_start = (size - 1) * window.stride - window.before
    return at_most(overhang + 1, window.size) is True or at_most(last_start + 1, length) is True


def _covers_the_image(axis: Axis) -> bool:
    """Whether the window has one position, which takes in all of the image. It may be far larger than that."""
    window, length, size = axis
    is_filled = window.size == length or at_most(1, length) is True
    return size == 1 and is_filled and at_most(window.before + length, window.size) is True


def _has_fast_kernel(sliding: list[Window]) -> bool:
    """Chromium's other kernel, for windows that skip elements, gives the greatest finite number for an infinity."""
    return at_most(2, product(w.size for w in sliding)) is True and all(
        at_most(w.stride, w.size) is True for w in sliding
    )


def _means(b: Rewriter, node: Node, x: Value, keeps_nan: bool) -> Value:
    """Chromium gives -∞ for NaN. It does so for the negated image too, and the difference of the two is NaN."""
    options = {name: node.options[name] for name in ("window_dimensions", "strides", "layout")}
    if not keeps_nan:
        return b.average_pool2d(x, **options)
    first, second = (b.mul(b.average_pool2d(y, **options), b.like(0.5, x)) for y in (x, b.neg(x)))
    return b.sub(first, second)


def _window_over_count(b: Rewriter, axes: list[Axis], like: Value) -> Value:
    """For each position of the window, its whole area divided by the area that lies within the image."""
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
