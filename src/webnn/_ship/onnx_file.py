"""A repository's ONNX file: imported at the shapes that a pipeline feeds, and run as it is for comparison."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from onnx.helper import tensor_dtype_to_np_dtype

from .._errors import NotSupportedError, listed
from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._graph.sizes import Dimension
from ..onnx._imported import ImportedModel
from ..onnx._inputs import graph_inputs
from ..onnx._load import graph_of
from ..onnx._model import open_model
from .pretrained import loading, onnx_path
from .repository import Repository

USE_CACHE = "use_cache_branch"  # In a merged decoder, it chooses between the first step and those that have a past.


class OnnxFile:
    def __init__(self, repository: Repository, name: str) -> None:
        self.name, self._repository, self._path = name, repository, onnx_path(repository, name)
        self._model = open_model(self._path)
        self.inputs = {info.name: info.type.tensor_type for info in graph_inputs(self._model)}
        self.outputs = [info.name for info in self._model.proto.graph.output]

    def graph(self, shapes: Mapping[str, Sequence[int | Dimension]], *, use_cache: bool | None = None) -> Graph:
        """Import the file with these shapes for its inputs. If it is a merged decoder, `use_cache` picks the branch."""
        what = f"{self.name} of {self._repository.address}"
        flags = {USE_CACHE: use_cache} if use_cache is not None and USE_CACHE in self.inputs else {}
        if unknown := self.inputs.keys() - shapes.keys() - flags.keys():
            raise NotSupportedError(f"{what} has inputs that this task cannot fill: {listed(sorted(unknown))}")
        model = dataclasses.replace(self._model, proto=copy.deepcopy(self._model.proto))  # The weights are not in it.
        for info in graph_inputs(model):
            declared, wanted = info.type.tensor_type.shape, shapes.get(info.name, ())
            sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in declared.dim]
            if info.name in shapes:
                if len(sizes) != len(wanted) or any(x not in (None, y) for x, y in zip(sizes, wanted, strict=True)):
                    shown = f"{[x or '?' for x in sizes]}, but must take [{', '.join(map(str, wanted))}]"
                    raise NotSupportedError(f"the input {info.name!r} of {what} has the shape {shown}")
                for dim, size in zip(declared.dim, wanted, strict=True):
                    setattr(dim, *(("dim_value", size) if isinstance(size, int) else ("dim_param", size.name)))
        dimensions = {size for name in self.inputs for size in shapes.get(name, ()) if isinstance(size, Dimension)}
        imported = ImportedModel(model, {}, {x.name: (x.min_size, x.max_size) for x in dimensions})
        return graph_of(imported.with_flags(flags) if flags else imported, keep_unused=True)

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Run the file on ONNX Runtime alone, so that a fault of our importer shows as a difference.

        Each feed is cast to its input's type. Feeds for which the file has no input are ignored.
        """
        types = {name: tensor_dtype_to_np_dtype(x.elem_type) for name, x in self.inputs.items()}
        cast = {name: x.astype(types[name]) for name, x in feeds.items() if name in types}
        return dict(zip(self.outputs, self._session.run(None, cast), strict=True))

    @functools.cached_property
    def _session(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        with loading(self.name, self._repository):
            return onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
