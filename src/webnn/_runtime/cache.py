"""Bounded caches of compiled work, and their keys."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._errors import ValidationError, brief
from .resource import Resource


class Cache(Resource):
    """Keeps what was used last. Threads that want the same missing entry make it once."""

    def __init__(self, capacity: int) -> None:
        self.entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._capacity = capacity
        self._making = threading.RLock()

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
            entry = entries[key]
            while len(entries) > self._capacity:
                entries.popitem(last=False)
            return entry

    def destroy(self) -> None:
        self.entries = OrderedDict()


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
