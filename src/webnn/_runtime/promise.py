"""The result of an `_async` call."""

from __future__ import annotations

import _thread
import contextlib
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from .._forking import Living, free_if_orphaned

T = TypeVar("T")

_promises: Living[Promise[Any]] = Living()


class _Condition(_thread.RLock):  # type: ignore[misc]  # The stubs call it final, which it is not.
    """As much of `threading.Condition` as a future needs.

    That one enters and leaves its lock in Python, where Ctrl-C can leave it held. The timeline's worker would then
    wait for ever to settle the promise.
    """

    def __init__(self) -> None:
        self._sleepers: list[threading.Lock] = []

    def wait(self, timeout: float | None = None) -> None:
        sleeper = threading.Lock()
        sleeper.acquire()
        self._sleepers.append(sleeper)
        try:
            self.release()
            sleeper.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        finally:
            self.acquire()
            self._sleepers.remove(sleeper)

    def notify_all(self) -> None:
        for sleeper in self._sleepers:
            sleeper.release()


class Promise(Future[T]):
    """A `concurrent.futures.Future` that can also be awaited.

    As in JavaScript, the work has already started and cannot be cancelled; cancelling an `await` only stops waiting.
    """

    _condition: Any
    _done_callbacks: list[Callable[[Any], object]]

    def __init__(self) -> None:
        super().__init__()
        self._condition = _Condition()
        self.set_running_or_notify_cancel()
        _promises.add(self)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        # `asyncio.wrap_future` would leave a callback behind for each cancelled wait, and `lost` lives long.
        loop, settled = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop was closed.
                loop.call_soon_threadsafe(settled.set)

        self.add_done_callback(wake)
        try:
            yield from settled.wait().__await__()
        finally:
            with self._condition:
                if not self.done():
                    self._done_callbacks = [callback for callback in self._done_callbacks if callback is not wake]
        return self.result()


def rejected(error: Exception) -> Promise[Any]:
    promise: Promise[Any] = Promise()
    promise.set_exception(error)
    return promise


def orphans() -> list[Promise[Any]]:
    """After a fork, the promises that no thread will settle. Their callbacks are the parent's, and are dropped."""
    promises = _promises.members()
    for promise in promises:
        free_if_orphaned(promise._condition)
        promise._done_callbacks, promise._waiters = [], []
    return [promise for promise in promises if not promise.done()]
