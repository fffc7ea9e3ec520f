"""The outputs of one run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, TypeVar

from .._errors import brief, listed
from .tensor import MLTensor

T = TypeVar("T")


class Results(Mapping[str, T]):
    """A graph's outputs by name, in the order declared. A position works as a key too."""

    __slots__ = ("_positions", "_values")

    def __init__(self, positions: Mapping[str, int], values: Sequence[T]) -> None:
        self._positions = positions
        self._values = values

    def __getitem__(self, key: str | int) -> T:
        if not isinstance(key, str) and hasattr(key, "__index__"):
            if not -len(self) <= key < len(self):
                raise IndexError(f"there is no output {brief(int(key))}; the outputs are {listed(self)}")
            return self._values[key]
        if key not in self._positions:
            raise KeyError(f"there is no output {key!r}; the outputs are {listed(self)}")
        return self._values[self._positions[str(key)]]

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._values)

    def destroy(self) -> None:
        """Destroy the results that are tensors. Arrays are the caller's, and stay as they are."""
        for value in self._values:
            if isinstance(value, MLTensor):
                value.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"Results({dict(self)!r})"
