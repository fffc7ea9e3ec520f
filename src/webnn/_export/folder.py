"""Writing an export's folder. It replaces an earlier export there, and no other file."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import xxhash

from .._errors import OperationError, ValidationError
from .._formats.atomic import replacing
from .module import MARK
from .weights import MAGIC

MAX_FILES = 1000
# How the modules of an export name its other files. Users' text never starts a line, so it cannot match.
_MENTION = re.compile(r'(?m)^ +(?:\{?url: new URL|import: \(\) => import)\("\./((?:fallback/)?[\w-][\w.-]*)"')
_OLDER_LIST = re.compile(r"(?m)^const weightFiles = .*")  # That of the releases without shards.


def write_folder(
    directory: Path,
    texts: Mapping[str, str],
    binaries: Mapping[str, Sequence[bytes | memoryview]],
    companions: Sequence[str],
) -> list[Path]:
    """Returns the files. None is replaced until all are written, and the first of `texts` is replaced last.

    The `companions` are the files that an earlier fallback has without naming them.
    """
    files = {**{name: [_with_checksum(name, text.encode())] for name, text in texts.items()}, **binaries}
    if len(files) > MAX_FILES:
        raise ValidationError(
            f"the export would have {len(files)} files, but the limit is {MAX_FILES}; use larger shards"
        )
    try:
        earlier = _earlier_files(directory, companions)
        for name in files:
            is_engines = name.startswith("fallback/") and (name in earlier or _holds(directory / name, files[name]))
            if not is_engines:  # The engine's files have no mark of ours.
                _refuse_foreign(directory / name)
        for folder in {(directory / name).parent for name in files}:
            folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            for name, parts in files.items():
                if not _holds(directory / name, parts):
                    stack.enter_context(replacing("the export", directory / name)).writelines(parts)
        for name in earlier - files.keys():
            if name.startswith("fallback/") or _head(directory / name).startswith(MAGIC):
                (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise OperationError(f"{directory} cannot be written: {error.strerror}") from error
    for folder in {(directory / name).parent for name in earlier} - {directory}:
        with contextlib.suppress(OSError):  # It is still in use.
            folder.rmdir()
    return [directory / name for name in files]


def _earlier_files(directory: Path, companions: Sequence[str]) -> set[str]:
    """The files that the modules of an earlier export here name."""
    found, modules = set[str](), ["model.mjs"]
    for module in modules:
        if (path := directory / module).is_file():
            _refuse_foreign(path)
            folder, text = module[: module.rfind("/") + 1], path.read_text("utf-8")
            names = {folder + name for name in _MENTION.findall(text)}
            names.update(re.findall(r"weights-\d+\.bin", "".join(_OLDER_LIST.findall(text))))
            modules += [name for name in names - found if name.startswith("fallback/backend-")]
            found |= names
    return found.union(companions) if len(modules) > 1 else found


def _holds(path: Path, parts: Sequence[bytes | memoryview]) -> bool:
    """The engine's large files seldom change. Left alone, they keep the date by which hosts and caches know them."""
    return len(parts) == 1 and path.is_file() and path.read_bytes() == bytes(parts[0])


def _with_checksum(name: str, text: bytes) -> bytes:
    """Append a checksum, by which a later export can tell that nobody has edited the file."""
    line = "<!-- checksum {} -->\n" if name.endswith(".html") else "// checksum {}\n"
    return text + line.format(xxhash.xxh3_64_hexdigest(text)).encode()


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(256)


def _refuse_foreign(path: Path) -> None:
    if (head := _head(path)) and not head.startswith(MAGIC):
        if MARK.encode() not in head:
            raise ValidationError(f"{path} is not from an earlier export; move it, or choose another directory")
        text = path.read_bytes().replace(b"\r\n", b"\n")
        if _with_checksum(path.name, text[: text.rfind(b"\n", 0, -1) + 1]) != text:
            raise ValidationError(f"{path} was edited after it was exported; move it, or choose another directory")
