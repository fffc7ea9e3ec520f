"""The values of parameters, which belong to no context, and which traces depend on."""

from __future__ import annotations

import contextvars
from typing import ClassVar

from .._errors import InvalidStateError
from .._graph.blocks import Blocks
from .._graph.data_types import Array, DataType
from .._operators.notation import Notation

# The values that the trace in progress has read.
dependencies: contextvars.ContextVar[set[Contents] | None] = contextvars.ContextVar("webnn.weights", default=None)


class Contents:
    """One value of a parameter. It never changes, so graphs share it; it only becomes `outdated`."""

    __slots__ = ("__weakref__", "blocks", "outdated", "value")

    version: ClassVar[object] = object()  # It changes with any weight, so a trace checks it instead of every weight.

    def __init__(self, value: Array | Blocks) -> None:
        self.value, self.blocks, self.outdated = value, value if isinstance(value, Blocks) else None, False

    @property
    def stored(self) -> Array:
        return self.value.expanded() if isinstance(self.value, Blocks) else self.value

    def move(self, stored: Array) -> None:
        """Keep the same values in other memory."""
        self.value = stored


class Weight(Notation):
    """The runtime's part of an `nn.Parameter`, which adds the user's methods and eager operators."""

    __slots__ = ("_contents", "_data_type", "_shape")

    def __init__(self, shape: tuple[int, ...], data_type: DataType) -> None:
        self._shape, self._data_type = shape, data_type
        self._contents: Contents | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._shape

    @property
    def data_type(self) -> DataType:
        """The type of the elements, as the spec's string."""
        return self._data_type


def contents_of(what: str, weight: Weight) -> Contents:
    """The weight's value, on which the trace in progress now depends."""
    if (contents := weight._contents) is None:
        raise InvalidStateError(f"{what}: {weight!r} is used before load_state_dict()")
    if (seen := dependencies.get()) is not None:
        seen.add(contents)
    return contents


def assign(weight: Weight, value: Array | Blocks) -> None:
    """Give a weight a value in stored form. The traces that read its old value will trace again."""
    old, weight._contents = weight._contents, Contents(value)
    if old is not None:
        old.outdated, Contents.version = True, object()


def assign_from(weight: Weight, source: Weight) -> None:
    """Give a weight the value of `source`, if that has one, without a copy. `source` may be the weight itself."""
    if source._contents is not None:
        assign(weight, source._contents.value)
