"""The result of an `_async` call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from .._cpython import make_interrupt_safe, remove_done_callback, reset_future_after_fork
from .._errors import Error
from .._forking import SafeWeakSet

P = ParamSpec("P")
T = TypeVar("T")

_promises: SafeWeakSet[Promise[Any]] = SafeWeakSet()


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


def promising(method: Callable[P, Promise[T]]) -> Callable[P, Promise[T]]:
    """Make a method return its errors as a rejected promise, as the spec's methods do."""

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Promise[T]:
        try:
            return method(*args, **kwargs)
        except Error as error:
            rejected: Promise[T] = Promise()
            rejected.set_exception(error)
            return rejected

    return wrapper


def orphans() -> list[Promise[Any]]:
    """After a fork, the promises that no thread will settle. Their callbacks are the parent's, and are dropped."""
    promises = _promises.members()
    for promise in promises:
        reset_future_after_fork(promise)
    return [promise for promise in promises if not promise.done()]
