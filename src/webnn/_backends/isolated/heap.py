"""The parent's allocator of shared memory.

It is all one file that has no name, so it takes one descriptor and goes with the last process that has it. The file
is sparse and only grows: an offset is never used for a second segment, so it can name the segment to the child.
"""

from __future__ import annotations

import collections
import contextlib
import os
import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..._forking import new_lock
from ..._graph.data_types import Array
from ..base import EngineError
from .mapping import Mapping, Span

Place: TypeAlias = tuple[int, int, int]  # The offset and length of a segment, and a position in it.

_SMALLEST_SLOT = 64  # It is also their alignment.
_LARGEST_SLOT = 128 << 10  # A larger block has a segment of its own. Linux allows a process about 65,000.
_SLAB_BYTES = 1 << 20
_MOST_IDLE_BYTES = 64 << 20  # A new page costs a fault in each process, so some freed segments are kept.


class _File:
    """The shared file. Its last user closes it, so that no thread holds a descriptor that has been reused."""

    def __init__(self) -> None:
        self.descriptor, self.length = os.memfd_create("webnn"), 0
        weakref.finalize(self, os.close, self.descriptor).atexit = False


class _Segment(Mapping):
    def __init__(self, file: int, offset: int, length: int, on_free: Callable[[int], None]) -> None:
        self._owner, self._on_free = os.getpid(), on_free
        super().__init__(file, offset, length)

    def __del__(self) -> None:
        if self.address and os.getpid() == self._owner:  # In a forked child, the pages are still the parent's.
            self.discard()
            self._on_free(self.offset)
        super().__del__()


class _Block(Span):
    """One allocation, which its views keep alive."""

    def __init__(self, heap: Heap, segment: _Segment, start: int, length: int) -> None:
        self.heap, self.segment, self.address, self.length = heap, segment, segment.address + start, length


class _LargeBlock(_Block):
    def __del__(self) -> None:
        self.heap._give_back(self.segment)


class _Loan(weakref.ref[_Block]):
    """A slot that is in use. It is freed without running Python code, since a finalizer would swallow Ctrl-C."""

    __slots__ = ("size", "slot")

    size: int
    slot: tuple[_Segment, int]


class Heap:
    """Any thread may allocate. `on_free` is called with the offset of each segment that is freed."""

    def __init__(self, on_free: Callable[[int], None]) -> None:
        self._file: _File | None = _File()
        self.descriptor = self._file.descriptor
        self._on_free = on_free
        self._lock = new_lock()
        self._slots: dict[int, list[tuple[_Segment, int]]] = collections.defaultdict(list)  # The free ones, by size.
        self._loans: set[_Loan] = set()
        self._returned: list[_Loan] = []
        self._idle: collections.deque[_Segment] = collections.deque()  # Finalizers change it, without the lock.

    def allocate(self, length: int, *, zeroed: bool) -> Array:
        """Flat bytes, which are freed with their last view."""
        with self._lock:
            block, used = (self._in_slab(length), True) if length <= _LARGEST_SLOT else self._in_segment(length)
        memory = np.asarray(block)
        if zeroed and used:
            memory.fill(0)
        return memory

    def place_of(self, array: Array) -> Place | None:
        """Where an array is, if it is contiguous and in this heap."""
        block = root_of(array).base
        if not isinstance(block, _Block) or block.heap is not self or not array.flags.c_contiguous:
            return None
        return block.segment.offset, block.segment.length, array.ctypes.data - block.segment.address

    def close(self) -> None:
        """Allocate no more. What is in use stays valid."""
        with self._lock:
            self._file = None
            for kept in (self._slots, self._loans, self._returned, self._idle):
                kept.clear()

    def _in_slab(self, length: int) -> _Block:
        while self._returned:
            loan = self._returned.pop()
            self._loans.discard(loan)
            self._slots[loan.size].append(loan.slot)
        size = max(1 << (length - 1).bit_length(), _SMALLEST_SLOT)
        if not (free := self._slots[size]):
            slab = self._new_segment(min(size * 256, _SLAB_BYTES))
            free += [(slab, start) for start in range(0, slab.length, size)]
        slot = free.pop()
        block = _Block(self, *slot, length)
        loan = _Loan(block, self._returned.append)
        loan.slot, loan.size = slot, size
        self._loans.add(loan)
        return block

    def _in_segment(self, length: int) -> tuple[_Block, bool]:
        """A block, and whether its memory was used before."""
        grain = 1 << (length.bit_length() - 4)  # So that sizes within an eighth of each other share segments.
        size = -(-length // grain) * grain
        if segment := next((idle for idle in self._idle.copy() if idle.length == size), None):
            with contextlib.suppress(ValueError):  # A finalizer dropped it meanwhile.
                self._idle.remove(segment)
                return _LargeBlock(self, segment, 0, length), True
        return _LargeBlock(self, self._new_segment(size), 0, length), False

    def _new_segment(self, length: int) -> _Segment:
        if (file := self._file) is None:
            raise EngineError("the engine's process has ended")
        offset = file.length
        file.length += -(-length // _SLAB_BYTES) * _SLAB_BYTES
        try:
            os.ftruncate(file.descriptor, file.length)
        except OSError as error:
            raise EngineError(f"shared memory could not grow: {error.strerror}") from error
        try:
            return _Segment(file.descriptor, offset, length, self._on_free)
        except MemoryError:
            self._idle.clear()
        return _Segment(file.descriptor, offset, length, self._on_free)

    def _give_back(self, segment: _Segment) -> None:
        if segment.length <= _MOST_IDLE_BYTES:
            self._idle.append(segment)
        with contextlib.suppress(IndexError):
            while sum(idle.length for idle in self._idle.copy()) > (_MOST_IDLE_BYTES if self._file else 0):
                self._idle.popleft()


def root_of(array: Array) -> Array:
    """The array that this is a view of, or else itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
