"""A safetensors file with a version and a checksum.

The safetensors package would copy every array as it reads, and again as it writes. This maps them, and streams them.
"""

from __future__ import annotations

import contextlib
import json
import math
import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from .._errors import NotSupportedError, UnknownError, ValidationError, brief, looks_like
from .._graph.data_types import BITS, STANDARD, Array
from .in_use import is_locked, retrying

FORMAT, VERSION = "webnn-graph", 1

# The dtype for each of safetensors' codes, such as F32 and U8.
_CODES = {f"{name[0].upper()}{BITS[name]}": np.dtype(name).newbyteorder("<") for name in STANDARD}
_START = f'{{"__metadata__":{{"format":"{FORMAT}"'.encode()
_NO_CHECKSUM = "0" * 32
_ALIGNMENT = 64
_MAX_HEADER = 100_000_000  # The limit of safetensors.


class Container:
    """An open file. Its header has been read, but not yet checked against the checksum.

    It is mapped, unless that would keep it from being replaced or deleted, as on Windows. Then it is copied to memory.
    """

    def __init__(self, path: Path) -> None:
        with contextlib.ExitStack() as stack:
            self.path, self._data = path, stack.enter_context(_mapped(path))
            self._entries, self._start = _header(path, self._data)
            if is_locked(path):
                self._data = _copied(path, self._data)
            else:
                stack.pop_all()
        self.metadata: Mapping[str, str] = self._entries.pop("__metadata__")

    def arrays(self) -> dict[str, Array]:
        """Check the whole file, and give read-only views of it."""
        path, data, stated = self.path, self._data, self.metadata["checksum"]
        digest = xxhash.xxh3_128(data[: self._start].replace(stated.encode(), _NO_CHECKSUM.encode(), 1))
        body = np.frombuffer(data, np.uint8, offset=self._start)
        body.flags.writeable = False
        digest.update(body.data)
        if digest.hexdigest() == stated:
            return {name: _array(path, name, entry, body) for name, entry in self._entries.items()}
        self.check_length()
        raise ValidationError(f"{path} was altered or damaged: its checksum is {digest.hexdigest()}, not {stated}")

    def check_length(self) -> None:
        """Raise if the header is consistent, and describes more data than the file has."""
        truncated, path, data = False, self.path, self._data
        with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
            entries = self._entries.values()
            length = sum(math.prod(map(int, x["shape"])) * _CODES[x["dtype"]].itemsize for x in entries)
            truncated = len(data) - self._start < length == max(x["data_offsets"][1] for x in entries)
        if truncated:
            raise ValidationError(f"{path} is truncated: it has {len(data)} of {self._start + length} bytes")


def read_metadata(path: Path) -> Mapping[str, str]:
    with _mapped(path) as data:
        metadata: Mapping[str, str] = _header(path, data)[0]["__metadata__"]
        return metadata


def states_checksum(path: Path, checksum: str) -> bool:
    """Whether the header has this checksum. `write` puts it near the start, so the header need not be parsed."""
    with path.open("rb") as stream:
        return checksum.encode() in stream.read(256)


def write(stream: BinaryIO, metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> str:
    """Returns the checksum."""
    # The format allows no gaps, so the order is all that can align an array.
    names = sorted(arrays, key=lambda name: -math.gcd(arrays[name].nbytes, _ALIGNMENT))
    entries: dict[str, Any] = {
        "__metadata__": {"format": FORMAT, "version": str(VERSION), "checksum": _NO_CHECKSUM, **metadata}
    }
    codes, offset = {dtype: code for code, dtype in _CODES.items()}, 0
    for name in names:
        array, start = arrays[name], offset
        offset += array.nbytes
        entries[name] = {"dtype": codes[array.dtype], "shape": array.shape, "data_offsets": [start, offset]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    if len(text) > _MAX_HEADER:
        raise NotSupportedError(f"the graph's description takes {len(text)} bytes, but the limit is {_MAX_HEADER}")
    header, digest = len(text).to_bytes(8, "little") + text, xxhash.xxh3_128()
    parts: list[Any] = [header, *(np.ascontiguousarray(arrays[name]) for name in names)]
    for part in parts:
        stream.write(part)
        digest.update(part)
    stream.seek(header.index(_NO_CHECKSUM.encode()))
    stream.write(digest.hexdigest().encode())
    return digest.hexdigest()


def is_safetensors(start: bytes) -> bool:
    """Whether the first bytes of a file are a length and then JSON."""
    return start[8:10] == b'{"' and start[4:8] == bytes(4)


def _mapped(path: Path) -> mmap.mmap:
    try:
        if path.exists() and not path.is_file():
            raise ValidationError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
        with retrying(lambda: path.open("rb")) as stream:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except ValueError:
        raise ValidationError(f"{path} is empty") from None
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror or error}") from error


def _copied(path: Path, data: mmap.mmap) -> mmap.mmap:
    """An anonymous mapping starts on a page, so the arrays stay aligned."""
    try:
        copy = mmap.mmap(-1, len(data))
    except OSError as error:
        raise UnknownError(f"{path} does not fit in memory: it has {len(data)} bytes") from error
    copy[:] = data
    return copy


def _header(path: Path, data: mmap.mmap) -> tuple[dict[str, Any], int]:
    start, end = data[:64], 8 + int.from_bytes(data[:8], "little")
    ours = start[8:].startswith(_START[: len(start) - 8]) and len(start) > 8
    if not ours and not is_safetensors(start):
        hint = looks_like(start) or (f"; with {len(data)} bytes, it may be truncated" if len(data) < 9 else "")
        raise ValidationError(f"{path} is not a saved graph{hint}")
    if end > 8 + _MAX_HEADER:
        raise ValidationError(f"{path} was altered or damaged: its header claims {end} bytes, over the limit")
    if len(data) < end:
        raise ValidationError(f"{path} is truncated: it has {len(data)} bytes, and its header alone takes {end}")
    try:
        entries = json.loads(data[8:end])
    except (ValueError, RecursionError) as error:
        raise ValidationError(f"{path} was altered or damaged: its header is not JSON ({error})") from None
    metadata = entries.get("__metadata__")
    if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
        raise ValidationError(f"{path} is not a saved graph, but a safetensors file of another kind, such as weights")
    version = metadata.get("version")
    if isinstance(version, str) and re.fullmatch("[0-9]{1,9}", version) and int(version) > VERSION:
        raise NotSupportedError(
            f"{path} is newer than this webnn: its format is version {version}, and we read up to {VERSION}; upgrade"
        )
    all_text = all(type(x) is str for x in metadata.values())
    if version != str(VERSION) or not all_text or not re.fullmatch("[0-9a-f]{32}", metadata.get("checksum", "")):
        raise ValidationError(f"{path} was altered or damaged: its metadata is {brief(metadata)}")
    return entries, end


def _array(path: Path, name: str, entry: Any, body: Array) -> Array:
    try:
        (start, end), shape = entry["data_offsets"], entry["shape"]
        if not 0 <= start <= end <= body.size or min(shape, default=0) < 0:
            raise ValueError("it lies outside the file")
        array: Array = body[start:end].view(_CODES[entry["dtype"]]).reshape(shape)
        return array if array.flags.aligned else array.copy()
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValidationError(f"{path} is malformed: the tensor {brief(name)} is {brief(entry)} ({error})") from None
