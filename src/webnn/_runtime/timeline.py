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

from .._errors import InvalidStateError, UnknownError
from .._forking import SafeWeakSet, after_fork, new_lock
from .promise import Promise, orphans
from .resource import Resource

T = TypeVar("T")
R = TypeVar("R", bound=Resource)

MOST_QUEUED_BYTES = 128 << 20  # Backpressure: beyond this, a caller that queues more work waits.
_ENTRY_BYTES = 1024  # What a piece of work is taken to hold besides its data.
_FORKED = "it was made before this process was forked; make a new one"


@dataclass(frozen=True, slots=True)
class MLContextLostInfo:
    """What `MLContext.lost` resolves to."""

    message: str


class Timeline:
    """Work runs one piece at a time, on whichever thread holds the *turn*.

    Usually that is a worker, which starts with the first piece that has to be queued. A caller takes the turn itself
    when nothing is ahead of it, and the work is cheap or it would only wait for the result.

    Python raises KeyboardInterrupt on entering a function, on going round a loop, and after a call into C. Whatever
    runs on a caller's thread is ordered so that an exception at any of those points leaves the timeline whole.
    """

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self.lost: Promise[MLContextLostInfo] = Promise()
        self.loss: str | None = None
        self._interrupt = interrupt
        self._turn = new_lock()  # It is never taken twice, but only a reentrant lock can tell who holds it.
        self._has_turn: Callable[[], bool] = self._turn._is_owned  # type: ignore[attr-defined]
        self.release = self._turn.release
        self._reading = new_lock()
        self._lock = new_lock()  # Guards what follows. Reentrant, since the collector may call `lose` anywhere.
        self._queue: deque[tuple[Callable[[], Any], Promise[Any] | None, int]] = deque()
        self._queued_bytes = 0
        self._pending: dict[Promise[Any], tuple[str, object]] = {}  # Whoever removes a promise settles it.
        self._to_reject: dict[Promise[Any], str] = {}
        self._resources: set[weakref.ref[Resource]] = set()  # A WeakSet would double the cost of making a tensor.
        self._forget = self._resources.discard
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._worker: threading.Thread | None = None
        self._serving = False  # Whether the worker is in a piece of work, or in its callbacks.
        _TIMELINES.add(self)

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
        """Take the turn if nothing is ahead of this thread.

        Then `try` must follow before any other call, and its `finally` must start with `release`.
        """
        if self._queue or self._has_turn():
            return False
        try:
            return self._turn.acquire(False)
        except BaseException:
            if self._has_turn():
                self._turn.release()
            raise

    def now(self, work: Callable[..., object], *args: object) -> bool:
        """Run work on this thread if nothing is ahead of it, and say whether it ran."""
        if not self.claim():
            return False
        try:
            work(*args)
        finally:
            self._turn.release()
        return True

    def post(self, work: Callable[[], object], holding: int = 0) -> None:
        """Queue work that nobody waits for, and that records its own failures. It keeps `holding` bytes alive."""
        with self._lock:
            room = self._room()
            if self.loss is None:
                self._enqueue(work, None, holding)
        self._hold_back(room)

    def start(self, what: str, work: Callable[[], T], owner: object = None, holding: int = 0) -> Promise[T]:
        """Queue work, and promise its result. A read names its tensor as `owner`, for `reject`."""
        return self._start(Promise(), what, work, owner, holding)

    def call(self, what: str, work: Callable[[], T], owner: object = None) -> T:
        """Run work in its turn, and wait for its result."""
        results: list[T] = []
        if self.now(lambda: results.append(work())):
            return results[0]
        promise: Promise[T] = Promise()
        try:
            return self.wait(self._start(promise, what, work, owner, 0))
        except BaseException:
            if owner is not None:  # After Ctrl-C, a read must not go on to fill a buffer that the caller has back.
                with self._lock:
                    withdrawn = self._pending.pop(promise, None)
                if withdrawn:
                    self._reject({})
            raise

    def wait(self, promise: Promise[T]) -> T:
        if self._has_turn() and not promise.done():
            raise InvalidStateError("a signal handler or finalizer cannot wait for the context that it interrupted")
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
                pending = {promise: what for promise, (what, _) in self._pending.items()}
                self.loss, self._to_reject, self._pending = message, pending, {}
            self._wake.put(False)
            self._queue.clear()
            info, resources = MLContextLostInfo(self.loss), self._resources.copy()
        self._interrupt()
        for reference in resources:
            if (resource := reference()) is not None:
                resource.destroy()
        with contextlib.suppress(futures.InvalidStateError):
            self.lost.set_result(info)
        self._reject({promise: self._lost_error(what) for promise, what in self._to_reject.items()})
        self._to_reject = {}

    def _reject(self, errors: Mapping[Promise[Any], Exception]) -> None:
        with self._reading:  # A read that has begun must be done with the caller's buffer before the caller is told.
            pass
        for promise, error in errors.items():
            with contextlib.suppress(futures.InvalidStateError):
                promise.set_exception(error)

    def _lost_error(self, what: str) -> InvalidStateError:
        return InvalidStateError(f"{what}: the context is lost: {self.loss}")

    def _start(self, promise: Promise[T], what: str, work: Callable[[], T], owner: object, holding: int) -> Promise[T]:
        with self._lock:
            room = self._room() if holding else None
            if queued := self.loss is None:
                in_callers_scope = functools.partial(contextvars.copy_context().run, work)
                self._enqueue(in_callers_scope, promise, holding)
                self._pending[promise] = what, owner
        if not queued:
            promise.set_exception(self._lost_error(what))
        self._hold_back(room)
        return promise

    def _room(self) -> Promise[None] | None:
        """If the queue is full, a promise that resolves when the work now in the queue has run."""
        return self.start("queueing", lambda: None) if self._queued_bytes >= MOST_QUEUED_BYTES else None

    def _hold_back(self, room: Promise[None] | None) -> None:
        """Wait for room. The caller's work is queued already, so the device stays busy and Ctrl-C loses nothing."""
        if room is not None:
            with contextlib.suppress(InvalidStateError):
                self.wait(room)

    def _enqueue(self, work: Callable[[], Any], promise: Promise[Any] | None, holding: int) -> None:
        if self._worker is None:
            worker = threading.Thread(target=self._work, name="webnn-timeline", daemon=True)
            try:
                worker.start()
            except RuntimeError as error:
                raise UnknownError(f"the context's thread could not start, for lack of memory: {error}") from error
            self._worker = worker
        self._wake.put(True)  # First, since a needless wake-up is harmless, but a missed one would leave work stuck.
        self._queued_bytes += holding + _ENTRY_BYTES
        self._queue.append((work, promise, holding + _ENTRY_BYTES))

    def _work(self) -> None:
        with self._lock:
            if self._worker is not threading.current_thread():  # Its start was interrupted.
                return
        while self._wake.get():
            self._serving = True
            try:
                self._run_next()
            except BaseException:  # Such as SystemExit from a promise's callback. The timeline must go on.
                logging.getLogger("webnn").exception("a promise's callback raised an exception")
            self._serving = False

    def _run_next(self) -> None:
        result = error = None
        with self._turn, contextlib.ExitStack() as held:
            with self._lock:
                if not self._queue:
                    return
                work, promise, holding = self._queue.popleft()
                self._queued_bytes -= holding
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


_TIMELINES: SafeWeakSet[Timeline] = SafeWeakSet()


@atexit.register
def _stop_workers() -> None:
    """A thread that is inside the engine when the interpreter shuts down would abort the process."""
    for timeline in _TIMELINES.members():
        if timeline._worker is not None and (timeline._serving or not timeline.now(lambda: None)):
            timeline.lose("the interpreter is exiting")
            with timeline._turn:  # The work must end, however long its operator takes. A callback need not.
                pass
            timeline._worker.join(1)


@after_fork
def _lose_inherited() -> None:
    unsettled = orphans()
    for timeline in _TIMELINES.members():
        timeline._worker = None
        timeline.lose(_FORKED)
    for promise in unsettled:
        if not promise.done():
            promise.set_exception(InvalidStateError("the work was started before this process was forked"))
