"""Sizes: whole numbers, or integer polynomials over named dimensions.

A polynomial is kept in a normal form, so `==` on two sizes means "equal whatever the dimensions are". A polynomial
that reduces to a constant is an `int`. An expression that is not polynomial (a quotient, a minimum) becomes an opaque
factor. So does a long sum of such factors, which bounds the work on a size however many operators went into it. Sizes
that differ in form may still be equal: whatever cannot be proved about them is checked when the graph runs.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias, cast

from ..._cpython import users_line
from ..._errors import NotSupportedError, ValidationError, brief
from .proofs import (
    Bounds,
    Monomial,
    Polynomial,
    dimension_samples,
    interval,
    proves_not_negative,
    samples,
    weighted_sum,
)

MAX_DIMENSION = 2**31 - 1
_LONGEST_TEXT = 200
# Without these limits, a few bytes of a file could ask for a product that takes exponential time to expand.
_MAX_TERMS, _MAX_DEGREE, _MAX_DIVISION_STEPS = 65536, 32, 1024
_MAX_OPAQUE_TERMS = 32  # More than the sizes of real models have.
# How many steps a proof may take: few if a check at run time can replace it, many if the graph is refused without it.
QUICK, _THOROUGH = 128, 8192
_GREATEST_BOUND = 2**512  # Each level of nesting can square a bound, so a greater bound counts as infinite.

Size: TypeAlias = "int | DynamicSize"
Shape: TypeAlias = "tuple[Size, ...]"

FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "//": operator.floordiv,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


@dataclass(frozen=True, order=True, slots=True)
class Factor:
    """A named dimension (it has no `arguments`), or one of FUNCTIONS applied to two sizes."""

    text: str
    bounds: Bounds
    name: str = field(compare=False)
    samples: tuple[int, ...] = field(compare=False)  # Its value at each of the prover's sample points.
    arguments: tuple[Size, ...] = field(compare=False, default=())
    # The bounds of the dimensions in its arguments. `text` omits them, so caches would mix up two graphs' sizes.
    within: tuple[tuple[str, Bounds], ...] = ()

    def __hash__(self) -> int:
        return hash(self.text)

    def __setstate__(self, state: list[object]) -> None:
        if len(state) == 5:  # The first release had no `samples`. Unpickling rebuilds each factor, and so adds them.
            state.insert(3, ())
        for slot, value in zip(fields(self), state, strict=True):
            object.__setattr__(self, slot.name, value)

    @property
    def polynomials(self) -> list[Polynomial]:
        return [terms(argument) for argument in self.arguments]

    @classmethod
    def applied(cls, text: str, bounds: Bounds, name: str, a: Size, b: Size) -> DynamicSize:
        if len(text) > _LONGEST_TEXT:  # Unabridged texts would grow exponentially, as a factor can repeat another.
            import hashlib

            text = f"size_{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:24]}(...)"
        bounds = (
            -math.inf if bounds[0] < -_GREATEST_BOUND else min(bounds[0], _GREATEST_BOUND),
            math.inf if bounds[1] > _GREATEST_BOUND else max(bounds[1], -_GREATEST_BOUND),
        )
        within = tuple(sorted((x.name, x._bounds) for x in dimensions(a) | dimensions(b)))
        pairs = zip(samples(terms(a)), samples(terms(b)), strict=True)
        values = (FUNCTIONS[name](x, y) if y or name != "//" else 0 for x, y in pairs)
        least, most = max(bounds[0], -_GREATEST_BOUND), min(bounds[1], _GREATEST_BOUND)
        clamped = tuple(int(min(max(value, least), most)) for value in values)
        size = DynamicSize({(cls(text, bounds, name, clamped, (a, b), within),): 1})
        dimensions(size)  # Caching the dimensions at each level of nesting keeps the recursion shallow.
        return size


class DynamicSize:
    """A size that is known only when the graph runs. `==` compares formulas, and never raises."""

    __slots__ = ("_bounds", "_dimensions", "_hash", "_name", "_terms", "_twin")

    def __init__(self, terms: Polynomial, name: str = "") -> None:
        self._terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self._hash = hash(tuple(self._terms.items()))
        self._dimensions: frozenset[Dimension] | None = None
        self._bounds, self._name = interval(terms), name
        self._twin: DynamicSize | None = None

    def _twin_of_type(self, kind: type[DynamicSize]) -> DynamicSize:
        """The public form of a plain size, or the reverse. It is made once, so a round trip gives the same object."""
        if self._twin is None:
            twin = object.__new__(kind)
            DynamicSize.__init__(twin, self._terms, self._name)
            twin._twin, self._twin = self, twin
        return self._twin

    @property
    def min_size(self) -> int | None:
        """No value is less than this. None if there is no such bound."""
        return None if self._bounds[0] == -math.inf else int(self._bounds[0])

    @property
    def max_size(self) -> int | None:
        """No value is greater than this. None if there is no such bound."""
        return None if self._bounds[1] == math.inf else int(self._bounds[1])

    def __add__(self, other: Size) -> Size:
        return _add(self, other) if _is_size(other) else NotImplemented

    def __sub__(self, other: Size) -> Size:
        return _add(self, _multiply(other, -1)) if _is_size(other) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return _add(-self, other) if _is_size(other) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if _is_size(other) else NotImplemented

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return _divide(other, self) if _is_size(other) else NotImplemented

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, DynamicSize) and self._terms == other._terms)

    def __ge__(self, other: Size) -> bool:
        return _decided(self - other, f"{self} >= {other}") if _is_size(other) else NotImplemented

    def __gt__(self, other: Size) -> bool:
        return _decided(self - other - 1, f"{self} > {other}") if _is_size(other) else NotImplemented

    def __le__(self, other: Size) -> bool:
        return _decided(other - self, f"{self} <= {other}") if _is_size(other) else NotImplemented

    def __lt__(self, other: Size) -> bool:
        return _decided(other - self - 1, f"{self} < {other}") if _is_size(other) else NotImplemented

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return normal_form, (self._terms,)  # The cached hash is only valid in this process.

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self._terms.items():
            parts = [factor.text for factor in monomial]
            if abs(coefficient) != 1 or not parts:
                parts.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + "*".join(parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]


class Dimension(DynamicSize):
    """A size that is one named dimension, from `min_size` to `max_size` inclusive."""

    __slots__ = ()

    def __init__(self, name: str, min_size: int = 1, max_size: int | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise ValidationError(f"a dimension's name must be a non-empty string, not {brief(name)}")
        low = whole_number(min_size, f"min_size of {name!r}", 0, MAX_DIMENSION)
        high = math.inf
        if max_size is not None:
            high = whole_number(max_size, f"max_size of {name!r}", max(low, 1), MAX_DIMENSION)
        text = name if name.isidentifier() else repr(name)
        super().__init__({(Factor(text, (low, high), name, dimension_samples(name, low, high)),): 1}, name)

    @property
    def name(self) -> str:
        """The name that ties together every use of this dimension."""
        return self._name


def whole_number(value: object, what: str, low: int, high: int) -> int:
    """Read an integer of Python or NumPy, which must lie in a range."""
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise ValidationError(f"{what} must be an integer, not {brief(value)}")
        value = int(value)
    if not low <= value <= high:
        raise ValidationError(f"{what} is {brief(value)}, outside the range {low} to {high}")
    return value


def terms(size: Size) -> Polynomial:
    """The coefficient of each product of factors, highest degree first."""
    if isinstance(size, DynamicSize):
        return size._terms
    return {(): int(size)} if size else {}


def bounds(size: Size) -> Bounds:
    return size._bounds if isinstance(size, DynamicSize) else (size, size)


def greatest_sample(size: Size) -> int:
    """A value that the size can really take. It is the maximum if the size grows with its dimensions."""
    return max(samples(terms(size)))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(cast(Iterable[int], sizes))  # The stubs allow only numbers.


def total(sizes: Iterable[Size]) -> Size:
    return normal_form(weighted_sum(*((1, terms(size)) for size in sizes)))


def ceil_div(a: Size, b: int) -> Size:
    return (a + (b - 1)) // b


def minimum(a: Size, b: Size) -> Size:
    if never_negative(b - a, QUICK):
        return a
    if never_negative(a - b, QUICK):
        return b
    return _symmetric("min", a, b, (min(bounds(a)[0], bounds(b)[0]), min(bounds(a)[1], bounds(b)[1])))


def maximum(a: Size, b: Size) -> Size:
    if never_negative(b - a, QUICK):
        return b
    if never_negative(a - b, QUICK):
        return a
    return _symmetric("max", a, b, (max(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1])))


def broadcast(a: Size, b: Size) -> Size:
    """The result of broadcasting two sizes, assuming that they are equal or that one of them is 1."""
    if a == b or b == 1 or _absorbs(a, b):
        return a
    if a == 1 or _absorbs(b, a):
        return b
    for size in sorted((a, b), key=lambda size: isinstance(size, DynamicSize)):
        if not bounds(size)[0] <= 1 <= bounds(size)[1]:
            return size
    return _symmetric("broadcast", a, b, (min(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1])))


@functools.lru_cache(maxsize=4096)
def never_negative(size: Size, budget: int = _THOROUGH) -> bool:
    """Whether `size >= 0` could be proved. False does not mean that it can be negative."""
    low, high = bounds(size)
    return low >= 0 or (high >= 0 and proves_not_negative(terms(size), budget))


def dimensions(size: Size) -> frozenset[Dimension]:
    """The named dimensions that a size depends on."""
    if not isinstance(size, DynamicSize):
        return frozenset()
    if size._dimensions is None:
        found: set[Dimension] = set()
        for factor in {factor for monomial in size._terms for factor in monomial}:
            if factor.arguments:
                found.update(*map(dimensions, factor.arguments))
            else:
                found.add(_dimension(factor))
        size._dimensions = frozenset(found)
    return size._dimensions


def nested_factors(size: Size, done: Container[Factor]) -> Iterator[Factor]:
    """The factors in a size that are not `done`, each after those in its arguments. The caller adds each to `done`."""
    stack = [factor for monomial in terms(size) for factor in monomial]
    while stack:
        if stack[-1] in done:
            stack.pop()
        elif inner := [f for x in stack[-1].arguments for monomial in terms(x) for f in monomial if f not in done]:
            stack += inner
        else:
            yield stack.pop()


def evaluate(size: Size, values: dict[Any, int]) -> int:
    """The value of a size, given each dimension's value by name. The values of factors are cached in `values`."""
    if not isinstance(size, DynamicSize):
        return size
    if isinstance(size, Dimension):
        return values[size._name]
    for factor in nested_factors(size, values):
        if not factor.arguments:
            values[factor] = values[factor.name]
            continue
        a, b = (_polynomial_value(argument, values) for argument in factor.arguments)
        if b == 0 and factor.name == "//":
            raise ValidationError(f"the size {size} divides by {factor.arguments[1]}, which is 0")
        if min(a, b) < -(2**63) or max(a, b) >= 2**63:  # In an engine, wraparound would change this result.
            raise ValidationError(f"the size {size} overflows 64 bits as it is worked out")
        values[factor] = FUNCTIONS[factor.name](a, b)
    return _polynomial_value(size, values)


