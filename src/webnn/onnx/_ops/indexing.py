"""Converters for gathers and scatters."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from ..._graph.conditions import equal
from ..._graph.data_types import DataType
from ..._graph.sizes import Shape, product
from ..._operators.composites.scatter import Combination
from ..._operators.recorder import replaced
from .._registry import converts
from .._tensor import BOOL, ImportBuilder, Operand, Tensor, axis_of

Reduction: TypeAlias = Literal["none"] | Combination

_SCATTER_NOTE = "[cost of a reduction](onnx.md#operators-that-webnn-lacks)"


@converts("Gather")
def _gather(b: ImportBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Operand:
    return b.gather(x, indices, axis=axis_of(axis, x.rank))


@converts("GatherElements")
def _gather_elements(b: ImportBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Operand:
    axis = axis_of(axis, x.rank)
    source: Operand = x
    for other, size in enumerate(indices.shape):  # ONNX lets the indices cover only a corner of the other axes.
        source = source if other == axis else b.narrowed(source, other, 0, size)
    return b.gather_elements(source, indices, axis=axis)


def _own_coordinates(b: ImportBuilder, shape: Shape, axis: int, data_type: DataType) -> Operand:
    """Each element's position on one axis, with a last axis of size 1 for joining positions into coordinates."""
    return b.expand(b.coordinates(shape[axis], axis, len(shape) + 1, data_type), [*shape, 1])


@converts("GatherND")
def _gather_nd(b: ImportBuilder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Operand:
    batch = [_own_coordinates(b, indices.shape[:-1], axis, indices.data_type) for axis in range(batch_dims)]
    return b.gather_nd(x, b.concat([*batch, indices], indices.rank - 1) if batch else indices)


@converts("ScatterElements", "Scatter", note=_SCATTER_NOTE)
def _scatter_elements(
    b: ImportBuilder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Operand:
    axis = axis_of(axis, x.rank)
    if replaced(x.shape, axis) != replaced(indices.shape, axis):
        columns = [_own_coordinates(b, indices.shape, other, indices.data_type) for other in range(x.rank)]
        columns[axis] = b.reshape(indices, [*indices.shape, 1])
        return _scatter_nd(b, x, b.adopt(b.concat(columns, x.rank)), updates, reduction=reduction)
    if reduction == "none":
        return b.scatter_elements(x, indices, updates, axis=axis)
    return b.scatter_reduce(x, indices, updates, axis=axis, reduction=_combination(x, reduction))


@converts("ScatterND", note=_SCATTER_NOTE)
def _scatter_nd(
    b: ImportBuilder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Operand:
    if reduction == "none":
        return b.scatter_nd(x, indices, updates)
    depth: Any = indices.shape[-1]
    count, rest = product(indices.shape[:-1]), x.shape[depth:]
    expected = (*indices.shape[:-1], *rest)
    for size, wanted in zip(updates.shape, expected, strict=True):
        b.assume(equal(size, wanted), f"updates has shape {list(updates.shape)}, but must have {list(expected)}")
    coordinates = b.shaped(indices, [count, depth])
    places, *columns = (b.positions(b.narrowed(coordinates, 1, axis, 1), x.shape[axis]) for axis in range(depth))
    for size, column in zip(x.shape[1:], columns, strict=False):
        places = b.add(b.mul(places, b.size(size, "int32")), column)
    operands = (
        b.shaped(x, [product(x.shape[:depth]), *rest]),
        b.reshape(places, [count]),
        b.shaped(updates, [count, *rest]),
    )
    return b.shaped(b.scatter_reduce(*operands, reduction=_combination(x, reduction)), x.shape)


def _combination(x: Tensor, reduction: Combination) -> Combination:
    """For bool, a sum means "or"."""
    return "max" if x.element == BOOL and reduction == "add" else reduction


@converts("OneHot", note="a depth from shapes and constants", boolean=2)
def _one_hot(b: ImportBuilder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Operand:
    (count,), axis = depth.sizes("depth"), axis_of(axis, indices.rank + 1)
    count = int(count) if isinstance(count, float) else count
    chosen = b.reshape(b.to(indices, "int64"), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    chosen = b.where(b.lesser(chosen, b.like(0, chosen)), b.add(chosen, b.size(count, "int64")), chosen)
    off, on = b.split(values, 2)
    return b.where(b.equal(chosen, b.coordinates(count, axis, indices.rank + 1)), on, off)
