"""Quantizing only the weights, in blocks. It needs no data."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import ValidationError, brief, subject
from .._graph.blocks import BLOCK_SIZES, Blocks
from .._graph.data_types import FLOATS, Array, memory_key
from .._graph.nodes import Graph, Node, Value
from .._operators.builder import Builder
from .._operators.quantization import dequantized
from .._runtime.weights import assign, assign_from, contents_of
from ..nn import Embedding, Linear, Module, Parameter
from ..nn._module import named_members
from ..nn._parameter import Buffer

LEAST_ELEMENTS = 4096  # A smaller weight saves little memory, and is often one that every result is sensitive to.


class _BlockQuantizer:
    def __init__(self, bits: object, block_size: object) -> None:
        for name, value, choices in (("bits", bits, (4, 8)), ("block_size", block_size, BLOCK_SIZES)):
            if not isinstance(value, int | np.integer) or value not in choices:
                raise ValidationError(f"quantize: {name} is {brief(value)}, which is not one of {list(choices)}")
        sizes: Any = bits, block_size
        self._bits, self._size = map(int, sizes)
        self._done: dict[tuple[Any, ...], Blocks] = {}  # Keyed by memory, so that tied weights stay tied.

    def __call__(self, what: str, matrix: Array) -> Blocks | None:
        if matrix.dtype.name not in FLOATS or matrix.size < LEAST_ELEMENTS or matrix.shape[1] % self._size:
            return None
        key = memory_key(matrix)
        if key not in self._done:
            if not np.isfinite([matrix.min(), matrix.max()]).all():
                raise ValidationError(f"quantize: {what} holds a NaN or an infinity")
            self._done[key] = Blocks.of(matrix, self._bits, self._size)
        return self._done[key]

    def finish(self) -> None:
        if not self._done:
            raise ValidationError(
                f"quantize: there is no matrix or embedding of floats with {LEAST_ELEMENTS} elements or more, whose "
                f"number of inputs block_size={self._size} divides, and that is not quantized already"
            )


def quantized_module(module: Module, bits: int, block_size: int) -> Module:
    quantizer, copies = _BlockQuantizer(bits, block_size), dict[int, Any]()
    for _, parameter in module.named_parameters():
        copies[id(parameter)] = twin = (Buffer if isinstance(parameter, Buffer) else Parameter)(
            parameter.shape, parameter.data_type
        )
        assign_from(twin, parameter)
    for name, member in named_members("", module):
        if isinstance(member, Linear | Embedding):
            contents = contents_of("quantize", member.weight)
            if not contents.blocks and (blocks := quantizer(f"the weight of {name[1:]!r}", contents.stored)):
                assign(copies[id(member.weight)], blocks)
    quantizer.finish()
    return copy.deepcopy(module, copies)


def quantized_graph(graph: Graph, bits: int, block_size: int) -> Graph:
    quantizer, b = _BlockQuantizer(bits, block_size), Builder[Value]()
    b.constants.update(graph.constants)
    producers = {node.output: node for node in graph.nodes}
    for node in graph.nodes:
        for name, by_columns in _weights(node):
            value = weight = node.operands[name]
            is_transposed, inner = False, producers.get(value)
            if inner and inner.op == "transpose" and inner.options["permutation"] == (1, 0):
                is_transposed, value = True, inner.inputs[0]
            if value not in graph.constants or len(value.shape) != 2:
                continue
            if node.op == "gather" and not may_be_learned(graph.constants[value]):
                continue
            matrix = graph.constants[value].T if by_columns != is_transposed else graph.constants[value]
            if blocks := quantizer(f"the weight of {subject(node.op, node.label)}", matrix):
                rows = dequantized(b, blocks)
                weight = b.transpose(rows) if by_columns else rows
            node = node.reading({**node.operands, name: weight})
        b.record(node)
    quantizer.finish()
    return b.finish(graph.inputs, graph.outputs)


def may_be_learned(table: Array) -> bool:
    """Whether a table may be an embedding, rather than a mask or sinusoids, whose first row is ones and zeros."""
    if table.dtype.name not in FLOATS:
        return False
    top = max(-table.min(), table.max())
    return bool(top < np.finfo(np.float16).max and not (0.99 < top <= 1 and np.isin(table[0], (0, 1)).all()))


def _weights(node: Node) -> Iterator[tuple[str, bool]]:
    """The operand that may be a weight, and whether its inputs run down its columns."""
    if node.op in ("matmul", "gemm"):
        yield "b", not node.options.get("b_transpose")
    elif node.op == "gather" and node.options["axis"] == 0:
        yield "input", False
