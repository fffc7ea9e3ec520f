"""Layout propagation: keeping an image blocked through the operators that the engine would reorder it for.

A depthwise convolution that changes nothing puts an image in that layout, and can scale, shift or activate it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.descriptor import is_static
from ..._graph.nodes import Graph, Node, Value
from ..driver import Replacement, Rewriter, first_of, if_relaxed, on, sweep
from ..matching import either_way, is_constant, only_made_by
from ..weights import fold_into_weights
from .layout import AFTER_CONVOLUTION, ANY_LAYOUT, BlockedImages, enlarges_by_whole_factors, reads_blocks

_KEEP_LAYOUT = ANY_LAYOUT | AFTER_CONVOLUTION | {"add", "concat", "div", "mul", "sub"}


def propagate_layout(graph: Graph, block: int) -> Graph:
    convolved = _leading_to_convolutions(graph, block)
    if not convolved:
        return graph
    blocked, reordered = BlockedImages(block), dict[Value, Value]()

    @on(*AFTER_CONVOLUTION)
    def activate(b: Rewriter, node: Node) -> Replacement:
        x = node.inputs[0]
        if node.output not in convolved or not blocked.has(b, x) or only_made_by(b, x, "conv2d"):
            return None
        return b.repeat(node, input=_identity_convolution(b, x))

    @on("add", "sub", "mul", "div")
    def scale_or_shift(b: Rewriter, node: Node) -> Replacement:
        for x, other in either_way(node) if node.output in convolved else ():
            if is_constant(b, other) and blocked.has(b, x):
                operands = {name: _identity_convolution(b, x) if y is x else y for name, y in node.operands.items()}
                return fold_into_weights(b, node) or fold_into_weights(b, node.reading(operands))
        return None

    @on("add")
    def add_residual(b: Rewriter, node: Node) -> Replacement:
        for x, other in either_way(node) if node.output in convolved else ():
            if x.shape == other.shape and blocked.has(b, x) and not blocked.has(b, other) and not is_constant(b, other):
                if other not in reordered:
                    reordered[other] = _identity_convolution(b, other)
                return b.add(x, reordered[other])
        return None

    @on("mul")
    def excite(b: Rewriter, node: Node) -> Replacement:
        """The gate of a squeeze-and-excitation block, which the engine can enlarge in that layout but not broadcast."""
        for x, gate in either_way(node) if node.output in convolved and is_static(node.output.shape[2:]) else ():
            if gate.shape == (*x.shape[:2], 1, 1) != x.shape and blocked.has(b, x) and not is_constant(b, gate):
                gate = gate if blocked.has(b, gate) else _identity_convolution(b, gate)
                return b.mul(x, b.resample2d(gate, sizes=x.shape[2:]))
        return None

    @on("reduce_mean")
    def squeeze(b: Rewriter, node: Node) -> Replacement:
        x = node.inputs[0]
        if sorted(node.options["axes"]) != [2, 3] or not blocked.has(b, x):
            return None
        return b.shaped(b.average_pool2d(x), node.output.shape)

    @on("resample2d", "resize")
    def interpolate(b: Rewriter, node: Node) -> Replacement:
        """The bilinear kernel is several times as quick in that layout."""
        x = node.inputs[0]
        if node.options["mode"] != "linear" or not enlarges_by_whole_factors(node) or blocked.has(b, x):
            return None
        return b.repeat(node, input=_identity_convolution(b, x)) if reads_blocks(x.shape[1], block) else None

    return sweep(graph, if_relaxed(first_of(activate, scale_or_shift, add_residual, excite, squeeze, interpolate)))


def _identity_convolution(b: Rewriter, image: Value) -> Value:
    channels: Any = image.shape[1]
    return b.conv2d(image, b.array(np.ones((channels, 1, 1, 1), np.float32)), groups=channels)


def _leading_to_convolutions(graph: Graph, block: int) -> set[Value]:
    """The images that a convolution reads, directly or through operators that can keep their layout."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.op == "conv2d" and node.options["input_layout"] == "nchw":
            images = node.inputs[:1]
        elif node.op in _KEEP_LAYOUT and node.output in found:
            images = [x for x in node.inputs if x.shape[2:] == node.output.shape[2:] and len(x.shape) == 4]
        else:
            continue
        found.update(x for x in images if reads_blocks(x.shape[1], block))
    return found
