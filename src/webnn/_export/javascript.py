"""A graph as an ES module, with its weights, its declarations and a page that runs it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import xxhash

from .._errors import NotSupportedError, OperationError, ValidationError, abridged, brief
from .._formats.atomic import parse_path, replacing
from .._runtime.graph import MLGraph, executable_of
from .browser_graph import BrowserGraph, for_browser
from .limits import LimitsSource, read_target
from .module import MARK, declarations, module_source, template
from .weights import MAGIC, Weights

_SHOWN_PROBLEMS = 10


def export_js(
    graph: MLGraph,
    directory: str | os.PathLike[str],
    *,
    dims: Mapping[str, int] | None = None,
    limits: LimitsSource | None = None,
) -> None:
    """Write `model.mjs`, `model.d.mts`, `weights.bin` and `index.html`, which run the graph in a browser.

    Args:
        graph: Any graph, built for any device.
        directory: Made if need be. An earlier export there is replaced, unless it was edited.
        dims: The size of every dynamic dimension, by name.
        limits: A browser's `opSupportLimits()`, or the path of its JSON. The graph is rewritten to fit, or
            `NotSupportedError` names the nodes that cannot. By default it keeps its data types, ranks and layout.
    """
    if not isinstance(graph, MLGraph):
        raise ValidationError(f"export_js: graph must be an MLGraph, not {brief(graph)}")
    source, target = executable_of("export_js", graph).graph, parse_path("export_js: directory", directory)
    try:
        prepared = for_browser(source, dims, read_target(limits))
        if prepared.problems:
            lines = "".join(f"\n  {line}" for line in abridged(prepared.problems, _SHOWN_PROBLEMS))
            raise NotSupportedError(f"no rewrite with the same result brings these within the limits:{lines}")
        write_export(prepared, target)
    except (ValidationError, NotSupportedError, OperationError) as error:
        raise type(error)(f"export_js: {error}") from error.__cause__


def write_export(prepared: BrowserGraph, directory: Path) -> list[Path]:
    """Returns the files. No file is replaced until all are written."""
    if not prepared.graph.outputs:
        raise NotSupportedError("every output is empty at these sizes, and WebNN has no empty tensors")
    weights = Weights()
    texts = {"model.mjs": module_source(prepared, weights), "model.d.mts": declarations(prepared)}
    files: dict[str, Sequence[bytes | memoryview]] = {file.name: file.content() for file in weights.files}
    files |= {
        name: [_with_checksum(name, text.encode())]
        for name, text in {**texts, "index.html": template("index.html")}.items()
    }
    try:
        for name in files:
            _refuse_foreign(directory / name)
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OperationError(f"{directory} cannot be written: {error.strerror}") from error
    with contextlib.ExitStack() as stack:
        for name, parts in files.items():
            stack.enter_context(replacing("the export", directory / name)).writelines(parts)
    return [directory / name for name in files]


def _with_checksum(name: str, text: bytes) -> bytes:
    """Append a checksum, by which a later export can tell that nobody has edited the file."""
    line = "<!-- checksum {} -->\n" if name.endswith(".html") else "// checksum {}\n"
    return text + line.format(xxhash.xxh3_64_hexdigest(text)).encode()


def _refuse_foreign(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(256)
        if head and not head.startswith(MAGIC) and MARK.encode() not in head:
            raise ValidationError(f"{path} is not from an earlier export; move it, or choose another directory")
        if head and not head.startswith(MAGIC):
            text = path.read_bytes().replace(b"\r\n", b"\n")
            if _with_checksum(path.name, text[: text.rfind(b"\n", 0, -1) + 1]) != text:
                raise ValidationError(f"{path} was edited after it was exported; move it, or choose another directory")
