"""Reading memory as fast as this machine can, which bounds the speed of decoding."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import timeit
from typing import Any

import numpy as np
from peers import THREADS

_WORKING_SET = 1 << 30  # Far more than a processor's caches hold.
_COLUMNS = 4096


class Reader(concurrent.futures.ThreadPoolExecutor):
    """A call reads `size` bytes that are in no cache, by a reduction or by BLAS, whichever is quicker."""

    def __init__(self, size: int) -> None:
        super().__init__(THREADS)
        shape = max(_WORKING_SET // size, 2), size // (4 * _COLUMNS), _COLUMNS
        self._matrices = itertools.cycle(np.ones(shape, np.float32))
        ways = [functools.partial(way, self) for way in (Reader._reduce, Reader._multiply)]
        self._read = min(ways, key=lambda way: min(timeit.repeat(way, number=2, repeat=5)))

    def __call__(self) -> Any:
        return self._read()

    def _reduce(self) -> Any:
        return list(self.map(np.max, np.array_split(next(self._matrices), THREADS)))

    def _multiply(self) -> Any:
        return next(self._matrices) @ np.ones(_COLUMNS, np.float32)
