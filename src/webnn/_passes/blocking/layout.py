"""Which images the engine will hold in its blocked layout. A wrong guess costs time, but changes no result."""

from __future__ import annotations

from typing import Any

from ..._graph.nodes import Node, Value
from ..._operators.resampling import whole_factor
from ..driver import Rewriter
from ..matching import is_constant, only_made_by

# The activations that the engine applies in any layout, and those that it does only as part of a convolution.
ANY_LAYOUT = frozenset("gelu hard_sigmoid hard_swish relu sigmoid silu tanh tanh_gelu".split())
AFTER_CONVOLUTION = frozenset(("clamp", "leaky_relu"))
WIDE_BLOCK = 16  # Only with such blocks, those of AVX-512, are its convolutions known to outrun its products.
FEWEST_ROWS = 8  # A product of fewer rows gains nothing from becoming a convolution.
_CHANNEL_ALIGNMENT = 4


def is_plain_convolution(b: Rewriter, node: Node) -> bool:
    """Whether it is in float32 and in the layouts of ONNX, with constant weights."""
    if node.op != "conv2d" or node.output.data_type != "float32":
        return False
    is_standard = (node.options["input_layout"], node.options["filter_layout"]) == ("nchw", "oihw")
    return is_standard and all(is_constant(b, x) for x in node.inputs[1:])


def reads_blocks(channels: object, block: int) -> bool:
    """Whether a convolution takes an image of so many channels in the blocked layout."""
    return isinstance(channels, int) and channels >= block and channels % _CHANNEL_ALIGNMENT == 0


def fills_blocks(channels: object, block: int) -> bool:
    return isinstance(channels, int) and channels % block == 0


class BlockedImages:
    """The blocked results of the nodes that a rewriter has recorded so far."""

    def __init__(self, block: int) -> None:
        self._block, self._seen = block, 0
        self._values: set[Value] = set()

    def has(self, b: Rewriter, value: Value) -> bool:
        for node in b.nodes[self._seen :]:
            if len(node.output.shape) == 4 and node.output.data_type == "float32" and self._gives_blocks(b, node):
                self._values.add(node.output)
        self._seen = len(b.nodes)
        return value in self._values

    def _gives_blocks(self, b: Rewriter, node: Node) -> bool:
        if is_plain_convolution(b, node):
            return self._has_kernel(node)
        images = [x for x in node.inputs if not is_constant(b, x)]
        all_blocked = bool(images) and self._values.issuperset(images)
        if node.op in ("average_pool2d", "max_pool2d"):
            is_global = node.output.shape[2:] == (1, 1)
            return fills_blocks(node.output.shape[1], self._block) and (all_blocked or not is_global)
        if not all_blocked:
            return False
        if node.op in ("add", "mul"):
            return len(images) == 2 and images[0].shape == images[1].shape
        if node.op == "concat":
            return node.options["axis"] == 1 and all(fills_blocks(x.shape[1], self._block) for x in node.inputs)
        if node.op in ("resample2d", "resize"):
            return enlarges_by_whole_factors(node)
        if node.op in AFTER_CONVOLUTION:
            return only_made_by(b, images[0], "conv2d") is not None
        return node.op in ANY_LAYOUT or node.op == "batch_normalization"

    def _has_kernel(self, node: Node) -> bool:
        shape: Any = node.inputs[1].shape
        (outputs, inputs), groups = shape[:2], node.options["groups"]
        if groups == 1:
            return bool(inputs < self._block or reads_blocks(inputs, self._block))
        if (outputs, inputs) == (groups, 1):
            return bool(outputs % _CHANNEL_ALIGNMENT == 0)
        return fills_blocks(inputs, self._block) and fills_blocks(outputs // groups, self._block)


def enlarges_by_whole_factors(node: Node) -> bool:
    old, new = node.inputs[0].shape, node.output.shape
    return len(old) == 4 and old[:2] == new[:2] and old != new and all(map(whole_factor, old[2:], new[2:]))