def substitute(size: Size, values: dict[Any, Size]) -> Size:
    """Replace each dimension with a size, which may be dynamic itself. `values` is used as in `evaluate`."""

    def polynomial(size: Size) -> Size:
        return total(k * product(values[factor] for factor in monomial) for monomial, k in terms(size).items())

    for factor in nested_factors(size, values):
        arguments = map(polynomial, factor.arguments)
        values[factor] = applied(factor.name, *arguments) if factor.arguments else values[factor.name]
    return polynomial(size)


def applied(name: str, a: Size, b: Size) -> Size:
    """Apply one of FUNCTIONS to two sizes."""
    if name == "//" and b == 0:
        raise ValidationError(f"the size {a} cannot be divided by 0")
    if name == "max" and a == b:
        return _as_one_factor(a)
    return a // b if name == "//" else {"min": minimum, "max": maximum, "broadcast": broadcast}[name](a, b)


def _polynomial_value(size: Size, values: Mapping[Any, int]) -> int:
    result = 0
    for monomial, term in terms(size).items():
        for factor in monomial:
            term *= values[factor]
        result += term
    return result


def _decided(margin: Size, question: str) -> bool:
    if never_negative(margin) or never_negative(-margin - 1):
        return never_negative(margin)
    raise undecided(question)


