"""Keeping a large graph's weights out of memory once the engine has its own copy.

The engine repacks matrices and filters, but a graph must keep the originals, to be saved or exported. So they move to
a nameless temporary file, whose pages come back into memory only if something reads them.
"""

from __future__ import annotations

import contextlib
import mmap
import os
from collections.abc import Hashable, Iterable, MutableMapping
from typing import Any

import numpy as np

from .._graph.data_types import Array
from .scratch import LEAST_BYTES, scratch_folder, trim_heap

_LEAST_EACH = 64 << 10
_ALIGNMENT = 64


def spill(constants: MutableMapping[Any, Array]) -> None:
    """Replace large arrays by views of a file. Where none can be written, they stay in memory."""
    large = {_place(x): x for x in constants.values() if x.nbytes >= _LEAST_EACH and _mapping(x) is None}
    total = sum(x.nbytes for x in large.values())
    if total < LEAST_BYTES or not hasattr(mmap, "MADV_DONTNEED") or (folder := scratch_folder(total)) is None:
        return
    import tempfile

    offsets = {}
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            for key, array in large.items():
                offsets[key] = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                file.write(np.ascontiguousarray(array).data)
            file.flush()
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return
    views = {key: np.frombuffer(memory, x.dtype, x.size, offsets[key]).reshape(x.shape) for key, x in large.items()}
    constants.update({value: views[key] for value, x in constants.items() if (key := _place(x)) in views})
    del large, array
    trim_heap()


def page_out(arrays: Iterable[Array]) -> None:
    """Let go of the pages of those that are views of files. Their contents do not change."""
    mappings = {id(found): found for x in arrays if (found := _mapping(x)) is not None}.values()
    for memory in mappings:
        with contextlib.suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_DONTNEED)
    if sum(map(len, mappings)) >= LEAST_BYTES:
        trim_heap()


def _place(array: Array) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _mapping(array: Array) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None
