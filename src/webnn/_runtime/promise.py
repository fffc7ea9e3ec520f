"""The result of an `_async` call."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from .._cpython import make_interrupt_safe, remove_done_callback, reset_future_after_fork
from .._forking import Living

T = TypeVar("T")

_promises: Living[Promise[Any]] = Living()


class Promise(Future[T]):
    """A `concurrent.futures.Future` that can also be awaited.

    As in JavaScript, the work has already started and cannot be cancelled; cancelling an `await` only stops waiting.
    """

    def __init__(self) -> None:
        super().__init__()
        make_interrupt_safe(self)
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
            remove_done_callback(self, wake)
        return self.result()


def rejected(error: Exception) -> Promise[Any]:
    promise: Promise[Any] = Promise()
    promise.set_exception(error)
    return promise


def orphans() -> list[Promise[Any]]:
    """After a fork, the promises that no thread will settle. Their callbacks are the parent's, and are dropped."""
    promises = _promises.members()
    for promise in promises:
        reset_future_after_fork(promise)
    return [promise for promise in promises if not promise.done()]
