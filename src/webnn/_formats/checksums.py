"""Checking that a folder of files, and the code that wrote it, are unchanged."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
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


@functools.cache
def source_digest() -> str:
    """What is cached depends on all our rewrites and lowerings, which may be corrected within one version."""
    digest = xxhash.xxh3_64()
    for parent, folders, names in os.walk(Path(__file__).parents[1]):  # `pathlib` takes twice as long.
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


def _checksum(folder: Path) -> str:
    digest = xxhash.xxh3_128()
    for path in sorted(set(filter(Path.is_file, folder.rglob("*"))) - {folder / _CHECKSUM}):
        digest.update(f"{path.relative_to(folder).as_posix()} {(size := path.stat().st_size)}".encode())
        if size:
            with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                digest.update(data)
    return digest.hexdigest()
