"""A model that has been read and imported, but not compiled."""

from __future__ import annotations

from .._backends.base import Backend
from .._backends.devices import CPU
from ._importer import Importer
from ._inputs import chosen_sizes, declare_input, graph_inputs
from ._model import ModelSource, open_model
from ._origin import Origin
from ._tensor import ImportBuilder


class ImportedModel:
    """`importer` holds the open model and the builder, and `scope` the main graph's nodes."""

    def __init__(self, model: ModelSource, overrides: object, bounds: object, backend: Backend | None = None) -> None:
        """Whatever the import asks the engine, it asks where the `backend` runs, or else in this process."""
        source, b = open_model(model), ImportBuilder(engine_limits=backend is not None and backend.device == CPU)
        graph, self.options = source.proto.graph, (overrides, bounds)
        self.sizes = chosen_sizes(source, overrides, bounds)
        self.inputs = {info.name: declare_input(b, info, self.sizes) for info in graph_inputs(source)}
        self.importer = Importer(source, b, backend)
        self.scope = self.importer.scope(graph, self.inputs)
        self.outputs = {info.name: tensor for info, tensor in zip(graph.output, self.scope.results, strict=True)}
        self.origin = Origin(model, source)
