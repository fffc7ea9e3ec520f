"""Bounded caches of compiled work, and their keys."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import ValidationError, brief
from .._forking import new_lock
from .._graph.data_types import STANDARD
from .._graph.descriptor import MAX_RANK
from .resource import Resource
from .tensor import MLTensor
from .weights import Weight

if TYPE_CHECKING:
    from .context import MLContext

PLAIN = frozenset({int, float, bool, str, type(None)})  # `repr` tells any two values of these types apart.
_STORED = frozenset(map(np.dtype, STANDARD))  # An array of one of these needs no conversion.
_KEPT_SHORTCUTS = 1024


class Cache(Resource):
    """An LRU cache. Threads that want the same missing entry make it once.

    `shortcuts` is the fast path: it maps a `call_key` to what a repeated call needs. It is emptied whenever an entry is
    made, so that it never keeps an evicted entry alive.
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


def call_key(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Hashable, MLContext | None, list[Any]]:
    """Recognize a repeated call, eager or traced, without parsing its arguments.

    It returns a key, the context of the first tensor, and the tensors, weights and arrays in the order given. The key
    is None unless all other arguments are plain values, or short lists of them.
    """
    key: Any = (name, tuple(kwargs)) if kwargs else (name,)
    context, tensors = None, []
    for x in (*args, *kwargs.values()) if kwargs else args:
        kind = type(x)
        if kind is MLTensor:
            key += x._shape, x._data_type
            context = context or x._context
            tensors.append(x)
        elif kind in PLAIN:
            key += (x if kind is int else repr(x),)  # Python refuses the `repr` of a very long integer.
        elif kind is np.ndarray and x.dtype in _STORED:
            key += x.shape, x.dtype
            tensors.append(x)
        elif isinstance(x, Weight):
            key += x._shape, x._data_type
            tensors.append(x)
        elif kind in (tuple, list) and len(x) <= MAX_RANK and PLAIN.issuperset(map(type, x)):
            key += kind, tuple([item if type(item) is int else repr(item) for item in x])
        else:
            return None, None, []
    return key, context, tensors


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
