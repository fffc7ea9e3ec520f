"""What contexts, graphs and tensors have in common."""

from __future__ import annotations

import abc
from typing import Any, Self

from .._errors import NotSupportedError


class Resource(abc.ABC):
    """Something that holds engine memory until it is destroyed, its `with` block ends or its last reference goes."""

    __slots__ = ("__weakref__",)

    @abc.abstractmethod
    def destroy(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def __reduce__(self) -> tuple[Any, ...]:
        raise NotSupportedError(
            f"an {type(self).__name__} is a handle to engine memory, and cannot be copied or pickled"
        )
