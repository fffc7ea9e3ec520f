"""Destroying tensors at the end of a block."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from typing import TypeVar

from .._runtime.tensor import Members, scopes
from .nests import leaves

T = TypeVar("T")


class Scope:
    """What `with webnn.scope()` gives."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def detach(self, value: T) -> T:
        """Hand a tensor, or those in a nest, to the enclosing scope if there is one. Returns `value`."""
        # A tensor is a member of every scope around it, so it must leave this scope and the open scopes inside.
        inner = itertools.dropwhile(lambda members: members is not self._members, scopes.get())
        for members in (self._members, *inner):
            for _, leaf in leaves(value):
                members.pop(id(leaf), None)
        return value


@contextlib.contextmanager
def scope() -> Iterator[Scope]:
    """Destroy, as the block ends, every tensor that this thread or task made in it and did not detach."""
    members: Members = weakref.WeakValueDictionary()
    token = scopes.set((*scopes.get(), members))
    try:
        yield Scope(members)
    finally:
        scopes.reset(token)
        for reference in members.valuerefs():  # A copy, since a task that outlives the scope may still add to it.
            if (tensor := reference()) is not None:
                tensor.destroy()
