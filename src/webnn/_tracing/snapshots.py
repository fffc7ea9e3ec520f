"""Telling whether Python objects have changed in place.

A list, a dict or an array cannot report a change, and a proxy that could would not be the user's own object. So a
snapshot notes what each object holds, as guards that are cheap to check again.
"""

from __future__ import annotations

import array
import collections
import enum
import functools
import logging
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import xxhash

from .._errors import ValidationError
from .._runtime import host_data
from .._runtime.cache import PLAIN, frozen
from .._runtime.tensor import MLTensor, write_count

MISSING: Any = object()

# `(read, owner, key, expected)` holds while `read(owner, key, MISSING)` is `expected`. `dict.get` is such a `read`.
Guard: TypeAlias = tuple[Callable[[Any, Any, Any], object], object, object, object]
_Finding: TypeAlias = tuple[Guard | None, Iterable[object]]  # A guard, and the objects that are reached through it.

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which the built-in classes have.
_ITEMS: dict[type, Callable[[Any], list[Any]]] = {
    list: list.copy,
    dict: lambda x: [*x, *dict.values(x)],
    types.MappingProxyType: lambda x: [*x, *x.values()],
    np.ndarray: lambda x: list(x.flat) if x.dtype == object else [],
    **dict.fromkeys((set, collections.deque, type({}.keys()), type({}.values())), list),
}
_BUFFERS = (bytearray, memoryview, array.array)
# A Python module or a logger leads to most of the process. The others are constants.
_NOT_FOLLOWED = (types.ModuleType, logging.Logger, enum.Enum, np.generic)
_BUILT_IN_FIELDS = {
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    types.CellType: ("cell_contents",),
    types.MethodType: ("__self__",),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
}


class Guards(list[Guard]):
    """The guards of one object. Unlike a plain list, it can be held weakly."""

    __slots__ = ("__weakref__",)


def hold(guards: Iterable[Guard]) -> bool:
    """Whether all is as it was. A number or a string may have been replaced by an equal one."""
    for read, owner, key, expected in guards:
        if read(owner, key, MISSING) is not expected and not _is_same(read(owner, key, MISSING), expected):
            return False
    return True


def is_same_value(a: object, b: object) -> bool:
    return type(a) in PLAIN and type(a) is type(b) and frozen(a) == frozen(b)


def _is_same(a: object, b: object) -> bool:
    return a is b or is_same_value(a, b)


def read_field(owner: object, name: str, default: object) -> Any:
    """`getattr` for a slot, without the user's `__getattr__`."""
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # An empty cell raises the second.
        return default


def slot_names(kind: type) -> list[str]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for items in members for name, x in items if isinstance(x, types.MemberDescriptorType)]


class Snapshot:
    """Objects as they were when each was first met. Instances of `boundary` are left to guard themselves."""

    def __init__(self, boundary: type) -> None:
        self._boundary = boundary
        self._met: dict[int, tuple[object, Guards, list[object]]] = {}

    def within(self, root: object) -> list[Guards]:
        """The guards of an object, and of all that it leads to."""
        found: dict[int, Guards] = {}
        waiting = [root]
        while waiting:
            if type(value := waiting.pop()) not in PLAIN and id(value) not in found:
                if id(value) not in self._met:
                    guards, parts = Guards(), list[object]()
                    for guard, held in self._inspect(value):
                        guards += [guard] if guard else []
                        parts += held
                    self._met[id(value)] = value, guards, parts
                _, found[id(value)], parts = self._met[id(value)]
                waiting += parts
        return [guards for guards in found.values() if guards]

    def _inspect(self, value: Any) -> Iterator[_Finding]:
        kind = type(value)  # `isinstance` would ask the object for its `__class__`, which may run the user's code.
        if kind is MLTensor and not value.constant:
            yield (_is_unwritten, value, write_count(value), True), ()
        if issubclass(kind, type):
            yield from self._inspect_class(value)
        elif not issubclass(kind, (self._boundary, *_NOT_FOLLOWED)) and not _is_ours(kind):
            yield from _inspect_items(value)
            has_data = issubclass(kind, (np.ndarray, *_BUFFERS)) or hasattr(kind, "__dlpack__")
            if has_data:
                yield (_has_data, value, _data_key(value), True), ()
            if not has_data or issubclass(kind, np.ndarray):  # Another library's tensor may cache things as it is read.
                yield from _inspect_fields(value)

    def _inspect_class(self, kind: type) -> Iterator[_Finding]:
        """All of it, since `Net.scale` and `super().scale` read a class without the instance."""
        if kind.__flags__ & _IMMUTABLE_TYPE or kind is self._boundary:
            return
        members = vars(kind)
        yield (_has_names, members, (len(members), _own_names(members)), True), kind.__bases__
        for name in _own_names(members):
            is_method = isinstance(members[name], types.FunctionType)
            if not is_method or issubclass(kind, self._boundary):
                yield (types.MappingProxyType.get, members, name, members[name]), () if is_method else [members[name]]


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "webnn"


def _inspect_items(value: Any) -> Iterator[_Finding]:
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        yield None, value
    elif list_items := next((function for base, function in _ITEMS.items() if issubclass(kind, base)), None):
        yield (_has_items, value, (list_items, items := list_items(value)), True), items


def _inspect_fields(value: object) -> Iterator[_Finding]:
    kind = type(value)
    names = [*_BUILT_IN_FIELDS.get(kind, ()), *slot_names(kind)]
    if kind is not types.MethodType and read_field(value, "__dict__", None) is not None:
        names.append("__dict__")
    for name in names:
        yield (read_field, value, name, held := read_field(value, name, MISSING)), [held]
    yield None, [kind]


def _has_items(container: object, key: Any, _: object) -> bool:
    list_items, old = key
    if len(new := list_items(container)) != len(old):
        return False
    return all(map(operator.is_, new, old)) or all(map(_is_same, new, old))


def _own_names(members: Mapping[str, object]) -> list[str]:
    """Without those that Python itself adds to a class, as pickling does."""
    return [name for name in list(members) if not name.startswith("__") or name == "__call__"]


def _has_names(members: Mapping[str, object], key: Any, _: object) -> bool:
    return bool(len(members) == key[0] or _own_names(members) == key[1])


def _is_unwritten(tensor: MLTensor, count: int | None, _: object) -> bool:
    return write_count(tensor) in (count, None)  # A trace has its own copy, so it outlives the tensor.


def _has_data(value: object, key: Hashable, _: object) -> bool:
    return _data_key(value) == key


def _data_key(value: Any) -> Hashable:
    """The shape, the type and a digest of an array. One that is read-only, or has its items guarded, is not read."""
    if not issubclass(type(value), np.ndarray):
        try:
            value = host_data.as_array("", value, None)
        except ValidationError:
            return None  # Nor can a trace have used it.
    elif value.dtype == object or not _is_writable(value):
        return value.shape, value.dtype
    flat = np.asarray(value).ravel()
    data = repr(flat.tolist()).encode() if flat.dtype.hasobject else flat.view(np.uint8).data
    return value.shape, value.dtype, xxhash.xxh3_128_digest(data)


def _is_writable(value: object) -> bool:
    return isinstance(value, np.ndarray) and (value.flags.writeable or _is_writable(value.base))
