"""Telling that a folder of files is as it was written."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path

import xxhash

from .._errors import ValidationError

_NOTE, _SEAL = "note.json", "checksum"


def seal(folder: Path, note: str) -> None:
    (folder / _NOTE).write_text(note, encoding="ascii")
    (folder / _SEAL).write_text(_checksum(folder), encoding="ascii")


@contextlib.contextmanager
def unsealed(folder: Path) -> Iterator[str]:
    """Gives the note. It raises if the folder is damaged, or is replaced while the block reads it."""
    identity = folder.stat().st_ino
    if (folder / _SEAL).read_bytes() != _checksum(folder).encode():
        raise ValidationError(f"{folder} is damaged")
    yield (folder / _NOTE).read_text(encoding="ascii")
    if folder.stat().st_ino != identity:
        raise ValidationError(f"{folder} was replaced while it was read")


def _checksum(folder: Path) -> str:
    digest = xxhash.xxh3_128()
    for path in sorted(set(folder.iterdir()) - {folder / _SEAL}):
        digest.update(f"{path.name} {(size := path.stat().st_size)}".encode())
        if size:
            with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                digest.update(data)
    return digest.hexdigest()
