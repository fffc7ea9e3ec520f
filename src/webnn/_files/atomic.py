"""Writing a file so that it is there whole, or as it was before."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .._errors import OperationError, ValidationError, brief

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
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OperationError(f"{what}: {path} cannot be written: {error.strerror or error}") from error
