"""Weights that belong to no context, and that traces depend on."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .._errors import InvalidStateError, ValidationError
from .._graph.blocks import Blocks
from .._graph.data_types import Array, DataType, DataTypeLike, unpack
from .._graph.descriptor import MLOperandDescriptor, is_static
from . import host_data
from .concrete import Concrete

# The values that the trace in progress has read.
dependencies: contextvars.ContextVar[set[Contents] | None] = contextvars.ContextVar("webnn.weights", default=None)


class Contents:
    """One value of a parameter. It never changes, so graphs share it; it only becomes `outdated`."""

    __slots__ = ("__weakref__", "_value", "blocks", "outdated")

    epoch: ClassVar[object] = object()  # A version: a trace checks it instead of checking every weight.

    def __init__(self, value: Array | Blocks) -> None:
        self._value, self.blocks, self.outdated = value, value if isinstance(value, Blocks) else None, False

    @property
    def stored(self) -> Array:
        return self._value.expanded() if isinstance(self._value, Blocks) else self._value

    def outdate(self) -> None:
        self.outdated, Contents.epoch = True, object()

    def move(self, stored: Array) -> None:
        """Keep the same values in other memory."""
        self._value = stored

    def renewed(self) -> Contents:
        return Contents(self._value)


class Parameter(Concrete):
    """A weight of a module, which serves as a tensor on any context. It has no value until it is given one."""

    __slots__ = ("_contents", "_descriptor")

    def __init__(self, shape: Sequence[int], data_type: DataTypeLike = "float32", *, value: object = None) -> None:
        self._descriptor = MLOperandDescriptor(shape, data_type)
        self._contents: Contents | None = None
        if not is_static(self._descriptor.shape):
            raise ValidationError(f"Parameter: shape {list(shape)} is dynamic, which a weight's cannot be")
        if value is not None:
            self._replace(self._converted("Parameter", value))

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        shape: Any = self._descriptor.shape
        return tuple(shape)

    @property
    def data_type(self) -> DataType:
        """The type of the elements, as the spec's string."""
        return self._descriptor.data_type

    def numpy(self) -> Array:
        """A copy of the value."""
        return unpack(self._read("numpy").stored, self.shape, self.data_type).copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("reading a Parameter makes a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.shape, self.data_type, self._contents and (self._contents.blocks or self.numpy()))

    def __repr__(self) -> str:
        return f"<Parameter {self._descriptor}{'' if self._contents else ', with no value'}>"

    def _read(self, what: str) -> Contents:
        if (contents := self._contents) is None:
            raise InvalidStateError(f"{what}: {self!r} is used before load_state_dict()")
        if (seen := dependencies.get()) is not None:
            seen.add(contents)
        return contents

    def _converted(self, what: str, value: object) -> Array:
        return host_data.read_constant(what, value, self.data_type, self.shape)[0]

    def _outdate(self) -> None:
        """Keep the value, but make the traces that read it trace again."""
        if self._contents is not None:
            self._replace(self._contents._value)

    def _replace(self, stored: Array | Blocks) -> None:
        old, self._contents = self._contents, Contents(stored)
        if old is not None:
            old.outdate()


def _restored(shape: Sequence[int], data_type: DataType, value: Array | Blocks | None) -> Parameter:
    parameter = Parameter(shape, data_type, value=None if isinstance(value, Blocks) else value)
    if isinstance(value, Blocks):
        parameter._replace(value)
    return parameter
