"""Python's operators, and element-wise methods."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._errors import ValidationError
from ..._graph.data_types import FLOATS, DataType
from ..._graph.sizes import DynamicSize
from .arguments import given_once
from .base import Base, is_data
from .shapes import Shapes

_HOLDING_UINT8 = (*FLOATS, "int32", "uint32", "int64", "uint64")


def _type_of(value: object) -> DataType | None:
    """The type that a value would give a uint8 operand beside it. Integers that are not in a tensor give none."""
    if isinstance(value, Base):
        return value.data_type
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return "float16" if value.dtype == np.float16 else "float32"
    return "float32" if isinstance(value, float | np.floating) else None


def _promoted(x: Any, other: Any) -> tuple[Any, Any]:
    """Give a uint8 tensor, such as a comparison's result, the wider type of the other side, as PyTorch does."""
    own, theirs = x.data_type, _type_of(other)
    if own == "uint8" and theirs in _HOLDING_UINT8:
        return x.cast(theirs), other
    return x, other.cast(own) if theirs == "uint8" and own in _HOLDING_UINT8 else other


def _binary(op: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    is_division, is_logical = op == "div", op.startswith("logical")

    def method(self: Base, other: Any) -> Any:
        kind = type(other)
        if kind is type(self):
            is_plain = other._data_type == self._data_type
        else:
            is_plain = kind is int or (kind is float and self._data_type != "uint8")
        if not is_plain:
            if not is_data(other) and not isinstance(other, DynamicSize):
                return NotImplemented
            self, other = (self, other) if is_logical else _promoted(self, self._number(other))
        if is_division and self._data_type not in FLOATS:
            raise ValidationError(
                f"/ would truncate, since the type is {self.data_type}; call float() first, or use //"
            )
        return self._apply(op, (other, self) if reflected else (self, other), {})

    return method


def _with_reflected(op: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _binary(op), _binary(op, reflected=True)


def _is_vector(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return all(isinstance(item, numbers.Real) for item in x)
    return len(getattr(x, "shape", ())) == 1


def matrix_product(apply: Callable[..., Any], a: Any, b: Any, label: str = "") -> Any:
    """`matmul`, where a vector is a row on the left and a column on the right, and the result lacks that axis."""
    is_row, is_column = _is_vector(a), _is_vector(b)
    options = {"label": label} if label else {}
    if not is_row and not is_column:
        return apply("matmul", (a, b), options)
    a, b = (x if hasattr(x, "reshape") else np.asarray(x, float) for x in (a, b))
    result = apply("matmul", (a.reshape(1, -1) if is_row else a, b.reshape(-1, 1) if is_column else b), options)
    return result.squeeze([-2] * is_row + [-1] * is_column)


class Arithmetic(Shapes):
    __slots__ = ()
    __array_priority__ = 1000  # This makes NumPy leave `array + x` to our `__radd__`.

    __add__, __radd__ = _with_reflected("add")
    __sub__, __rsub__ = _with_reflected("sub")
    __mul__, __rmul__ = _with_reflected("mul")
    __truediv__, __rtruediv__ = _with_reflected("div")
    __floordiv__, __rfloordiv__ = _with_reflected("floor_divide")
    __mod__, __rmod__ = _with_reflected("remainder")
    __pow__, __rpow__ = _with_reflected("pow")
    __and__, __rand__ = _with_reflected("logical_and")
    __or__, __ror__ = _with_reflected("logical_or")
    __xor__, __rxor__ = _with_reflected("logical_xor")
    __lt__ = _binary("lesser")
    __le__ = _binary("lesser_or_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_or_equal")
    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")

    def __matmul__(self, other: Any) -> Any:
        if type(other) is type(self) and len(self.shape) > 1 and len(other.shape) > 1:
            return self._apply("matmul", (self, other), {})
        return matrix_product(self._apply, self, other) if is_data(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return matrix_product(self._apply, other, self) if is_data(other) else NotImplemented

    def __neg__(self) -> Self:
        return self._unary("neg")

    def __abs__(self) -> Self:
        return self._unary("abs")

    def __invert__(self) -> Self:
        return self._unary("logical_not")

    def matmul(self, b: Any, *, label: str = "") -> Self:
        """The matrix product over the last two axes. The axes before them broadcast. Either side may be a vector."""
        result: Self = matrix_product(self._apply, self, b, label)
        return result

    def clamp(
        self, min: Any = None, max: Any = None, *, min_value: Any = None, max_value: Any = None, label: str = ""
    ) -> Self:
        """Limit each element to a range. A bound is a number, which does not apply if NaN, a size or a tensor."""
        low, high = given_once("clamp", min=min, min_value=min_value), given_once("clamp", max=max, max_value=max_value)
        if all(isinstance(bound, numbers.Real | None) for bound in (min, max)):
            if self.data_type not in FLOATS and any(isinstance(bound, float | np.floating) for bound in (min, max)):
                raise ValidationError(f"clamp: a bound is a float, but the data type is {self.data_type}")
            return self._unary("clamp", min_value=low, max_value=high, label=label)
        raised = self if low is None else self._unary("max", self._number(low), label=label)
        return raised if high is None else raised._unary("min", self._number(high), label=label)

    def masked_fill(self, mask: Any, value: Any) -> Self:
        """A copy with `value` wherever `mask`, which broadcasts, is not 0."""
        result: Self = self._apply("where", (mask, self._number(value), self), {})
        return result

    def square(self) -> Self:
        """Each element times itself."""
        return self.mul(self)

    def rsqrt(self) -> Self:
        """1 divided by the square root of each element."""
        return self.sqrt().reciprocal()
