"""The engine runs integer convolutions with channels last, and moves its transposes through most operators between.

These rewrites give it a way through the others: each runs with channels last, between transposes that then cancel.
"""

from __future__ import annotations

from ...._graph.nodes import Graph, Node, Value
from ...._operators.composites.requantizing import BYTES
from ...._operators.resampling import whole_factor
from ...driver import Replacement, Rewriter, first_of, on, sweep
from ...matching import made_by
from ...simplification import transposed
from ...target import Target
from .filters import reshape_filter
from .resampling import repeated_pixels

_LOSES_LAYOUT = frozenset(("reshape", "transpose", "matmul", "gemm", "quantized_matmul", "conv2d", "conv_transpose2d"))


def suit_channels_last(graph: Graph, target: Target) -> Graph:
    held_last, needed_last = _held_with_channels_last(graph), _leading_to_convolutions(graph)
    reads_last = {node.output for node in graph.nodes if not held_last.isdisjoint(node.inputs[:1])}

    @on("quantized_conv")
    def convolve(b: Rewriter, node: Node) -> Replacement:
        if target.loader or target.signed_activations:  # An export holds each weight once, and ARM's kernels differ.
            return None
        return reshape_filter(b, node, is_channels_last=node.output in reads_last)

    @on("max_pool2d")
    def pool(b: Rewriter, node: Node) -> Replacement:
        x = node.inputs[0]
        is_signal = _pools_bytes(node) and x.shape[2] == node.output.shape[2] == 1 and made_by(b, x, "reshape")
        return _pool_signal(b, node) if is_signal else None

    @on("lookup")
    def look_up(b: Rewriter, node: Node) -> Replacement:
        x, table = node.inputs
        return _to_first(b, b.lookup(_to_last(b, x), table)) if node.output in held_last else None

    @on("resample2d")
    def upsample(b: Rewriter, node: Node) -> Replacement:
        x = node.inputs[0]
        if node.output not in held_last or node.output not in needed_last or x.data_type not in BYTES:
            return None
        factors = list(map(whole_factor, x.shape, node.output.shape))
        if node.options["mode"] == "linear" or factors[:2] != [1, 1] or not all(factors):
            return None
        return _to_first(b, repeated_pixels(b, _to_last(b, x), factors[2:]))

    return sweep(graph, first_of(convolve, pool, look_up, upsample))


def _held_with_channels_last(graph: Graph) -> set[Value]:
    """The values that the engine is likely to hold with channels last."""
    found: set[Value] = set()
    for node in graph.nodes:
        is_restored = node.op == "transpose" and node.options["permutation"] == (0, 3, 1, 2)
        keeps_layout = node.op not in _LOSES_LAYOUT and len(node.output.shape) > 2 and not found.isdisjoint(node.inputs)
        if node.op == "quantized_conv" or is_restored or keeps_layout or _pools_bytes(node):
            found.update(node.outputs)
    return found


def _leading_to_convolutions(graph: Graph) -> set[Value]:
    """The values that an integer convolution reads, directly or through operators that keep their layout."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.op == "quantized_conv" or (node.op not in _LOSES_LAYOUT and not found.isdisjoint(node.outputs)):
            found.update(node.inputs)
    return found


def _to_last(b: Rewriter, x: Value) -> Value:
    return b.transpose(x, permutation=[0, *range(2, len(x.shape)), 1])


def _to_first(b: Rewriter, x: Value) -> Value:
    return transposed(b, x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)])


def _pools_bytes(node: Node) -> bool:
    return node.op == "max_pool2d" and node.output.data_type in BYTES and node.options["layout"] == "nchw"


def _pool_signal(b: Rewriter, node: Node) -> Value:
    """Reshape a signal to one row, and back, while its channels are last."""
    batch, channels, _, length = node.inputs[0].shape
    row = b.shaped(_to_last(b, b.shaped(node.inputs[0], [batch, channels, length])), [batch, 1, length, channels])
    (pooled,) = b.repeat(node, input=row, layout="nhwc")
    return b.shaped(_to_first(b, b.shaped(pooled, [batch, pooled.shape[2], channels])), node.output.shape)
