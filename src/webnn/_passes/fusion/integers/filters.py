"""Filters of other shapes that give the same sums, for convolutions that would miss the quickest integer kernel.

That kernel wants one group, and a multiple of 4 input channels. Taps of the weight's zero point add nothing to a sum.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._graph.conditions import divides
from ...._graph.data_types import Array
from ...._graph.nodes import Node, Value
from ...._operators.windows import Window, options_of
from ...driver import Rewriter
from ...matching import number, windows_of

_GROUP_WIDTH = 32  # With fewer channels, a group's product is mostly overhead.
_WIDE_WINDOW = 5


def reshape_filter(b: Rewriter, node: Node, is_channels_last: bool) -> Value | None:
    weight, zero = b.data(node.operands["weight"]), number(b, node.operands["weight_zero_point"])
    if weight is None or zero is None:
        return None
    if node.options["groups"] > 1:
        return _merge_groups(b, node, weight, int(zero))
    is_symmetric = zero == (128 if weight.dtype == np.uint8 else 0)
    if is_channels_last or weight.ndim != 4 or weight.shape[1] != 3 or len(weight) % 4 or not is_symmetric:
        return None
    return _fold_stride(b, node, weight, int(zero)) or _add_channel(b, node, weight, int(zero))


def _merge_groups(b: Rewriter, node: Node, weight: Array, zero: int) -> Value | None:
    """Several narrow groups become one, with a block-diagonal filter. Depthwise convolution has its own kernel."""
    groups, (outputs, width, *window) = node.options["groups"], weight.shape
    count = max((n for n in range(1, groups + 1) if groups % n == 0 and n * width <= _GROUP_WIDTH), default=1)
    if count <= 2 or (width == 1 and outputs == groups):
        return None
    blocks = weight.reshape(groups // count, count, outputs // groups, width, *window)
    merged = np.full((*blocks.shape[:3], count, width, *window), zero, weight.dtype)
    for index in range(count):
        merged[:, index, :, index] = blocks[:, index]
    return b.repeat(node, weight=b.array(merged.reshape(outputs, -1, *window)), groups=groups // count)[0]


def _add_channel(b: Rewriter, node: Node, weight: Array, zero: int) -> Value | None:
    """A colour image gets a fourth channel. That pays only where each pixel is read by a few small windows."""
    if max(weight.shape[2:]) >= _WIDE_WINDOW:
        return None
    image = b.pad(node.inputs[0], [0, 0, 0, 0], [0, 1, 0, 0])
    wider = np.pad(weight, [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=zero)
    return b.repeat(node, input=image, weight=b.array(wider))[0]


def _fold_stride(b: Rewriter, node: Node, weight: Array, zero: int) -> Value | None:
    """Space to depth: with a stride of 2, each 2x2 block of a colour image becomes one pixel of 12 channels."""
    options, (batch, channels, height, width) = node.options, node.inputs[0].shape
    if options["strides"] != (2, 2) or options["dilations"] != (1, 1) or min(weight.shape[2:]) < _WIDE_WINDOW:
        return None
    if divides(2, height) is not True or divides(2, width) is not True:
        return None
    margins, sliding = [], []
    old = windows_of(node, weight.shape[2:])
    for window, length, count in zip(old, (height, width), node.output.shape[2:], strict=True):
        size: Any = window.size + window.before % 2
        taps, before = (size + 1) // 2, (window.before + 1) // 2
        if not isinstance(after := count + taps - 1 - before - length // 2, int) or after < 0:
            return None
        margins.append((window.before % 2, size % 2))
        sliding.append(Window(taps, before, after, 1, 1))
    whole = np.pad(weight, [(0, 0), (0, 0), *margins], constant_values=zero)
    blocks = whole.reshape(len(weight), 3, whole.shape[2] // 2, 2, whole.shape[3] // 2, 2).transpose(0, 5, 1, 3, 2, 4)
    # Rows are moved whole, and then neighbouring pixels are already side by side once the channels are last.
    rows = b.transpose(b.reshape(node.inputs[0], [batch, channels, height // 2, 2, width]), permutation=[0, 1, 3, 2, 4])
    pixels = b.transpose(b.reshape(rows, [batch, 6, height // 2, width]), permutation=[0, 2, 3, 1])
    image = b.transpose(b.reshape(pixels, [batch, height // 2, width // 2, 12]), permutation=[0, 3, 1, 2])
    filter = b.array(blocks.reshape(len(weight), 12, *blocks.shape[4:]))
    return b.repeat(node, input=image, weight=filter, **options_of(sliding))[0]
