"""Python's operators, indexing and chained calls, which operands and tensors share."""

from __future__ import annotations

import abc
import contextvars
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from .._errors import ValidationError, brief
from .._graph.data_types import FLOATS, DataType
from .._graph.descriptor import parse_sequence
from .._graph.sizes import DynamicSize, Shape, Size, product, whole_number
from .._graph.sizes.public import plain_shape, plain_size
from .chained import Chained
from .subscripts import Selection

# The builder of the trace in progress. An operator on a tensor and a dynamic size is recorded there.
recording: contextvars.ContextVar[Any] = contextvars.ContextVar("webnn.trace", default=None)


def _is_data(value: object) -> bool:
    return isinstance(value, numbers.Real | list | tuple) or hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _binary(op: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Notation, other: Any) -> Any:
        if type(other) is not type(self) and type(other) not in (int, float):
            if isinstance(other, DynamicSize) and (builder := getattr(self, "_builder", None) or recording.get()):
                other = builder.reshape(builder._size_vector([plain_size(other)], self.data_type), [])
            if not _is_data(other):
                return NotImplemented
        if op == "div" and self.data_type not in FLOATS:
            raise ValidationError(f"/ would truncate, since the type is {self.data_type}; cast() first, or call div()")
        return self._apply(op, (other, self) if reflected else (self, other), {})

    return method


def _with_reflected(op: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _binary(op), _binary(op, reflected=True)


class Notation(Chained):
    __slots__ = ()
    __array_priority__ = 1000  # This makes NumPy leave `array + x` to our `__radd__`.

    @property
    @abc.abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abc.abstractmethod
    def data_type(self) -> DataType: ...

    @abc.abstractmethod
    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        """Call an operator, as `webnn.ops` does."""

    __add__, __radd__ = _with_reflected("add")
    __sub__, __rsub__ = _with_reflected("sub")
    __mul__, __rmul__ = _with_reflected("mul")
    __truediv__, __rtruediv__ = _with_reflected("div")
    __pow__, __rpow__ = _with_reflected("pow")
    __matmul__, __rmatmul__ = _with_reflected("matmul")
    __and__, __rand__ = _with_reflected("logical_and")
    __or__, __ror__ = _with_reflected("logical_or")
    __xor__, __rxor__ = _with_reflected("logical_xor")
    __lt__ = _binary("lesser")
    __le__ = _binary("lesser_or_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_or_equal")
    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Self:
        return self._unary("neg")

    def __abs__(self) -> Self:
        return self._unary("abs")

    def __invert__(self) -> Self:
        return self._unary("logical_not")

    def __getitem__(self, index: object) -> Self:
        chosen, x = Selection(plain_shape(self.shape), index), self
        if chosen.reversed_axes:
            x = x._unary("reverse", axes=chosen.reversed_axes)
        if chosen.needs_slice:
            x = x._unary("slice", chosen.starts, chosen.sizes, strides=chosen.strides)
        return x._unary("reshape", chosen.shape) if x is self or plain_shape(x.shape) != chosen.shape else x

    def __iter__(self) -> Iterator[Self]:
        if not self.shape or not isinstance(count := self.shape[0], int):
            raise ValidationError(f"iterating needs a first axis of fixed size, but the shape is {list(self.shape)}")
        return map(self.__getitem__, range(count))

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self._unary("transpose")

    def reshape(self, new_shape: Any, *more: Size, label: str = "") -> Self:
        """The `reshape` operator. The sizes may be separate arguments, and one of them may be -1."""
        are_separate = more or isinstance(new_shape, numbers.Integral | DynamicSize)
        sizes: list[Any] = [new_shape, *more] if are_separate else list(parse_sequence(new_shape, "reshape: new_shape"))
        free = [axis for axis, size in enumerate(sizes) if isinstance(size, numbers.Integral) and size == -1]
        if free:
            others = [int(x) if isinstance(x, numbers.Integral) else x for x in sizes[: free[0]] + sizes[free[0] + 1 :]]
            if not all(isinstance(x, DynamicSize) or (isinstance(x, int) and x > 0) for x in others):
                raise ValidationError(f"reshape: beside one -1, {brief(sizes)} may hold only sizes, such as x.shape[0]")
            whole, part = product(self.shape), product(others)
            if isinstance(whole, int) and isinstance(part, int) and whole % part:
                wanted = brief(sizes)
                raise ValidationError(f"reshape: {list(self.shape)} has {whole} elements, which do not fill {wanted}")
            sizes[free[0]] = whole // part
        return self._unary("reshape", sizes, label=label)

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Self:
        """Drop axes of size 1: the given ones, or all that are fixed at 1."""
        shape = plain_shape(self.shape)
        if axis is None:
            return self.reshape([size for size in shape if size != 1])
        axes = {_axis("squeeze", item, len(shape)) for item in (axis if isinstance(axis, Sequence) else [axis])}
        if any(isinstance(shape[item], int) and shape[item] != 1 for item in axes):
            raise ValidationError(f"squeeze: axis={axis} of the shape {list(shape)} is not of size 1")
        return self.reshape([size for item, size in enumerate(shape) if item not in axes])

    def unsqueeze(self, axis: int) -> Self:
        """Insert an axis of size 1, which becomes axis `axis` of the result."""
        at = _axis("unsqueeze", axis, len(self.shape) + 1)
        return self.reshape([*self.shape[:at], 1, *self.shape[at:]])

    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> Self:
        """Merge the axes from `start_axis` to `end_axis`, both included."""
        shape = self.shape or (1,)
        first, last = _axis("flatten", start_axis, len(shape)), _axis("flatten", end_axis, len(shape))
        if first > last:
            raise ValidationError(f"flatten: start_axis={start_axis} comes after end_axis={end_axis}")
        return self.reshape([*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]])

    def _unary(self, op: str, /, *args: object, **options: object) -> Self:
        result: Self = self._apply(op, (self, *args), options)
        return result


def _axis(what: str, axis: object, rank: int) -> int:
    return whole_number(axis, f"{what}: axis", -rank, rank - 1) % rank
