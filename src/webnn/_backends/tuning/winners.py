"""The winners of earlier searches, in the cache: one small file for each graph and set of sizes."""

from __future__ import annotations

import dataclasses
import json
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash

from ..._errors import Error
from ..._formats.atomic import replacing
from ..._formats.spilling import paging_out
from ..._graph.listing import listing
from ..._graph.nodes import Graph
from .variants import Variant

_log = logging.getLogger("webnn")


class Winners:
    """Those of one graph. `machine` is all else that a winner depends on. Without a `folder`, none is kept."""

    def __init__(self, folder: Path | None, machine: str, graph: Graph) -> None:
        self._folder = folder
        self._digest = xxhash.xxh3_128(f"{machine} {listing(graph)} {[x.accuracy for x in graph.nodes]}".encode())
        with paging_out(graph.constants.values()):  # The weights decide whether a variant agrees with the default.
            for data in graph.constants.values():
                self._digest.update(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)

    def get(self, sizes: Mapping[str, int]) -> Variant | None:
        if (path := self._path(sizes)) is None or not path.is_file():
            return None
        stored = json.loads(path.read_bytes())
        return Variant(stored["engine"], tuple(stored["options"]))

    def put(self, sizes: Mapping[str, int], variant: Variant) -> None:
        if (path := self._path(sizes)) is None:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing("the cache", path) as stream:
                stream.write(json.dumps(dataclasses.asdict(variant)).encode())
        except (OSError, Error) as error:
            _log.warning("the fastest variant could not be kept, so the graph will be measured again: %s", error)

    def _path(self, sizes: Mapping[str, int]) -> Path | None:
        digest = self._digest.copy()
        digest.update(json.dumps(sizes, sort_keys=True).encode())
        return self._folder and self._folder / f"{digest.hexdigest()}.json"
