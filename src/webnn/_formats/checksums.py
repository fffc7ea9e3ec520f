"""Checking that a folder of files is unchanged since it was written."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path

import xxhash

from .._errors import ValidationError

_NOTE, _CHECKSUM = "note.json", "checksum"


def write_checksum(folder: Path, note: str) -> None:
    """Add the note to the folder, and then a checksum of all its files."""
    (folder / _NOTE).write_text(note, encoding="ascii")
    (folder / _CHECKSUM).write_text(_checksum(folder), encoding="ascii")


@contextlib.contextmanager
def verified(folder: Path) -> Iterator[str]:
    """Yields the folder's note. Raises if the folder is damaged, or is replaced while the block reads it."""
    identity = folder.stat().st_ino
    if (folder / _CHECKSUM).read_bytes() != _checksum(folder).encode():
        raise ValidationError(f"{folder} is damaged")
    yield (folder / _NOTE).read_text(encoding="ascii")
    if folder.stat().st_ino != identity:
        raise ValidationError(f"{folder} was replaced while it was read")


def _checksum(folder: Path) -> str:
    digest = xxhash.xxh3_128()
    for path in sorted(set(folder.iterdir()) - {folder / _CHECKSUM}):
        digest.update(f"{path.name} {(size := path.stat().st_size)}".encode())
        if size:
            with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                digest.update(data)
    return digest.hexdigest()
