"""The convolutions and matrix products that have a constant weight, with that weight as an array."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._graph.data_types import Array
from .._graph.nodes import Node, Value

CONVOLUTIONS = ("conv2d", "conv_transpose2d")
PRODUCTS = ("gemm", "matmul")


@dataclass(frozen=True)
class Layer:
    """One view of all four operators: a weight that takes the channels of an input to those of an output."""

    node: Node
    input_role: str
    weight_role: str
    weight: Array
    axis: int  # Of the input's channels.
    output_axis: int  # Of the output's.
    weight_axes: tuple[int, int]  # Those of the weight's outputs and of its inputs.
    bias_role: str | None = None  # None if the operator takes no bias, or has one that is no constant vector.
    bias: Array | None = None

    @property
    def input(self) -> Value:
        value: Value = self.node.operands[self.input_role]
        return value

    @property
    def groups(self) -> int:
        return int(self.node.options.get("groups", 1))

    @property
    def outputs(self) -> int:
        return int(self.weight.shape[self.weight_axes[0]]) * (self.groups if self._is_transposed else 1)

    @property
    def window(self) -> tuple[int, ...]:
        """The axes of a filter over which neighbouring pixels are summed."""
        return tuple(map(self.node.options["filter_layout"].index, "hw")) if self.node.op == "conv2d" else ()

    @property
    def is_correctable(self) -> bool:
        """Whether its bias can cancel the mean error of its weight. That of a transposed filter varies by position."""
        return self.bias_role is not None and not self._is_transposed

    @property
    def _is_transposed(self) -> bool:
        """Such a filter has all the inputs but only one group's outputs. Any other is the other way round."""
        return self.node.op == "conv_transpose2d"

    def grouped(self, weight: Array) -> Array:
        """An array of the weight's shape as [groups, outputs, inputs, the rest]."""
        moved = np.moveaxis(weight, self.weight_axes[:: -1 if self._is_transposed else 1], (0, 1))
        split = moved.reshape(self.groups, len(moved) // self.groups, moved.shape[1], -1)
        return split.swapaxes(1, 2) if self._is_transposed else split

    def along_inputs(self, vector: Array) -> Array:
        """A number for each input channel, in a shape that broadcasts against the weight."""
        return self._spread(vector, *self.weight_axes[::-1], whole=self._is_transposed)

    def along_outputs(self, vector: Array) -> Array:
        return self._spread(vector, *self.weight_axes, whole=not self._is_transposed)

    def _spread(self, vector: Array, axis: int, other: int, *, whole: bool) -> Array:
        rows = vector.reshape(1 if whole else self.groups, -1)
        if len(rows) > 1:
            rows = rows.repeat(self.weight.shape[other] // self.groups, axis=0)
        return np.moveaxis(rows.reshape(rows.shape + (1,) * (self.weight.ndim - 2)), (0, 1), (other, axis))


def as_layer(node: Node, constants: Mapping[Value, Array]) -> Layer | None:
    if node.op not in CONVOLUTIONS + PRODUCTS or node.output.data_type != "float32":
        return None
    (first, second), options = node.inputs[:2], node.options
    if (first in constants) == (second in constants) or (first in constants and node.op in CONVOLUTIONS):
        return None
    if not (weight := constants[first if first in constants else second]).size:
        return None
    if node.op in CONVOLUTIONS:
        axis, axes = options["input_layout"].index("c"), tuple(map(options["filter_layout"].index, "oi"))
        return Layer(node, "input", "filter", weight, axis, axis, axes, *_bias(node, "bias", axis, constants))
    a, b, rank = len(first.shape), len(second.shape), len(node.output.shape)
    rows, a_inner = (a - 1, a - 2) if options.get("a_transpose") else (a - 2, a - 1)
    b_inner, columns = (b - 1, b - 2) if options.get("b_transpose") else (b - 2, b - 1)
    if first in constants:
        return Layer(node, "b", "a", weight, b_inner, rank - 2, (rows, a_inner))
    has_bias = node.op == "gemm" and options["alpha"] == options["beta"] == 1
    bias = _bias(node, "c", 1, constants) if has_bias else (None, None)
    return Layer(node, "a", "b", weight, a_inner, rank - 1, (columns, b_inner), *bias)


def _bias(node: Node, role: str, axis: int, constants: Mapping[Value, Array]) -> tuple[str | None, Array | None]:
    if role not in node.operands:
        return role, None
    data, count = constants.get(node.operands[role]), node.output.shape[axis]
    return (role, data.ravel()) if data is not None and data.shape in ((count,), (1, count)) else (None, None)
