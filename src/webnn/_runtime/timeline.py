"""A context's timeline: it runs work in call order, and ends when the context is lost."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import logging
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import dataclass
from typing import Any, TypeVar

from .._errors import InvalidStateError
from .promise import Promise
from .resource import Resource

T = TypeVar("T")
R = TypeVar("R", bound=Resource)


@dataclass(frozen=True, slots=True)
class MLContextLostInfo:
    """What `MLContext.lost` resolves to."""

    message: str


class Timeline:
    """Work runs one piece at a time, on whichever thread holds the *turn*.

    Usually that is a worker, which starts with the first piece that has to be queued. A caller takes the turn itself
    when nothing is ahead of it, and the work is cheap or it would only wait for the result.
    """

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self.lost: Promise[MLContextLostInfo] = Promise()
        self.loss: str | None = None
        self._interrupt = interrupt
        self._turn = threading.Lock()
        self.release = self._turn.release
        self._reading = threading.RLock()
        self._lock = threading.RLock()  # Guards what follows. Reentrant, since the collector may call `lose` anywhere.
        self._queue: deque[tuple[Callable[[], Any], Promise[Any] | None]] = deque()
        self._pending: dict[Promise[Any], tuple[str, object]] = {}  # Whoever removes a promise settles it.
        self._doomed: dict[Promise[Any], str] = {}
        self._resources: set[weakref.ref[Resource]] = set()  # A WeakSet would double the cost of making a tensor.
        self._forget = self._resources.discard
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._worker: threading.Thread | None = None

    def check(self, what: str) -> None:
        if self.loss is not None:
            raise self._lost_error(what)

    def adopt(self, what: str, resource: R) -> R:
        """Tie a graph or tensor to this timeline, so that a loss destroys it."""
        self._resources.add(weakref.ref(resource, self._forget))
        if self.loss is not None:  # After the add, so that either we see the loss or `lose` sees the resource.
            raise self._lost_error(what)
        return resource

    def claim(self) -> bool:
        """Take the turn if nothing is ahead of this thread. Then `release` must follow."""
        return not self._queue and self._turn.acquire(False)

    def now(self, work: Callable[..., object], *args: object) -> bool:
        """Run work on this thread if nothing is ahead of it, and say whether it ran."""
        if self._queue or not self._turn.acquire(False):
            return False
        try:
            work(*args)
        finally:
            self._turn.release()
        return True

    def post(self, work: Callable[[], None]) -> None:
        """Queue work that has no result, and keeps its own failures."""
        with self._lock:
            if self.loss is None:
                self._enqueue(work, None)

    def start(self, what: str, work: Callable[[], T], owner: object = None) -> Promise[T]:
        """Queue work, and promise its result. A read names its tensor as `owner`, for `reject`."""
        promise: Promise[T] = Promise()
        with self._lock:
            if self.loss is None:
                self._enqueue(functools.partial(contextvars.copy_context().run, work), promise)  # For its scope.
                self._pending[promise] = what, owner
                return promise
        promise.set_exception(self._lost_error(what))
        return promise

    def call(self, what: str, work: Callable[[], T], owner: object = None) -> T:
        """Run work in its turn, and wait for its result."""
        results: list[T] = []
        if self.now(lambda: results.append(work())):
            return results[0]
        return self.wait(self.start(what, work, owner))

    def wait(self, promise: Promise[T]) -> T:
        if threading.current_thread() is self._worker:  # In a promise's callback, nobody else would run the queue.
            while self._queue and not promise.done():
                self._run_next()
        return promise.result()

    def reject(self, owner: object, reason: str) -> None:
        if not self._pending:
            return
        with self._lock:
            withdrawn = {promise: what for promise, (what, who) in self._pending.items() if who is owner}
            for promise in withdrawn:
                del self._pending[promise]
        if withdrawn:
            self._reject({promise: InvalidStateError(f"{what}: {reason}") for promise, what in withdrawn.items()})

    def lose(self, message: str) -> None:
        """End the timeline: stop its work, destroy what it adopted, resolve `lost`, then reject what was pending.

        A second caller takes the same steps rather than wait for the first, which may be in a callback.
        """
        with self._lock:
            if self.loss is None:
                self.loss = message
                self._doomed = {promise: what for promise, (what, _) in self._pending.items()}
                self._pending = {}
                self._queue.clear()
                self._wake.put(False)
            info, resources = MLContextLostInfo(self.loss), self._resources.copy()
        self._interrupt()
        for reference in resources:
            if (resource := reference()) is not None:
                resource.destroy()
        with contextlib.suppress(futures.InvalidStateError):
            self.lost.set_result(info)
        self._reject({promise: self._lost_error(what) for promise, what in self._doomed.items()})
        self._doomed = {}

    def _reject(self, errors: Mapping[Promise[Any], Exception]) -> None:
        with self._reading:  # A read that has begun must be done with the caller's buffer before the caller is told.
            pass
        for promise, error in errors.items():
            with contextlib.suppress(futures.InvalidStateError):
                promise.set_exception(error)

    def _lost_error(self, what: str) -> InvalidStateError:
        return InvalidStateError(f"{what}: the context is lost: {self.loss}")

    def _enqueue(self, work: Callable[[], Any], promise: Promise[Any] | None) -> None:
        if self._worker is not None and not self._worker.is_alive():
            raise InvalidStateError("the context was made before this process was forked; make a new one")
        if self._worker is None:
            worker = threading.Thread(target=self._work, name="webnn-timeline", daemon=True)
            worker.start()
            self._worker = worker
            _WORKING.add(self)
        self._queue.append((work, promise))
        self._wake.put(True)

    def _work(self) -> None:
        while self._wake.get():
            try:
                self._run_next()
            except BaseException:  # Such as SystemExit from a promise's callback. The timeline must go on.
                logging.getLogger("webnn").exception("a promise's callback raised an exception")

    def _run_next(self) -> None:
        result = error = None
        with self._turn, contextlib.ExitStack() as held:
            with self._lock:
                if not self._queue:
                    return
                work, promise = self._queue.popleft()
                if promise is not None and promise not in self._pending:
                    return
                if promise is not None and self._pending[promise][1] is not None:
                    held.enter_context(self._reading)
            try:
                result = work()
            except Exception as failure:
                error = failure
        # Settle outside the turn, so that a callback can use the context.
        with self._lock:
            if promise is None or self._pending.pop(promise, None) is None:
                return
        if error is None:
            promise.set_result(result)
        else:
            promise.set_exception(error)


_WORKING: weakref.WeakSet[Timeline] = weakref.WeakSet()


@atexit.register
def _stop_workers() -> None:
    """A thread that is inside the engine when the interpreter shuts down would abort the process."""
    for timeline in list(_WORKING):
        if timeline._worker is not None and timeline._worker.is_alive() and not timeline.now(lambda: None):
            timeline.lose("the interpreter is exiting")
            timeline._worker.join()
