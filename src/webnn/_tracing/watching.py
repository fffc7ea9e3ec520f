"""Which attributes of which modules a trace has read, and whether they have changed since.

Reads are noted by a `__getattribute__` that modules have only while some thread is tracing, so eager code does not pay
for it. Changes are found by checking a snapshot of those attributes before each call.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._forking import Living, new_lock
from .snapshots import MISSING, Guard, Guards, Snapshot, hold, is_same_value, read_field, slot_names

_RECORDS = "_Watched__records"

_current: contextvars.ContextVar[Reads | None] = contextvars.ContextVar("webnn.reads", default=None)
_in_progress: set[Reads] = set()
_hook_lock = new_lock()
_writers: Living[Reads] = Living()  # Those whose traces changed something that they also read.


class Watched:
    """An object whose attributes traces depend on."""

    __slots__ = ("__dict__", "__records", "__weakref__")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if own := vars(cls).get("__getattribute__"):  # It may go straight to that of `object`.
            cls.__getattribute__ = _noting_reads(own)  # type: ignore[method-assign, assignment]

    def __setattr__(self, name: str, value: object) -> None:
        _note_write(self, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        _note_write(self, name, MISSING)
        super().__delattr__(name)

    def __getstate__(self) -> object:
        """A copy starts with no traces that depend on it."""
        slots = {
            name: getattr(self, name) for name in slot_names(type(self)) if name != _RECORDS and hasattr(self, name)
        }
        return (self.__dict__, slots) if slots else self.__dict__


def attributes(module: Watched) -> dict[str, Any]:
    """`vars(module)`, without counting as a read."""
    found: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return found


class _Record:
    """What one trace read from one module.

    The module owns it, and the trace holds it weakly. A method's traces must not keep their object alive, and its
    attributes may well refer back to it.
    """

    def __init__(self, module: Watched) -> None:
        self.module = weakref.ref(module)
        # For each attribute, the guard that it is the same object, and then the guards of what that object holds.
        self.read: dict[str, list[Guards]] = {}
        self.written: set[str] = set()
        self.bindings = Guards()  # The first guard of each attribute that the trace did not write, in one list.

    def take(self, name: str, snapshot: Snapshot) -> None:
        if (module := self.module()) is None:
            return
        values = attributes(module)
        if name == "__dict__":
            self.read[name] = [Guards(), *snapshot.within(values)]
            return
        guard: Guard = dict.get, values, name, values.get(name, MISSING)
        if name in slot_names(type(module)):
            guard = _read_slot, self.module, name, read_field(module, name, MISSING)
        self.read[name] = [Guards([guard]), *snapshot.within(guard[-1])]


class Reads:
    """The state of modules that one trace depends on.

    What the traced code itself writes, such as a counter or a cached mask, is guarded as the trace left it. When
    another trace then writes there too, the guards are renewed; otherwise the two would outdate each other for ever.
    """

    def __init__(self) -> None:
        self.reassigned: str | None = None  # An attribute that was assigned outside any trace.
        self._records: list[weakref.ref[_Record]] = []
        self._classes = Watched()  # Its attributes are the modules' classes, which outlast a temporary module.
        self._snapshot: Snapshot | None = None
        self._fixed: list[weakref.ref[Guards]] = []
        self._guards: list[weakref.ref[Guards]] = []

    def changed(self) -> bool:
        if not self._guards:
            return False
        groups = filter(None, map(operator.call, self._guards))  # Those of a module that is gone are gone too.
        return self.reassigned is not None or not hold(itertools.chain.from_iterable(groups))

    def describe_change(self) -> str | None:
        for record in self._live_records():
            for name, groups in record.read.items():
                if not all(map(hold, groups)):
                    module = record.module()
                    return "a module's class" if module is self._classes else f"{type(module).__name__}.{name}"
        return self.reassigned

    @contextlib.contextmanager
    def recording(self, given: Iterable[object]) -> Iterator[None]:
        """Note the reads of a block. The class of a module among `given` counts as read, as by `type(self)`."""
        others = [reads for reads in _writers.members() if not reads.changed()]
        self._snapshot, token = Snapshot(Watched), _current.set(self)
        try:
            for value in given:
                if isinstance(value, Watched):
                    self.note_read(value, "__class__")
            with _hooked(self):
                yield
        finally:
            _current.reset(token)
            self._snapshot, snapshot = None, Snapshot(Watched)
            self._finish()
            for reads in (self, *others):
                reads._renew_written(snapshot)

    def note_read(self, module: Watched, name: str) -> None:
        if self._snapshot and name not in (record := self.record(module)).read:
            record.take(name, self._snapshot)
            if module is not self._classes:
                attributes(self._classes)[key := str(id(type(module)))] = type(module)
                self.note_read(self._classes, key)

    def record(self, module: Watched) -> _Record:
        if (records := read_field(module, _RECORDS, None)) is None:
            with _hook_lock:
                records = read_field(module, _RECORDS, weakref.WeakKeyDictionary())
                object.__setattr__(module, _RECORDS, records)
        if self not in records:
            records[self] = _Record(module)
            self._records.append(weakref.ref(records[self]))
        found: _Record = records[self]
        return found

    def _live_records(self) -> list[_Record]:
        return [record for reference in self._records if (record := reference())]

    def _finish(self) -> None:
        fixed: list[Guards] = []
        for record in self._live_records():
            record.written &= record.read.keys()
            record.written |= {name for name, groups in record.read.items() if not all(map(hold, groups))}
            for name in [name for name in record.read if name not in record.written]:
                binding, *contents = record.read[name]
                record.bindings += binding
                fixed += contents
            fixed.append(record.bindings)
        self._fixed = _distinct(fixed)
        if any(record.written for record in self._live_records()):
            _writers.add(self)

    def _renew_written(self, snapshot: Snapshot) -> None:
        written: list[Guards] = []
        for record in self._live_records():
            for name in record.written:
                record.take(name, snapshot)
                written += record.read[name]
        self._guards = self._fixed + _distinct(written)


def _distinct(groups: Iterable[Guards]) -> list[weakref.ref[Guards]]:
    return [weakref.ref(guards) for guards in {id(guards): guards for guards in groups}.values()]


def _read_slot(module: weakref.ref[Watched], name: str, default: object) -> object:
    return read_field(module(), name, default)


def _noting_reads(get: Callable[[Watched, str], Any]) -> Callable[[Watched, str], Any]:
    def noting(module: Watched, name: str) -> Any:
        if (reads := _current.get()) is None:
            return get(module, name)
        reads.note_read(module, name)
        try:
            return get(module, name)
        except AttributeError:
            if hasattr(type(module), "__getattr__"):  # It may use `object.__getattribute__`, which we cannot see.
                reads.note_read(module, "__dict__")
            raise

    return noting


_getattribute = _noting_reads(lambda module, name: super(Watched, module).__getattribute__(name))


def _note_write(module: Watched, name: str, value: object) -> None:
    """Guards would miss an assignment of the same object, which is how a user reports a change that we cannot see."""
    if (current := _current.get()) is not None and current in _in_progress:
        current.record(module).written |= {name, "__dict__"}
    elif (records := read_field(module, _RECORDS, None)) and not is_same_value(value, attributes(module).get(name)):
        for reads in filter(None, map(operator.call, records.keyrefs())):
            read = records[reads].read
            if name in read or "__dict__" in read or name in ("__class__", "__dict__"):
                reads.reassigned = f"{type(module).__name__}.{name}"


@contextlib.contextmanager
def _hooked(reads: Reads) -> Iterator[None]:
    try:
        with _hook_lock:
            _in_progress.add(reads)
            Watched.__getattribute__ = _getattribute  # type: ignore[method-assign, assignment]
        yield
    finally:
        with _hook_lock:
            _in_progress.discard(reads)
            if not _in_progress and "__getattribute__" in vars(Watched):
                del Watched.__getattribute__
