"""Snapshots: guards on every object that is reachable from some values."""

from __future__ import annotations

import array
import collections
import enum
import functools
import logging
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import xxhash

from .._cpython import CLASS_BOOKKEEPING, is_immutable_type, referent
from .._errors import ValidationError
from .._runtime import host_data
from .._runtime.cache import PLAIN
from .._runtime.tensor import MLTensor, write_count
from .names import SPECIAL_NAMES, Names, is_reflective
from .states import FieldNames, Fields, Items, State

_Reached: TypeAlias = tuple[str, object]  # The path by which an object was reached, and the object.

_NO_FIELDS: Mapping[str, object] = {}
_BUFFERS = (bytearray, memoryview, array.array)
# Most of the process is reachable from a Python module or a logger. The other two types are constants.
_NOT_FOLLOWED = (types.ModuleType, logging.Logger, enum.Enum, np.generic)
# Calling an object of one of these types reads the listed fields, though no code names them.
_CALLED_FIELDS: dict[type, tuple[str, ...]] = {
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__self__",),
    types.BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
}


class Snapshot:
    """The state of each object when it was first visited. The walk stops at instances of `boundary`.

    Of a plain object or a class, only the fields in `names` are guarded.
    """

    def __init__(self, boundary: type, names: Names) -> None:
        self._boundary, self._names = boundary, names
        self._list_class_names = _class_names if names is None else frozenset(names - CLASS_BOOKKEEPING).intersection
        self._visited: dict[int, tuple[object, list[State], list[_Reached]]] = {}

    def reachable_states(self, roots: Iterable[_Reached]) -> list[State]:
        """The states of the roots, and of every object that is reachable from them."""
        found: dict[int, list[State]] = {}
        waiting = collections.deque(roots)
        while waiting:
            path, value = waiting.popleft()
            if type(value) not in PLAIN and id(value) not in found:
                if id(value) not in self._visited:
                    findings = list(self._inspect(value, path))
                    states = [x for x in findings if isinstance(x, State) and x.guards]
                    self._visited[id(value)] = value, states, [x for x in findings if not isinstance(x, State)]
                _, found[id(value)], children = self._visited[id(value)]
                waiting += children
        return [state for states in found.values() for state in states]

    def _inspect(self, value: Any, path: str) -> Iterator[State | _Reached]:
        if not issubclass(type(value), (weakref.ref, *weakref.ProxyTypes)):
            yield from self._inspect_target(value, path, value)
        elif (target := referent(value)) is not None:
            yield State(value, path, [(_is_alive, reference := weakref.ref(target), None, True)])
            yield from self._inspect_target(target, path, reference)

    def _inspect_target(self, value: Any, path: str, owner: object) -> Iterator[State | _Reached]:
        """`owner` is the value, or a weak reference to it, through which its fields are read."""
        kind = type(value)  # `isinstance` would ask the object for its `__class__`, which may run the user's code.
        if kind is MLTensor and not value.constant:
            yield State(value, path, [(_is_unwritten, value, write_count(value), True)])
        if issubclass(kind, type):
            yield from self._inspect_class(value)
        if issubclass(kind, (type, self._boundary, *_NOT_FOLLOWED)):
            return
        if called := _CALLED_FIELDS.get(kind) or (_is_ours(kind) and getattr(kind, "_called_fields", None)):
            yield (fields := Fields(value, path, read_slot, owner, called))
            yield from ((path, child) for child in fields.values.values())
        if _is_ours(kind) or kind is types.MethodType:
            return
        if issubclass(kind, tuple | frozenset):
            yield from ((f"{path}[{index}]", item) for index, item in enumerate(value) if type(item) not in PLAIN)
        elif items := Items.of(value, path):
            yield items
            yield from items.labelled()
        if issubclass(kind, (np.ndarray, *_BUFFERS)) or hasattr(kind, "__dlpack__"):
            yield State(value, path, [(_has_data, value, _data_key(value), True)])
            if not issubclass(kind, np.ndarray):  # Another library's tensor may cache things as it is read.
                return
        yield from self._inspect_fields(value, path, owner)

    def _inspect_fields(self, value: object, path: str, owner: object) -> Iterator[State | _Reached]:
        names = self._names
        if not is_immutable_type(type(value)):
            slots = [name for name in slot_names(type(value)) if names is None or name in names]
            yield from self._followed(Fields(value, path, read_slot, owner, ["__class__", *slots]))
        if _namespace(owner) is not _NO_FIELDS:
            yield (present := FieldNames(value, path, functools.partial(_field_names, names), owner))
            yield from self._followed(Fields(value, path, _read_field, owner, present.names))

    def _inspect_class(self, kind: type) -> Iterator[State | _Reached]:
        if is_immutable_type(kind) or kind is self._boundary:
            return
        yield (present := FieldNames(kind, kind.__name__, self._list_class_names, members := vars(kind)))
        fields = Fields(kind, kind.__name__, types.MappingProxyType.get, members, present.names)
        # The closure of a method is not the state of an object, and a decorator may keep its statistics there.
        fields_to_follow = {name: x for name, x in fields.values.items() if not _is_method(x)}
        yield from self._followed(fields, fields_to_follow)
        yield from ((base.__name__, base) for base in (*kind.__bases__, type(kind)))

    def _followed(self, fields: Fields, values: Mapping[str, object] | None = None) -> Iterator[State | _Reached]:
        yield fields
        for name, value in (fields.values if values is None else values).items():
            if self._follows(name, child := (f"{fields.path}.{name}", value)):
                yield child

    def _follows(self, name: str, child: _Reached) -> bool:
        return True


