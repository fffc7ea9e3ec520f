"""The dynamic sizes that users hold, and the conversions between those and plain sizes.

On a plain size, `==` compares formulas. A user who writes `if x.shape[0] == 3` means the numbers, and a trace would
silently take the wrong branch. So during a trace, a public size refuses a comparison that only the run can decide.
"""

from __future__ import annotations

import contextvars
import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

from ..._errors import ValidationError
from .polynomials import (
    Dimension,
    DynamicSize,
    Shape,
    Size,
    bounds,
    dimensions,
    maximum,
    normal_form,
    substitute,
    undecided,
)
from .proofs import Polynomial

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

in_trace = contextvars.ContextVar("webnn.in_trace", default=False)


def _refuse_floats(size: DynamicSize) -> NoReturn:
    raise ValidationError(
        f"the size {size} is dynamic, so it takes only +, -, *, // and % with whole numbers. For other arithmetic, "
        "make it a tensor: ops.full((), size, dtype='float32')"
    )


def _on_plain_sizes(method: Method) -> Method:
    def on_public_sizes(size: PublicSize, *others: Any) -> Any:
        if others and isinstance(others[0], float):
            _refuse_floats(size)
        return public_size(method(plain_size(size), *map(plain_size, others)))

    return cast(Method, on_public_sizes)


def _remainder(a: Size, b: Size) -> Size:
    """The `maximum` changes nothing, but it lets an index prove that the remainder is not negative."""
    rest = plain_size(a - a // b * b)
    return public_size(maximum(rest, 0) if bounds(b)[0] >= 0 else rest)


class PublicSize(DynamicSize):
    """A size that is known only when the graph runs. Combine it with `+`, `-`, `*`, `//` and `%`."""

    __slots__ = ()

    __add__ = __radd__ = _on_plain_sizes(DynamicSize.__add__)
    __mul__ = __rmul__ = _on_plain_sizes(DynamicSize.__mul__)
    __sub__ = _on_plain_sizes(DynamicSize.__sub__)
    __rsub__ = _on_plain_sizes(DynamicSize.__rsub__)
    __floordiv__ = _on_plain_sizes(DynamicSize.__floordiv__)
    __rfloordiv__ = _on_plain_sizes(DynamicSize.__rfloordiv__)
    __neg__ = _on_plain_sizes(DynamicSize.__neg__)
    __hash__ = DynamicSize.__hash__

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other) if isinstance(other, numbers.Real | DynamicSize) else NotImplemented

    def __rmod__(self, other: int) -> Size:
        return _remainder(other, self)

    def __float__(self) -> NoReturn:
        _refuse_floats(self)

    def __truediv__(self, other: object) -> Any:
        """A tensor on the other side does the arithmetic. With a number there is no result."""
        return _refuse_floats(self) if isinstance(other, numbers.Real | DynamicSize) else NotImplemented

    __rtruediv__ = __pow__ = __rpow__ = __truediv__

    def __eq__(self, other: object) -> bool:
        if super().__eq__(other):
            return True
        if not in_trace.get():
            return False
        if not isinstance(other, numbers.Real | DynamicSize):
            return NotImplemented  # An operand then compares each of its elements with this size.
        size, number = (self - other, 0) if isinstance(other, DynamicSize) else (self, cast(float, other))
        low, high = bounds(size)
        if low <= number <= high:
            raise undecided(f"{self} is {other}")
        return False

    def __bool__(self) -> bool:
        return self != 0

    def __reduce__(self) -> tuple[object, ...]:
        return unpickled, (self._terms,)


class MLDynamicDimension(PublicSize, Dimension):
    """A named dimension whose size is chosen at each run, from `min_size` to `max_size` inclusive.

    Within a graph one name means one size. A dimension can be 0 only if `min_size` is 0.
    """

    __slots__ = ()


def public_size(size: T) -> T:
    """A size as users get it. Any other value is returned as it is."""
    if not isinstance(size, DynamicSize):
        return size
    return cast(T, size._twin_of_type(MLDynamicDimension if isinstance(size, Dimension) else PublicSize))


def plain_size(size: T) -> T:
    """The inverse of `public_size`."""
    if not isinstance(size, PublicSize):
        return size
    return cast(T, size._twin_of_type(Dimension if isinstance(size, Dimension) else DynamicSize))


def public_shape(shape: Shape) -> Shape:
    return tuple([size if type(size) is int else public_size(size) for size in shape])


def plain_shape(shape: Shape) -> Shape:
    return tuple([size if type(size) is int else plain_size(size) for size in shape])


def unpickled(terms: Polynomial) -> object:
    """Substitution rebuilds the factors, since older pickles restore their arguments as public sizes too."""
    size = normal_form(terms)
    return public_size(substitute(size, {dimension.name: dimension for dimension in dimensions(size)}))
