"""The handle through which a builder's values are passed to operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from .._cpython import users_line
from .._errors import ValidationError
from .._graph.data_types import DataType
from .._graph.nodes import Value
from .._graph.sizes import Shape
from .._graph.sizes.public import public_shape
from .notation import Notation

if TYPE_CHECKING:
    from .recorder import Recorder


class MLOperand(Notation):
    """A tensor in a graph that is being built: an input, a constant or an operator's result. It holds no data."""

    __slots__ = ("_builder", "_data_type", "_value")

    def __init__(self, builder: Recorder[MLOperand], value: Value) -> None:
        self._builder = builder
        self._value, self._data_type = value, value.data_type

    @property
    def shape(self) -> Shape:
        """The size of each dimension: an integer, or a symbolic value if it is dynamic."""
        return public_shape(self._value.shape)

    @property
    def data_type(self) -> DataType:
        """The type of the elements, as the spec's string."""
        return self._data_type

    @property
    def device(self) -> Any:
        """The `Device` of its builder's context."""
        return builder_of(self)._context.device

    def __repr__(self) -> str:
        return f"<MLOperand {self._value.descriptor}>"

    def __bool__(self) -> bool:
        self._refuse("a truth value", "choose between values with where()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._refuse("an array", "compute with webnn.ops, and choose between values with where()")

    def numpy(self) -> NoReturn:
        """Raises: only a tensor has values."""
        self.__array__()

    def item(self) -> NoReturn:
        """Raises: only a tensor has values."""
        self.__array__()

    def __float__(self) -> NoReturn:
        self._refuse("a number", "return it instead")

    __int__ = __float__

    def _refuse(self, use: str, remedy: str) -> NoReturn:
        raise ValidationError(
            f"{self!r} is used as {use} at {users_line()}, but has no data until its graph runs; {remedy}. "
            "To see values, call the function inside webnn.run_eagerly()"
        )

    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        return self._builder._invoke(op, args, options)


def value_of(operand: MLOperand) -> Value:
    return operand._value


def builder_of(operand: MLOperand) -> Any:
    """The operand's `MLGraphBuilder`. It is typed as `Any` because that class is in a higher layer."""
    return operand._builder