def undecided(question: str) -> ValidationError:
    return ValidationError(
        f"whether {question} is not known until the graph runs, at {users_line()}; trace with a fixed size"
    )


def _is_size(value: object) -> bool:
    return isinstance(value, (int, DynamicSize, numbers.Integral))  # The test for an abstract class is slow.


@functools.lru_cache(maxsize=4096)
def _dimension(factor: Factor) -> Dimension:
    low, high = factor.bounds
    return Dimension(factor.name, int(low), None if high == math.inf else int(high))


def normal_form(polynomial: Polynomial) -> Size:
    kept = {monomial: coefficient for monomial, coefficient in polynomial.items() if coefficient}
    if len(kept) <= 1:
        monomial, coefficient = next(iter(kept.items()), ((), 0))
        if not monomial:
            return coefficient
        if coefficient == 1 and len(monomial) == 1 and not monomial[0].arguments:
            return _dimension(monomial[0])
    if len(kept) > _MAX_OPAQUE_TERMS and len(opaque := _opaque_terms(kept)) > _MAX_OPAQUE_TERMS:
        plain = {monomial: coefficient for monomial, coefficient in kept.items() if monomial not in opaque}
        return DynamicSize({**plain, **terms(_as_one_factor(DynamicSize(opaque)))})
    return DynamicSize(kept)


def _opaque_terms(polynomial: Polynomial) -> Polynomial:
    return {monomial: k for monomial, k in polynomial.items() if any(factor.arguments for factor in monomial)}


