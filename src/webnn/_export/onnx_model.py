"""`webnn.export_onnx`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import onnx
import xxhash

from .._errors import ValidationError, brief, printable
from .._formats.atomic import parse_path, replacing
from .._formats.onnx.emitter import Emitter
from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._runtime.graph import MLGraph, executable_of
from .._version import __version__
from . import onnx_names
from .onnx_rules import EXPORT, decompose_inexpressible
from .quantized_activations import with_unsigned_activations

_MAX_PROTOBUF = 2**31 - 2**20  # A little under the format's limit, as readers need room too.
_PAGE = 4096  # Runtimes map external data that starts on a page, and copy any other.


def export_onnx(graph: MLGraph, path: str | os.PathLike[str]) -> None:
    """Write a graph as an ONNX model of standard operators, with its names, labels and the types of its weights.

    If that would be over 2 GB, the weights go in a second file beside it, `<name>.<checksum>.data`.
    """
    if not isinstance(graph, MLGraph):
        raise ValidationError(f"export_onnx: graph must be an MLGraph, not {brief(graph)}")
    write_onnx("export_onnx", parse_path("export_onnx: path", path), executable_of("export_onnx", graph).graph)


def write_onnx(what: str, path: Path, graph: Graph) -> list[Path]:
    """Returns the files written."""
    onnx_names.check_names(what, graph)
    model, weights = _lowered(with_unsigned_activations(graph))
    files = [path]
    with replacing(what, path) as stream:
        if model.ByteSize() + sum(data.nbytes for _, data in weights) > _MAX_PROTOBUF:
            files.append(_write_external(what, path, weights))
        else:
            for tensor, data in weights:
                tensor.raw_data = data.tobytes()
                tensor.ClearField("data_location")
        stream.write(model.SerializeToString())
    return files


def _lowered(graph: Graph) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, Array]]]:
    """The model, and those of its initializers that have no data yet, each with its bytes."""
    e = Emitter(graph, EXPORT, EXPORT.target(workaround=decompose_inexpressible))
    outputs = e.lower(graph)
    origins = dict(e.origins)  # What `finish` adds belongs to no operator.
    e.finish(outputs)
    model = e.model
    model.producer_name, model.producer_version = "webnn", __version__
    weights = [(tensor, e.weights[tensor.name]) for tensor in model.graph.initializer if tensor.name in e.weights]
    for tensor, _ in weights:
        tensor.ClearField("external_data")
    onnx_names.name_nodes(model.graph, origins)
    onnx_names.name_values(model.graph, graph)
    onnx_names.name_dimensions(model.graph, graph, e.symbols)
    return model, weights


def _write_external(what: str, model: Path, weights: Sequence[tuple[onnx.TensorProto, Array]]) -> Path:
    """Two files cannot be replaced at once. With the checksum in the name, no model ever meets another's weights."""
    checksum = xxhash.xxh3_64()
    for _, data in weights:
        checksum.update(data.nbytes.to_bytes(8))
        checksum.update(data.data)
    path = model.with_name(f"{printable(model.name)}.{checksum.hexdigest()}.data")
    with replacing(what, path) as stream:
        for tensor, data in weights:
            stream.write(bytes(-stream.tell() % _PAGE))
            for key, value in {"location": path.name, "offset": stream.tell(), "length": data.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            stream.write(data.data)
    return path
