"""Where a session's model came from, so that it can be opened again."""

from __future__ import annotations

import contextlib
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from .._errors import InvalidStateError, NotSupportedError
from ._model import Model, ModelSource


class Origin:
    """A file is read again when it is needed. A model that came in memory is kept, as onnxruntime keeps it."""

    def __init__(self, given: ModelSource | Model, model: Model) -> None:
        self._bytes: bytes | None = None
        self._path = model.path and model.path.absolute()
        self._address = model.address
        self._versions = {file: _version(file) for file in (self._path, *model.external_files.values()) if file}
        if isinstance(given, bytes | bytearray | memoryview):
            self._bytes = bytes(given)
        elif isinstance(given, onnx.ModelProto):
            with contextlib.suppress(EncodeError, ValueError):  # The model is over 2 GB.
                self._bytes = given.SerializeToString()

    def portable(self) -> ModelSource | Origin:
        """What to pickle. A model that is one file is sent whole, so that the receiver need not have the file."""
        if not isinstance(source := self.source(), Path):
            return source
        return self if len(self._versions) > 1 else source.read_bytes()

    def source(self) -> ModelSource:
        """What to open, for the same model again."""
        if in_place_of_path := self._address or self._bytes:
            return in_place_of_path
        if self._path is None:
            raise NotSupportedError("a ModelProto over 2 GB cannot be pickled or opened again; open it from a file")
        for file, version in self._versions.items():
            if version is None or _version(file) != version:
                raise InvalidStateError(f"the session needs {file}, which has changed or gone since it was read")
        return self._path

    def forget(self) -> None:
        self._bytes = None


def _version(file: Path) -> tuple[int, int] | None:
    """The size and modification time of a regular file."""
    try:
        return (file.stat().st_size, file.stat().st_mtime_ns) if file.is_file() else None
    except OSError:
        return None
