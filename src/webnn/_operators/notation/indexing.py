"""Subscripts, iteration, and picking elements by index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from ..._errors import ValidationError, brief
from ..._graph.sizes import Shape, bounds
from ..._graph.sizes.public import plain_shape
from .arguments import given_once, parse_axis
from .base import Base
from .shapes import Shapes
from .subscripts import Selection


class Indexing(Shapes):
    __slots__ = ()

    def __getitem__(self, index: object) -> Self:
        chosen, x = Selection(plain_shape(self.shape), index), self
        if chosen.reversed_axes:
            x = x._unary("reverse", axes=chosen.reversed_axes)
        if chosen.needs_slice:
            x = x._unary("slice", chosen.starts, chosen.sizes, strides=chosen.strides)
        if plain_shape(x.shape) != chosen.shape or (x is self and not chosen.arrays):
            x = x._unary("reshape", chosen.shape)
        return x._picked(chosen.arrays) if chosen.arrays else x

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise ValidationError("elements cannot be assigned; make a new tensor with masked_fill(), where() or concat()")

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def unbind(self, dim: int | None = None, *, axis: int | None = None) -> tuple[Self, ...]:
        """The slices along an axis of fixed size, by default the first."""
        at = parse_axis("unbind", given_once("unbind", 0, dim=dim, axis=axis), self.ndim)
        if not isinstance(count := self.shape[at], int):
            raise ValidationError(f"unbind: axis {at} of the shape {list(self.shape)} is not of fixed size")
        return tuple(self[(*[slice(None)] * at, position)] for position in range(count))

    def gather(
        self,
        indices: Any = None,
        index: Any = None,
        *,
        axis: int | None = None,
        dim: int | None = None,
        label: str = "",
    ) -> Self:
        """`gather(indices, axis=0)` picks slices, as `numpy.take` does; PyTorch's `gather(dim, index)` elements.

        Indices out of range are clamped.
        """
        if index is None:
            return self._unary("gather", indices, axis=given_once("gather", 0, axis=axis, dim=dim), label=label)
        at = parse_axis("gather", given_once("gather", indices=indices, dim=dim, axis=axis), self.ndim)
        wanted, own = plain_shape(np.shape(index)), plain_shape(self.shape)
        sizes = (*wanted[:at], own[at], *wanted[at + 1 :]) if len(wanted) == len(own) else own
        x = self if sizes == own else self.slice([0] * len(own), sizes)  # PyTorch's index may be the smaller.
        return x.gather_elements(index, axis=at, label=label)

    def _picked(self, arrays: Mapping[int, Any]) -> Self:
        """Advanced indexing, with an array of indices for some axes. They broadcast together."""
        axes = list(arrays)
        indices = [_checked(arrays[axis], axis, self.shape) for axis in axes]
        if len(axes) > 1 and (scalars := [axis for axis, x in zip(axes, indices, strict=True) if not x.shape]):
            first = scalars[0]  # As in PyTorch, it acts like an integer, and so has no say in where the new axes go.
            rest = {axis - (axis > first): x for axis, x in arrays.items() if axis != first}
            return self._picked({first: arrays[first]})._picked(rest)
        if len(axes) == 1:
            return self.gather(indices[0], axis=axes[0])
        # Each array is multiplied into its own column, so the sum both broadcasts and stacks them.
        columns = [
            x.astype(np.int64)[..., None] * unit
            for x, unit in zip(indices, np.eye(len(axes), dtype=np.int64), strict=True)
        ]
        coordinates = sum(columns[1:], columns[0])
        others = [axis for axis in range(self.ndim) if axis not in axes]
        picked = self.permute(axes + others).gather_nd(coordinates)
        if axes[0] == 0 or axes[-1] - axes[0] >= len(axes):  # The new axes come first, unless the old were adjacent.
            return picked
        new = range(coordinates.ndim - 1)
        before = range(new.stop, new.stop + axes[0])
        return picked.permute([*before, *new, *range(before.stop, picked.ndim)])


def _checked(indices: Any, axis: int, shape: Shape) -> Any:
    """An index as a tensor, or as an array of int64. An array is on the host, so its range can be checked."""
    if not isinstance(indices, Base):
        try:
            indices = np.asarray(indices)
        except ValueError as error:
            raise ValidationError(f"the index {brief(indices)} cannot be read as an array: {error}") from None
        if not indices.size:
            raise ValidationError("an empty index selects nothing, and a tensor cannot be empty")
    if indices.dtype.name in ("bool", "uint8"):
        raise ValidationError(
            "a mask cannot be an index, as the data would set the shape; use where() or masked_fill()"
        )
    if indices.dtype.kind not in "iu":
        raise ValidationError(f"an index must hold integers, not {indices.dtype}")
    if isinstance(indices, Base):
        return indices if indices.data_type in ("int32", "uint32", "int64") else indices.cast("int64")
    size = plain_shape(shape)[axis]
    for extreme in (int(indices.min()), int(indices.max())):
        if not -bounds(size)[1] <= extreme < bounds(size)[1]:
            raise IndexError(f"the index {extreme} is out of range for an axis of size {size}")
    return indices.astype(np.int64)
