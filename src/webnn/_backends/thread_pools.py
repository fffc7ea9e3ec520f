"""A bound on the threads of a context, however many graphs it has.

ONNX Runtime gives each session a thread pool of its own, and cannot take it back. Its one shared pool is for the whole
process: once that exists, the user's own sessions fail to open with their default options. So a context has a fixed
number of pools. When they are all taken, the session that gains least from its pool is closed. It opens again when it
next runs, on the calling thread alone, and gets a pool back once it is clearly busier than a session that has one.

A graph with large weights takes no part in this, since it is too slow to compile again in a run.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, TypeVar

from .._forking import SafeWeakSet, new_lock
from .._graph.data_types import Array
from .settings import Settings

S = TypeVar("S")
T = TypeVar("T")

MAX_POOLS = 16
_MAX_RESERVED_POOLS = 64
_LARGE_WEIGHT_BYTES = 32 << 20
_SHORTEST_PARALLEL_RUN = 50e-6  # In seconds. Waking a pool takes about this long, so a shorter run gains nothing.
_LOAD_HALF_LIFE = 1.0  # In seconds.


@dataclass(frozen=True, eq=False)
class Reservation:
    """While this object lives, a context may have this many pools."""

    count: int


class ThreadPools:
    """The thread pools of one context, and the sessions that hold them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._threads = settings.threads or os.cpu_count() or 1
        self.limited = self._threads > 1  # A pool of one is the calling thread.
        self._holders: SafeWeakSet[PooledSession[Any]] = SafeWeakSet()
        self._reservations: SafeWeakSet[Reservation] = SafeWeakSet()
        self._lock = new_lock()

    def for_weights(self, weights: Iterable[Array]) -> ThreadPools:
        """The pools for a session with these weights. Memory bounds the number of large ones, so each has its own."""
        return ThreadPools(self.settings) if sum(array.nbytes for array in weights) >= _LARGE_WEIGHT_BYTES else self

    def reserve(self, count: int) -> Reservation:
        """Allow more pools than usual, so that the partitions of one model do not compete with each other."""
        return self._reservations.add(Reservation(min(count, _MAX_RESERVED_POOLS)))

    def take(self, session: PooledSession[Any], budget: float = math.inf, load: float = math.inf) -> bool:
        """Give `session` a pool, closing another session if none is free.

        The other session must reopen within `budget` seconds, and have under half of `load` even on one thread.
        """
        with self._lock:
            limit = max([MAX_POOLS, *(reservation.count for reservation in self._reservations.members())])
            while self.limited and len(holders := self._holders.members()) >= limit:
                now = perf_counter()
                loads = {holder: holder.load_at(now) * self._threads for holder in holders if not holder.pinned}
                weaker = [x for x in loads if x.opening_seconds <= budget and 2 * loads[x] < load]
                if not weaker:
                    return False
                evicted = min(weaker, key=lambda holder: loads[holder] + holder.opening_seconds)
                self.release(evicted)
                evicted.close()
            self._holders.add(session)
            session.has_pool = True
            return True

    def release(self, session: PooledSession[Any]) -> None:
        with self._lock:
            self._holders.discard(session)
            session.has_pool = False


class PooledSession(Generic[S]):
    """A session of an engine that may lose its thread pool and get one again. `opener` opens it with given settings.

    A `pinned` session is never reopened: it keeps the pool that it starts with, or else stays on one thread.
    """

    def __init__(self, pools: ThreadPools, opener: Callable[[Settings], S], *, pinned: bool = False) -> None:
        self._pools, self._opener, self._lock = pools, opener, new_lock()
        # A sum can depend on the number of threads, which a deterministic context therefore must not change.
        self.pinned = pinned or pools.settings.deterministic
        self._session: S | None = None
        self.has_pool = False
        self.opening_seconds = 0.0
        self._last_seconds = math.inf  # A session that has not run yet is assumed to need a pool.
        self._serial_seconds = 0.0  # The time that the session has run without a pool.
        self._next_claim = 0.0  # The value of `_serial_seconds` at which it next asks for a pool.
        self._load, self._load_time = 0.0, 0.0
        self.current()

    def call(self, method: Callable[..., T], *args: object) -> T:
        """Time `method(session, *args)`. Several threads may call this at once."""
        if (session := self._session) is None or self._serial_seconds > self._next_claim:
            session = self.current()
        start = perf_counter()
        result = method(session, *args)
        self._last_seconds = seconds = (end := perf_counter()) - start
        if seconds >= _SHORTEST_PARALLEL_RUN:
            self._load, self._load_time = self.load_at(end) + seconds, end
            if not self.has_pool:
                self._serial_seconds += seconds
        return result

    def current(self) -> S:
        """The open session. It is opened again if it was closed, or if it has earned a pool."""
        with self._lock:
            session = self._session
            earned = not self.has_pool and self._claim_pool(closed=session is None)
            if session is not None and not earned:
                return session
            try:
                return self._open(pooled=earned)
            except BaseException as error:
                self._pools.release(self)
                if session is None or not isinstance(error, Exception):
                    raise
                self._next_claim = math.inf  # There may be no memory for a second copy, and the first still works.
                return session

    def close(self) -> None:
        """Drop the session. Its threads end when the runs that are using it have returned."""
        self._session = None

    def load_at(self, now: float) -> float:
        """The time that the session has spent running, as a sum that decays exponentially."""
        return self._load * math.exp2((self._load_time - now) / _LOAD_HALF_LIFE)

    def _claim_pool(self, closed: bool) -> bool:
        """Reopening takes time, so a session spends no more on getting a pool than it has spent running without one.

        A closed session must be opened anyway, so then only the time of the session that it displaces counts.
        """
        if self.pinned:
            return closed and self._pools.take(self)
        self._next_claim = self._serial_seconds + self.opening_seconds
        budget = self._serial_seconds + self._last_seconds - (0 if closed else self.opening_seconds)
        return self._pools.take(self, budget, self.load_at(perf_counter()) + self._last_seconds)

    def _open(self, pooled: bool) -> S:
        start = perf_counter()
        session = self._session = self._opener(self._pools.settings if pooled else self._pools.settings.serial())
        self.opening_seconds = perf_counter() - start
        self._serial_seconds, self._next_claim = 0.0, math.inf if self.pinned else self.opening_seconds
        if pooled and not self.has_pool:  # Another thread took the pool while this one was opening.
            self.close()
        return session
