"""Bounded caches of compiled work, and their keys."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._errors import ValidationError, brief
from .._forking import new_lock
from .resource import Resource

PLAIN = frozenset({int, float, bool, str, type(None)})  # `repr` tells any two values of these types apart.
_KEPT_SHORTCUTS = 1024


class Cache(Resource):
    """Keeps what was used last. Threads that want the same missing entry make it once.

    `shortcuts` is for quicker keys to the entries. It is emptied whenever one is made, so it outlives none.
    """

    def __init__(self, capacity: int) -> None:
        self.entries: OrderedDict[Hashable, Any] = OrderedDict()
        self.shortcuts: dict[Hashable, Any] = {}
        self._capacity = capacity
        self._making = new_lock()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        entries = self.entries
        try:
            entries.move_to_end(key)
            return entries[key]
        except KeyError:
            pass
        with self._making:
            if key not in entries:
                entries[key] = make()
                self.shortcuts = {}
            entry = entries[key]
            while len(entries) > self._capacity:
                entries.popitem(last=False)
            return entry

    def remember(self, key: Hashable, shortcut: object) -> None:
        if len(self.shortcuts) >= _KEPT_SHORTCUTS:
            self.shortcuts = {}
        self.shortcuts[key] = shortcut

    def destroy(self) -> None:
        self.entries, self.shortcuts = OrderedDict(), {}


def frozen(value: Any) -> Hashable:
    """A key that tells apart what `==` does not: 1, 1.0 and True; 0.0 and -0.0. A NaN equals itself."""
    kind: Any = type(value)
    if kind is list or kind is tuple:
        return kind, *map(frozen, value)
    if kind is dict:
        return kind, *[(key, frozen(item)) for key, item in value.items()]
    if isinstance(value, float | np.floating):
        return kind, float(value).hex()
    if kind is np.ndarray:
        return kind, frozen(value.tolist())
    try:
        hash(value)
    except TypeError:
        raise ValidationError(f"{brief(value)} is not a tensor, so it must be hashable") from None
    return kind, value
