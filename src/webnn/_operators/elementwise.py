"""Element-wise arithmetic, comparison, logic, selection and casting."""

from __future__ import annotations

import math

from .._errors import ValidationError, brief
from .._graph.data_types import BITS, FLOATS, STANDARD, DataType, cast_number, parse_data_type
from .arguments import MLNumber, Operand, TypeName
from .definition import Result, one, operator
from .recorder import Recorder

SIGNED: tuple[DataType, ...] = (*FLOATS, "int32", "int64", "int8")
BOOLEAN: tuple[DataType, ...] = ("uint8",)


class Elementwise(Recorder[Operand]):
    @operator("elementwise", a=STANDARD)
    def add(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """`a + b`, with broadcasting. Integers wrap."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD)
    def sub(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """`a - b`, with broadcasting. Integers wrap."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD)
    def mul(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """`a * b`, with broadcasting. Integers wrap."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD)
    def div(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """`a / b`, with broadcasting. Integers are truncated toward zero, and give 0 when divided by 0."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD)
    def max(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """The greater of `a` and `b`, with broadcasting. NaN propagates."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD)
    def min(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """The lesser of `a` and `b`, with broadcasting. NaN propagates."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD)
    def pow(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """`a` to the power `b`, with broadcasting. Integers wrap, and their negative powers truncate toward zero."""
        shape = self._broadcast(a=a.shape, b=b.shape)
        return one(shape, None if a.data_type in FLOATS else lambda: self._integer_power(a, b))

    def _integer_power(self, base: Operand, exponent: Operand) -> Operand:
        """Square and multiply, once for each bit that the exponent can have."""
        data_type = base.data_type
        zero, unit, two = (self._scalar(number, data_type) for number in (0, 1, 2))
        bits, may_be_negative = BITS[data_type], data_type in SIGNED
        if (known := self._constants.get(self._unwrap(exponent, "b"))) is not None:
            bits = max(1, int(known.max()).bit_length(), int(known.min()).bit_length())
            may_be_negative = known.min() < 0
        result, square, rest = unit, base, exponent
        for _ in range(bits):
            half = self.div(rest, two)
            result = self.mul(result, self.where(self.equal(rest, self.mul(half, two)), unit, square))
            square, rest = self.mul(square, square), half
        if not may_be_negative:
            return result
        vanishes = self.logical_and(self.lesser(exponent, zero), self.not_equal(self.abs(base), unit))
        return self.where(vanishes, zero, result)

    @operator("elementwise", a=STANDARD, output=BOOLEAN)
    def equal(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a == b`, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD, output=BOOLEAN)
    def not_equal(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a != b`, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape), lambda: self.logical_not(self.equal(a, b)))

    @operator("elementwise", a=STANDARD, output=BOOLEAN)
    def greater(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a > b`, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD, output=BOOLEAN)
    def greater_or_equal(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a >= b`, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD, output=BOOLEAN)
    def lesser(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a < b`, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=STANDARD, output=BOOLEAN)
    def lesser_or_equal(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a <= b`, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=BOOLEAN)
    def logical_not(self, a: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a` is 0, else 0."""
        return one(a.shape)

    @operator("elementwise", a=BOOLEAN)
    def logical_and(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where both `a` and `b` are non-zero, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=BOOLEAN)
    def logical_or(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a` or `b` is non-zero, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=BOOLEAN)
    def logical_xor(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """1 where exactly one of `a` and `b` is non-zero, else 0, with broadcasting."""
        return one(self._broadcast(a=a.shape, b=b.shape))

    @operator("elementwise", a=FLOATS, output=BOOLEAN)
    def is_nan(self, a: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a` is NaN, else 0."""
        return one(a.shape, lambda: self.not_equal(a, a))

    @operator("elementwise", a=FLOATS, output=BOOLEAN)
    def is_infinite(self, a: Operand, *, label: str = "") -> Result[Operand]:
        """1 where `a` is an infinity of either sign, else 0."""
        return one(a.shape, lambda: self.equal(self.abs(a), self._scalar(math.inf, a.data_type)))

    @operator("elementwise", true_value=STANDARD, condition=BOOLEAN)
    def where(
        self, condition: Operand, true_value: Operand, false_value: Operand, *, label: str = ""
    ) -> Result[Operand]:
        """`true_value` where `condition` is non-zero, else `false_value`. All three broadcast together."""
        shapes = {"condition": condition.shape, "true_value": true_value.shape, "false_value": false_value.shape}
        return one(self._broadcast(**shapes))

    @operator("elementwise", input=SIGNED)
    def abs(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The absolute value of each element."""
        return one(input.shape)

    @operator("elementwise", input=SIGNED)
    def neg(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The negative of each element."""
        return one(input.shape)

    @operator("elementwise", input=SIGNED)
    def sign(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """1 for a positive element, -1 for a negative one, and 0 for any other, NaN included."""

        def decompose() -> Operand:
            zero = self._scalar(0, input.data_type)
            above, below = (self.cast(test(input, zero), input.data_type) for test in (self.greater, self.lesser))
            return self.sub(above, below)

        return one(input.shape, decompose)

    @operator("elementwise", input=FLOATS)
    def ceil(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """Round each element up to a whole number."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def floor(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """Round each element down to a whole number."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def round_even(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """Round each element to the nearest whole number, and halves to the even one."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def cos(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The cosine of each element, in radians."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def sin(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The sine of each element, in radians."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def tan(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The tangent of each element, in radians."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def erf(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The Gauss error function of each element."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def exp(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """e to the power of each element."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def log(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The natural logarithm of each element."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def reciprocal(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """1 divided by each element."""
        return one(input.shape, lambda: self.div(self._scalar(1, input.data_type), input))

    @operator("elementwise", input=FLOATS)
    def sqrt(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The square root of each element."""
        return one(input.shape)

    @operator("elementwise", "moves", input=STANDARD)
    def identity(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """A copy of the input. It lets a graph return one of its inputs or constants."""
        return one(input.shape, lambda: input)

    @operator("elementwise", input=STANDARD, output=STANDARD)
    def cast(self, input: Operand, data_type: TypeName, *, label: str = "") -> Result[Operand]:
        """Convert each element to `data_type`.

        A float becomes an integer by truncation; out of range it saturates, and NaN becomes 0. An integer that does
        not fit another integer type keeps its low bits.
        """
        target = parse_data_type(data_type)
        if self._enforces_limits and target not in STANDARD:
            raise ValidationError(f"data_type is {target}, which only quantize_linear can produce")
        return one(input.shape, output_type=target)

    @operator("elementwise", input=STANDARD)
    def clamp(
        self, input: Operand, *, min_value: MLNumber | None = None, max_value: MLNumber | None = None, label: str = ""
    ) -> Result[Operand]:
        """Limit each element to a range. A bound that is absent or NaN does not apply."""
        low = cast_number(-math.inf if min_value is None or min_value != min_value else min_value, input.data_type)
        high = cast_number(math.inf if max_value is None or max_value != max_value else max_value, input.data_type)
        self._require(low <= high, f"min_value={brief(min_value)} is greater than max_value={brief(max_value)}")

        def decompose() -> Operand:
            result = input
            for bound, absent, limit in ((low, -math.inf, self.max), (high, math.inf, self.min)):
                if bound != cast_number(absent, input.data_type):
                    result = limit(result, self._scalar(bound, input.data_type))
            return result

        return one(input.shape, decompose, min_value=low, max_value=high)
