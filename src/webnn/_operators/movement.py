"""Operators that rearrange elements without looking at them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .._errors import ValidationError
from .._graph.conditions import at_most, divides, either, equal
from .._graph.data_types import STANDARD, cast_number
from .._graph.descriptor import MAX_TENSOR_COUNT
from .._graph.sizes import Size, ceil_div, product, total
from .arguments import Extent, MLNumber, Offset, Operand
from .definition import Limits, Result, many, one, operator
from .dynamic import Dynamic
from .elementwise import Elementwise
from .indexing import Indexing
from .recorder import check_axes, check_axis, check_list, replaced


class Movement(Elementwise[Operand], Indexing[Operand], Dynamic[Operand]):
    @operator("moves", input=STANDARD)
    def reshape(self, input: Operand, new_shape: Sequence[Extent], *, label: str = "") -> Result[Operand]:
        """Give the same elements, in row-major order, another shape."""
        shape = self._sizes("new_shape", new_shape)
        old, new = product(input.shape), product(shape)
        if old != new:
            complaint = f"new_shape={list(shape)} has {new} elements, but the input, {list(input.shape)}, has {old}"
            self._require(equal(old, new), complaint)
        return one(shape, new_shape=shape)

    @operator("moves", input=STANDARD)
    def expand(self, input: Operand, new_shape: Sequence[Extent], *, label: str = "") -> Result[Operand]:
        """Broadcast the input to `new_shape`."""
        shape = self._sizes("new_shape", new_shape)
        self._require_broadcasts_to("input", input.shape, shape)
        return one(shape, new_shape=shape)

    @operator("moves", input=STANDARD)
    def transpose(
        self, input: Operand, *, permutation: Sequence[int] | None = None, label: str = ""
    ) -> Result[Operand]:
        """Reorder the axes: axis `i` of the output is axis `permutation[i]` of the input. By default, reverse them."""
        rank = len(input.shape)
        order = check_axes("permutation", permutation, input, reversed(range(rank)))
        self._require(len(order) == rank, f"permutation={list(order)} must have {rank} items")
        return one([input.shape[axis] for axis in order], permutation=order)

    @operator("moves", input=STANDARD)
    def reverse(self, input: Operand, *, axes: Sequence[int] | None = None, label: str = "") -> Result[Operand]:
        """Reverse the order of the elements along `axes`, by default all of them."""
        return one(input.shape, axes=check_axes("axes", axes, input, range(len(input.shape))))

    @operator("moves", input=STANDARD)
    def slice(
        self,
        input: Operand,
        starts: Sequence[Extent],
        sizes: Sequence[Extent],
        *,
        strides: Sequence[int] | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """Take `input[start : start + size : stride]` on every axis."""
        rank = len(input.shape)
        first, spans = self._sizes("starts", starts, rank, zero=True), self._sizes("sizes", sizes, rank)
        steps = check_list("strides", strides, rank, least=1)
        complaint = f"starts={list(first)} and sizes={list(spans)} reach beyond the input of shape {list(input.shape)}"
        for start, span, size in zip(first, spans, input.shape, strict=True):
            self._require(at_most(start + span, size), complaint)
        return one(list(map(ceil_div, spans, steps)), starts=first, sizes=spans, strides=steps)

    @operator("moves", inputs=Limits(STANDARD, 1))
    def concat(self, inputs: Sequence[Operand], axis: int, *, label: str = "") -> Result[Operand]:
        """Join tensors along `axis`. They must agree in data type and on every other axis."""
        _check_count("inputs", len(inputs))
        first = inputs[0]
        check_axis(axis, first)
        for index, other in enumerate(inputs):
            if other.data_type != first.data_type:
                raise ValidationError(f"inputs[{index}] is {other.data_type}, but inputs[0] is {first.data_type}")
            size = other.shape[axis] if axis < len(other.shape) else first.shape[axis]
            self._require_shape(f"inputs[{index}]", other, replaced(first.shape, axis, size))
        return one(replaced(first.shape, axis, total(other.shape[axis] for other in inputs)))

    @operator("moves", input=Limits(STANDARD, 1), outputs=Limits("input", 1))
    def split(
        self, input: Operand, splits: int | Sequence[Extent], *, axis: int = 0, label: str = ""
    ) -> Result[list[Operand]]:
        """Cut the input along `axis`, into a number of equal parts or into parts of the listed sizes."""
        check_axis(axis, input)
        size = input.shape[axis]
        _check_count("splits", splits if isinstance(splits, int) else len(splits))
        if isinstance(splits, int):
            self._require(divides(splits, size), f"splits={splits} does not divide the size {size} of axis {axis}")
            parts = (size // splits,) * splits
        else:
            parts = self._sizes("splits", splits)
            complaint = f"splits={list(parts)} add up to {total(parts)}, but axis {axis} has size {size}"
            self._require(equal(total(parts), size), complaint)
        return many([replaced(input.shape, axis, part) for part in parts], splits=parts)

    @operator("moves", input=STANDARD)
    def tile(self, input: Operand, repetitions: Sequence[Extent], *, label: str = "") -> Result[Operand]:
        """Repeat the whole input, `repetitions[i]` times along axis `i`."""
        counts = self._sizes("repetitions", repetitions, len(input.shape))
        pairs = list(zip(counts, input.shape, strict=True))
        shape = [count * size for count, size in pairs]

        def decompose() -> Operand:
            spaced = [part for count, size in pairs for part in ([size] if count == 1 else [1, size])]
            repeated = [part for count, size in pairs for part in ([size] if count == 1 else [count, size])]
            return self.reshape(self.expand(self.reshape(input, spaced), repeated), shape)

        return one(shape, decompose, repetitions=counts)

    @operator(input=STANDARD)
    def pad(
        self,
        input: Operand,
        beginning_padding: Sequence[Extent],
        ending_padding: Sequence[Extent],
        *,
        mode: Literal["constant", "edge", "reflection"] = "constant",
        value: MLNumber = 0,
        label: str = "",
    ) -> Result[Operand]:
        """Add elements before and after each axis: `value`, copies of the edge, or a mirror image without the edge."""
        before = self._sizes("beginning_padding", beginning_padding, len(input.shape), zero=True)
        after = self._sizes("ending_padding", ending_padding, len(input.shape), zero=True)
        for axis, size in enumerate(input.shape):
            for amount in (before[axis], after[axis]) if mode != "constant" else ():
                needed = amount + 1 if mode == "reflection" else 1
                complaint = f"{mode} padding of {amount} needs a size of {needed} on axis {axis}, which has {size}"
                self._require(either(equal(amount, 0), at_most(needed, size)), complaint)
        shape = list(map(total, zip(before, input.shape, after, strict=True)))
        fill = cast_number(value, input.data_type)

        def decompose() -> Operand:
            result = input
            for axis, amounts in enumerate(zip(before, after, strict=True)):
                if amounts != (0, 0):
                    result = self._pad_axis(result, axis, *amounts, mode, fill)
            return result

        return one(shape, decompose, beginning_padding=before, ending_padding=after, value=fill)

    def _pad_axis(self, input: Operand, axis: int, before: Size, after: Size, mode: str, fill: float) -> Operand:
        if mode == "constant":
            scalar = self._scalar(fill, input.data_type)
            head, tail = (
                [self.expand(scalar, replaced(input.shape, axis, count))] if count != 0 else []
                for count in (before, after)
            )
            return self.concat([*head, input, *tail], axis)
        size = input.shape[axis]
        places, last = self.range(-before, size + after), self._size_vector([size - 1], "int32")
        if mode == "edge":
            return self.gather(input, self.min(self.clamp(places, min_value=0), last), axis=axis)
        return self.gather(input, self.sub(last, self.abs(self.sub(last, self.abs(places)))), axis=axis)

    @operator(input=Limits(STANDARD, 2))
    def triangular(
        self, input: Operand, *, upper: bool = True, diagonal: Offset = 0, label: str = ""
    ) -> Result[Operand]:
        """Keep the upper or lower triangle of each matrix, and zero the rest.

        `diagonal` is the last diagonal that is kept: 0 is the main one, and positive ones lie above it.
        """
        offset = self._size("diagonal", diagonal)
        for condition in (at_most(-(2**31), offset), at_most(offset, 2**31 - 1)):
            self._require(condition, f"diagonal={offset} does not fit in 32 bits")

        def decompose() -> Operand:
            *_, rows, columns = input.shape
            diagonals = self.sub(self.range(0, columns), self.reshape(self.range(0, rows), [rows, 1]))
            compare = self.greater_or_equal if upper else self.lesser_or_equal
            kept = compare(diagonals, self._size_vector([offset], "int32"))
            return self.where(kept, input, self._scalar(0, input.data_type))

        return one(input.shape, decompose, diagonal=offset)


def _check_count(what: str, count: int) -> None:
    if not 1 <= count <= MAX_TENSOR_COUNT:
        raise ValidationError(f"{what} gives {count} tensors, outside the range 1 to {MAX_TENSOR_COUNT}")
