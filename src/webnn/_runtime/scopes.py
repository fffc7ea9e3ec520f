"""Which scope, if any, a new tensor belongs to."""

from __future__ import annotations

import contextvars
import weakref

from .._forking import new_lock
from .resource import Resource

innermost: contextvars.ContextVar[Members | None] = contextvars.ContextVar("webnn.scope", default=None)


class Members:
    """The tensors of one scope. They are held weakly, so a temporary is still freed as soon as it is dropped."""

    def __init__(self, outer: Members | None) -> None:
        self.outer = outer
        self._tensors: weakref.WeakValueDictionary[int, Resource] | None = weakref.WeakValueDictionary()
        self._lock = new_lock()

    def add(self, tensor: Resource) -> None:
        """A task can outlive the scope that it started in. Its tensors then go to the nearest scope that is open."""
        with self._lock:
            if self._tensors is not None:
                self._tensors[id(tensor)] = tensor
                return
        if self.outer is not None:
            self.outer.add(tensor)

    def release(self, tensor: Resource) -> None:
        """Move a tensor to the enclosing scope, from this scope or from an open scope inside this one."""
        chain: list[Members] = []
        members = innermost.get()
        while members is not None and members is not self:
            chain.append(members)
            members = members.outer
        if any(inner._forget(tensor) for inner in (self, *(chain if members else ()))) and self.outer is not None:
            self.outer.add(tensor)

    def _forget(self, tensor: Resource) -> bool:
        with self._lock:
            return self._tensors is not None and self._tensors.pop(id(tensor), None) is not None

    def close(self) -> None:
        with self._lock:
            tensors, self._tensors = list((self._tensors or {}).values()), None
        for tensor in tensors:
            tensor.destroy()
