"""A safetensors file with a version and a checksum.

The safetensors package would copy every array as it reads, and again as it writes. This maps them, and streams them.
"""

from __future__ import annotations

import json
import math
import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from .._errors import NotSupportedError, ValidationError, brief
from .._graph.data_types import STANDARD, Array

FORMAT, VERSION = "webnn-graph", 1

_CODES = {name[0].upper() + name.lstrip("floatuin"): np.dtype(name).newbyteorder("<") for name in STANDARD}
_START = f'{{"__metadata__":{{"format":"{FORMAT}"'.encode()
_NO_CHECKSUM = "0" * 32
_ALIGNMENT = 64
_MAX_HEADER = 100_000_000  # The limit of safetensors.
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"GGUF": "a GGUF file",
    b"<": "a web page",
    b"\x08": "an ONNX model, which webnn.onnx opens",
}


@dataclass(frozen=True)
class Container:
    metadata: Mapping[str, str]
    arrays: Mapping[str, Array]  # Read-only views of the file.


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
    """Whether a file that starts so has a length, and then JSON."""
    return start[8:10] == b'{"' and start[4:8] == bytes(4)


def read_metadata(path: Path) -> Mapping[str, str]:
    """Without reading the arrays, and so without the checksum's assurance."""
    metadata: Mapping[str, str] = _header(path, _mapped(path))[0]["__metadata__"]
    return metadata


def read(path: Path) -> Container:
    data = _mapped(path)
    entries, start = _header(path, data)
    metadata = entries.pop("__metadata__")
    if (digest := _checksum(data, start, metadata["checksum"])) != metadata["checksum"]:
        try:
            whole = start + max(int(entry["data_offsets"][1]) for entry in entries.values())
        except (LookupError, TypeError, ValueError, OverflowError):
            whole = 0
        if whole > len(data):
            raise ValidationError(f"{path} is truncated: it has {len(data)} of {whole} bytes")
        raise ValidationError(f"{path} was altered or damaged: its checksum is {digest}, not {metadata['checksum']}")
    body = np.frombuffer(data, np.uint8, offset=start)
    return Container(metadata, {name: _array(path, name, entry, body) for name, entry in entries.items()})


def _mapped(path: Path) -> mmap.mmap:
    try:
        if path.exists() and not path.is_file():
            raise ValidationError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
        with path.open("rb") as stream:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except ValueError:
        raise ValidationError(f"{path} is empty") from None
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror or error}") from error


def _header(path: Path, data: mmap.mmap) -> tuple[dict[str, Any], int]:
    start, end = data[:64], 8 + int.from_bytes(data[:8], "little")
    ours = start[8:].startswith(_START[: len(start) - 8]) and len(start) > 8
    if not ours and not is_safetensors(start):
        kind = next((kind for magic, kind in _LOOKALIKES.items() if start.startswith(magic)), None)
        hint = f"; it looks like {kind}" if kind else f"; with {len(data)} bytes, it may be truncated" * (len(data) < 9)
        raise ValidationError(f"{path} is not a saved graph{hint}")
    if len(data) < end <= 8 + _MAX_HEADER:
        raise ValidationError(f"{path} is truncated: it has {len(data)} bytes, and its header alone takes {end}")
    try:
        entries = json.loads(data[8 : min(end, 8 + _MAX_HEADER)])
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
    if version != str(VERSION) or "checksum" not in metadata or not all(type(x) is str for x in metadata.values()):
        raise ValidationError(f"{path} was altered or damaged: its metadata is {brief(metadata)}")
    return entries, end


def _checksum(data: mmap.mmap, end: int, stated: str) -> str:
    digest = xxhash.xxh3_128(data[:end].replace(stated.encode(errors="replace"), _NO_CHECKSUM.encode(), 1))
    digest.update(memoryview(data)[end:])
    return digest.hexdigest()


def _array(path: Path, name: str, entry: Any, body: Array) -> Array:
    try:
        (start, end), shape = entry["data_offsets"], entry["shape"]
        if not 0 <= start <= end <= body.size or min(shape, default=0) < 0:
            raise ValueError("it lies outside the file")
        array: Array = body[start:end].view(_CODES[entry["dtype"]]).reshape(shape)
        return array if array.flags.aligned else array.copy()
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValidationError(f"{path} is malformed: the tensor {brief(name)} is {brief(entry)} ({error})") from None
