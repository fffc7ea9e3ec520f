"""Gathers and scatters. In all of them an index is clamped to `[-n, n - 1]`, and a negative one counts from the end."""

from __future__ import annotations

from collections.abc import Iterable

from .._errors import ValidationError
from .._graph.conditions import at_most, either, equal
from .._graph.data_types import STANDARD, DataType
from .._graph.sizes import Shape, product
from .arguments import Operand
from .definition import Limits, Result, one, operator
from .recorder import Recorder, check_axis, replaced

INDICES: tuple[DataType, ...] = ("int32", "uint32", "int64")


class Indexing(Recorder[Operand]):
    @operator("moves", input=Limits(STANDARD, 1), indices=INDICES, output=Limits("input"))
    def gather(self, input: Operand, indices: Operand, *, axis: int = 0, label: str = "") -> Result[Operand]:
        """Pick slices along `axis`, as `numpy.take` does. Indices out of range are clamped."""
        check_axis(axis, input)
        self._require_indexable(input, indices, [axis])
        return one(replaced(input.shape, axis, *indices.shape))

    @operator("moves", input=Limits(STANDARD, 1), indices=Limits(INDICES, 1))
    def gather_elements(self, input: Operand, indices: Operand, *, axis: int = 0, label: str = "") -> Result[Operand]:
        """Pick single elements along `axis`, as `numpy.take_along_axis` does. Indices out of range are clamped."""
        self._check_element_indices(input, indices, axis)
        return one(indices.shape)

    @operator("moves", input=Limits(STANDARD, 1), indices=Limits(INDICES, 1), output=Limits("input"))
    def gather_nd(self, input: Operand, indices: Operand, *, label: str = "") -> Result[Operand]:
        """Pick the slices whose coordinates lie along the last axis of `indices`. Those out of range are clamped."""
        return one(self._addressed_shape(input, indices))

    @operator(input=Limits(STANDARD, 1), indices=Limits(INDICES, 1))
    def scatter_elements(
        self, input: Operand, indices: Operand, updates: Operand, *, axis: int = 0, label: str = ""
    ) -> Result[Operand]:
        """Copy the input, with `updates` in place of the elements that `gather_elements` would pick."""
        self._check_element_indices(input, indices, axis)
        self._require_shape("updates", updates, indices.shape)
        return one(input.shape)

    @operator(input=Limits(STANDARD, 1), indices=Limits(INDICES, 1), updates=Limits("input"))
    def scatter_nd(self, input: Operand, indices: Operand, updates: Operand, *, label: str = "") -> Result[Operand]:
        """Copy the input, with `updates` in place of the slices that `gather_nd` would pick."""
        self._require_shape("updates", updates, self._addressed_shape(input, indices))
        return one(input.shape)

    def _check_element_indices(self, input: Operand, indices: Operand, axis: int) -> None:
        check_axis(axis, input)
        complaint = f"indices has shape {list(indices.shape)}, but must have the rank of input, {list(input.shape)}"
        self._require(len(indices.shape) == len(input.shape), complaint)
        self._require_shape("indices", indices, replaced(input.shape, axis, indices.shape[axis]))
        self._require_indexable(input, indices, [axis])

    def _addressed_shape(self, input: Operand, indices: Operand) -> Shape:
        depth = indices.shape[-1]
        if not isinstance(depth, int):
            raise ValidationError(f"the last dimension of indices sets the output's rank, so it cannot be {depth}")
        complaint = f"indices holds coordinates of {depth} axes, but the input has shape {list(input.shape)}"
        self._require(depth <= len(input.shape), complaint)
        self._require_indexable(input, indices, range(depth))
        return indices.shape[:-1] + input.shape[depth:]

    def _require_indexable(self, input: Operand, indices: Operand, axes: Iterable[int]) -> None:
        """An index into an empty axis has nothing to be clamped to."""
        for axis in axes:
            if (nonempty := at_most(1, input.shape[axis])) is not True:
                complaint = f"there are indices, but axis {axis} of the input, of shape {list(input.shape)}, is empty"
                self._require(either(nonempty, equal(product(indices.shape), 0)), complaint)
