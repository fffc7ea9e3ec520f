"""`webnn.export_js`: models as an ES module, with its weights, its declarations and a page that runs it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .._errors import NotSupportedError, OperationError, ValidationError, abridged, printable
from .._formats.atomic import parse_path
from .compression import WeightsType, parse_weights_type
from .declarations import declarations
from .dimensions import parse_dims
from .engine_files import find_engine
from .entries import record_graphs
from .fallback import make_fallback
from .folder import write_folder
from .limits import LimitsSource, read_target
from .literals import literal
from .module import module_source
from .scripts import template
from .sources import Part, prepare, read_sources
from .weights import Weights, parse_shard_size

if TYPE_CHECKING:
    from .._runtime.graph import MLGraph
    from .._tracing.function import ConcreteFunction

Exportable: TypeAlias = "MLGraph | ConcreteFunction | str | os.PathLike[str]"

_SHOWN_PROBLEMS = 10


class Additions(NamedTuple):
    """More files for an export's folder, by name. They may take the place of its page."""

    texts: Mapping[str, str]
    binaries: Mapping[str, Sequence[bytes | memoryview]]
    stamp: str  # `model.mjs` exports it as `_stamp`, by which the others can tell that they belong with it.


def export_js(
    model: Exportable | Mapping[str, Exportable] | None = None,
    directory: str | os.PathLike[str] | None = None,
    *,
    dims: Mapping[str, int | tuple[int, int]] | None = None,
    limits: LimitsSource | None = None,
    fallback: bool | str | os.PathLike[str] = False,
    weights: WeightsType | None = None,
    shard_size: int | None = None,
    graph: MLGraph | None = None,
) -> None:
    """Write `model.mjs`, `model.d.mts`, `weights.bin` and `index.html`, which run a model in a browser.

    Args:
        model: A graph, a concrete function, a .pt2 file, or the path or `hf://` address of an ONNX model. Or a
            dictionary of those by name, which share their weights.
        directory: Made if need be. An earlier export there is replaced, unless it was edited.
        dims: A size, or `(min, max)`, for any dimensions by name. One that is not fixed stays dynamic.
        limits: A browser's `opSupportLimits()`, or the path of its JSON. The graph is rewritten to fit, or
            `NotSupportedError` names the nodes that cannot. By default it keeps its data types, ranks and layout,
            except that convolutions on int8 get their channels last.
        fallback: True adds onnxruntime-web, for browsers without WebNN. A path names an installed copy of that package.
        weights: "float16", "int8" or "int4", to store the weights in fewer bits. By default they are kept.
        shard_size: The most bytes in a file of weights or of WebAssembly. By default, 1 GiB.
        graph: Another name for `model`.
    """
    try:
        if model is not None and graph is not None:
            raise ValidationError("give model or graph, not both")
        folder, sizes, target = parse_path("directory", directory), parse_dims(dims), read_target(limits)
        weights_type, file_bytes = parse_weights_type(weights), parse_shard_size(shard_size)
        sources, engine = read_sources(graph if model is None else model, sizes), find_engine(fallback)
        parts = prepare(sources, sizes, target, weights_type)
        problems = [
            printable("".join(f"{x}: " for x in part.path)) + str(y) for part in parts for y in part.prepared.problems
        ]
        if problems:
            lines = "".join(f"\n  {line}" for line in abridged(list(dict.fromkeys(problems)), _SHOWN_PROBLEMS))
            raise NotSupportedError(f"no rewrite with the same result brings these within the limits:{lines}")
        write_export(parts, folder, engine, file_bytes)
    except (ValidationError, NotSupportedError, OperationError) as error:
        raise type(error)(f"export_js: {str(error).removeprefix('load: ')}") from error.__cause__


def write_export(
    parts: Sequence[Part],
    directory: Path,
    engine: Path | None = None,
    shard_size: int | None = None,
    additions: Additions | None = None,
) -> list[Path]:
    """Returns the files. `engine` is the folder of onnxruntime-web, for an export with the fallback."""
    if not all(part.prepared.graph.outputs for part in parts):
        raise NotSupportedError("every output is empty at these sizes, and WebNN has no empty tensors")
    weights = Weights("weights", shard_size := parse_shard_size(shard_size))
    root, functions = record_graphs(parts, weights)
    fallback = make_fallback(parts, weights, engine, shard_size) if engine else None
    name = Path(os.path.abspath(directory)).name
    texts = {
        "model.mjs": module_source(name, root, functions, weights.files, fallback.definition if fallback else None),
        "model.d.mts": declarations(root, has_fallback=bool(fallback)),
        "index.html": template("index.html"),
        **dict([fallback.module] if fallback else []),
    }
    binaries = {file.name: file.content() for file in weights.files} | (fallback.files if fallback else {})
    if additions:
        texts["model.mjs"] += f"\nexport const _stamp = {literal(additions.stamp)};\n"
        texts, binaries = {**texts, **additions.texts}, {**binaries, **additions.binaries}
    return write_folder(directory, texts, binaries)
