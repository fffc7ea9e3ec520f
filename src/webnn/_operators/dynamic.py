"""Operators that turn sizes into data. They extend the spec, for dynamic dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from .._errors import ValidationError
from .._graph.conditions import at_most
from .._graph.data_types import ALL, FLOATS, STANDARD, integer_range, parse_data_type
from .._graph.sizes import DynamicSize, ceil_div, maximum, whole_number
from .arguments import Offset, Operand, TypeName
from .definition import Result, of, one, operator
from .recorder import Recorder

Step = Annotated[int, lambda value, what: whole_number(value, what, -(2**31), 2**31 - 1)]
AnySize = Annotated[
    int | DynamicSize,
    lambda value, what: value if isinstance(value, DynamicSize) else whole_number(value, what, -(2**63), 2**64 - 1),
]


class Dynamic(Recorder[Operand]):
    @operator("extension", input=ALL, output=of(("uint32",), rank=1))
    def shape(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The input's shape, as a uint32 vector."""
        self._require(len(input.shape) > 0, "the input is a scalar, so its shape would be an empty tensor")
        return one([len(input.shape)], lambda: self._size_vector(input.shape, "uint32"))

    @operator("extension", output=of(STANDARD, rank=1))
    def range(
        self, start: Offset, limit: Offset, delta: Step = 1, data_type: TypeName = "int32", *, label: str = ""
    ) -> Result[Operand]:
        """The numbers from `start` up to, but without, `limit`, in steps of `delta`. Both ends may be dynamic."""
        first, end, target = self._size("start", start), self._size("limit", limit), parse_data_type(data_type)
        self._require(delta != 0, "delta must not be 0")
        if target not in STANDARD:
            raise ValidationError(f"data_type is {target}, which only quantize_linear can produce")
        count = maximum(ceil_div(end - first if delta > 0 else first - end, abs(delta)), 0)
        if target not in (*FLOATS, "int64"):
            low, high = integer_range(target)
            last = first + maximum(count - 1, 0) * delta
            complaint = f"the numbers from {first} to {last} do not all fit in {target}"
            for number in (first, last):
                self._require(at_most(low, number), complaint)
                self._require(at_most(number, high), complaint)
        return one([count], output_type=target, start=first, limit=end)

    @operator("extension", output=of(STANDARD, rank=1))
    def _size_vector(self, sizes: Sequence[AnySize], data_type: TypeName, *, label: str = "") -> Result[Operand]:
        """Any sizes, as a vector."""
        return one([len(sizes)], output_type=parse_data_type(data_type))
