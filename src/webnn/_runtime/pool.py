"""Buffers that are kept for reuse within one context."""

from __future__ import annotations

from .._backends.base import Backend, Buffer
from .._graph.data_types import DataType
from .resource import Resource

_MOST_BUFFERS = 256
_MOST_BYTES = 256 << 20


class BufferPool(Resource):
    """Idle buffers by shape and data type, least recently used first. Use it only on the timeline.

    A buffer keeps its old contents, so it must be overwritten whole, and never be handed to the user.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self._allocate = backend, backend.allocate
        self._idle: list[Buffer] = []
        self._open = True

    def take(self, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        idle = self._idle
        for index, buffer in enumerate(idle):
            if buffer.shape == shape and buffer.data_type == data_type:
                return idle.pop(index)
        return self._allocate(shape, data_type)

    def give_back(self, buffers: list[Buffer]) -> None:
        idle = (self._idle + buffers)[-_MOST_BUFFERS:]
        excess = sum(buffer.nbytes for buffer in idle) - _MOST_BYTES
        while excess > 0:
            excess -= idle.pop(0).nbytes
        self._idle = idle if self._open else []

    def destroy(self) -> None:
        self._open = False
        self._idle = []
