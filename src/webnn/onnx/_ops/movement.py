"""Converters for operators that make or rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._graph import sizes as symbolic
from ..._graph.conditions import at_most, either, equal
from ..._graph.descriptor import is_static
from ..._graph.sizes import Size, ceil_div, maximum, minimum, product
from ..._operators.recorder import padded, replaced
from .._registry import converts
from .._shape_arithmetic import SMALL
from .._tensor import BOOL, ImportBuilder, Operand, Tensor, Unsupported, axis_of, data_type_of

_MOST_FILLED = 2**20  # A larger ConstantOfShape becomes an `expand`, not a constant.


@converts("Constant")
def _constant(
    b: ImportBuilder,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Operand:
    for plain, dtype in (
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    ):
        if plain is not None:
            return b.known(np.array(plain, dtype))
    if tensor := value or sparse_value:
        return tensor
    raise Unsupported("it has no value")


@converts("Shape")
def _shape(b: ImportBuilder, x: Tensor, *, start: int = 0, end: int | None = None) -> Operand:
    return b.known(np.array(x.shape[start:end], object), TensorProto.INT64)


@converts("Size")
def _size(b: ImportBuilder, x: Tensor) -> Operand:
    return b.known(np.array(product(x.shape), object), TensorProto.INT64)


@converts("ConstantOfShape", note="a shape from shapes and constants")
def _constant_of_shape(b: ImportBuilder, shape: Tensor, *, value: Tensor | None = None) -> Operand:
    sizes, fill = shape.sizes("shape"), value or b.known(np.float32(0))
    if is_static(tuple(sizes)) and fill.data is not None and math.prod(sizes) <= _MOST_FILLED:
        return b.known(np.full(sizes, fill.data.reshape(())), fill.element)
    return b.adopt(b.expand(b.shaped(fill, []), sizes), boolean=fill.element == BOOL)


@converts("Range", note="ends from shapes and constants")
def _range(b: ImportBuilder, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Operand:
    ends = (*start.sizes("start"), *limit.sizes("limit"), *delta.numbers("delta"))
    if any(isinstance(end, float) and not end.is_integer() for end in ends):
        raise Unsupported("it has a dynamic length, and a start or step that is not whole")
    first, last, step = (int(end) if isinstance(end, float) else end for end in ends)
    return b.range(first, last, step, start.data_type)


@converts("EyeLike")
def _eye_like(b: ImportBuilder, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Operand:
    element, (rows, columns) = dtype or x.element, x.shape
    diagonal = b.equal(b.sub(b.coordinates(columns, 1, 2), b.coordinates(rows, 0, 2)), b.size(k, "int64"))
    return b.adopt(b.to(diagonal, data_type_of(element)), boolean=element == BOOL)


@converts("Reshape", note="a shape from shapes and constants")
def _reshape(b: ImportBuilder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Operand:
    sizes = shape.sizes("shape")
    for axis, size in enumerate(sizes if not allowzero else ()):
        if size == 0:
            sizes[axis] = x.shape[axis]
        elif not isinstance(size, int) and axis < x.rank and size != x.shape[axis]:
            complaint = f"the size {size} is 0, which to ONNX means the input's {x.shape[axis]} on axis {axis}"
            b.assume(either(at_most(1, size), equal(x.shape[axis], 0)), complaint)
    if -1 in sizes:
        axis = sizes.index(-1)
        sizes[axis] = product(x.shape) // product(replaced(tuple(sizes), axis))
    return b.shaped(x, sizes)


@converts("Flatten")
def _flatten(b: ImportBuilder, x: Tensor, *, axis: int = 1) -> Operand:
    return b.shaped(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Squeeze", note="constant axes")
def _squeeze(b: ImportBuilder, x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Operand:
    chosen = {axis_of(axis, x.rank) for axis in (axes if given is None else given.numbers("axes"))}
    if not chosen:
        if not all(isinstance(equal(size, 1), bool) for size in x.shape):
            raise Unsupported("it has no axes, so the rank of its result depends on a dynamic size")
        chosen = {axis for axis, size in enumerate(x.shape) if size == 1}
    for axis in chosen:
        b.assume(equal(x.shape[axis], 1), f"axis {axis} has size {x.shape[axis]}, and cannot be squeezed")
    return b.shaped(x, [size for axis, size in enumerate(x.shape) if axis not in chosen])


@converts("Unsqueeze", note="constant axes")
def _unsqueeze(b: ImportBuilder, x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Operand:
    axes = axes if given is None else given.numbers("axes")
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.shaped(x, shape)


@converts("Transpose")
def _transpose(b: ImportBuilder, x: Tensor, *, perm: Sequence[int] | None = None) -> Operand:
    return b.transpose(x, permutation=perm)


@converts("Expand", note="a shape from shapes and constants")
def _expand(b: ImportBuilder, x: Tensor, shape: Tensor) -> Operand:
    sizes = tuple(shape.sizes("shape"))
    rank = max(x.rank, len(sizes))
    pairs = list(zip(padded(x.shape, rank), padded(sizes, rank), strict=True))
    for old, new in pairs:
        b.assume(
            either(equal(old, new), equal(old, 1), equal(new, 1)), f"{list(x.shape)} does not expand to {list(sizes)}"
        )
    return b.expand(x, [symbolic.broadcast(*pair) for pair in pairs])


@converts("Tile", note="repeats from shapes and constants")
def _tile(b: ImportBuilder, x: Tensor, repeats: Tensor) -> Operand:
    return b.tile(x, repeats.sizes("repeats"))


@converts("Concat")
def _concat(b: ImportBuilder, first: Tensor, *others: Tensor, axis: int) -> Operand:
    axis = axis_of(axis, first.rank)
    parts = [x for x in (first, *others) if x.shape[axis] != 0] or [first]
    return parts[0] if len(parts) == 1 else b.concat(parts, axis)


@converts("Split", note="sizes from shapes and constants")
def _split(
    b: ImportBuilder,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[Size] = (),
    num_outputs: int = 0,
    output_count: int,
) -> list[Operand]:
    axis = axis_of(axis, x.rank)
    sizes = split if given is None else given.sizes("split")
    if num_outputs and not sizes:
        most = ceil_div(x.shape[axis], num_outputs)
        sizes = [most] * (num_outputs - 1) + [x.shape[axis] - most * (num_outputs - 1)]
    if x.data is not None and x.data.size <= SMALL and is_static(tuple(sizes)):
        if sizes and symbolic.total(sizes) != x.shape[axis]:
            raise Unsupported(f"its parts do not add up to {x.shape[axis]}")
        cuts = np.cumsum(np.array(sizes))[:-1] if sizes else output_count
        return [b.known(part, x.element) for part in np.split(x.data, cuts, axis)]
    parts = iter(b.split(x, [size for size in sizes if size != 0] or output_count, axis=axis))
    # WebNN has no empty operands, but a later Concat can drop an empty part.
    return [next(parts) if size != 0 else b.empty(x, replaced(x.shape, axis, 0)) for size in sizes] or list(parts)


def _position(index: Size, length: Size, low: int, high: Size) -> Size:
    """Resolve an index of Slice: count it from the end if it is negative, and then clamp it."""
    if isinstance(index, int) and abs(index) >= symbolic.MAX_DIMENSION:  # Models use a huge index for "to the end".
        return high if index > 0 else low
    return minimum(maximum(index + length * minimum(maximum(-index, 0), 1), low), high)


@converts("Slice", note="ends from shapes and constants")
def _slice(
    b: ImportBuilder,
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    given_axes: Tensor | None = None,
    given_steps: Tensor | None = None,
    *,
    starts: Sequence[Size] = (),
    ends: Sequence[Size] = (),
    axes: Sequence[int] = (),
) -> Operand:
    starts, ends = (starts, ends) if first is None or last is None else (first.sizes("start"), last.sizes("end"))
    axes = (axes if given_axes is None else given_axes.numbers("axes")) or range(len(starts))
    steps = [1] * len(starts) if given_steps is None else given_steps.numbers("steps")
    offsets: list[Size] = [0] * x.rank
    spans, strides, backward = list(x.shape), [1] * x.rank, []
    for axis, start, end, step in zip((axis_of(axis, x.rank) for axis in axes), starts, ends, steps, strict=True):
        length = x.shape[axis]
        if step > 0:
            start, end = _position(start, length, 0, length), _position(end, length, 0, length)
        else:  # A negative step takes the same elements from the reversed axis.
            start, end = (
                length - 1 - _position(index, length, low, length - 1) for index, low in ((start, 0), (end, -1))
            )
            backward.append(axis)
        offsets[axis], spans[axis], strides[axis] = (
            start,
            maximum(end - start, 0),
            min(abs(step), symbolic.MAX_DIMENSION),
        )
    if 0 in spans:
        return b.empty(x, tuple(symbolic.ceil_div(n, step) for n, step in zip(spans, strides, strict=True)))
    result = b.reverse(x, axes=backward) if backward else x
    return (
        result if tuple(spans) == x.shape and set(strides) <= {1} else b.slice(result, offsets, spans, strides=strides)
    )


@converts("Pad", note="pads from shapes and constants")
def _pad(
    b: ImportBuilder,
    x: Tensor,
    given: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[Size] = (),
    value: float = 0,
) -> Operand:
    pads = pads if given is None else given.sizes("pads")
    chosen = range(x.rank) if axes is None else [axis_of(axis, x.rank) for axis in axes.numbers("axes")]
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    result: Operand = x
    for axis, front, back in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        before[axis], after[axis] = maximum(front, 0), maximum(back, 0)
        cut = before[axis] - front  # A negative pad removes elements.
        result = b.narrowed(result, axis, cut, x.shape[axis] - cut - (after[axis] - back))
    if mode == "wrap":
        for axis, length in enumerate(result.shape):
            head = [b.narrowed(result, axis, length - before[axis], before[axis])] if before[axis] != 0 else []
            tail = [b.narrowed(result, axis, 0, after[axis])] if after[axis] != 0 else []
            result = b.concat([*head, result, *tail], axis) if head or tail else result
        return result
    if mode != "constant":
        return b.pad(result, before, after, mode="edge" if mode == "edge" else "reflection")
    if fill is None or (fill.known.data is not None and not fill.symbolic):
        return b.pad(result, before, after, value=next(iter(fill.numbers("value") if fill else ()), value))
    inside = b.pad(b.expand(b.known(True), result.shape), before, after)
    return b.where(inside, b.pad(result, before, after), b.shaped(fill, []))


@converts("Trilu", note="k from shapes and constants")
def _trilu(b: ImportBuilder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Operand:
    return b.triangular(x, upper=bool(upper), diagonal=0 if k is None else k.sizes("k")[0])


@converts("DepthToSpace")
def _depth_to_space(b: ImportBuilder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Operand:
    (batch, channels, height, width), block = x.shape, [blocksize, blocksize]
    depth = channels // blocksize**2
    parts, order = ([*block, depth], [0, 3, 4, 1, 5, 2]) if mode == "DCR" else ([depth, *block], [0, 1, 4, 2, 5, 3])
    moved = b.transpose(b.reshape(x, [batch, *parts, height, width]), permutation=order)
    return b.reshape(moved, [batch, depth, height * blocksize, width * blocksize])


@converts("SpaceToDepth")
def _space_to_depth(b: ImportBuilder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Operand:
    batch, channels, height, width = x.shape
    blocks = b.reshape(x, [batch, channels, height // blocksize, blocksize, width // blocksize, blocksize])
    moved = b.transpose(blocks, permutation=[0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return b.reshape(moved, [batch, channels * blocksize**2, height // blocksize, width // blocksize])
