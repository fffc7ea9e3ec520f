"""Average pooling and bilinear upsampling on bytes. Most are quickest as depthwise convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.conditions import divides
from ...._graph.data_types import Array
from ...._graph.descriptor import is_static
from ...._graph.nodes import Node, Value
from ...._graph.sizes import bounds, product
from ...._operators.resampling import whole_factor
from ...._operators.windows import Window, permutation, rearranged
from ...driver import Rewriter
from ...encoding import Encoding
from ...matching import windows_of
from ...simplification import transposed
from .convolution import Filter, channels_first, convolved, in_layout
from .operands import LONGEST_SUM, MAX_DEPTH, Operands, Quantized

_LARGEST_AVERAGE = 2**23  # The kernel adds up fewer than this many bytes.

_DEPTHWISE_BLOCK = 16  # The quick depthwise kernel takes multiples of this many channels.


def average_pool(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    """A depthwise convolution is ten times as quick as the engine's kernel, but would count any padding as data."""
    options, layout = node.options, node.options["layout"]
    if any(options["padding"]) or not (x := operands.find(b, node.inputs[0])):
        return None
    image, sizes = channels_first(b, x, layout), options["window_dimensions"]
    if sizes == image.data.shape[2:] and options["dilations"] == (1, 1):
        average = _global_average(b, image, result)
        return average and in_layout(b, average, layout)
    if layout == "nchw" and not _follows_convolution(b, x.data):  # It would have to be transposed first.
        return None
    sliding = windows_of(node, sizes)
    counts = tuple(window.positions(n) for window, n in zip(sliding, image.data.shape[2:], strict=True))
    if not is_static(sizes) or math.prod(sizes) > LONGEST_SUM or counts != rearranged(node.output.shape, layout, "hw"):
        return None
    average = _blurred(b, image, np.ones(sizes), sliding, result)
    return average and in_layout(b, average, layout)


def mean(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    """The mean over the positions of a signal, an image or a volume, with its channels first or last."""
    axes, rank = sorted(node.options["axes"]), len(node.inputs[0].shape)
    is_spatial = rank >= 3 and axes in ([*range(2, rank)], [*range(1, rank - 1)])
    if not is_spatial or not (x := operands.find(b, node.inputs[0])):
        return None
    order = [axis for axis in range(rank) if axis not in axes] + axes
    average = _global_average(b, Quantized(transposed(b, x.data, order), x.encoding), result)
    return average and b.shaped(average, node.output.shape)


def upsample(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    """Bilinear upsampling by 2 repeats each pixel and then blurs. For a larger factor, floats are quicker."""
    layout = {(2, 3): "nchw", (1, 2): "nhwc"}.get(tuple(sorted(node.options["axes"])))
    if not layout or node.options["mode"] != "linear" or not (x := operands.find(b, node.inputs[0])):
        return None
    old, new = (rearranged(value.shape, layout, "hw") for value in (x.data, node.output))
    factors = list(map(whole_factor, old, new))
    if not {*factors} <= {1, 2} or divides(_DEPTHWISE_BLOCK, x.data.shape[layout.index("c")]) is not True:
        return None
    taps = [np.array([1, 2, 1] if factor == 2 else [1]) for factor in factors]
    margins = [0, *(n // 2 for n in factors), 0]
    pixels = repeated_pixels(b, transposed(b, x.data, permutation(layout, "nhwc")), factors)
    image = channels_first(b, Quantized(b.pad(pixels, margins, margins, mode="edge"), x.encoding), "nhwc")
    smooth = _blurred(b, image, np.outer(*taps), [Window(len(each), 0, 0, 1, 1) for each in taps], result)
    return smooth and in_layout(b, smooth, layout)


def repeated_pixels(b: Rewriter, image: Value, factors: Sequence[int]) -> Value:
    """Nearest-neighbour upsampling with channels last, where it copies whole pixels and then whole rows."""
    (batch, height, width, channels), (down, across) = image.shape, factors
    pixels = b.shaped(image, [batch, height, 1, width, 1, channels])
    pixels = b.expand(pixels, [batch, height, down, width, across, channels])
    return b.shaped(pixels, [batch, height * down, width * across, channels])


def _follows_convolution(b: Rewriter, value: Value) -> bool:
    for _ in range(MAX_DEPTH):
        node = b.producer(value)
        if not node or not node.inputs or node.op == "quantized_conv":
            return bool(node and node.inputs)
        value = node.inputs[0]
    return False


def _blurred(b: Rewriter, x: Quantized, taps: Array, sliding: Sequence[Window], result: Encoding) -> Value | None:
    """The weighted mean of each window, in each channel."""
    channels: Any = x.data.shape[1]
    if not isinstance(channels, int):
        return None
    weight = b.array(np.broadcast_to(taps.astype(np.int8), (channels, 1, *taps.shape)))
    filter = Filter(weight, np.array(1 / taps.sum(), np.float32), np.zeros((), np.int8))
    return convolved(b, x, filter, sliding, channels, result)


def _global_average(b: Rewriter, x: Quantized, result: Encoding) -> Value | None:
    """The kernel refuses a factor for the sum that is outside [2**-32, 256)."""
    least, most = bounds(product(x.data.shape[2:]))
    if b.replacing.accuracy == "relaxed" and least < most:  # The model's own engine has the same limit on the size.
        most = min(most, _LARGEST_AVERAGE - 1)
    ratio = x.encoding.scale / result.scale
    if most >= _LARGEST_AVERAGE or not 2.0**-31 * most < ratio < 255 * max(least, 1):
        return None
    return b.quantized_global_average(*x.as_type(b, result.data_type).operands(b), *result.operands(b))
