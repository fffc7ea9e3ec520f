"""Barriers against the fusions that Chromium gets wrong.

Chiefly, it replaces `dequantize_linear`, an operator and `quantize_linear` by an integer kernel, and checks too little
of what that kernel assumes. It also moves transposes across them, which can crash the tab. So every `quantize_linear`
gets an `identity` before it, unless its pattern is one that is known to be right.
"""

from __future__ import annotations

import numpy as np

from ..._graph.nodes import Graph, Node, Value
from ..._passes.driver import Replacement, Rewriter, first_of, map_operands, on, sweep
from ..._passes.legalization.operators import legalize_operators
from ..._passes.matching import made_by
from ..._passes.ranges import Ranges
from ..._passes.target import Target
from .convolution import native_filter_layout
from .pooling import is_padded
from .quantization import Encoding, encoding
from .special_values import is_finite

# The integer kernels of these operators copy bytes, so they are right if all of their tensors have one encoding.
_COPYING = frozenset("clamp concat gather max max_pool2d min pad reduce_max reduce_min reshape slice transpose".split())
# The integer kernels of these operators convert between encodings.
_CONVERTING = frozenset("add sub mul sigmoid tanh elu average_pool2d".split())
_SCALE_RATIOS = 2.0**-24, 128  # The range of the factor from a sum of products to the result, with a margin.


def separate_wrong_fusions(graph: Graph, target: Target) -> Graph:
    outputs = set(graph.outputs.values())

    @on("dequantize_linear")
    def before_float16_output(b: Rewriter, node: Node) -> Replacement:
        """Chromium lets other nodes read such an output before it has converted it from float32."""
        if node.output not in outputs or node.output.data_type != "float16":
            return None
        return b.mul(b.repeat(node)[0], b.like(1, node.output))

    @on("relu", "clamp")
    def after_an_output(b: Rewriter, node: Node) -> Replacement:
        """Chromium fuses an activation into a convolution whose own result is an output, and then crashes the tab."""
        return b.repeat(node, input=b.identity(node.inputs[0])) if node.inputs[0] in outputs else None

    rewritten = sweep(graph, first_of(_before_quantization, _before_comparison, before_float16_output, after_an_output))
    rewritten = sweep(rewritten, _after_dequantization)
    return graph if rewritten is graph else legalize_operators(rewritten, target, Ranges())


@on("equal", "not_equal", "greater", "greater_or_equal", "lesser", "lesser_or_equal")
def _before_comparison(b: Rewriter, node: Node) -> Replacement:
    """Chromium compares two dequantized operands as bytes, with a kernel that aborts for a scale of 1 or more."""
    if not all(made_by(b, x, "dequantize_linear") for x in node.inputs):
        return None
    return b.repeat(node, a=b.identity(node.inputs[0]))


def _after_dequantization(b: Rewriter, node: Node) -> Replacement:
    """Chromium defers a `dequantize_linear`, and then fails to build if a reader transposes it or takes it for float16.

    It sees through `identity` here, so the barrier is a product.
    """
    if node.op in ("add", "gather", "matmul", "mul"):
        return None
    exposed = {
        x
        for x in node.inputs
        if (axes := _deferred_axes(b, x)) is not None
        and (x.data_type == "float16" or (axes and not _keeps_the_axis(b, node, x)))
    }
    if not exposed:
        return None
    return b.repeat(node, **map_operands(node, lambda x: b.mul(x, b.like(1, x)) if x in exposed else x))


def _deferred_axes(b: Rewriter, value: Value) -> list[int] | None:
    """The axis, if any, along which the scales of a deferred `dequantize_linear` lie. None for any other value."""
    node = made_by(b, value, "dequantize_linear")
    if node is None or not all(x in b.constants for x in node.inputs[1:]):
        return None
    axes = [axis for axis, size in enumerate(node.operands["scale"].shape) if size != 1]
    return axes if len(axes) <= 1 else None


