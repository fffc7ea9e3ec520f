"""The handle through which a builder's values are passed to operators."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._graph.data_types import DataType
from .._graph.nodes import Value
from .._graph.sizes import Shape

if TYPE_CHECKING:
    from .recorder import Recorder


class MLOperand:
    """A tensor in a graph that is being built: an input, a constant or an operator's result. It holds no data."""

    __slots__ = ("_builder", "_value")

    def __init__(self, builder: Recorder, value: Value) -> None:
        self._builder = builder
        self._value = value

    @property
    def shape(self) -> Shape:
        """The size of each dimension: an integer, or a symbolic value if it is dynamic."""
        return self._value.shape

    @property
    def data_type(self) -> DataType:
        """The type of the elements, as the spec's string."""
        return self._value.data_type

    def __repr__(self) -> str:
        return f"<MLOperand {self._value.descriptor}>"
