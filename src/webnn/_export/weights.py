"""The files that hold an export's constants."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import dataclass, field

import numpy as np

from .._graph.data_types import Array

MAGIC = b"webnn-js"
_HEADER = 16  # The magic, then a digest of the content, by which the module detects stale weights.
_ALIGNMENT = 16
_FILE_BYTES = 2**30  # Browsers refuse an ArrayBuffer of about twice this.


@dataclass
class WeightsFile:
    name: str
    length: int = _HEADER
    parts: list[bytes | memoryview] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)

    @property
    def stamp(self) -> bytes:
        return hashlib.sha256(b"".join(self.digests)).digest()[: _HEADER - len(MAGIC)]

    def content(self) -> list[bytes | memoryview]:
        return [MAGIC, self.stamp, *self.parts]


class Weights:
    """Lays constants out end to end, without copying them. Equal ones are stored once."""

    def __init__(self) -> None:
        self.files = [WeightsFile("weights.bin")]
        self._places: dict[bytes, tuple[int, int]] = {}

    def add(self, stored: Array) -> tuple[int, int]:
        """The number of the file that holds a constant, and its offset there."""
        flat = np.ascontiguousarray(stored if sys.byteorder == "little" else stored.byteswap()).reshape(-1)
        data = flat.view(np.uint8).data
        if (digest := hashlib.sha256(data).digest()) not in self._places:
            if self.files[-1].parts and self.files[-1].length + len(data) > _FILE_BYTES:
                self.files.append(WeightsFile(f"weights-{len(self.files) + 1}.bin"))
            file, padding = self.files[-1], bytes(-len(data) % _ALIGNMENT)
            self._places[digest] = len(self.files) - 1, file.length
            file.parts += [data, padding]
            file.digests.append(digest)
            file.length += len(data) + len(padding)
        return self._places[digest]
