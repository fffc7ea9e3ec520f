"""The builder that passes and front ends record with. Users have `MLGraphBuilder`, which shows only the operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._graph.blocks import Blocks
from .._graph.data_types import Array, DataType, parse_data_type
from .._graph.nodes import Accuracy, Graph, Node, Value, live_graph
from .._graph.sizes import Dimension, Shape, Size
from . import Operators
from .arguments import Operand
from .definition import OPERATORS
from .recorder import replaced


class Builder(Operators[Operand]):
    """Every operator, and helpers that compose them. Its operands are the graph's own values: use `Builder[Value]`."""

    def _wrap(self, value: Value) -> Any:
        return value

    def _unwrap(self, operand: Any, what: str) -> Value:
        value: Value = operand
        return value

    # What has been recorded.

    @property
    def nodes(self) -> list[Node]:
        return self._nodes

    @property
    def constants(self) -> dict[Value, Array]:
        """Their stored forms."""
        return self._constants

    @property
    def dimensions(self) -> dict[str, Dimension]:
        """The dynamic dimensions that sizes may use, by name."""
        return self._dimensions

    def record(self, node: Node) -> None:
        """Add a node as it is."""
        self._record(node)

    def call(self, op: str, arguments: Mapping[str, Any], label: str = "", accuracy: Accuracy = "strict") -> Any:
        """Call an operator by name."""
        return self._call(OPERATORS[op], (), arguments, label, accuracy)

    def finish(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Graph:
        """The graph of what these outputs depend on."""
        return live_graph(inputs, self._constants, self._nodes, outputs)

    # Constants and sizes.

    def constant(self, stored: Array, shape: Shape, data_type: DataType) -> Operand:
        """A constant in stored form, which is not copied."""
        return self._stored_constant(stored, shape, data_type)

    def array(self, values: Any) -> Operand:
        """A constant of a type that NumPy has. It is copied only if it has gaps."""
        stored = np.asarray(values, order="C").view()
        return self._stored_constant(stored, stored.shape, parse_data_type(stored.dtype))

    def scalar(self, number: float, data_type: DataType) -> Operand:
        return self._scalar(number, data_type)

    def like(self, number: float, other: Operand) -> Operand:
        """A scalar of another operand's type."""
        return self._scalar(number, other.data_type)

    def dequantized(self, blocks: Blocks) -> Operand:
        return self._dequantized(blocks)

    def size_vector(self, sizes: Sequence[Size], data_type: DataType) -> Operand:
        return self._size_vector(sizes, data_type)

    def size(self, size: Size, data_type: DataType) -> Operand:
        """A scalar that holds a size."""
        if isinstance(size, int):
            return self._scalar(size, data_type)
        return self.reshape(self._size_vector([size], data_type), [])

    def line(self, count: Size, slope: Size, offset: Size) -> Operand:
        """`offset + i * slope` for each `i` below `count`, as int64."""
        return self._line(count, slope, offset)

    def coordinates(self, size: Size, axis: int, rank: int, data_type: DataType = "int64") -> Operand:
        """0 to `size - 1`, laid along one axis of a tensor of this rank."""
        return self._along(self.range(0, size, data_type=data_type), axis, rank)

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

    def along(self, vector: Operand, axis: int, rank: int) -> Operand:
        """Reshape a vector so that it broadcasts along one axis of a tensor of this rank."""
        return self._along(vector, axis, rank)

    def copy(self, operand: Operand) -> Operand:
        """`identity`, for the 4-bit types too."""
        return self._copied(operand)
