"""What is exported: from the models that the user names to a graph for each, or for each branch of an If."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import onnx

from .._errors import ValidationError, brief, check_dimension_names
from .._graph.nodes import Graph
from .._passes.specialization import dynamic_dimensions
from .._passes.target import Target
from .._runtime.graph import MLGraph, executable_of
from .._torch.conversion import graph_from_pt2, is_pt2
from .._tracing.function import ConcreteFunction
from ..onnx._branches import branches_of
from ..onnx._imported import ImportedModel
from ..onnx._inputs import dimension_names
from ..onnx._load import graph_of
from ..onnx._model import Model, open_model
from .browser_graph import BrowserGraph, for_browser
from .compression import Compressor, WeightsType
from .dimensions import Dims
from .on_load import OnLoad


class Source(NamedTuple):
    model: str | None  # Its name among several models.
    flags: Mapping[str, bool]  # For a branch, the values of the inputs that choose it.
    graph: Graph
    is_exact: bool = False  # Whether its constants stay as they are, however the weights are stored.


class Part(NamedTuple):
    """One of an export's graphs."""

    model: str | None
    flags: Mapping[str, bool]
    prepared: BrowserGraph

    @property
    def branch(self) -> str:
        """The name of a branch. It is not `then`, since an object with that key passes for a promise."""
        return ".".join("then_branch" if value else "else_branch" for value in self.flags.values())

    @property
    def path(self) -> list[str]:
        """The keys of `model.graphs` that lead to it."""
        return [*([] if self.model is None else [self.model]), *[self.branch] * bool(self.flags)]


def read_sources(model: object, dims: Dims) -> list[Source]:
    """The `model` argument of `export_js`. Each name in `dims` must be a dimension of one of the models."""
    if isinstance(model, Mapping) and not (model and all(isinstance(name, str) for name in model)):
        raise ValidationError(f"a dict of models needs one or more, each with a string as its name, not {brief(model)}")
    named: Mapping[str | None, object] = model if isinstance(model, Mapping) else {None: model}
    opened = {name: _open("model" if name is None else f"model[{name!r}]", item) for name, item in named.items()}
    known = {name: _dimensions(item) for name, item in opened.items()}
    check_dimension_names("dims", dims, dict.fromkeys(name for names in known.values() for name in names))
    sources = []
    for name, item in opened.items():
        if isinstance(item, Graph):
            sources.append(Source(name, {}, item))
        else:
            branches = branches_of(import_with_dims(item, _among(dims, known[name])))
            sources += [Source(name, flags, graph_of(imported, keep_unused=True)) for flags, imported in branches]
    return sources


def import_with_dims(model: Model | str, dims: Dims) -> ImportedModel:
    """Fix sizes during the import, since some nodes map to WebNN only then. A size of 0 gets the bounds 0 and 1."""
    fixed = {name: size for name, size in dims.items() if isinstance(size, int) and size}
    return ImportedModel(model, fixed, {name: size or (0, 1) for name, size in dims.items() if name not in fixed})


def prepare(sources: Sequence[Source], dims: Dims, target: Target, weights: WeightsType | None = None) -> list[Part]:
    on_load = OnLoad()
    compressor = Compressor(weights, on_load) if weights else None
    parts = []
    for model, flags, graph, is_exact in sources:
        own_dims = _among(dims, dynamic_dimensions(graph))
        parts.append(
            Part(model, flags, for_browser(graph, own_dims, target, on_load, None if is_exact else compressor))
        )
    return parts


def _open(what: str, item: object) -> Graph | Model:
    if isinstance(item, ConcreteFunction):
        item = item.graph
    if isinstance(item, MLGraph):
        return executable_of("export_js", item).graph
    if isinstance(item, str | os.PathLike) and is_pt2(item):
        return graph_from_pt2(item)
    if isinstance(item, str | os.PathLike | bytes | onnx.ModelProto):
        return open_model(item)
    kinds = "an MLGraph, a ConcreteFunction, or the path of an ONNX model or a .pt2 file, or an hf:// address"
    raise ValidationError(f"{what} must be {kinds}, not {brief(item)}")


def _dimensions(item: Graph | Model) -> Collection[str]:
    return dynamic_dimensions(item) if isinstance(item, Graph) else dimension_names(item)


def _among(dims: Dims, names: Collection[str]) -> Dims:
    return {name: size for name, size in dims.items() if name in names}
