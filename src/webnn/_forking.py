"""What must be put right in the child of a `fork`, which has all of its parent's objects and none of its threads."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_threaded: weakref.WeakSet[Any] = weakref.WeakSet()


def after_fork(hook: Callable[[], None]) -> Callable[[], None]:
    """Have the child call this, after the hooks that were given before it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)
    return hook


def new_lock() -> threading.RLock:
    """A reentrant lock, which the child finds free if another thread held it."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def free_if_orphaned(lock: Any) -> None:
    if lock.acquire(False):  # The thread that forked may hold it, and will release it.
        lock.release()
    else:
        lock._at_fork_reinit()


def keep_after_fork(native: T) -> T:
    """Never free this in the child, even at exit: its destructor would wait for threads that are not there."""
    _threaded.add(native)
    return native


@after_fork
def _mend() -> None:
    for lock in _locks:
        free_if_orphaned(lock)
    for native in _threaded:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))
