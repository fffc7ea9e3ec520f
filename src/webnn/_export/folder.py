"""Writing an export's folder. It replaces an earlier export there, and no other file."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import xxhash

from .._errors import OperationError, ValidationError
from .._formats.atomic import replacing
from .engine_files import LICENCES
from .weights import MAGIC

MARK = "Written by webnn.export_js"
MAX_FILES = 1000
# The folders for files of other projects, which have no mark of ours.
FALLBACK, TOKENIZER = "fallback", "tokenizer"

_UNMARKED = (f"{FALLBACK}/", f"{TOKENIZER}/")
_PIPELINE = ("pipeline.mjs", "pipeline.d.mts", "worker.mjs")  # What `webnn ship` adds to an export.
# How the modules of an export name its other files. The user's text never starts a line, so it cannot match.
_MENTION = re.compile(
    rf'(?m)^ +(?:{{?url: new URL|import: \(\) => import)\("\./((?:{FALLBACK}/|{TOKENIZER}/)?[\w-][\w.-]*)"'
)
_OLDER_LIST = re.compile(r"(?m)^const weightFiles = .*")  # How the releases without shards listed their files.


def check_folder(directory: Path) -> None:
    """Before slow work, refuse a folder in which a pipeline would replace a file that is not ours."""
    with _writing(directory):
        for name in ("model.mjs", "model.d.mts", "index.html", "weights.bin", *_PIPELINE):
            _refuse_foreign(directory / name)


def write_folder(
    directory: Path, texts: Mapping[str, str], binaries: Mapping[str, Sequence[bytes | memoryview]]
) -> list[Path]:
    """Returns the files. None is replaced until all are written, and the first of `texts` is replaced last."""
    files = {**{name: [_with_checksum(name, text.encode())] for name, text in texts.items()}, **binaries}
    if len(files) > MAX_FILES:
        raise ValidationError(
            f"the export would have {len(files)} files, but the limit is {MAX_FILES}; use larger shards"
        )
    with _writing(directory):
        earlier = _earlier_files(directory)
        for name in files:
            if not (name.startswith(_UNMARKED) and (name in earlier or _holds(directory / name, files[name]))):
                _refuse_foreign(directory / name)
        for folder in {(directory / name).parent for name in files}:
            folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            for name, parts in files.items():
                if not _holds(directory / name, parts):
                    stack.enter_context(replacing("the export", directory / name)).writelines(parts)
        for name in earlier - files.keys():
            if name.startswith(_UNMARKED) or name in _PIPELINE or _head(directory / name).startswith(MAGIC):
                (directory / name).unlink(missing_ok=True)
    for folder in {(directory / name).parent for name in earlier} - {directory}:
        with contextlib.suppress(OSError):  # It is still in use.
            folder.rmdir()
    return [directory / name for name in files]


@contextlib.contextmanager
def _writing(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OperationError(f"{directory} cannot be written: {error.strerror}") from error


def _earlier_files(directory: Path) -> set[str]:
    """The files that the modules of an earlier export here name, and the licences that go with those."""
    found = {name for name in _PIPELINE if MARK.encode() in _head(directory / name)}
    modules = ["model.mjs", *found]
    for module in modules:
        if (path := directory / module).is_file():
            _refuse_foreign(path)
            folder, text = module[: module.rfind("/") + 1], path.read_text("utf-8")
            names = {folder + name for name in _MENTION.findall(text)}
            names.update(re.findall(r"weights-\d+\.bin", "".join(_OLDER_LIST.findall(text))))
            modules += [name for name in names - found if name.startswith(f"{FALLBACK}/backend-")]
            found |= names
    libraries = (name for name in found if name.startswith(f"{TOKENIZER}/") and name.endswith(".mjs"))
    licences = {name.removesuffix(".mjs") + ".LICENSE" for name in libraries}
    if any(name.startswith(f"{FALLBACK}/") for name in modules):
        licences |= {f"{FALLBACK}/{name}" for name in LICENCES}
    return found | licences


def _holds(path: Path, parts: Sequence[bytes | memoryview]) -> bool:
    """Whether the file has this content already. It is then left alone, so that HTTP caches keep their copies."""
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
