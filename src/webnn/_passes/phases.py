"""A transposed convolution of stride s is an ordinary convolution for each of the s phases of its output.

This is also called sub-pixel convolution. Each phase takes every s-th tap of the filter, in reverse. The phases are
computed as separate output channels, and then interleaved.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.nodes import Node
from .._graph.sizes import ceil_div
from .._operators.windows import Window, rearranged
from .matching import windows_of


def phase_windows(node: Node, filter_sizes: Sequence[int]) -> tuple[list[Window], list[int]] | None:
    """The windows of the ordinary convolution, and where the node's result starts in its interleaved output.

    The padding after the input is negative if the last inputs are not needed. None means that it is dynamic.
    """
    layout, sliding, starts = node.options["input_layout"], [], []
    lengths, sizes = (rearranged(value.shape, layout, "hw") for value in (node.inputs[0], node.output))
    for window, width, length, size in zip(windows_of(node, filter_sizes), filter_sizes, lengths, sizes, strict=True):
        taps = -(-width // window.stride)
        skipped = min(window.before // window.stride, taps - 1)  # The positions whose phases are all cut off.
        after = ceil_div(window.before + size, window.stride) - length
        if not isinstance(after, int):
            return None
        sliding.append(Window(taps, taps - 1 - skipped, after, 1, 1))
        starts.append(window.before - skipped * window.stride)
    return sliding, starts
