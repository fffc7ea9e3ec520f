"""Mapping a part of the file that a context shares with its child.

`mmap.mmap` keeps a file descriptor for each mapping, and a process often has only 1,024. So this calls the C library.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value


class Span:
    """Bytes at an address. `numpy.asarray` makes an array of them, which keeps this alive."""

    address = length = 0

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "typestr": "|u1", "shape": (self.length,), "data": (self.address, False)}


class Mapping(Span):
    def __init__(self, file: int, offset: int, length: int) -> None:
        address = _libc.mmap(None, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file, offset)
        if address == _FAILED:
            raise MemoryError(os.strerror(ctypes.get_errno()))
        self.address, self.offset, self.length = address, offset, length

    def discard(self) -> None:
        """Give the pages back to the system, in every process that maps them."""
        _libc.madvise(self.address, self.length, mmap.MADV_REMOVE)

    def __del__(self) -> None:
        if self.address:
            _libc.munmap(self.address, self.length)
