"""One copy in memory of the weights that several graphs have, such as a prefill and a decode graph.

The engine repacks weights for each session, and Python cannot ask it to share them. But it can write them to a file,
and maps that when it loads. So once a second graph turns out to have a first one's weights, both are written out, equal
weights are pointed at one place, and both are opened from there. That takes a few builds' time, so no other graph pays.
"""

from __future__ import annotations

import functools
import logging
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import onnx
import xxhash

from ..._formats.scratch import ScratchFolder, trim_heap
from ..._graph.data_types import Array
from ..base import cause
from ..settings import Settings
from ..thread_pools import ThreadPools
from .engine import open_session
from .program import OrtProgram, PooledProgram

MODEL, WEIGHTS = "model.onnx", "weights"
_PAGE = 1 << 16  # The engine maps each weight separately, and Windows maps in units of this.

OpenSession: TypeAlias = Callable[[Settings], Any]
OpenProgram: TypeAlias = Callable[[OpenSession, Settings], OrtProgram]


class Store:
    """A folder with each weight once, as the engine wants it. It goes with the last session that maps it."""

    def __init__(self, needed: int) -> None:
        self._scratch = ScratchFolder(needed)
        self._folder = self._scratch.path
        self._places: dict[Hashable, dict[str, str]] = {}

    def add(self, write: Callable[[Path], object]) -> OpenSession:
        """Take in the compiled form that `write` makes. Returns how to open it from here."""
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as name:
            write(written := Path(name))
            model, places = onnx.load(written / MODEL, load_external_data=False), dict(self._places)
            data = np.memmap(written / WEIGHTS, np.uint8, "r")
            with (self._folder / WEIGHTS).open("ab") as stream:
                for tensor in (x for x in model.graph.initializer if x.external_data):
                    entries = _place(stream, places, data, {x.key: x.value for x in tensor.external_data})
                    del tensor.external_data[:]
                    tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=v) for k, v in entries.items())
            self._places = places
            del data
        (path := self._folder / f"{written.name}.onnx").write_bytes(model.SerializeToString())
        return functools.partial(self._open, path)

    def _open(self, model: Path, settings: Settings) -> Any:
        session = open_session(model, {}, settings)
        self._scratch.outlive(session._sess)
        return session


def _place(
    stream: BinaryIO, places: dict[Hashable, dict[str, str]], data: Array, old: dict[str, str]
) -> dict[str, str]:
    """A packed form is "key|offset;length;checksum|...", and its key is a hash of its contents."""

    def copied(offset: str, length: str) -> str:
        stream.write(bytes(-stream.tell() % _PAGE))
        start = stream.tell()
        stream.write(data[int(offset) :][: int(length)].data)
        return str(start)

    packed = {name: value.split("|") for name, value in old.items() if name.startswith("prepacked")}
    digest = xxhash.xxh3_128_digest(data[int(old.get("offset", 0)) :][: int(old["length"])].data)
    if (key := (digest, *sorted(parts[0] for parts in packed.values()))) not in places:
        new = {"location": WEIGHTS, "offset": copied(old.get("offset", "0"), old["length"]), "length": old["length"]}
        for name, (label, *blobs) in packed.items():
            spans = (blob.split(";") for blob in blobs)
            new[name] = "|".join([label, *(";".join([copied(at, n), n, *rest]) for at, n, *rest in spans)])
        places[key] = new
    return places[key]


@dataclass
class _Member:
    sizes: Mapping[bytes, int]  # Of its weights, by their digests.
    open_program: OpenProgram
    write: Callable[[Path], object]
    store: Store | None = None


class Sharing:
    """The large programs of one context."""

    def __init__(self, pools: ThreadPools) -> None:
        self._pools, self._lock = pools, threading.Lock()
        self._equal: weakref.WeakValueDictionary[Hashable, PooledProgram] = weakref.WeakValueDictionary()
        self._members: weakref.WeakKeyDictionary[PooledProgram, _Member] = weakref.WeakKeyDictionary()

    def program(
        self,
        identity: Hashable,
        weights: Mapping[str, Array],
        open_program: OpenProgram,
        session: OpenSession,
        write: Callable[[Path], object] | None,
    ) -> PooledProgram:
        """`session` opens one of its own, and `write`, if it may share, writes its compiled form into a folder."""
        digests = [xxhash.xxh3_128_digest(array.data) for array in weights.values()]
        with self._lock:
            if (program := self._equal.get(key := (identity, *digests))) is None:
                sizes = dict(zip(digests, (array.nbytes for array in weights.values()), strict=True))
                member = write and _Member(sizes, open_program, write)
                program = self._joined(member) if member else None
                program = program or PooledProgram(self._pools, functools.partial(open_program, session))
                self._equal[key] = program
                if member:
                    self._members[program] = member
            return program

    def _joined(self, member: _Member) -> PooledProgram | None:
        """A program that shares with an earlier one, if one has most of its weights."""
        total = sum(member.sizes.values())
        for program, other in sorted(self._members.items(), key=lambda pair: pair[1].store is None):
            if 2 * sum(size for digest, size in member.sizes.items() if digest in other.sizes) > total:
                try:
                    if other.store is None:
                        store = Store(4 * total)
                        program.session.replace(functools.partial(other.open_program, store.add(other.write)))
                        other.store = store
                    shared = functools.partial(member.open_program, other.store.add(member.write))
                    # It is pinned, since a cleaner of temporary files may remove what a reopening would read.
                    joined, member.store = PooledProgram(self._pools, shared, pinned=True), other.store
                    return joined
                except Exception as error:
                    reason = error if isinstance(error, OSError) else cause(error)
                    logging.getLogger("webnn").warning("a graph gets its own copy of weights in use: %s", reason)
                    break
                finally:
                    trim_heap()
        return None
