"""What must be put right in the child of a `fork`, which has all of its parent's objects and none of its threads."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Living(Generic[T]):
    """A weak set. Unlike `WeakSet`, it can be listed while threads add to it, and it runs no Python as members die.

    A KeyboardInterrupt that is raised in such a callback is swallowed.
    """

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, member: T) -> T:
        self._references.add(weakref.ref(member, self._references.discard))
        return member

    def discard(self, member: T) -> None:
        self._references.discard(weakref.ref(member))

    def members(self) -> list[T]:
        return [member for reference in self._references.copy() if (member := reference()) is not None]


_locks: Living[threading.RLock] = Living()
_precious: Living[Any] = Living()
_forking = threading.local()


def after_fork(hook: Callable[[], None]) -> Callable[[], None]:
    """Have the child call this, after the hooks that were given before it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)
    return hook


def new_lock() -> threading.RLock:
    """A reentrant lock, which the child finds free if another thread held it."""
    return _locks.add(threading.RLock())


def free_if_orphaned(lock: Any) -> None:
    if lock.acquire(False):  # The thread that forked may hold it, and will release it.
        lock.release()
    else:
        lock._at_fork_reinit()


def keep_after_fork(thing: T) -> T:
    """Never free this in the child, even at exit: its destructor may wait for threads that are not there."""
    _precious.add(thing)
    return thing


def _hold() -> None:
    """The child drops the other threads' `threading.local` data before it calls any hook."""
    _forking.held = _precious.members()


def _let_go() -> None:
    del _forking.held


def _mend() -> None:
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_forking.held))
    for lock in _locks.members():
        free_if_orphaned(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold, after_in_parent=_let_go, after_in_child=_mend)
