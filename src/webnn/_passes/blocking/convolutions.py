"""Other forms of convolutions and poolings, for which the engine has blocked kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.conditions import at_most
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._operators.windows import options_of
from ..driver import Replacement, Rewriter, Rule, on
from ..matching import is_constant, may_overhang, only_made_by, zero_padding
from ..phases import phase_windows
from ..target import Target
from .layout import fills_blocks, is_plain_convolution
from .signals import leaves_threads_idle

_WIDEST_WASTE = 4  # Merging groups multiplies their work by up to this, and is still quicker.


def convolve_by_phases(target: Target) -> Rule:
    return on("conv_transpose2d")(lambda b, node: _by_phases(b, node, target))


def _by_phases(b: Rewriter, node: Node, target: Target) -> Replacement:
    """Rewrite a transposed convolution as an ordinary one, which has a blocked kernel."""
    (x, filter, *bias), options = node.inputs, node.options
    kind = options["input_layout"], options["filter_layout"], options["groups"], options["dilations"]
    if kind != ("nchw", "iohw", 1, (1, 1)) or not all(is_constant(b, each) for each in node.inputs[1:]):
        return None
    shape: Any = filter.shape
    (inputs, outputs, height, width), (down, across) = shape, options["strides"]
    if height % down or width % across or leaves_threads_idle(x, down * across * outputs, target):
        return None
    # The engine's own kernel is quick if its windows do not overlap, or it has few channels to add up.
    if (height, width) == (down, across) or outputs < target.channel_block // 2:
        return None
    if not (found := phase_windows(node, (height, width))):
        return None
    sliding, starts = found
    if not all(0 <= window.after < window.size for window in sliding):
        return None
    phases = b.reshape(filter, [inputs, outputs, height // down, down, width // across, across])
    phases = b.transpose(b.reverse(phases, axes=[2, 4]), permutation=[3, 5, 1, 0, 2, 4])
    phases = b.reshape(phases, [down * across * outputs, *phases.shape[3:]])
    result = b.conv2d(x, phases, bias=b.concat(bias * down * across, 0) if bias else None, **options_of(sliding))
    # With the channels last, interleaving moves whole rows, and for a signal nothing at all.
    batch, _, rows, columns = result.shape
    pixels = b.transpose(result, permutation=[0, 2, 3, 1])
    if down > 1:
        pixels = b.reshape(pixels, [batch, rows, columns, down, across * outputs])
        pixels = b.transpose(pixels, permutation=[0, 1, 3, 2, 4])
    pixels = b.reshape(pixels, [batch, rows * down, columns * across, outputs])
    if pixels.shape[1:3] != node.output.shape[2:]:
        pixels = b.slice(pixels, [0, *starts, 0], [batch, *node.output.shape[2:], outputs])
    return b.transpose(pixels, permutation=[0, 3, 1, 2])


@on("average_pool2d")
def pool_globally(b: Rewriter, node: Node) -> Replacement:
    """A window that covers the whole image may be far larger than it, and the kernel would visit every position."""
    x, options = node.inputs[0], node.options
    sizes = zip(x.shape[2:], options["window_dimensions"], strict=True)
    if options["layout"] != "nchw" or node.output.shape[2:] != (1, 1) or options["dilations"] != (1, 1):
        return None
    covers = not any(options["padding"][::2]) and all(at_most(*pair) is True for pair in sizes)
    return b.average_pool2d(x) if covers and any(options["padding"]) else None


def average_by_convolution(block: int) -> Rule:
    @on("average_pool2d")
    def average(b: Rewriter, node: Node) -> Replacement:
        """An average is a depthwise convolution.

        That pads without a copy, and is several times as quick as the pooling kernel for channels that fill no blocks.
        """
        x, options = node.inputs[0], node.options
        window, padding, channels = options["window_dimensions"], options["padding"], x.shape[1]
        is_plain = options["layout"] == "nchw" and not may_overhang(node)
        if not is_plain or not isinstance(channels, int) or not is_static(window) or window == x.shape[2:]:
            return None

        def sums(image: Value, count: int, padding: Sequence[int]) -> Value:
            filter = b.expand(b.like(1 / math.prod(window), x), [count, 1, *window])
            steps = {"strides": options["strides"], "dilations": options["dilations"]}
            return b.conv2d(image, filter, padding=padding, groups=count, **steps)

        pad = None if any(padding) else only_made_by(b, x, "pad")
        if pad and (zeros := zero_padding(pad, node, window)):
            return sums(pad.inputs[0], channels, zeros)
        may_miss = options["dilations"] != (1, 1) or max(padding[:2]) >= window[0] or max(padding[2:]) >= window[1]
        if fills_blocks(channels, block) or may_miss:
            return None
        result = sums(x, channels, padding)
        if not any(padding):
            return result
        # The average leaves its own padding out of the count.
        return b.div(result, sums(b.expand(b.like(1, x), [1, 1, *x.shape[2:]]), 1, padding))

    return average


def merge_groups(block: int) -> Rule:
    @on("conv2d")
    def merge(b: Rewriter, node: Node) -> Replacement:
        """Narrow groups become groups of a whole block, whose filters are block-diagonal.

        The zeros carry a NaN to the other channels of a block. So this applies only after a convolution that mixes all
        channels, which has spread any NaN or infinity among them already.
        """
        shape: Any = node.inputs[1].shape
        (outputs, inputs, *window), groups = shape, node.options["groups"]
        if groups == 1 or not is_plain_convolution(b, node) or outputs != groups * inputs:
            return None
        if not block // _WIDEST_WASTE <= inputs < block or block % inputs or outputs % block:
            return None
        activation = only_made_by(b, node.inputs[0], "relu", "silu")
        source = only_made_by(b, (activation or node).inputs[0], "conv2d")
        if not source or source.options["groups"] != 1:
            return None
        count = block // inputs
        diagonal = b.array(np.eye(count, dtype=np.float32).reshape(count, 1, count, 1))
        rows = b.reshape(node.inputs[1], [outputs // block, count, inputs, 1, inputs * math.prod(window)])
        filter = b.mul(rows, diagonal)
        return b.repeat(node, filter=b.reshape(filter, [outputs, block, *window]), groups=outputs // block)

    return merge
