"""The engine runs integer convolutions with channels last, and moves its transposes through most operators between.

These rewrites give it a way through the others: each runs with channels last, between transposes that then cancel.
"""

from __future__ import annotations

from ...._graph.nodes import Graph, Node, Value
from ...._operators.composites.requantizing import BYTES
from ...._operators.resampling import whole_factor
from ...driver import Replacement, Rewriter, on, sweep
from ...matching import made_by
from ...simplification import transposed
from ...target import Target
from .convolution import repeated_pixels
from .filters import reshape_filter

_LOSES_LAYOUT = frozenset(("reshape", "transpose", "matmul", "gemm", "quantized_matmul", "conv2d", "conv_transpose2d"))


def suit_channels_last(graph: Graph, target: Target) -> Graph:
    turned: set[Value] = set()  # The values that the engine is likely to hold with channels last.
    for node in graph.nodes:
        is_restored = node.op == "transpose" and node.options["permutation"] == (0, 3, 1, 2)
        keeps_layout = (
            node.op not in _LOSES_LAYOUT and len(node.output.shape) > 2 and not turned.isdisjoint(node.inputs)
        )
        if node.op == "quantized_conv" or is_restored or keeps_layout or _pools_bytes(node):
            turned.update(node.outputs)

    follows = {node.output for node in graph.nodes if not turned.isdisjoint(node.inputs[:1])}

    convolved: set[Value] = set()  # Those that it has reason to keep so, for an integer convolution further on.
    for node in reversed(graph.nodes):
        if node.op == "quantized_conv" or (node.op not in _LOSES_LAYOUT and not convolved.isdisjoint(node.outputs)):
            convolved.update(node.inputs)

    @on("lookup", "resample2d", "max_pool2d", "quantized_conv")
    def rewrite(b: Rewriter, node: Node) -> Replacement:
        x = node.inputs[0]
        if node.op == "quantized_conv":
            # A loader holds each weight once, and ARM's kernels have other needs.
            is_tuned = not target.loader and not target.signed_activations
            return reshape_filter(b, node, is_channels_last=node.output in follows) if is_tuned else None
        if node.op == "max_pool2d":
            is_signal = _pools_bytes(node) and x.shape[2] == node.output.shape[2] == 1 and made_by(b, x, "reshape")
            return _pool_signal(b, node) if is_signal else None
        if node.output not in turned or x.data_type not in BYTES:
            return None
        if node.op == "lookup":
            return _first(b, b.lookup(_last(b, x), node.inputs[1]))
        factors = list(map(whole_factor, x.shape, node.output.shape))
        if (
            node.options["mode"] == "linear"
            or factors[:2] != [1, 1]
            or not all(factors)
            or node.output not in convolved
        ):
            return None
        return _first(b, repeated_pixels(b, _last(b, x), factors[2:]))

    return sweep(graph, rewrite)


def _last(b: Rewriter, x: Value) -> Value:
    return b.transpose(x, permutation=[0, *range(2, len(x.shape)), 1])


def _first(b: Rewriter, x: Value) -> Value:
    return transposed(b, x, [0, len(x.shape) - 1, *range(1, len(x.shape) - 1)])


def _pools_bytes(node: Node) -> bool:
    return node.op == "max_pool2d" and node.output.data_type in BYTES and node.options["layout"] == "nchw"


def _pool_signal(b: Rewriter, node: Node) -> Value:
    """Reshape a signal to one row, and back, while its channels are last."""
    batch, channels, _, length = node.inputs[0].shape
    row = b.shaped(_last(b, b.shaped(node.inputs[0], [batch, channels, length])), [batch, 1, length, channels])
    (pooled,) = b.repeat(node, input=row, layout="nhwc")
    return b.shaped(_first(b, b.shaped(pooled, [batch, pooled.shape[2], channels])), node.output.shape)
