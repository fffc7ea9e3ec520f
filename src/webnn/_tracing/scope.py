"""Destroying tensors at the end of a block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TypeVar

from .._runtime.scopes import Members, innermost
from .._runtime.tensor import MLTensor
from .nests import leaves

T = TypeVar("T")


class Scope:
    """What `with webnn.scope()` gives."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def detach(self, value: T) -> T:
        """Hand a tensor, or those in a nest, to the enclosing scope if there is one. Returns `value`."""
        for _, leaf in leaves(value):
            if isinstance(leaf, MLTensor):
                self._members.release(leaf)
        return value


@contextlib.contextmanager
def scope() -> Iterator[Scope]:
    """Destroy, as the block ends, every tensor that this thread or task made in it and did not detach."""
    members = Members(innermost.get())
    token = innermost.set(members)
    try:
        yield Scope(members)
    finally:
        innermost.reset(token)
        members.close()
