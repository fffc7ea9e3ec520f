"""What the methods need of an operand or a tensor."""

from __future__ import annotations

import abc
import contextvars
import numbers
from typing import Any, Self

from ..._errors import ValidationError
from ..._graph.data_types import DataType
from ..._graph.sizes import DynamicSize, Shape, Size
from ..._graph.sizes.public import plain_size
from .chained import Chained

# The builder of the trace in progress. An operator on a tensor and a dynamic size is recorded there.
recording: contextvars.ContextVar[Any] = contextvars.ContextVar("webnn.trace", default=None)


class Base(Chained):
    __slots__ = ()

    _data_type: DataType  # Python's operators read this, since calling a property is a measurable part of their time.

    @property
    @abc.abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abc.abstractmethod
    def data_type(self) -> DataType: ...

    @abc.abstractmethod
    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        """Call an operator, as `webnn.ops` does."""

    def _unary(self, op: str, /, *args: object, **options: object) -> Self:
        result: Self = self._apply(op, (self, *args), options)
        return result

    def _as(self, data_type: DataType) -> Self:
        """`cast`, if it changes anything."""
        return self if data_type == self.data_type else self.cast(data_type)

    def _number(self, value: Any) -> Any:
        """A value that an operator can take beside this one: a dynamic size becomes a scalar of the same type."""
        if not isinstance(value, DynamicSize):
            return value
        return size_as_scalar(builder_for(value, self), value, self.data_type)


def builder_for(size: Size, beside: object = None) -> Any:
    """The builder for a call that has a dynamic size: that of `beside` if it is an operand, or else the trace's."""
    if (builder := getattr(beside, "_builder", None) or recording.get()) is None:
        raise ValidationError(f"the size {size} is dynamic, so without an operand it can be used only in a function")
    return builder


def size_as_scalar(builder: Any, size: Size, data_type: DataType) -> Any:
    return builder.reshape(builder._size_vector([plain_size(size)], data_type), [])


def is_data(value: object) -> bool:
    return isinstance(value, numbers.Real | list | tuple) or hasattr(value, "__array__") or hasattr(value, "__dlpack__")
