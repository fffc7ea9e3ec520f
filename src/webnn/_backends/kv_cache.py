"""Tensors that grow without copying: KV caches.

`present = concat([past, new])` has `past` as a prefix. So the two can share an *arena* that has room to spare, and only
`new` need be written. The sharing is copy-on-write: a tensor that is read or written in any other way first gets
memory of its own, and a past that was already appended to is copied to a new arena.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._graph.data_types import Array, DataType
from .base import Buffer, HostBuffer

_LEAST_ROOM = 64


class Arena:
    """[batch, heads, room, size], of which the first `filled` positions never change."""

    __slots__ = ("buffer", "filled")

    def __init__(self, past: Array, total: int) -> None:
        batch, heads, self.filled, size = past.shape
        self.buffer = HostBuffer.zeros((batch, heads, max(total + total // 2, _LEAST_ROOM), size), "float32")
        self.buffer.array[:, :, : self.filled] = past


class _Memory:
    """A tensor's contents, at whatever shape: in the arena of `lease` if that is set, and otherwise in `own`."""

    __slots__ = ("largest", "lease", "own", "shared")

    def __init__(self, largest: tuple[int, ...]) -> None:
        self.largest = largest
        self.own: HostBuffer | None = None
        self.lease: tuple[Arena, tuple[int, ...]] | None = None
        self.shared = False  # Whether `own` was exported, as by DLPack, and so must always hold the contents.


class GrowableBuffer(Buffer):
    """A buffer that can be a KV cache. It starts as zeros, and allocates memory of its own lazily."""

    __slots__ = ("_memory", "_view")

    on_host = True

    def __init__(self, shape: tuple[int, ...], data_type: DataType, memory: _Memory | None = None) -> None:
        self.shape, self.data_type, self._memory = shape, data_type, memory or _Memory(shape)
        self._view: Buffer | None = None

    @property
    def identity(self) -> tuple[int, tuple[int, ...]]:
        return self._materialized().identity

    def reshaped(self, shape: tuple[int, ...]) -> Buffer:
        return self if shape == self.shape else GrowableBuffer(shape, self.data_type, self._memory)

    def read(self) -> Array:
        return self._materialized().read()

    def write(self, stored: Array) -> None:
        self._memory.lease = None
        self._materialized().write(stored)

    def share(self) -> Array:
        self._memory.shared = True
        return self.read()

    def _materialized(self) -> Buffer:
        memory = self._memory
        if memory.own is None:
            memory.own = HostBuffer.zeros(memory.largest, self.data_type)
        if memory.lease is not None:
            arena, shape = memory.lease
            memory.own.reshaped(shape).write(arena.buffer.array[:, :, : shape[2]])
            memory.lease = None
        if self._view is None:
            self._view = memory.own.reshaped(self.shape)
        return self._view


def append_in_place(presents: Sequence[Any], pasts: Sequence[Any]) -> list[Buffer] | None:
    """Make each present share its past's arena, and return the arenas' buffers for the caller to append to.

    All the presents have one shape. None means that they cannot grow in place, and are unchanged.
    """
    for present in presents:
        if type(present) is not GrowableBuffer or present._memory.shared:
            return None
    shape, length = presents[0].shape, pasts[0].shape[2]
    # Each past must be at the end of an arena of its own, and those must be equally large, with room for the present.
    leases = [past._memory.lease if type(past) is GrowableBuffer else None for past in pasts]
    arenas = [lease[0] for lease in leases if lease and lease[0].filled == length]
    rooms = {arena.buffer.shape[2] for arena in arenas}
    if len(set(arenas)) < len(pasts) or len(rooms) > 1 or rooms.pop() < shape[2]:
        contents = (
            x[0].buffer.array[:, :, :length] if x else past.read() for x, past in zip(leases, pasts, strict=True)
        )
        arenas = [Arena(array, shape[2]) for array in contents]
    for present, arena in zip(presents, arenas, strict=True):
        arena.filled, present._memory.lease = shape[2], (arena, shape)
    return [arena.buffer for arena in arenas]
