"""Opening the MODEL of a command, with the dimensions that the user gave."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import webnn

from .._backends.base import Backend
from .._export.dimensions import Dims, narrowed_sizes
from .._export.sources import import_with_dims
from .._formats.container import is_safetensors
from .._formats.graphs import read_graph
from .._graph.descriptor import parse_descriptor
from .._graph.nodes import Graph, Value, without_unused_inputs
from .._graph.sizes import Dimension
from .._passes.specialization import specialize
from .._torch.conversion import graph_from_pt2, is_pt2
from ..onnx._hub import HUB_PREFIX, download
from ..onnx._imported import ImportedModel
from ..onnx._load import graph_of
from .output import UserError, working


@dataclasses.dataclass(frozen=True)
class Model:
    """An ONNX file, a .pt2 file or a saved graph, with the dimensions that the user gave."""

    name: str
    path: Path
    dims: Dims
    is_graph: bool  # True for a saved graph or a .pt2 file, which have no ONNX to import and no fallback.
    converted: Graph | None = None  # The graph of a .pt2 file.

    @classmethod
    def find(cls, name: str, dims: Dims) -> Model:
        """The contents tell an ONNX file from a saved graph, not the suffix."""
        if is_pt2(name):
            with working("Converting"):
                return cls(name, Path(name), dims, True, graph_from_pt2(name))
        try:
            path = download(name) if name.startswith(HUB_PREFIX) else Path(name)
            with path.open("rb") as stream:
                if not stream.seekable():
                    raise UserError(f"{name} is a pipe, but a model must be a file, which is mapped into memory")
                return cls(name, path, dims, is_safetensors(stream.read(16)))
        except OSError as error:
            raise UserError(f"{name} cannot be read: {error.strerror}") from error

    def imported(self, backend: Backend | None = None) -> ImportedModel:
        """Parse and import an ONNX file."""
        fixed = {name: size for name, size in self.dims.items() if isinstance(size, int)}
        ranged = {name: ends for name, ends in self.dims.items() if isinstance(ends, tuple)}
        return ImportedModel(self.name, fixed, ranged, backend)

    def imported_for_graph(self) -> ImportedModel:
        """As `imported`, for a model that becomes one graph, in which no fixed size can be 0."""
        return import_with_dims(self.name, self.dims)

    def graph(self, imported: ImportedModel | None = None, *, keep_unused: bool = False) -> Graph:
        """The whole model as one graph, not yet compiled. `NotSupportedError` lists the nodes that would fall back."""
        if self.is_graph:
            graph = self.converted or read_graph(self.path)[0]
            sizes = narrowed_sizes("--dim", graph, self.dims)
            # A graph has no fixed size of 0, so that stays dynamic.
            graph = specialize(graph, {name: Dimension(name, 0, 1) if x == 0 else x for name, x in sizes.items()})
            for value in graph.inputs.values():
                parse_descriptor(value.shape, value.data_type)  # It refuses an input that has become too large.
            return graph if keep_unused else without_unused_inputs(graph)
        imported = imported or self.imported_for_graph()
        for name, tensor in imported.inputs.items():
            try:  # An input that is too large is the cause, and the nodes that fall back are only the effect.
                if isinstance(tensor.key, Value):
                    parse_descriptor(tensor.shape, tensor.data_type)
            except webnn.ValidationError as error:
                raise webnn.ValidationError(f"input {name!r}: {error}") from None
        return graph_of(imported, keep_unused=keep_unused)
