"""Repairs for the child of a `fork`, which has all of its parent's objects and none of its other threads."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ._cpython import never_free, reset_lock_after_fork

T = TypeVar("T")


class SafeWeakSet(Generic[T]):
    """A weak set. Unlike `WeakSet`, it can be listed while threads add to it, and it has no callback in Python.

    Python swallows a KeyboardInterrupt that is raised in the callback of a weak reference.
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


_locks: SafeWeakSet[threading.RLock] = SafeWeakSet()
_kept: SafeWeakSet[Any] = SafeWeakSet()
_forking = threading.local()


def after_fork(hook: Callable[[], None]) -> Callable[[], None]:
    """Register a hook for the child to call. Hooks run in the order of their registration."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)
    return hook


def new_lock() -> threading.RLock:
    """A reentrant lock, which the child finds free if another thread held it."""
    return _locks.add(threading.RLock())


def keep_after_fork(thing: T) -> T:
    """Never free this in the child, even at exit: its destructor may wait for threads that are not there."""
    _kept.add(thing)
    return thing


def _hold_before_fork() -> None:
    """Take references before the fork, since the child frees other threads' local data before it calls any hook."""
    _forking.held = _kept.members()


def _release_in_parent() -> None:
    del _forking.held


def _repair_child() -> None:
    never_free(_forking.held)
    for lock in _locks.members():
        reset_lock_after_fork(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_before_fork, after_in_parent=_release_in_parent, after_in_child=_repair_child)
