"""A model that has been read and imported, but not compiled."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np

from .._backends.base import Backend
from .._backends.devices import CPU
from .._graph.sizes import Dimension
from ._importer import Importer
from ._inputs import chosen_sizes, declare_input, graph_inputs
from ._model import Model, ModelSource, open_model
from ._tensor import ImportBuilder


class ImportedModel:
    """`importer` holds the open model and the builder, and `scope` the main graph's nodes."""

    def __init__(
        self, model: ModelSource | Model, overrides: object, bounds: object, backend: Backend | None = None
    ) -> None:
        """Whatever the import asks the engine, it asks where the `backend` runs, or else in this process."""
        source = open_model(model)
        self.options, self._backend = (overrides, bounds), backend
        self.sizes = chosen_sizes(source, overrides, bounds)
        self._import(source, {}, None)

    @property
    def model(self) -> Model:
        return self.importer.model

    def with_flags(self, flags: Mapping[str, bool]) -> ImportedModel:
        """The model imported again, with some bool inputs of one element as constants. The weights are shared.

        A dynamic dimension of such an input is then 1, in the other inputs too.
        """
        shapes = (self.inputs[name].shape for name in flags if self.inputs[name].ranked)
        ones = {size.name: 1 for shape in shapes for size in shape if isinstance(size, Dimension)}
        result = copy.copy(self)
        result.sizes = {name: ones.get(name, size) for name, size in self.sizes.items()}
        result._import(self.model, flags, self.importer)
        return result

    def _import(self, source: Model, flags: Mapping[str, bool], earlier: Importer | None) -> None:
        on_cpu = self._backend is not None and (self._backend.device == CPU or self._backend.defers_to_cpu)
        b = ImportBuilder(engine_limits=on_cpu)
        graph, infos = source.proto.graph, {info.name: info for info in graph_inputs(source)}
        self.inputs = {name: declare_input(b, info, self.sizes) for name, info in infos.items() if name not in flags}
        ranks = {name: len(infos[name].type.tensor_type.shape.dim) for name in flags}
        known = {name: b.known(np.full((1,) * ranks[name], value)) for name, value in flags.items()}
        self.importer = Importer(source, b, self._backend, earlier)
        self.scope = self.importer.scope(graph, self.inputs | known)
        self.outputs = {info.name: tensor for info, tensor in zip(graph.output, self.scope.results, strict=True)}
