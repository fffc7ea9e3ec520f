"""Finding the bytes that a float tensor was dequantized from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.data_types import Array, DataType, integer_range
from ...._graph.descriptor import is_static
from ...._graph.nodes import Graph, Node, Value
from ...._graph.sizes import product
from ...._operators.composites.requantizing import BYTES
from ...._operators.definition import OPERATORS
from ...._operators.recorder import replaced
from ...driver import Rewriter
from ...encoding import LEAST_SCALE, Encoding
from ...evaluation import constant_data
from ...matching import clamp_bounds, made_by, may_overhang, number
from ...simplification import transposed
from ...target import Target

LONGEST_SUM = 2**31 // 255**2  # This many products of two bytes fit in int32.
MAX_DEPTH = 24  # A search gives up after this many operators.
_GREATEST_SCALE = 2.0**40  # Below this, a long sum of multiples of the product of two scales is finite in float32.


class Quantized(NamedTuple):
    """A tensor of bytes, and what they stand for."""

    data: Value
    encoding: Encoding

    def operands(self, b: Rewriter) -> tuple[Value, Value, Value]:
        return self.data, *self.encoding.operands(b)

    def as_type(self, b: Rewriter, data_type: DataType) -> Quantized:
        return Quantized(flipped(b, self.data, data_type), self.encoding.as_type(data_type))


class Weight(NamedTuple):
    """Constant bytes. The scales and zero points have their rank, and broadcast to them."""

    data: Value
    scales: Array
    zeros: Array

    def transposed(self, b: Rewriter, order: Sequence[int], target: Target) -> Weight:
        if list(order) == sorted(order):
            return self
        stored = None if target.loader else b.data(self.data)  # A loader makes the other forms of a weight itself.
        data = transposed(b, self.data, order) if stored is None else b.array(stored.transpose(order))
        return Weight(data, self.scales.transpose(order), self.zeros.transpose(order))

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """The scales and zero points as scalars or as vectors, if they vary along no other axis."""
        if self.scales.size != self.scales.shape[axis]:
            return None
        shape = (-1,) if self.scales.size > 1 else ()
        return self.scales.reshape(shape), self.zeros.reshape(shape)


def has_quantized_activations(graph: Graph) -> bool:
    sources = (node.inputs[0] for node in graph.nodes if node.op == "dequantize_linear")
    return any(value.data_type in BYTES and value not in graph.constants for value in sources)


def flipped(b: Rewriter, data: Value, data_type: DataType) -> Value:
    """The bytes in this type, shifted by 128 if they have the other."""
    if data.data_type == data_type:
        return data
    flip = made_by(b, data, "flip_sign_bit")
    return flip.inputs[0] if flip else b.flip_sign_bit(data)


def encoding_of(b: Rewriter, node: Node) -> Encoding | None:
    """The encoding of a `quantize_linear` or `dequantize_linear`, if it is one constant for the whole tensor."""
    _, scale, zero = node.inputs
    step, offset = number(b, scale), number(b, zero)
    if step is None or offset is None or scale.data_type != "float32" or zero.data_type not in BYTES:
        return None
    return Encoding(step, int(offset), zero.data_type) if LEAST_SCALE < step < _GREATEST_SCALE else None


def clamped(b: Rewriter, data: Value, encoding: Encoding, low: float, high: float) -> Value:
    if encoding.saturates_within(low, high):
        return data
    return b.clamp(data, min_value=encoding.quantized(low), max_value=encoding.quantized(high))


def selects(node: Node) -> bool:
    """Whether each result is an element of the first operand, so that the node commutes with quantization."""
    options = node.options
    if node.op == "max_pool2d":  # A window that misses the input gives 0.
        sizes = options["window_dimensions"]
        reaches = is_static(sizes) and all(amount < sizes[at // 2] for at, amount in enumerate(options["padding"]))
        return reaches and not may_overhang(node) and (options["dilations"] == (1, 1) or not any(options["padding"]))
    if node.op == "resample2d":
        return bool(options["mode"] == "nearest-neighbor")
    if node.op == "resize":
        return options["mode"] != "linear" and options["fill"] is None
    if node.op == "pad":
        return bool(options["mode"] != "constant")
    if node.op in ("reduce_max", "reduce_min"):
        return True
    return OPERATORS[node.op].moves and node.op != "concat"


class Operands:
    """The searches of one sweep. Each result is remembered, so that the readers of a value share its bytes."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._found: dict[Value, Quantized | None] = {}

    def working_type(self, data_type: DataType) -> DataType:
        """The type to hold activations in. Only on ARM are the kernels as quick on int8 as on uint8."""
        return data_type if self.target.signed_activations and not self.target.loader else "uint8"

    def find(self, b: Rewriter, value: Value, depth: int = 0) -> Quantized | None:
        """Bytes that hold the value exactly. A value of int8 counts as whole numbers, with a scale of 1."""
        if value not in self._found:
            node = b.producer(value)
            results = self._results(b, node, depth + 1) if node and depth < MAX_DEPTH else None
            self._found.update(zip(node.outputs, results, strict=True) if node and results else [(value, None)])
        return self._found[value]

    def _results(self, b: Rewriter, node: Node, depth: int) -> list[Quantized] | None:
        if node.op == "dequantize_linear":
            encoding = encoding_of(b, node)
            return [self.in_working_type(b, Quantized(node.inputs[0], encoding), depth)] if encoding else None
        if node.op == "flip_sign_bit":
            return [Quantized(node.inputs[0], Encoding(1, 128, "uint8"))] if node.output.data_type == "int8" else None
        if node.op == "concat":
            parts = [x for value in node.inputs if (x := self.find(b, value, depth))]
            if len(parts) < len(node.inputs) or len({x.encoding for x in parts}) > 1:
                return None
            return [Quantized(b.concat([x.data for x in parts], node.options["axis"]), parts[0].encoding)]
        if not (selects(node) or node.op in ("relu", "clamp", "pad")) or not (x := self.find(b, node.inputs[0], depth)):
            return None
        if selects(node):
            return [Quantized(result, x.encoding) for result in b.repeat(node, input=x.data)]
        if node.op == "pad":
            if not x.encoding.holds(fill := node.options["value"]):
                return None
            return [Quantized(b.repeat(node, input=x.data, value=x.encoding.quantized(fill))[0], x.encoding)]
        (low, high), (scale, zero, data_type) = clamp_bounds(node), x.encoding
        least, most = ((end - zero) * scale for end in integer_range(data_type))
        if (low <= least or x.encoding.holds(low)) and (high >= most or x.encoding.holds(high)):
            return [Quantized(clamped(b, x.data, x.encoding, low, high), x.encoding)]
        return None

    def in_working_type(self, b: Rewriter, x: Quantized, depth: int = 0) -> Quantized:
        if x.data.data_type == self.working_type(x.data.data_type):
            return x
        unsigned = self.find(b, x.data, depth)
        return Quantized(unsigned.data, x.encoding.as_type("uint8")) if unsigned else x.as_type(b, "uint8")

    def weight(self, b: Rewriter, value: Value, depth: int = 0) -> Weight | None:
        """Match dequantized constant bytes, through any transposes, and reshapes that keep the axis of the scales."""
        node = made_by(b, value, "dequantize_linear", "reshape", "transpose")
        if not node or depth > MAX_DEPTH or value.data_type != "float32" or not is_static(value.shape):
            return None
        if node.op == "dequantize_linear":
            return self._dequantized(b, node)
        if not (inner := self.weight(b, node.inputs[0], depth + 1)):
            return None
        if node.op == "transpose":
            return inner.transposed(b, node.options["permutation"], self.target)
        shape: Any = (1,) * len(value.shape)
        if inner.scales.size > 1:
            old: Any = inner.data.shape
            axis = int(np.argmax(inner.scales.shape))
            wanted = inner.scales.size, product(old[:axis])
            places = [(size, product(value.shape[:at])) for at, size in enumerate(value.shape)]
            if wanted not in places or inner.scales.size != old[axis]:
                return None
            shape = replaced(shape, places.index(wanted), old[axis])
        return Weight(b.shaped(inner.data, value.shape), inner.scales.reshape(shape), inner.zeros.reshape(shape))

    def _dequantized(self, b: Rewriter, node: Node) -> Weight | None:
        data, (scales, zeros) = node.inputs[0], (constant_data(b, x) for x in node.inputs[1:])
        if data.data_type not in BYTES or scales is None or zeros is None:
            return None
        # Applied after the sum, an infinite scale would give an infinity where there is a NaN.
        fits = all(blocks in (1, size) for blocks, size in zip(scales.shape, data.shape, strict=True))
        if not fits or sum(blocks > 1 for blocks in scales.shape) > 1 or not (abs(scales) < _GREATEST_SCALE).all():
            return None
        if b.data(data) is None:
            if self.target.loader or (numbers := constant_data(b, data)) is None:
                return None
            data = b.array(numbers)
        return Weight(data, scales, zeros)


def whole_bias(b: Rewriter, bias: Value, steps: Array, may_round: bool) -> Array | None:
    """A bias as whole multiples of the steps of the sums that it is added to. They may not fit in int32."""
    node = made_by(b, bias, "dequantize_linear")
    parts = [x for value in (node.inputs if node else [bias]) if (x := constant_data(b, value)) is not None]
    if len(parts) != (3 if node else 1) or not (steps > 0).all():
        return None
    if node:
        numbers, scales, zeros = (x.reshape(-1).astype(np.float64) for x in parts)
        if scales.size not in (1, numbers.size):
            return None
        is_whole = np.allclose(scales, steps, rtol=2e-7, atol=0)
        multiples = numbers - zeros if is_whole else (numbers - zeros) * scales / steps
    else:
        multiples = parts[0].reshape(-1).astype(np.float64) / steps
    whole: Array = np.rint(multiples)
    is_close = may_round or np.allclose(multiples, whole, rtol=2e-7, atol=0)
    return whole if is_close and np.isfinite(whole).all() else None


def room_for_bias(length: int) -> int:
    """The greatest bias that int32 holds beside any sum of this many products."""
    return 2**31 - 1 - length * 255**2
