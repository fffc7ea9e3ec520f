"""The files that hold an export's constants."""

from __future__ import annotations

import collections
import hashlib
import sys
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._graph.data_types import Array
from .._graph.sizes import whole_number

MAGIC = b"webnn-js"
_HEADER = 16  # The magic, then the stamp.
_ALIGNMENT = 16
_FILE_BYTES = 2**30  # Browsers refuse an ArrayBuffer of about twice this.
_LEAST_FILE_BYTES = 1024
_LEAST_TRANSPOSED_BYTES = 1024  # A smaller matrix is stored again, even if its transpose is stored already.
_HASHED_BYTES = 2**19  # As in `runtime/downloads.mjs`.


def parse_shard_size(value: object) -> int:
    if value is None:
        return _FILE_BYTES
    return min(whole_number(value, "shard_size", _LEAST_FILE_BYTES, sys.maxsize), _FILE_BYTES)


@dataclass
class Download:
    """A file that the module fetches, and checks against its length and its stamp."""

    name: str
    parts: list[bytes | memoryview] = field(default_factory=list)
    has_header: bool = True
    length: int = _HEADER
    _stamp: bytes | None = None

    @property
    def stamp(self) -> bytes:
        """The start of the SHA-256 of the blocks' digests. No more parts may be added once it is known."""
        if self._stamp is None:
            self._stamp = hashlib.sha256(b"".join(_block_digests(self.parts))).digest()[: _HEADER - len(MAGIC)]
        return self._stamp

    def content(self) -> list[bytes | memoryview]:
        return [MAGIC, self.stamp, *self.parts] if self.has_header else self.parts


def _block_digests(parts: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """A browser copies all that it hashes in one call, so a file is hashed in blocks."""
    block, filled = hashlib.sha256(), 0
    for part in parts:
        rest = memoryview(part)
        while rest:
            taken, rest = rest[: _HASHED_BYTES - filled], rest[_HASHED_BYTES - filled :]
            block.update(taken)
            if (filled := filled + len(taken)) == _HASHED_BYTES:
                yield block.digest()
                block, filled = hashlib.sha256(), 0
    if filled:
        yield block.digest()


def in_shards(name: str, content: bytes, shard_size: int) -> list[Download]:
    """Cut a file that has no header of ours into shards. Each keeps the suffix, by which hosts choose to compress."""
    stem, _, suffix = name.rpartition(".")
    pieces = [memoryview(content)[start : start + shard_size] for start in range(0, len(content), shard_size)]
    names = [name, *(f"{stem}-{number}.{suffix}" for number in range(2, len(pieces) + 1))]
    return [Download(x, [piece], False, len(piece)) for x, piece in zip(names, pieces, strict=True)]


class Place(NamedTuple):
    file: int
    offset: int
    transposed: Array | None = None  # The matrix that is stored there, if it is the transpose of the one asked for.


class Weights:
    """Lays constants out end to end without copying them. Equal ones, and a matrix and its transpose, share a place."""

    def __init__(self, stem: str, shard_size: int, earlier: Weights | None = None) -> None:
        """`earlier` must be complete. These files are numbered after its files, and repeat none of its constants."""
        self._stem, self._capacity = stem, shard_size // _ALIGNMENT * _ALIGNMENT
        self._first: int = len(earlier.files) if earlier else 0
        self._places: dict[bytes, Place] = dict(earlier._places) if earlier else {}
        self._matrices = collections.defaultdict[Hashable, list[tuple[Array, Place]]](list)
        self._matrices.update({key: list(found) for key, found in earlier._matrices.items()} if earlier else {})
        self.files: list[Download] = [Download(f"{stem}.bin")]

    def add(self, stored: Array) -> Place:
        flat = np.ascontiguousarray(stored if sys.byteorder == "little" else stored.byteswap()).reshape(-1)
        data = flat.view(np.uint8).data
        if (digest := hashlib.sha256(data).digest()) not in self._places:
            self._places[digest] = self._as_transpose(stored) or self._append(data)
            if stored.ndim == 2 and self._places[digest].transposed is None:
                self._matrices[stored.shape, stored.dtype, stored[0].tobytes()].append((stored, self._places[digest]))
        return self._places[digest]

    def _as_transpose(self, stored: Array) -> Place | None:
        """Exporters often write a tied embedding twice: once for the lookup, and transposed for the last product."""
        if stored.ndim != 2 or min(stored.shape) < 2 or stored.nbytes < _LEAST_TRANSPOSED_BYTES:
            return None
        bits = f"u{stored.itemsize}"
        for other, place in self._matrices.get((stored.shape[::-1], stored.dtype, stored[:, 0].tobytes()), ()):
            if np.array_equal(other.view(bits), stored.view(bits).T):
                return place._replace(transposed=other)
        return None

    def _append(self, data: memoryview) -> Place:
        """A constant that does not fit in the rest of a file goes on in the next."""
        place = None
        while place is None or data:
            if self.files[-1].length == self._capacity:
                self.files.append(Download(f"{self._stem}-{len(self.files) + 1}.bin"))
            file = self.files[-1]
            place = place or Place(self._first + len(self.files) - 1, file.length)
            part, data = data[: self._capacity - file.length], data[self._capacity - file.length :]
            file.parts += [part, padding := bytes(-len(part) % _ALIGNMENT)]
            file.length += len(part) + len(padding)
        return place
