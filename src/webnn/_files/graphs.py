"""The portable form of a graph: one file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from .._errors import ValidationError
from .._graph.nodes import Graph
from . import container
from .atomic import replacing
from .decoding import decode
from .encoding import encode


def write_graph(what: str, path: Path, graph: Graph, **metadata: str) -> str:
    """Returns the file's checksum."""
    text, arrays = encode(graph)
    with replacing(what, path) as stream:
        return container.write(stream, {**metadata, "graph": text}, arrays)


def read_graph(path: Path) -> tuple[Graph, Mapping[str, str]]:
    """The graph, whose constants are views of the file, and the file's metadata."""
    found = container.read(path)
    if "graph" not in found.metadata:
        raise ValidationError(f"{path} is malformed: its metadata has no graph")
    return decode(path, found.metadata["graph"], found.arrays), found.metadata
