"""Which attributes of which modules a trace has read, and whether they have changed since.

Reads are noted by a `__getattribute__` that modules have only while some thread is tracing, so eager code does not pay
for it. In-place changes are found by checking a snapshot of those attributes before each call. An assignment outside a
trace outdates every trace that used the module.
"""

from __future__ import annotations

import contextlib
import contextvars
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any, TypeVar

from .._forking import SafeWeakSet, new_lock
from .names import Names, reporting_names
from .snapshots import GrowingSnapshot, Snapshot, read_slot, slot_names
from .states import Change, FieldNames, Fields, Guard, State, guards_hold

T = TypeVar("T")

_RECORDS = "_Watched__records"

_current: contextvars.ContextVar[Reads | None] = contextvars.ContextVar("webnn.reads", default=None)
_in_progress: set[Reads] = set()
_hook_lock = new_lock()
_writers: SafeWeakSet[Reads] = SafeWeakSet()  # The traces that modified some of the state that they read.


class Watched:
    """An object whose attributes traces depend on."""

    __slots__ = ("__dict__", "__records", "__weakref__")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if own := vars(cls).get("__getattribute__"):  # An override may skip ours by calling `object`'s directly.
            cls.__getattribute__ = _noting_reads(own)  # type: ignore[method-assign, assignment]

    def __setattr__(self, name: str, value: object) -> None:
        _note_write(self, name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        _note_write(self, name)
        super().__delattr__(name)

    def _note_replaced(self, value: object) -> None:
        """Called with the value of an attribute that is about to be assigned or deleted, outside any trace."""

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


def outdate_traces(module: Watched, cause: str) -> None:
    """Outdate every trace that used the module. This is also how a user reports a change that guards cannot see."""
    if not _is_tracing() and (records := read_slot(module, _RECORDS, None)):
        for reads in filter(None, map(operator.call, records.keyrefs())):
            reads.outdated_by = cause


class _Record:
    """What one trace read from one module.

    The module owns the record, and the trace holds it weakly. A method's traces must not keep their object alive, and
    the attributes in the record may refer back to that object.
    """

    def __init__(self, module: Watched) -> None:
        self.module = weakref.ref(module)
        self.read: set[str] = set()
        self.has_hidden_reads = False  # The module's `__getattr__` ran, and may have used `object.__getattribute__`.
        self.states: list[State] = []

    def take_snapshot(self, snapshot: Snapshot, names: Names) -> None:
        """Guard the current values of the attributes that were read."""
        if (module := self.module()) is None:
            return
        read = set(self.read)
        if self.has_hidden_reads:
            read |= {name for name in (*attributes(module), *_slots(module)) if names is None or name in names}
        states = _attribute_states(module, read)
        self.states = states + snapshot.reachable_states(
            pair for x in states if isinstance(x, Fields) for pair in x.labelled()
        )


def _attribute_states(module: Watched, names: Set[str]) -> list[State]:
    """Shallow guards on some attributes. The name `__dict__` stands for every attribute in that dictionary."""
    values, slots, path = attributes(module), names & _slots(module), type(module).__name__
    states: list[State] = [Fields(module, path, read_slot, weakref.ref(module), slots)]
    if "__dict__" in names:
        states.append(FieldNames(module, path, set, values))
        names = names | values.keys()
    states.append(Fields(module, path, dict.get, values, names - slots - {"__dict__", "__class__"}))
    return [state for state in states if state.guards]


def _slots(module: Watched) -> set[str]:
    return set(slot_names(type(module))) - {_RECORDS}


class Reads:
    """The state of modules that one trace depends on.

    What the traced code itself writes, such as a counter or a cached mask, is guarded as the trace left it. When
    another trace writes to those same places, the guards are renewed; otherwise the two traces would outdate each other
    forever. A lazy initialization happens only once, so there the guards are renewed only for a write by another trace
    of the same function.
    """

    def __init__(self, function: object) -> None:
        self.outdated_by: str | None = None  # Names the assignment or the loading of weights that outdated the trace.
        self._function = id(getattr(function, "__func__", function))
        self._records: list[weakref.ref[_Record]] = []
        self._classes: set[type] = set()  # Classes are guarded here, since they outlive a temporary module.
        self._class_states: list[State] = []
        self._class_guards: list[Guard] = []  # The guards of `_class_states` in one list, for a faster check.
        self._before: GrowingSnapshot | None = None  # It is set only while the trace runs.
        self._names: Names = None
        self._written: set[Change] = set()
        self._states: list[weakref.ref[State]] = []  # Weak, so that a module's states are freed with it.

    def changed(self) -> bool:
        if self.outdated_by is not None or not guards_hold(self._class_guards):
            return True
        for reference in self._states:  # noqa: SIM110  (This runs at every call, and `any` is slower.)
            if (state := reference()) is not None and not guards_hold(state.guards):
                return True
        return False

    def describe_change(self) -> str | None:
        return next((x.describe_change() for x in self._all_states() if not guards_hold(x.guards)), self.outdated_by)

    @contextlib.contextmanager
    def recording(self, given: Iterable[object]) -> Iterator[None]:
        """Note the reads of a block. A module in `given` counts as read, since `type(self)` triggers no hook."""
        others = [reads for reads in _writers.members() if not reads.changed()]
        before = self._before = GrowingSnapshot(Watched)
        token = _current.set(self)
        try:
            for value in given:
                if isinstance(value, Watched):
                    self.record(value)
            with _hooked(self), reporting_names(before.add_names):
                yield
        finally:
            _current.reset(token)
            self._before, self._names = None, before.names
            self._written = {change for state in before.states for change in state.changes(self._names)}
            self._take_snapshot()
            if self._written:
                _writers.add(self)
            for reads in others:
                reads._renew_after_writes_of(self)

    def note_names(self, names: Set[str]) -> None:
        if self._before:
            self._before.add_names(names)

    def note_read(self, module: Watched, name: str) -> None:
        if self._before and name not in (record := self.record(module)).read:
            record.read.add(name)
            self._before.add_names({name})
            values = attributes(module)
            self._before.add([(name, values if name == "__dict__" else values.get(name))])
            if name in _slots(module):
                self._before.add([(name, read_slot(module, name, None))])

    def note_hidden_reads(self, module: Watched) -> None:
        if self._before and not (record := self.record(module)).has_hidden_reads:
            record.has_hidden_reads = True
            self._before.add_fields(_attribute_states(module, {"__dict__", *_slots(module)}))

    def record(self, module: Watched) -> _Record:
        if (records := read_slot(module, _RECORDS, None)) is None:
            with _hook_lock:
                records = read_slot(module, _RECORDS, weakref.WeakKeyDictionary())
                object.__setattr__(module, _RECORDS, records)
        if self not in records:
            records[self] = _Record(module)
            self._records.append(weakref.ref(records[self]))
            if self._before:
                self._before.states.update(_attribute_states(module, {"__dict__", *_slots(module)}))
                if type(module) not in self._classes:
                    self._classes.add(type(module))
                    self._before.add([("", type(module))])
        found: _Record = records[self]
        return found

    def _all_states(self) -> list[State]:
        return self._class_states + _living(self._states)

    def _take_snapshot(self) -> None:
        snapshot, records = Snapshot(Watched, self._names), _living(self._records)
        outgoing = _living(self._states)  # Keep the old states alive for other threads until they are replaced.
        self._class_states = snapshot.reachable_states(("", kind) for kind in self._classes)
        self._class_guards = [guard for state in self._class_states for guard in state.guards]
        for record in records:
            record.take_snapshot(snapshot, self._names)
        states = dict.fromkeys(state for record in records for state in record.states)
        self._states = list(map(weakref.ref, states))
        del outgoing

    def _renew_after_writes_of(self, other: Reads) -> None:
        is_sibling = self._function == other._function
        expected = {change.place for change in self._written if is_sibling or not change.is_first_value}
        changed = {change.place for state in self._all_states() for change in state.changes(self._names)}
        if changed and changed <= expected:
            self._take_snapshot()


def _living(references: Iterable[weakref.ref[T]]) -> list[T]:
    return [value for reference in references if (value := reference()) is not None]


def _noting_reads(get: Callable[[Watched, str], Any]) -> Callable[[Watched, str], Any]:
    def noting(module: Watched, name: str) -> Any:
        if (reads := _current.get()) is None:
            return get(module, name)
        reads.note_read(module, name)
        try:
            return get(module, name)
        except AttributeError:
            if hasattr(type(module), "__getattr__"):
                reads.note_hidden_reads(module)
            raise

    return noting


_getattribute = _noting_reads(lambda module, name: super(Watched, module).__getattribute__(name))


def _is_tracing() -> bool:
    return _current.get() in _in_progress  # A task that a trace started may outlive it, with a copy of its context.


def _note_write(module: Watched, name: str) -> None:
    if (reads := _current.get()) is not None and reads in _in_progress:
        reads.record(module)
    else:
        outdate_traces(module, f"{type(module).__name__}.{name}")
        if (old := attributes(module).get(name)) is not None:
            module._note_replaced(old)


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
