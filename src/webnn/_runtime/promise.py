"""The result of an `_async` call."""

from __future__ import annotations

from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Promise(Future[T]):
    """A `concurrent.futures.Future` that can also be awaited.

    As in JavaScript, the work has already started and cannot be cancelled; cancelling an `await` only stops waiting.
    """

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


def rejected(error: Exception) -> Promise[Any]:
    promise: Promise[Any] = Promise()
    promise.set_exception(error)
    return promise
