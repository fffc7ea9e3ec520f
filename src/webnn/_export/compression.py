"""Storing an export's weights in fewer bits. The graph still computes in its own types."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Literal, TypeAlias, cast, get_args

import numpy as np

from .._errors import ValidationError, brief, listed
from .._graph.blocks import Blocks
from .._graph.data_types import FLOATS, Array, DataType, memory_key
from .._graph.nodes import Graph, Node, Value
from .._passes.driver import Replacement, Rewriter, map_operands, sweep
from .._passes.target import Loader
from .._quantization.weights import may_be_learned

WeightsType: TypeAlias = Literal["float16", "int8", "int4"]

_BITS = {"float16": 16, "int8": 8, "int4": 4}
_LEAST_ELEMENTS = 1024  # A smaller weight saves little, and is often one that every result is sensitive to.
_BLOCK_SIZES = {8: 64, 4: 32}
_LEAST_BLOCK = 8  # With fewer elements, a block's scale would take most of what was saved.
_SCALE_ERROR = 2.0**-7  # Over the 8 steps from zero to an extreme, this adds up to a sixteenth of a step.
_LEAST_HALF = 2.0**-10  # If no element is larger, too many would lose digits as subnormal float16 numbers.


def parse_weights_type(value: object) -> WeightsType | None:
    if value is not None and (not isinstance(value, str) or value not in _BITS):
        raise ValidationError(f"weights is {brief(value)}, which is not one of {listed(get_args(WeightsType))}")
    return cast(WeightsType | None, value)


class Compressor:
    """Puts a `cast` or a `dequantize_linear` of a smaller constant in the place of each weight.

    The weights of products, convolutions and lookups can become integers. Other matrices become float16 at the least.
    Vectors, which hold biases and statistics, stay as they are.
    """

    def __init__(self, weights: WeightsType, loader: Loader) -> None:
        self._bits, self._loader = _BITS[weights], loader
        self._done: dict[Hashable, tuple[Array, Blocks | Array | None]] = {}  # The array keeps its key valid.

    def compress_weights(self, graph: Graph) -> Graph:
        axes: dict[Value, int] = {}
        for node in graph.nodes:
            for value, axis in _output_axes(node):
                if value in graph.constants and (node.op != "gather" or may_be_learned(graph.constants[value])):
                    axes.setdefault(value, axis)
        exact = {node.operands["scale"] for node in graph.nodes if node.op.endswith("quantize_linear")}
        not_terms = {value for node in graph.nodes if node.op not in ("add", "sub") for value in node.inputs}
        restored: dict[Value, Value] = {}

        def compress(b: Rewriter, node: Node) -> Replacement:
            for value in node.inputs:
                if value in graph.constants and value not in restored and value not in exact:
                    restored[value] = self._restored(b, value, axes.get(value), is_term=value not in not_terms)
            operands = map_operands(node, lambda value: restored.get(value, value))
            return None if operands == node.operands else b.repeat(node, **operands)

        return sweep(graph, compress)

    def _restored(self, b: Rewriter, value: Value, axis: int | None, *, is_term: bool) -> Value:
        data = b.constants[value]
        if value.data_type not in FLOATS or sum(size > 1 for size in data.shape) < 2 or data.size < _LEAST_ELEMENTS:
            return value
        if axis is None and not is_term and (np.abs(data[data != 0]) < np.finfo(np.float16).tiny).any():
            return value  # It may be a divisor, in which the small elements matter most.
        # With its output axis first, a weight has the same bytes for all its readers, and the layout of `gemm`.
        order = sorted(range(data.ndim), key=lambda other: other != axis)
        if (key := (memory_key(data), axis)) not in self._done:
            bits_now = 8 * self._loader.stored_bytes(data) / data.size
            self._done[key] = data, self._compressed(data.transpose(order), bits_now, is_weight=axis is not None)
        if (smaller := self._done[key][1]) is None:
            return value
        floats = (
            _dequantized(b, smaller, value.data_type)
            if isinstance(smaller, Blocks)
            else b.cast(b.array(smaller), "float32")
        )
        return b.permuted(b.shaped(floats, [data.shape[other] for other in order]), np.argsort(order).tolist())

    def _compressed(self, data: Array, bits_now: float, *, is_weight: bool) -> Blocks | Array | None:
        top = max(-data.min(), data.max())
        if is_weight and self._bits < 16 and bits_now >= 16 and np.isfinite(top):
            matrix = data.reshape(len(data), -1)
            length, most = matrix.shape[1], _BLOCK_SIZES[self._bits]
            sizes = (size for size in range(most, _LEAST_BLOCK - 1, -1) if length % size == 0)
            if (size := next(sizes, length)) >= _LEAST_BLOCK:
                blocks = Blocks.of(matrix, self._bits, size)
                return _with_half_scales(blocks) if self._bits == 4 else blocks
        if bits_now <= 16:
            return None
        with np.errstate(over="ignore"):
            halves = data.astype(np.float16, order="C")
        # Whole numbers may be indices or coordinates, which must stay exact.
        may_round = _LEAST_HALF <= top <= np.finfo(np.float16).max and not np.array_equal(data, np.rint(data))
        return halves if may_round or np.array_equal(halves, data) else None


def _dequantized(b: Rewriter, blocks: Blocks, data_type: DataType) -> Value:
    numbers = b.constant(blocks.numbers, blocks.shape, blocks.data_type)
    zeros = b.constant(blocks.zeros, blocks.scales.shape, blocks.data_type)
    return b.dequantize_linear(numbers, b.to(b.array(blocks.scales), data_type), zeros)


def _with_half_scales(blocks: Blocks) -> Blocks:
    """Store the scales in float16, unless that changes one by much. In float32 they are a fifth of a 4-bit weight."""
    with np.errstate(over="ignore"):
        halves = np.maximum(blocks.scales.astype(np.float16), np.finfo(np.float16).smallest_subnormal)
    is_zero = blocks.scales == np.finfo(blocks.scales.dtype).tiny  # A block of zeros has any scale.
    is_close = np.all(is_zero | (np.abs(halves - blocks.scales) <= _SCALE_ERROR * blocks.scales))
    return dataclasses.replace(blocks, scales=halves) if is_close else blocks


def _output_axes(node: Node) -> Iterator[tuple[Value, int]]:
    """The operands that may be weights, each with the axis along which its outputs lie."""
    operands, options = node.operands, node.options
    match node.op:
        case "matmul":
            yield operands["b"], len(operands["b"].shape) - 1
            yield operands["a"], len(operands["a"].shape) - 2
        case "gemm":
            yield operands["b"], int(not options["b_transpose"])
            yield operands["a"], int(options["a_transpose"])
        case "fully_connected":
            yield operands["weight"], 0
        case "conv2d" | "conv_transpose2d":
            yield operands["filter"], options["filter_layout"].index("o")
        case "gather":
            yield operands["input"], options["axis"]
        case "gru" | "gru_cell" | "lstm" | "lstm_cell":
            yield from ((operands[name], len(operands[name].shape) - 2) for name in ("weight", "recurrent_weight"))
