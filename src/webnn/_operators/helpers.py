"""Small compositions of operators, for `Builder` and for the decompositions of composites. They are not operators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._graph.data_types import Array, DataType, parse_data_type
from .._graph.sizes import Shape, Size
from . import Operators
from .arguments import Operand
from .recorder import replaced


class Helpers(Operators[Operand]):
    # Constants and sizes. A few also have private forms in `Recorder`, so that `MLGraphBuilder` does not show them.

    def constant(self, stored: Array, shape: Shape, data_type: DataType) -> Operand:
        """A constant in stored form, which is not copied."""
        return self._stored_constant(stored, shape, data_type)

    def array(self, values: Any) -> Operand:
        """A constant from a NumPy array, which is copied only if it is not contiguous."""
        stored = np.asarray(values, order="C").view()
        return self._stored_constant(stored, stored.shape, parse_data_type(stored.dtype))

    def scalar(self, number: float, data_type: DataType) -> Operand:
        return self._scalar(number, data_type)

    def like(self, number: float, other: Operand) -> Operand:
        """A scalar of another operand's type."""
        return self._scalar(number, other.data_type)

    def size_vector(self, sizes: Sequence[Size], data_type: DataType) -> Operand:
        return self._size_vector(sizes, data_type)

    def size(self, size: Size, data_type: DataType) -> Operand:
        """A scalar that holds a size."""
        if isinstance(size, int):
            return self._scalar(size, data_type)
        return self.reshape(self._size_vector([size], data_type), [])

    def coordinates(self, size: Size, axis: int, rank: int, data_type: DataType = "int64") -> Operand:
        """0 to `size - 1`, laid along one axis of a tensor of this rank."""
        return self.along(self.range(0, size, data_type=data_type), axis, rank)

    # Operators that are recorded only if they change something.

    def to(self, operand: Operand, data_type: DataType) -> Operand:
        """`cast`."""
        return operand if operand.data_type == data_type else self.cast(operand, data_type)

    def shaped(self, operand: Operand, shape: Iterable[Size]) -> Operand:
        """`reshape`."""
        return operand if operand.shape == (sizes := tuple(shape)) else self.reshape(operand, sizes)

    def permuted(self, operand: Operand, order: Sequence[int]) -> Operand:
        """`transpose`."""
        return operand if list(order) == sorted(order) else self.transpose(operand, permutation=order)

    def narrowed(self, operand: Operand, axis: int, start: Size, size: Size) -> Operand:
        """`slice` along one axis."""
        if start == 0 and size == operand.shape[axis]:
            return operand
        return self.slice(
            operand, replaced((0,) * len(operand.shape), axis, start), replaced(operand.shape, axis, size)
        )

    # Other compositions.

    def swap_middle_axes(self, operand: Operand) -> Operand:
        """Transpose `[a, b, c, d]` to `[a, c, b, d]`."""
        return self.transpose(operand, permutation=[0, 2, 1, 3])

    def along(self, vector: Operand, axis: int, rank: int) -> Operand:
        """Reshape a vector so that it broadcasts along one axis of a tensor of this rank."""
        return self.reshape(vector, vector.shape + (1,) * (rank - axis - 1))
