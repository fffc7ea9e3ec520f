"""The cache of compiled graphs. docs/saving.md describes its layout.

Nothing is changed in place: a file or folder is made under a temporary name, and then renamed. So it needs no lock.
The engine maps a compiled form, which Windows then cannot delete. So the portable file alone says what a key holds,
and a compiled form that no longer belongs to one is removed by the first save or delete that is able to.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import shutil
import time
from pathlib import Path

import platformdirs
import xxhash

from .._backends.base import Backend, cause
from .._errors import Error, OperationError, ValidationError, brief, suggestion
from .._formats import container
from .._formats.atomic import PARTIAL, temporary_name
from .._formats.checksums import source_digest, verified, write_checksum
from .._formats.decoding import decode_outline
from .._formats.encoding import encode_outline
from .._formats.graphs import graph_in, write_graph
from .._formats.in_use import retrying
from .._graph.nodes import Graph
from .._graph.signature import outline
from .._version import __version__
from .executable import Executable

_STEM, _SUFFIX = "[0-9a-f]" * 64, ".safetensors"
_DISCARDED = ".discarded"
_ABANDONED_SECONDS = 24 * 3600
_log = logging.getLogger("webnn")


def cache_folder(chosen: Path | None) -> Path:
    return chosen or platformdirs.user_cache_path("webnn", appauthor=False)


class GraphCache:
    def __init__(self, folder: Path | None, backend: Backend) -> None:
        self._folder = cache_folder(folder) / "graphs"
        self._backend = backend

    def save(self, key: object, graph: Graph) -> None:
        path = self._path("save_graph", key)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            checksum = write_graph("save_graph", path, graph, key=json.dumps(key))
            self._tidy()
            self._precompile(self._compiled(path, checksum), graph)
        except OSError as error:
            raise OperationError(f"save_graph: {self._folder} cannot be written: {error.strerror or error}") from error

    def load(self, key: object) -> Executable:
        if not (path := self._path("load_graph", key)).exists():
            raise ValidationError(
                f"load_graph: there is no graph {brief(key)}{suggestion(key, self.keys())} in {self._folder}"
            )
        file = container.Container(path)
        file.check_length()
        source = functools.cache(lambda: graph_in(file))
        if (folder := self._compiled(path, file.metadata["checksum"])) and folder.exists():
            try:
                with verified(folder) as note:
                    graph = decode_outline(note)
                    program = self._backend.restore(graph, folder)
                return Executable("load_graph", graph, self._backend, program=program, source=source)
            except Exception as error:
                _log.warning("load_graph: compiling %s again, since its compiled form is unfit: %s", brief(key), error)
                _remove(folder)
        executable = Executable("load_graph", source(), self._backend)
        try:
            self._precompile(folder, source())
        except (OSError, Error) as error:
            _log.warning("load_graph: the compiled form of %s could not be kept: %s", brief(key), error)
        return executable

    def keys(self) -> list[str]:
        found = []
        for path in self._folder.glob(_STEM + _SUFFIX):
            try:
                found.append(str(json.loads(container.read_metadata(path)["key"])))
            except (Error, KeyError, ValueError) as error:
                if path.exists():
                    _log.warning("list_graphs: %s is left out: %s", path, error)
        return sorted(found)

    def delete(self, key: object) -> None:
        path = self._path("delete_graph", key)
        try:
            retrying(lambda: path.unlink(missing_ok=True))
        except OSError as error:
            raise OperationError(f"delete_graph: {path} cannot be deleted: {error.strerror or error}") from error
        self._tidy()

    def _path(self, what: str, key: object) -> Path:
        if not isinstance(key, str):
            raise ValidationError(f"{what}: key must be a string, not {brief(key)}")
        return self._folder / (hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest() + _SUFFIX)

    def _compiled(self, path: Path, checksum: str) -> Path | None:
        if (fingerprint := self._backend.fingerprint()) is None:
            return None
        target = xxhash.xxh3_64_hexdigest(f"{__version__} {source_digest()} {fingerprint}".encode())
        return path.with_name(f"{path.stem}.{checksum}.{target}")

    def _precompile(self, folder: Path | None, graph: Graph) -> None:
        if folder is None:
            return
        temporary = temporary_name(folder)
        try:
            temporary.mkdir()
            try:
                self._backend.precompile(graph, temporary)
            except Exception as error:
                raise OperationError(f"save_graph: its compiled form could not be written: {cause(error)}") from error
            write_checksum(temporary, encode_outline(outline(graph)))
            try:
                retrying(lambda: folder.exists() or temporary.rename(folder))
            except OSError:
                if not folder.exists():  # If it exists, another process has just stored the same contents.
                    raise
        finally:
            shutil.rmtree(temporary, ignore_errors=True)

    def _tidy(self) -> None:
        """Remove the compiled forms of graphs that were replaced or deleted, and what killed writers left long ago."""
        for folder in self._folder.glob(f"{_STEM}.*.*"):
            if _is_orphan(folder):
                _remove(folder)
        for folder in self._folder.glob(f".*{_DISCARDED}"):
            shutil.rmtree(folder, ignore_errors=True)
        for leftover in self._folder.glob(f".*{PARTIAL}"):
            with contextlib.suppress(OSError):
                is_abandoned = time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS
                if is_abandoned and leftover.is_dir():
                    shutil.rmtree(leftover)
                elif is_abandoned:
                    leftover.unlink()


def _is_orphan(folder: Path) -> bool:
    stem, checksum, *_ = folder.name.split(".")
    try:
        return not container.states_checksum(folder.with_name(stem + _SUFFIX), checksum)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _remove(folder: Path) -> None:
    """Rename the folder first, so that a removal which fails halfway leaves nothing under the original name."""
    with contextlib.suppress(OSError):
        shutil.rmtree(folder.rename(temporary_name(folder).with_suffix(_DISCARDED)))