def _as_one_factor(size: Size) -> Size:
    """Wrap a sum of opaque terms in `max(sum, sum)`: arithmetic will not expand that, and back ends can compute it."""
    is_opaque_sum = len(terms(size)) > 1 and _opaque_terms(terms(size))
    return _symmetric("max", size, size, bounds(size)) if is_opaque_sum else size


@functools.lru_cache(maxsize=4096)
def _add(a: Size, b: Size) -> Size:
    return total((a, b))


@functools.lru_cache(maxsize=4096)
def _multiply(a: Size, b: Size) -> Size:
    if b == 1:
        return a
    counts = len(terms(a)), len(terms(b))
    if min(counts) > 1 and math.prod(counts) > _MAX_OPAQUE_TERMS:
        a, b = _as_one_factor(a), _as_one_factor(b)
    degree = sum(len(next(iter(terms(size)), ())) for size in (a, b))
    if len(terms(a)) * len(terms(b)) > _MAX_TERMS or degree > _MAX_DEGREE:
        raise NotSupportedError(f"a product of sizes has over {_MAX_TERMS} terms, or over {_MAX_DEGREE} factors in one")
    result: dict[Monomial, int] = {}
    for left, x in terms(a).items():
        for right, y in terms(b).items():
            monomial = tuple(sorted(left + right))
            result[monomial] = result.get(monomial, 0) + x * y
    return normal_form(result)


@functools.lru_cache(maxsize=4096)
def _divide(a: Size, b: Size) -> Size:
    if isinstance(b, DynamicSize):
        exact = _exact_quotient(a, b)
        if exact is not None:
            return exact
        (low, high), (least, most) = bounds(a), bounds(b)
        reach = max(-low, high)
        if low < 0 or least < 0:
            return _quotient(a, b, (-reach, reach))
        return _quotient(a, b, (0 if most == math.inf else low // max(most, 1), _floor(high, max(int(least), 1))))
    b = int(b)
    if b == 0:
        raise ValidationError(f"the size {a} cannot be divided by 0")
    if b < 0:
        return -a // -b
    whole = normal_form({monomial: coefficient // b for monomial, coefficient in terms(a).items()})
    rest = a - whole * b
    low, high = (_floor(bound, b) for bound in bounds(rest))
    if low == high:
        return whole + int(low)
    for monomial, coefficient in terms(rest).items():
        if coefficient == 1 and len(monomial) == 1 and monomial[0].name == "//" and monomial[0].arguments:
            inner, divisor = monomial[0].arguments
            # (x // k + y) // b is (x + k*y) // (k*b), so a chain of strides does not nest quotients.
            if isinstance(divisor, int) and divisor * b <= MAX_DIMENSION:
                return whole + (inner + divisor * (rest - normal_form({monomial: 1}))) // (divisor * b)
    common = math.gcd(b, *(coefficient for monomial, coefficient in terms(rest).items() if monomial))
    rest = normal_form({monomial: coefficient // common for monomial, coefficient in terms(rest).items()})
    return whole + _quotient(rest, b // common, (low, high))


def _exact_quotient(a: Size, b: Size) -> Size | None:
    """Long division of polynomials. None if it leaves a remainder, or takes too long."""
    leading, scale = next(iter(terms(b).items()))
    quotient: Size = 0
    for _ in range(_MAX_DIVISION_STEPS):
        if a == 0:
            return quotient
        monomial, coefficient = next(iter(terms(a).items()))
        if coefficient % scale or any(monomial.count(factor) < leading.count(factor) for factor in leading):
            return None
        factors = list(monomial)
        for factor in leading:
            factors.remove(factor)
        step = normal_form({tuple(factors): coefficient // scale})
        quotient, a = quotient + step, a - step * b
    return None


def _floor(bound: float, divisor: int) -> float:
    return bound if math.isinf(bound) else bound // divisor


def _quotient(a: Size, b: Size, limits: Bounds) -> Size:
    left, right = (str(x) if isinstance(x, int | Dimension) else f"({x})" for x in (a, b))
    return Factor.applied(f"({left} // {right})", limits, "//", a, b)


def _symmetric(name: str, a: Size, b: Size, limits: Bounds) -> Size:
    a, b = sorted((a, b), key=str)
    return Factor.applied(f"{name}({a}, {b})", limits, name, a, b)


def _absorbs(size: Size, other: Size, effort: int = 4) -> bool:
    """Whether broadcasting the two gives `size`, because it is `broadcast(other, x)` or `other` is `min(size, x)`."""
    match list(terms(size).items()), list(terms(other).items()):
        case _, [((Factor(name="min", arguments=(a, b)),), 1)] if size in (a, b):
            return bounds(a if b == size else b)[0] >= 1
        case [((Factor(name="broadcast", arguments=(a, b)),), 1)], _:
            return any(part == other or (effort and _absorbs(part, other, effort - 1)) for part in (a, b))
    return False
