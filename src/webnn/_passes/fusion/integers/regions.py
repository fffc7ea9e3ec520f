"""Computing the result of `quantize_linear` from bytes, by following its input back to the operator that makes it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

from ...._graph.nodes import Node, Value
from ...driver import Replacement, Rewriter, Rule, on
from ...encoding import Encoding
from ...matching import clamp_bounds, made_by
from . import arithmetic, convolution, products, resampling
from .operands import MAX_DEPTH, Operands, clamped, encoding_of, flipped, selects
from .tables import Chain

_Compute = Callable[[Rewriter, Node, Operands, Encoding], Value | None]
_COMPUTED: dict[str, _Compute] = {
    **dict.fromkeys(("conv2d", "conv3d"), convolution.convolve),
    "conv_transpose2d": convolution.convolve_transposed,
    "average_pool2d": resampling.average_pool,
    "resample2d": resampling.upsample,
    "reduce_mean": resampling.mean,
    **dict.fromkeys(("matmul", "gemm"), products.multiply),
    **dict.fromkeys(("add", "sub", "mul", "div"), arithmetic.binary),
    **dict.fromkeys(("linear", "hard_sigmoid", "sigmoid", "leaky_relu", "prelu"), arithmetic.activation),
}


def compute_on_bytes(operands: Operands, chains: Mapping[Value, Chain]) -> Rule:
    @on("quantize_linear")
    def requantize(b: Rewriter, node: Node) -> Replacement:
        if not (wanted := encoding_of(b, node)):
            return None
        encoding = wanted.as_type(operands.working_type(wanted.data_type))
        if chain := chains.get(node.output):
            result: Value | None = chain.looked_up(b, operands, encoding)
        else:
            result = _Search(b, operands, node).encoded(node.inputs[0], encoding)
        return flipped(b, result, wanted.data_type) if result else _without_clamp(b, node, wanted)

    return requantize


class _Search:
    """The search back from one `quantize_linear`, the root."""

    def __init__(self, b: Rewriter, operands: Operands, root: Node) -> None:
        self._b, self._operands, self._root = b, operands, root
        self._has_compared = False  # Whether the search has passed a clamp or an extreme.

    def encoded(self, value: Value, encoding: Encoding, depth: int = 0) -> Value | None:
        """The value in this encoding, if it can be computed without floats."""
        b = self._b
        if x := self._operands.find(b, value):
            return arithmetic.affine(b, x, 1, 0, encoding)
        node = b.producer(value)
        if not node or len(node.outputs) > 1 or b.readers(value) > 1 or depth > MAX_DEPTH:
            return None
        b.replacing = node  # The new nodes take its label and its accuracy.
        result = _COMPUTED[node.op](b, node, self._operands, encoding) if node.op in _COMPUTED else None
        if not result and node.op in ("add", "mul", "batch_normalization"):
            result = convolution.convolve_and_normalize(b, node, self._operands, encoding)
        result = result or self._through(node, encoding, depth + 1)
        b.replacing = self._root
        return result

    def _through(self, node: Node, encoding: Encoding, depth: int) -> Value | None:
        """Quantization is an increasing function, so it can come before these operators."""
        b, inner = self._b, functools.partial(self.encoded, encoding=encoding, depth=depth)
        if node.op in ("concat", "where"):
            sources = node.inputs[1:] if node.op == "where" else node.inputs
            found = [inner(value) for value in sources]
            # The rest are quantized by themselves, which costs no more than doing it afterwards. But the 0 that NaN
            # becomes would not survive a comparison, nor a change to the other type of byte.
            keeps_nan = encoding.data_type == self._root.output.data_type and not self._has_compared
            if not any(found) or not (all(found) or keeps_nan or self._root.accuracy == "relaxed"):
                return None
            b.replacing = self._root
            parts = [
                x or b.quantize_linear(value, *encoding.operands(b, len(value.shape)))
                for x, value in zip(found, sources, strict=True)
            ]
            return b.where(node.inputs[0], *parts) if node.op == "where" else b.concat(parts, node.options["axis"])
        is_padding = node.op == "pad" and not math.isnan(node.options["value"])
        is_clamp = node.op in ("relu", "clamp")
        self._has_compared |= is_clamp or node.op in ("reduce_max", "reduce_min")
        if not (selects(node) or is_padding or is_clamp) or not (data := inner(node.inputs[0])):
            return None
        b.replacing = node
        if is_clamp:
            return clamped(b, data, encoding, *clamp_bounds(node))
        fill = {"value": encoding.quantized(node.options["value"])} if is_padding else {}
        return b.repeat(node, input=data, **fill)[0]


def _without_clamp(b: Rewriter, node: Node, encoding: Encoding) -> Replacement:
    """Drop a `relu` or `clamp` whose work the saturation does."""
    clamp = made_by(b, node.inputs[0], "relu", "clamp")
    if clamp and encoding.saturates_within(*clamp_bounds(clamp)):
        return b.repeat(node, input=clamp.inputs[0])
    return None


@on("dequantize_linear", "flip_sign_bit")
def drop_sign_flips(b: Rewriter, node: Node) -> Replacement:
    """At the edges of a region, a change of the zero point does the work of `flip_sign_bit`."""
    inner = made_by(b, node.inputs[0], "quantize_linear" if node.op == "flip_sign_bit" else "flip_sign_bit")
    if not inner:
        return None
    edge, other = (inner, node.output) if node.op == "flip_sign_bit" else (node, inner.inputs[0])
    if not (encoding := encoding_of(b, edge)):
        return None
    parameters = encoding.as_type(other.data_type).operands(b, len(other.shape))
    if edge is node:
        return b.dequantize_linear(other, *parameters)
    if edge.accuracy != "relaxed":  # NaN is quantized to 0, which stands for another number in the other type.
        return None
    with b.in_place_of(edge):
        return b.quantize_linear(edge.inputs[0], *parameters)
