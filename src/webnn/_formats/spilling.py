"""Keeping large weights in a nameless temporary file, so that they take memory only while something reads them.

The engine repacks matrices and filters for its kernels, and reads other weights in place. It does not say which are
which, and a graph needs its weights to be saved or exported, so all the originals must stay readable. No other program
can open the file, so unlike a model's own file it cannot change while it is mapped.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import threading
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np

from .._graph.data_types import Array, memory_key

MIN_FILE_BYTES = 8 << 20  # Fewer weights than this are not worth a file.
_MIN_ARRAY_BYTES = 64 << 10
_ALIGNMENT = 64
_PAGE_OUT_SECONDS = 0.01


def scratch_folder() -> str:
    """Where large temporary files go. It is empty if the user wants none."""
    import tempfile

    # /tmp is often in memory itself, and /var/tmp is not.
    usual = "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    return os.environ.get("WEBNN_SCRATCH", usual)


def spilled(arrays: Sequence[Array]) -> list[Array] | None:
    """Aligned, read-only copies in a new file. None if the arrays are too small for one, or it cannot be written."""
    total = sum(array.nbytes for array in arrays)
    if total < MIN_FILE_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    import shutil  # These two take a fifth as long to import as all of webnn.
    import tempfile

    offsets = []
    try:
        folder = scratch_folder()
        if not folder or shutil.disk_usage(folder).free <= 4 * total:
            return None
        with tempfile.TemporaryFile(dir=folder) as file:
            for array in arrays:
                offsets.append(file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR))
                data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                data[:: mmap.PAGESIZE].sum()  # A write is twice as slow if it has to fault in a mapped source itself.
                file.write(data.data)
            file.truncate()  # An empty array at the end must lie within the file too.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None
    return [np.frombuffer(memory, x.dtype, x.size, at).reshape(x.shape) for x, at in zip(arrays, offsets, strict=True)]


def spill(constants: MutableMapping[Any, Array]) -> None:
    """Replace the large arrays that are still in memory by views of a file, if one can be written."""
    large = {memory_key(x): x for x in constants.values() if x.nbytes >= _MIN_ARRAY_BYTES and _mapping(x) is None}
    if copies := spilled(list(large.values())):
        views = dict(zip(large, copies, strict=True))
        constants.update({name: views[key] for name, x in constants.items() if (key := memory_key(x)) in views})


@contextlib.contextmanager
def paging_out(arrays: Iterable[Array]) -> Iterator[None]:
    """Keep the arrays that are views of files from staying resident, while the block reads them and after it.

    The engine reads each weight once as it repacks it, in a single call. So another thread has to release the pages.
    """
    mappings = {_mapping(x) for x in arrays if x.nbytes >= _MIN_ARRAY_BYTES} if hasattr(mmap, "MADV_DONTNEED") else ()
    large = [memory for memory in mappings if memory is not None and len(memory) >= MIN_FILE_BYTES]
    if not large:
        yield
        return
    done = threading.Event()

    def page_out() -> None:
        is_last = False
        while not is_last:
            is_last = done.wait(_PAGE_OUT_SECONDS)
            for memory in large:
                with contextlib.suppress(OSError):  # The process may have locked its memory.
                    memory.madvise(mmap.MADV_DONTNEED)

    thread = threading.Thread(target=page_out, name="webnn-page-out", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _mapping(array: Array) -> mmap.mmap | None:
    """The read-only mapping that the array is a view of, if any. Paging out a writable one could lose its contents."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None
