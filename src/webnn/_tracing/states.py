"""Guards: cheap checks that a Python object still holds what it held when a function was traced.

A list, a dict or an array cannot report a change, and wrapping it in a proxy would replace the user's own object.
"""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._runtime.cache import PLAIN, frozen
from .names import Names

MISSING: Any = object()

Reader: TypeAlias = Callable[[Any, Any, Any], object]  # A reader is called like `dict.get`.
# `(read, owner, key, expected)` holds while `read(owner, key, MISSING)` is `expected`.
Guard: TypeAlias = tuple[Reader, object, object, object]

_MAPPINGS = (collections.OrderedDict, dict, types.MappingProxyType)
_COLLECTIONS: tuple[type, ...] = (list, set, collections.deque, type({}.keys()), type({}.values()), np.ndarray)


def guards_hold(guards: Iterable[Guard]) -> bool:
    """Whether every guard passes. A number or a string may have been replaced by an equal one."""
    for read, owner, key, expected in guards:
        if (found := read(owner, key, MISSING)) is not expected and not _is_same(found, expected):
            return False
    return True


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) in PLAIN and type(a) is type(b) and frozen(a) == frozen(b))


class Change(NamedTuple):
    place: tuple[int, Hashable]  # The `id` of an object, and a field or key, or None for the whole object.
    is_first_value: bool  # The place was absent or None, as before a lazy initialization.


class State:
    """The guards on one aspect of an object, such as its fields. `path` says how the object was reached."""

    def __init__(self, value: object, path: str, guards: list[Guard]) -> None:
        self.identity, self.path, self.guards = id(value), path, guards

    def changes(self, names: Names) -> Iterator[Change]:
        """Where the object has changed. `names` are the names that the traced code uses."""
        if not guards_hold(self.guards):
            yield Change((self.identity, None), False)

    def describe_change(self) -> str:
        return self.path


class _NamedState(State):
    def describe_change(self) -> str:
        return next((f"{self.path}.{change.place[1]}" for change in self.changes(None)), self.path)


class Fields(_NamedState):
    """The values of some fields of `value`, which `read` gets from `owner`."""

    def __init__(self, value: object, path: str, read: Reader, owner: object, names: Iterable[str]) -> None:
        self.values = {name: read(owner, name, MISSING) for name in names}
        super().__init__(value, path, [(read, owner, name, held) for name, held in self.values.items()])

    def labelled(self) -> Iterator[tuple[str, object]]:
        """The values, each with its path."""
        return ((f"{self.path}.{name}", value) for name, value in self.values.items())

    def changes(self, names: Names) -> Iterator[Change]:
        for (name, old), guard in zip(self.values.items(), self.guards, strict=True):
            if not guards_hold([guard]):
                yield Change((self.identity, name), old is None or old is MISSING)


class FieldNames(_NamedState):
    """Which fields `value` has, as `list_names(owner)` gives them. A deleted field is noticed by `Fields`."""

    def __init__(self, value: object, path: str, list_names: Callable[[Any], Set[str]], owner: object) -> None:
        self._list_names, self._owner, self.names = list_names, owner, list_names(owner)
        super().__init__(value, path, [(_count, owner, list_names, len(self.names))])

    def changes(self, names: Names) -> Iterator[Change]:
        return (Change((self.identity, name), True) for name in self._list_names(self._owner) - self.names)


def _count(owner: object, list_names: Callable[[Any], Set[str]], _: object) -> int:
    return len(list_names(owner))


class Items(State):
    """The items of a container, in order. For a mapping, they are its keys and then its values."""

    def __init__(self, container: Any, path: str, base: Any) -> None:
        self._container, self._base = container, base
        self.items = _list_items(container, base)
        super().__init__(container, path, [(_has_items, container, (base, self.items), True)])

    @classmethod
    def of(cls, value: Any, path: str) -> Items | None:
        base = next((base for base in (*_MAPPINGS, *_COLLECTIONS) if issubclass(type(value), base)), None)
        return None if base is None or (base is np.ndarray and value.dtype != object) else cls(value, path, base)

    def labelled(self) -> Iterator[tuple[str, object]]:
        """The items that may refer to other objects, each with its path."""
        half = len(self.items) // 2 if self._base in _MAPPINGS else None
        for index, item in enumerate(self.items):
            if type(item) not in PLAIN:
                key = index if half is None else self.items[index % half]
                yield f"{self.path}[{repr(key) if type(key) in PLAIN else '...'}]", item

    def changes(self, names: Names) -> Iterator[Change]:
        if guards_hold(self.guards) or self._base not in (list, *_MAPPINGS):
            yield from super().changes(names)
            return
        old, new = self._by_key(self.items), self._by_key(_list_items(self._container, self._base))
        for key in old | new:
            if not _is_same(before := old.get(key, MISSING), after := new.get(key, MISSING)):
                # A user's cache gains different keys in each trace. So adding or removing a key counts as a change to
                # the whole container, unless the traced code names that key.
                is_named = isinstance(key, str) and (names is None or key in names)
                place = key if is_named or (before is not MISSING and after is not MISSING) else None
                yield Change((self.identity, place), self._base is not list and (before is None or before is MISSING))
        if [key for key in old if key in new] != [key for key in new if key in old]:
            yield Change((self.identity, None), False)

    def _by_key(self, items: list[Any]) -> dict[Hashable, object]:
        if self._base is list:
            return dict(enumerate(items))
        half = len(items) // 2
        return dict(zip(items[:half], items[half:], strict=False))


def _list_items(container: Any, base: Any) -> list[Any]:
    if base in _MAPPINGS:
        keys, values = base.keys(container), base.values(container)
        return [*keys, *values]  # With no call between the two, another thread cannot add an item halfway.
    return list.copy(container) if base is list else list(container.flat if base is np.ndarray else container)


def _has_items(container: object, key: Any, _: object) -> bool:
    base, old = key
    if len(new := _list_items(container, base)) != len(old):
        return False
    return all(map(operator.is_, new, old)) or all(map(_is_same, new, old))
