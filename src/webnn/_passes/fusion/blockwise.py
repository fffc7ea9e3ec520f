"""Quantized weights: products and lookups that read them without expanding them.

`_blockwise_matmul` and `_blockwise_gather` take a matrix as unsigned bytes of [rows, blocks, bytes in a block], with a
scale and a zero point for each block. With 4 bits, two share a byte, and each row of zero points starts on a new one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.data_types import BITS, Array, unpack
from ..._graph.nodes import Node, Value
from ..driver import Replacement, Rewriter, Rule, on
from ..matching import made_by
from .products import as_product

_BLOCK_SIZES = (256, 128, 64, 32, 16)


def blockwise_rules(*, reduced: bool) -> list[Rule]:
    """With `reduced`, the kernel may round its input to 8 bits, a block at a time."""
    known: dict[tuple[Value, bool], Any] = {}

    def matrix(b: Rewriter, value: Value, transposed: bool) -> tuple[dict[str, Value], dict[str, Any]] | None:
        if (value, transposed) not in known:
            known[value, transposed] = _in_blocks(b, value, transposed)
        return known[value, transposed]  # type: ignore[no-any-return]

    @on("matmul", "gemm")
    def fuse_blockwise_matmul(b: Rewriter, node: Node) -> Replacement:
        product = as_product(b, node)
        source = product and _source(b, product.weight)
        # In full precision, the 8-bit kernel takes ten times as long as float32 does.
        if not product or not source or (BITS[source[0].inputs[0].data_type] == 8 and not reduced):
            return None
        if not (found := matrix(b, product.weight, not product.is_transposed)):
            return None
        output = Value((*product.input.shape[:-1], node.output.shape[-1]), "float32")
        operands, options = {"input": product.input, **found[0]}, {**found[1], "reduced": reduced}
        return product.finished(b, b.fused("_blockwise_matmul", operands, options, output)[0])

    @on("gather")
    def fuse_blockwise_gather(b: Rewriter, node: Node) -> Replacement:
        table, indices = node.inputs
        if node.options["axis"] or len(table.shape) != 2 or table.data_type != "float32" or not _source(b, table):
            return None
        if not (found := matrix(b, table, False)):
            return None
        rows: Any = table.shape[0]
        chosen = b.clamp(b.cast(indices, "int64"), min_value=-rows, max_value=rows - 1)
        return b.fused("_blockwise_gather", {"indices": chosen, **found[0]}, found[1], node.output)

    return [fuse_blockwise_matmul, fuse_blockwise_gather]


def _source(b: Rewriter, value: Value) -> tuple[Node, list[Node]] | None:
    """The `dequantize_linear` of constants that a value is, and the moves that follow it."""
    moves: list[Node] = []
    while node := made_by(b, value, "reshape", "transpose", "slice"):
        moves.insert(0, node)
        value = node.inputs[0]
    node = made_by(b, value, "dequantize_linear")
    if not node or BITS[node.inputs[0].data_type] > 8 or any(b.data(x) is None for x in node.inputs):
        return None
    return None if any(any(move.dynamic_sizes()) for move in moves) else (node, moves)


def _in_blocks(b: Rewriter, value: Value, transposed: bool) -> tuple[dict[str, Value], dict[str, Any]] | None:
    """The operands and options for a matrix whose blocks run along its rows, or with `transposed` its columns."""
    source = _source(b, value)
    assert source
    node, moves = source
    shape: Any = value.shape[::-1] if transposed else value.shape
    (rows, length), data_type = shape, node.inputs[0].data_type
    inputs: Any = node.inputs
    stored, scales, zeros = (b.constants[x] for x in inputs)
    whole, coarse = (x.shape for x in inputs[:2])
    bits, signed = BITS[data_type], not data_type.startswith("u")
    zeros = (unpack(zeros, coarse, data_type).astype(np.int16) + (signed << bits - 1)).astype(np.uint8)

    flipped = bool(moves) and moves[-1].op == "transpose" and moves[-1].options["permutation"] == (1, 0)
    in_order = flipped == transposed and all(move.op == "reshape" for move in moves[: len(moves) - flipped])
    size = whole[-1] // coarse[-1] if whole else 0
    if in_order and whole[:-1] == coarse[:-1] and size in _BLOCK_SIZES and length % size == 0:
        data: Array = stored.reshape(-1).view(np.uint8)  # The usual case, which copies nothing unless it is signed.
    else:
        numbers = unpack(stored, whole, data_type).view(np.uint8)
        numbers, scales, zeros = (_moved(x, whole, moves, transposed) for x in (numbers, scales, zeros))
        size = next((n for n in _BLOCK_SIZES if length % n == 0 and _is_even(scales, n) and _is_even(zeros, n)), 0)
        if not size:
            return None
        data, scales, zeros = _packed(numbers, bits), scales[:, ::size], zeros[:, ::size]
    if signed:
        data = data ^ np.uint8(0x88 if bits == 4 else 0x80)
    data, scales, zeros = data.reshape(rows, length // size, -1), scales.reshape(rows, -1), zeros.reshape(rows, -1)
    arrays, middle = {"weight": data, "scale": scales}, 1 << bits - 1
    if not ((mirrored := zeros == middle - 1) | (zeros == middle)).all():
        arrays["zero_point"] = _packed(zeros, bits)
    elif mirrored.any():  # The kernel is a tenth quicker without zero points, and (q - 7) * s is (~q - 8) * -s.
        arrays = {"weight": data ^ (mirrored * np.uint8(255))[..., None], "scale": np.where(mirrored, -scales, scales)}
    return {name: b.array(x) for name, x in arrays.items()}, {"bits": bits, "block_size": size}


def _moved(array: Array, whole: tuple[int, ...], moves: list[Node], transposed: bool) -> Array:
    """One element for each of the weight's, where the moves put it."""
    for axis, size in enumerate(whole):
        array = array if array.shape[axis] in (1, size) else np.repeat(array, size // array.shape[axis], axis)
    array = np.broadcast_to(array, whole)
    for move in moves:
        options = move.options
        if move.op == "slice":
            spans = zip(options["starts"], options["sizes"], options["strides"], strict=True)
            array = array[tuple(slice(start, start + size, step) for start, size, step in spans)]
        else:
            array = (
                array.transpose(options["permutation"])
                if move.op == "transpose"
                else array.reshape(options["new_shape"])
            )
    return array.T if transposed else array


def _is_even(matrix: Array, size: int) -> bool:
    if matrix.strides[1] == 0:
        return True
    return all((rows.reshape(len(rows), -1, size) == rows[:, ::size, None]).all() for rows in (matrix[:1], matrix))


def _packed(rows: Array, bits: int) -> Array:
    if bits == 8:
        return rows
    rows = np.pad(rows & 15, [(0, 0), (0, rows.shape[1] % 2)])
    packed: Array = rows[:, ::2] | rows[:, 1::2] << 4
    return packed
