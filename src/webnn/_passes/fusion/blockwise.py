"""Finding products and lookups that can read a quantized weight without expanding it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..._graph.blocks import BLOCK_SIZES
from ..._graph.data_types import BITS, Array, DataType, pack, unpack
from ..._graph.nodes import Node, Value
from ..._kernels import KERNELS
from ..driver import Replacement, Rewriter, Rule, on
from ..matching import made_by
from ..target import Target
from .products import as_product


def blockwise_rules(target: Target) -> tuple[Rule, Rule]:
    """The rules for a product and for a lookup. They share the weights that they convert, so tied ones stay tied."""
    in_blocks = functools.cache(_in_blocks)

    @on("matmul", "gemm")
    def fuse_blockwise_matmul(b: Rewriter, node: Node) -> Replacement:
        product = as_product(b, node)
        source = product and _source(b, product.weight)
        # In full precision, 8-bit weights are quicker expanded once than read in blocks at every run.
        if not product or not source or (BITS[source[0].inputs[0].data_type] == 8 and not target.reduced):
            return None
        if not (operands := in_blocks(b, product.weight, not product.is_transposed)):
            return None
        return product.finished(b, b.blockwise_matmul(product.input, **operands, reduced=target.reduced))

    @on("gather")
    def fuse_blockwise_gather(b: Rewriter, node: Node) -> Replacement:
        table, indices = node.inputs
        if node.options["axis"] or len(table.shape) != 2 or table.data_type != "float32" or not _source(b, table):
            return None
        operands = in_blocks(b, table, False)
        return b.blockwise_gather(indices, **operands) if operands else None

    return fuse_blockwise_matmul, fuse_blockwise_gather


def _source(b: Rewriter, value: Value) -> tuple[Node, list[Node]] | None:
    """Match a `dequantize_linear` of constants, followed by any reshapes, transposes and slices."""
    moves: list[Node] = []
    while node := made_by(b, value, "reshape", "transpose", "slice"):
        moves.insert(0, node)
        value = node.inputs[0]
    node = made_by(b, value, "dequantize_linear")
    if not node or BITS[node.inputs[0].data_type] > 8 or any(b.data(x) is None for x in node.inputs):
        return None
    return None if any(any(move.dynamic_sizes()) for move in moves) else (node, moves)


def _in_blocks(b: Rewriter, value: Value, transposed: bool) -> dict[str, Value] | None:
    """The blockwise operands for a matrix whose blocks run along its rows, or with `transposed` its columns."""
    source = _source(b, value)
    assert source
    node, moves = source
    shape: Any = value.shape[::-1] if transposed else value.shape
    (rows, length), data_type = shape, node.inputs[0].data_type
    inputs: Any = node.inputs
    stored, scales, zeros = (b.constants[x] for x in inputs)
    whole, coarse = (x.shape for x in inputs[:2])
    bits, signed = BITS[data_type], not data_type.startswith("u")
    middle = 2 ** (bits - 1)
    unsigned: DataType = "uint4" if bits == 4 else "uint8"
    # Kernels take unsigned numbers, so signed ones and their zero points are both shifted.
    zeros = (unpack(zeros, coarse, data_type).astype(np.int16) + (middle if signed else 0)).astype(np.uint8)

    # The stored order will do if the moves are reshapes, and then a transpose exactly if the caller asks for one.
    flipped = bool(moves) and moves[-1].op == "transpose" and moves[-1].options["permutation"] == (1, 0)
    in_order = flipped == transposed and all(move.op == "reshape" for move in moves[: len(moves) - flipped])
    size = whole[-1] // coarse[-1] if whole else 0
    if in_order and whole[:-1] == coarse[:-1] and size in BLOCK_SIZES and length % size == 0:
        data: Array = stored.reshape(-1).view(np.uint8)  # The usual case, which copies nothing unless it is signed.
    else:
        numbers = unpack(stored, whole, data_type).view(np.uint8)
        numbers, scales, zeros = (_moved(x, whole, moves, transposed) for x in (numbers, scales, zeros))
        fitting = (n for n in BLOCK_SIZES[::-1] if length % n == 0 and _is_uniform(scales, n) and _is_uniform(zeros, n))
        size = next(fitting, 0)
        if not size:
            return None
        data, scales, zeros = pack(numbers, unsigned), scales[:, ::size], zeros[:, ::size]
    if signed:
        data = data ^ np.uint8(0x88 if bits == 4 else 0x80)
    per_block = rows, length // size, 1
    data, scales, zeros = data.reshape(*per_block[:2], -1), scales.reshape(per_block), zeros.reshape(per_block)
    operands = {}
    if not ((mirrored := zeros == middle - 1) | (zeros == middle)).all():
        operands["zero_point"] = b.constant(pack(np.ascontiguousarray(zeros), unsigned), per_block, unsigned)
    elif mirrored.any():  # Kernels are a tenth quicker without zero points, and (q - 7) * s is (~q - 8) * -s.
        data, scales = data ^ (mirrored * np.uint8(255)), np.where(mirrored, -scales, scales)
    stored = np.ascontiguousarray(data).reshape(-1 if bits == 4 else data.shape)
    return {"weight": b.constant(stored, (*per_block[:2], size), unsigned), "scale": b.array(scales), **operands}


def _moved(array: Array, whole: tuple[int, ...], moves: list[Node], transposed: bool) -> Array:
    """Repeat an array to the weight's `whole` shape, and apply the moves to it."""
    for axis, size in enumerate(whole):
        array = array if array.shape[axis] in (1, size) else np.repeat(array, size // array.shape[axis], axis)
    array = np.broadcast_to(array, whole)
    for move in moves:
        array = KERNELS[move.op].function(array, **move.options)  # Unlike `KernelCall`, this gives a view.
    return array.T if transposed else array


def _is_uniform(matrix: Array, size: int) -> bool:
    """Whether each block of this size along a row holds one value. The first row is tried first, for speed."""
    if matrix.strides[1] == 0:
        return True
    return all((rows.reshape(len(rows), -1, size) == rows[:, ::size, None]).all() for rows in (matrix[:1], matrix))
