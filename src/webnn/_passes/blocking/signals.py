"""Convolutions of signals, which are images of one row.

The blocked kernel gives each thread whole rows, for four blocks of outputs. So on a signal with few channels it leaves
threads idle, and the plain kernel, which shares out the samples, is quicker.
"""

from __future__ import annotations

import math

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, bounds
from ..driver import Replacement, Rewriter, Rule, on
from ..target import Target
from .layout import is_plain_convolution

_BLOCKS_AT_ONCE = 4
_LEAST_USE = 0.75  # With this share of the threads at work, the two kernels are about as quick.
_SHORT = 16  # A signal of no more samples is not worth sharing out.


def leaves_threads_idle(x: Value, outputs: Size, target: Target) -> bool:
    batch, _, height, width = x.shape
    if height != 1 or bounds(width)[1] <= _SHORT:
        return False
    tasks = max(bounds(batch)[0], 1) * math.ceil(bounds(outputs)[0] / (_BLOCKS_AT_ONCE * target.channel_block))
    return tasks < _LEAST_USE * math.ceil(tasks / target.threads) * target.threads


def convolve_as_signal(target: Target) -> Rule:
    @on("conv2d")
    def convolve(b: Rewriter, node: Node) -> Replacement:
        (x, filter), options = node.inputs[:2], node.options
        if not is_plain_convolution(b, node) or options["groups"] > 1 or any(options["padding"][:2]):
            return None
        if not leaves_threads_idle(x, filter.shape[0], target):
            return None
        signal, taps = (b.shaped(value, [*value.shape[:2], value.shape[3]]) for value in (x, filter))
        steps = {"stride": options["strides"][1], "dilation": options["dilations"][1]}
        result = b.conv1d(signal, taps, bias=node.operands.get("bias"), padding=options["padding"][2:], **steps)
        return b.shaped(result, node.output.shape)

    return convolve