class GrowingSnapshot(Snapshot):
    """The state of each object before the traced code reached it. A field is followed once some code names it."""

    def __init__(self, boundary: type) -> None:
        super().__init__(boundary, None)
        self.names: set[str] | None = set(SPECIAL_NAMES)
        self.states: set[State] = set()
        self._unnamed: dict[str, list[_Reached]] = {}

    def add(self, roots: Iterable[_Reached]) -> None:
        self.states.update(self.reachable_states(roots))

    def add_fields(self, states: Iterable[State]) -> None:
        """Add the values of these fields, each as soon as some code names the field."""
        findings = [x for state in states if isinstance(state, Fields) for x in self._followed(state)]
        self.add([x for x in findings if not isinstance(x, State)])

    def add_names(self, names: Names) -> None:
        if self.names is not None:
            self.names = None if names is None else self.names | names
            named = list(self._unnamed if names is None else names)
            self.add([child for name in named for child in self._unnamed.pop(name, ())])

    def _inspect(self, value: Any, path: str) -> Iterator[State | _Reached]:
        if is_reflective(value):
            self.add_names(None)
        return super()._inspect(value, path)

    def _follows(self, name: str, child: _Reached) -> bool:
        if self.names is None or name in self.names:
            return True
        self._unnamed.setdefault(name, []).append(child)
        return False


def read_slot(owner: object, name: str, default: object) -> Any:
    """`getattr` for a slot, without the user's `__getattr__`. The owner may be given by a weak reference."""
    try:
        return object.__getattribute__(owner() if type(owner) is weakref.ref else owner, name)
    except (AttributeError, ValueError):  # An empty closure cell raises ValueError.
        return default


def slot_names(kind: type) -> list[str]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for items in members for name, x in items if isinstance(x, types.MemberDescriptorType)]


def _namespace(owner: Any) -> Mapping[str, object]:
    """The `__dict__` of an object. For a `threading.local`, it is the current thread's."""
    value = owner() if type(owner) is weakref.ref else owner
    is_local = issubclass(type(value), threading.local)
    found: Mapping[str, object] = vars(value) if is_local else read_slot(value, "__dict__", _NO_FIELDS)
    return found


def _read_field(owner: object, name: str, default: object) -> object:
    return _namespace(owner).get(name, default)


def _field_names(names: Names, owner: object) -> set[str]:
    return set(_namespace(owner)) if names is None else _namespace(owner).keys() & names


def _class_names(members: Mapping[str, object]) -> set[str]:
    return members.keys() - CLASS_BOOKKEEPING


def _is_method(member: object) -> bool:
    """Whether a member of a class is a function, or a decorator's wrapper around a function."""
    return types.FunctionType in (type(member), type(read_slot(member, "__wrapped__", None)))


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "webnn"


def _is_alive(reference: Callable[[], object], *_: object) -> bool:
    return reference() is not None


def _is_unwritten(tensor: MLTensor, count: int | None, _: object) -> bool:
    return write_count(tensor) in (count, None)  # Destroying the tensor is no change, since a trace has its own copy.


def _has_data(value: object, key: Hashable, _: object) -> bool:
    return _data_key(value) == key


def _data_key(value: Any) -> Hashable:
    """An array's shape, type and digest. The digest is omitted if the array is read-only, or `Items` guards it."""
    if not issubclass(type(value), np.ndarray):
        try:
            value = host_data.as_array("", value, None)
        except ValidationError:
            return None  # Operators refuse this value too, so its data cannot be a constant of the graph.
    elif value.dtype == object or not _is_writable(value):
        return value.shape, value.dtype
    flat = np.asarray(value).ravel()
    data = repr(flat.tolist()).encode() if flat.dtype.hasobject else flat.view(np.uint8).data
    return value.shape, value.dtype, xxhash.xxh3_128_digest(data)


def _is_writable(value: object) -> bool:
    return isinstance(value, np.ndarray) and (value.flags.writeable or _is_writable(value.base))
