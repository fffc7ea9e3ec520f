"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._errors import ValidationError
from .._graph.data_types import FLOATS, STANDARD, DataType, parse_data_type
from .._graph.sizes import MAX_DIMENSION, Shape, bounds, ceil_div, maximum
from .arguments import Operand, TypeName
from .definition import Limits, Result, one, operator
from .elementwise import SIGNED
from .movement import Movement
from .recorder import check_axes, check_axis, replaced

SUMMABLE: tuple[DataType, ...] = (*FLOATS, "int32", "uint32", "int64", "uint64")
POSITIONS: tuple[DataType, ...] = ("int32", "int64")


class Reduction(Movement[Operand]):
    @operator(input=SUMMABLE)
    def reduce_sum(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The sum over `axes`, by default all. With `keep_dimensions` they remain, with size 1."""
        return self._reduction(input, axes, keep_dimensions)

    @operator(input=SUMMABLE)
    def reduce_sum_square(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The sum of the squares over `axes`, by default all."""

        def decompose() -> Operand:
            return self.reduce_sum(self.mul(input, input), axes=axes, keep_dimensions=keep_dimensions)

        return self._reduction(input, axes, keep_dimensions, decompose)

    @operator(input=SUMMABLE)
    def reduce_l1(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The sum of the absolute values over `axes`, by default all."""

        def decompose() -> Operand:
            magnitudes = self.abs(input) if input.data_type in SIGNED else input
            return self.reduce_sum(magnitudes, axes=axes, keep_dimensions=keep_dimensions)

        return self._reduction(input, axes, keep_dimensions, decompose)

    @operator(input=FLOATS)
    def reduce_l2(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The square root of the sum of the squares over `axes`, by default all."""

        def decompose() -> Operand:
            return self.sqrt(self.reduce_sum_square(input, axes=axes, keep_dimensions=keep_dimensions))

        return self._reduction(input, axes, keep_dimensions, decompose)

    @operator(input=FLOATS)
    def reduce_log_sum(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The logarithm of the sum over `axes`, by default all."""

        def decompose() -> Operand:
            return self.log(self.reduce_sum(input, axes=axes, keep_dimensions=keep_dimensions))

        return self._reduction(input, axes, keep_dimensions, decompose)

    @operator(input=FLOATS)
    def reduce_log_sum_exp(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The logarithm of the sum of the exponentials over `axes`, by default all. Large inputs do not overflow."""
        return self._reduction(input, axes, keep_dimensions, nonempty=True)

    @operator(input=FLOATS)
    def reduce_mean(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The mean over `axes`, by default all."""
        return self._reduction(input, axes, keep_dimensions, nonempty=True)

    @operator(input=STANDARD)
    def reduce_max(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The greatest element over `axes`, by default all. NaN propagates."""
        return self._reduction(input, axes, keep_dimensions, nonempty=True)

    @operator(input=STANDARD)
    def reduce_min(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The least element over `axes`, by default all. NaN propagates."""
        return self._reduction(input, axes, keep_dimensions, nonempty=True)

    @operator(input=SUMMABLE)
    def reduce_product(
        self, input: Operand, *, axes: Sequence[int] | None = None, keep_dimensions: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The product over `axes`, by default all."""

        def decompose() -> Operand:
            chosen = range(len(input.shape)) if axes is None else axes
            result = input
            for axis in chosen:
                result = self._product_by_halves(result, axis)
            return self.reshape(result, _reduced(input.shape, chosen, keep_dimensions))

        return self._reduction(input, axes, keep_dimensions, decompose)

    def _product_by_halves(self, input: Operand, axis: int) -> Operand:
        """Multiply the two halves of an axis until one element is left."""
        zeros = (0,) * len(input.shape)
        most = int(min(bounds(input.shape[axis])[1], MAX_DIMENSION))
        for _ in range(max(1, (most - 1).bit_length())):
            half = maximum(ceil_div(input.shape[axis], 2), 1)
            even = self.pad(input, zeros, replaced(zeros, axis, 2 * half - input.shape[axis]), value=1)
            input = self.mul(*self.split(even, [half, half], axis=axis))
        return input

    @operator(input=Limits(STANDARD, 1), output=POSITIONS)
    def arg_max(
        self,
        input: Operand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: TypeName = "int32",
        label: str = "",
    ) -> Result[Operand]:
        """The index of the greatest element along `axis`: the first one in a tie, or the first NaN if there is any."""
        return self._position(input, axis, keep_dimensions, output_data_type)

    @operator(input=Limits(STANDARD, 1), output=POSITIONS)
    def arg_min(
        self,
        input: Operand,
        axis: int,
        *,
        keep_dimensions: bool = False,
        output_data_type: TypeName = "int32",
        label: str = "",
    ) -> Result[Operand]:
        """The index of the least element along `axis`: the first one in a tie, or the first NaN if there is any."""
        return self._position(input, axis, keep_dimensions, output_data_type)

    @operator(input=Limits(SUMMABLE, 1))
    def cumulative_sum(
        self, input: Operand, axis: int, *, exclusive: bool = False, reversed: bool = False, label: str = ""
    ) -> Result[Operand]:
        """The running sum along `axis`. `exclusive` leaves out the current element; `reversed` starts at the end."""
        check_axis(axis, input)
        return one(input.shape)

    def _reduction(
        self,
        input: Operand,
        axes: Sequence[int] | None,
        keep_dimensions: bool,
        decompose: Callable[[], Operand] | None = None,
        *,
        nonempty: bool = False,
    ) -> Result[Operand]:
        """With `nonempty`, the operator has no result for an empty axis, so it refuses one."""
        axes = check_axes("axes", axes, input, range(len(input.shape)))
        if nonempty:
            self._require_nonempty(input, axes)
        return one(_reduced(input.shape, axes, keep_dimensions), decompose, axes=axes)

    def _position(self, input: Operand, axis: int, keep_dimensions: bool, data_type: TypeName) -> Result[Operand]:
        check_axis(axis, input)
        self._require_nonempty(input, [axis])
        if (target := parse_data_type(data_type)) not in POSITIONS:
            raise ValidationError(f"output_data_type is {target}, but must be one of {', '.join(POSITIONS)}")
        return one(_reduced(input.shape, [axis], keep_dimensions), output_type=target)


def _reduced(shape: Shape, axes: Sequence[int], keep_dimensions: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep_dimensions or axis not in axes)
