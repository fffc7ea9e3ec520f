"""Atomic writes: a file is replaced whole, or stays as it was."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .._errors import OperationError, ValidationError, brief
from .in_use import retrying

PARTIAL = ".partial"


def parse_path(what: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not isinstance(text := os.fspath(path), str) or "\0" in text:
        raise ValidationError(f"{what} must be a path, not {brief(path)}")
    if not text:
        raise ValidationError(f"{what} is empty")
    return Path(text)


def temporary_name(beside: Path) -> Path:
    return beside.with_name(f".{os.urandom(8).hex()}{PARTIAL}")


@contextlib.contextmanager
def replacing(what: str, path: Path) -> Iterator[BinaryIO]:
    """The old file stays as it is for whoever has it open or mapped."""
    target = Path(os.path.realpath(path))  # Write through a link, not over it.
    try:
        if target.exists() and not target.is_file():
            raise ValidationError(f"{what}: {path} is {'a folder' if target.is_dir() else 'not a regular file'}")
        temporary = temporary_name(target)
        try:
            with temporary.open("xb") as stream:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, temporary)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            _replace(temporary, target)
        finally:
            with contextlib.suppress(OSError):
                temporary.chmod(stat.S_IWRITE)  # It has the target's mode, and Windows cannot delete a read-only file.
            retrying(lambda: temporary.unlink(missing_ok=True))
    except OSError as error:
        raise OperationError(f"{what}: {path} cannot be written: {error.strerror or error}") from error


def _replace(source: Path, target: Path) -> None:
    try:
        retrying(lambda: source.replace(target))
    except PermissionError as error:
        # A model that is exported again may have the same file of weights, which a program that runs it still maps.
        if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
            reason = f"{error.strerror or error}; it may be read-only, or open in a program"
            raise PermissionError(error.errno, reason) from error
