"""Tensors that grow without copying: KV caches.

`present = concat([past, new])` has `past` as a prefix. So the two can share an *arena* that has room to spare, and only
`new` need be written. Neither changes what the other sees: whoever reads or writes one in any other way first gets a
copy of its own, and a past that something was already appended to moves to a new arena.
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


class _Home:
    """What the views of one tensor share. Its contents are in `lease` if there is one, and otherwise in `own`."""

    __slots__ = ("largest", "lease", "own", "shared")

    def __init__(self, largest: tuple[int, ...]) -> None:
        self.largest = largest
        self.own: HostBuffer | None = None
        self.lease: tuple[Arena, tuple[int, ...]] | None = None
        self.shared = False  # Whether someone else can see `own`, which must then be kept up to date.


class GrowingBuffer(Buffer):
    """Zeros at first. It takes memory of its own only when that is needed."""

    __slots__ = ("_home", "_view")

    on_host = True

    def __init__(self, shape: tuple[int, ...], data_type: DataType, home: _Home | None = None) -> None:
        self.shape, self.data_type, self._home = shape, data_type, home or _Home(shape)
        self._view: Buffer | None = None

    @property
    def identity(self) -> tuple[int, tuple[int, ...]]:
        return self._settled().identity

    def reshaped(self, shape: tuple[int, ...]) -> Buffer:
        return self if shape == self.shape else GrowingBuffer(shape, self.data_type, self._home)

    def read(self) -> Array:
        return self._settled().read()

    def write(self, stored: Array) -> None:
        self._home.lease = None
        self._settled().write(stored)

    def share(self) -> Array:
        self._home.shared = True
        return self.read()

    def _settled(self) -> Buffer:
        home = self._home
        if home.own is None:
            home.own = HostBuffer.zeros(home.largest, self.data_type)
        if home.lease is not None:
            arena, shape = home.lease
            home.own.reshaped(shape).write(arena.buffer.array[:, :, : shape[2]])
            home.lease = None
        if self._view is None:
            self._view = home.own.reshaped(self.shape)
        return self._view


def continued(presents: Sequence[Any], pasts: Sequence[Any]) -> list[Buffer] | None:
    """Make each present its past with more after it, which the caller must write into the buffers returned.

    They are of one shape. None means that the presents cannot grow, and are unchanged.
    """
    for present in presents:
        if type(present) is not GrowingBuffer or present._home.shared:
            return None
    shape, length = presents[0].shape, pasts[0].shape[2]
    leases = [past._home.lease if type(past) is GrowingBuffer else None for past in pasts]
    arenas = [lease[0] for lease in leases if lease and lease[0].filled == length]
    rooms = {arena.buffer.shape[2] for arena in arenas}
    if len(set(arenas)) < len(pasts) or len(rooms) > 1 or rooms.pop() < shape[2]:
        contents = (
            x[0].buffer.array[:, :, :length] if x else past.read() for x, past in zip(leases, pasts, strict=True)
        )
        arenas = [Arena(array, shape[2]) for array in contents]
    for present, arena in zip(presents, arenas, strict=True):
        arena.filled, present._home.lease = shape[2], (arena, shape)
    return [arena.buffer for arena in arenas]
