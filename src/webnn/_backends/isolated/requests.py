"""Pickling a call for the child, with its large arrays in shared memory rather than in the message."""

from __future__ import annotations

import io
import pickle
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..._graph.data_types import Array, memory_key
from . import child
from .heap import Heap, root_of

INLINE_BYTES = 4096  # Up to this size, sending an array costs less than copying it to shared memory.


def shared_copy(heap: Heap, array: Array) -> Array:
    copy: Array = np.ndarray(array.shape, array.dtype, heap.allocate(array.nbytes, zeroed=False))
    copy[...] = array
    return copy


class Weights:
    """The shared copies of read-only arrays that are in use, so that graphs with the same weights share them."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._copies: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def copy_of(self, array: Array) -> Array:
        if array.flags.writeable:
            return shared_copy(self._heap, array)
        key = _Identity(root_of(array)), memory_key(array)
        if (copy := self._copies.get(key)) is None:
            copy = self._copies[key] = shared_copy(self._heap, array)
        return copy


class _Identity(weakref.ref[Any]):
    """A key for an object's identity. Unlike an `id`, it cannot be reused by a later object."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Identity) and self() is other() is not None)


class Request(pickle.Pickler):
    """`message` is the call. It refers to `arrays`, which must live for as long as the child may use them."""

    def __init__(
        self, heap: Heap, function: Callable[..., object], args: Sequence[object], weights: Weights | None = None
    ) -> None:
        super().__init__(stream := io.BytesIO(), 5)
        self._heap, self._weights = heap, weights
        self.arrays: list[Array] = []
        self.dump((function, args))
        self.clear_memo()
        self.message = stream.getvalue()

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, np.ndarray) or item.dtype.hasobject or not item.size:
            return NotImplemented
        if (place := self._heap.place_of(item)) is None:
            if item.nbytes <= INLINE_BYTES:
                return NotImplemented
            item = self._weights.copy_of(item) if self._weights else shared_copy(self._heap, item)
            place = self._heap.place_of(item)
        self.arrays.append(item)
        return child.view, (place, item.shape, item.dtype)