def _keeps_the_axis(b: Rewriter, node: Node, x: Value) -> bool:
    """Whether Chromium is known to give this operand to a kernel with its scaled axis in the same place."""
    if node.op not in ("conv2d", "gemm") or x is node.inputs[0]:
        return False
    return x is not node.inputs[1] or _deferred_axes(b, x) == [_output_axis(node)] == [_native_output_axis(node)]


@on("quantize_linear")
def _before_quantization(b: Rewriter, node: Node) -> Replacement:
    x, result = node.inputs[0], encoding(node, b.constants)
    if result and _fuses_rightly(b, x, result):
        return None
    if result and node.accuracy != "relaxed" and not is_finite(b, x):  # Chromium saturates NaN, which must become 0.
        return b.repeat(node, input=b.where(b.not_equal(x, x), b.like(-result.zero_point * result.scale, x), x))
    return b.repeat(node, input=b.identity(x)) if b.producer(x) else None


def _fuses_rightly(b: Rewriter, x: Value, result: Encoding) -> bool:
    node = b.producer(x)
    if node is None or b.readers(x) != 1 or x.data_type != "float32":
        return False
    if node.op in ("relu", "clamp") and (inner := made_by(b, node.inputs[0], "conv2d")):
        return _fuses_rightly(b, inner.output, result)
    if node.op in ("conv2d", "gemm"):
        return _is_integer_product(b, node, result)
    data = [value for value in node.inputs if value is not node.operands.get("indices")]
    sources = [_source(b, value) for value in data]
    if node.op == "max_pool2d" and is_padded(node):  # Chromium pads bytes with the zero point.
        return False
    if node.op in _COPYING:
        return all(source == result for source in sources)
    return node.op in _CONVERTING and all(source and source.data_type == result.data_type for source in sources)


def _source(b: Rewriter, value: Value) -> Encoding | None:
    return encoding(made_by(b, value, "dequantize_linear"), b.constants)


def _is_integer_product(b: Rewriter, node: Node, result: Encoding) -> bool:
    """Whether a convolution or a `gemm` has the form that the integer kernels take for granted."""
    source, parts = _source(b, node.inputs[0]), [made_by(b, x, "dequantize_linear") for x in node.inputs[1:]]
    constant = [x for x in parts if x and all(value in b.constants for value in x.inputs)]
    if source is None or source.data_type != result.data_type or len(constant) < len(parts):
        return False
    weight, *biases = constant
    scale, zero_point = (b.constants[value] for value in weight.inputs[1:])
    if weight.inputs[0].data_type != result.data_type or (result.data_type == "int8" and zero_point.any()):
        return False
    channels = weight.output.shape[_output_axis(node)]
    is_per_channel = scale.size == channels and _keeps_the_axis(b, node, weight.output)
    if scale.size > 1 and not (result.data_type == "int8" and is_per_channel):
        return False
    steps = source.scale * scale.ravel().astype(float)
    if not ((_SCALE_RATIOS[0] < steps / result.scale) & (steps / result.scale < _SCALE_RATIOS[1])).all():
        return False
    return all(_adds_to_the_sum(b, bias, steps) and bias.output.shape == (channels,) for bias in biases)


def _output_axis(node: Node) -> int:
    return int(node.options["filter_layout"].index("o") if node.op == "conv2d" else not node.options["b_transpose"])


def _native_output_axis(node: Node) -> int:
    return native_filter_layout(node).index("o") if node.op == "conv2d" else 0


def _adds_to_the_sum(b: Rewriter, bias: Node, steps: np.ndarray) -> bool:
    """The kernels add a bias to the sum of products as it is stored, whatever its scale and zero point."""
    stored, scale, zero_point = (b.constants[value] for value in bias.inputs)
    if stored.dtype != np.int32 or zero_point.any() or scale.size != steps.size:
        return False
    return bool(np.allclose(scale.ravel(), steps, rtol=1e-6, atol=0) and np.abs(stored.astype(float)).max() < 2**30)
