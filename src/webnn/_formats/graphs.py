"""Saved graphs: one portable file each."""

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
    file = container.Container(path)
    return graph_in(file), file.metadata


def graph_in(file: container.Container) -> Graph:
    arrays = file.arrays()
    if "graph" not in file.metadata:
        raise ValidationError(f"{file.path} is malformed: its metadata has no graph")
    return decode(file.path, file.metadata["graph"], arrays)
