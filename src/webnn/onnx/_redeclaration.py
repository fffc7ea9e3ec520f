"""Feeds that onnxruntime takes although they do not fit a model's inputs as WebNN reads them.

Such feeds get the model compiled again, with its inputs declared to suit them.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import onnx

from .._graph.sizes import Dimension
from ._model import Model
from ._protos import nested_graphs
from ._tensor import Tensor


@dataclasses.dataclass(frozen=True)
class Redeclaration:
    initializers: frozenset[str] = frozenset()  # The overridable initializers that become inputs.
    # The rank of each input that is declared as a scalar, but fed more. Some exporters write an unknown shape that way.
    ranks: frozenset[tuple[str, int]] = frozenset()
    # The names that the model gives to axes of different sizes. Each of those axes becomes a dimension of its own.
    split: frozenset[str] = frozenset()

    def widened(
        self, inputs: Mapping[str, Tensor], feeds: Mapping[str, Any], kept: Container[str] | None
    ) -> Redeclaration:
        """With what these inputs still lack for the feeds. The names in `kept` are not split, nor with None is any."""
        ranks, sizes = set(self.ranks), collections.defaultdict[str, set[int]](set)
        for name, tensor in inputs.items():
            if not tensor.ranked or (shape := _shape_of(feeds.get(name))) is None:
                continue
            if not tensor.rank and shape not in ((), (1,)):  # A flat list of one element is a scalar anywhere in webnn.
                ranks.add((name, len(shape)))
            elif len(shape) == tensor.rank:
                for size, given in zip(tensor.shape, shape, strict=True):
                    if isinstance(size, Dimension) and kept is not None and size.name not in kept:
                        sizes[size.name].add(given)
        split = self.split | {name for name, found in sizes.items() if len(found) > 1}
        return Redeclaration(self.initializers, frozenset(ranks), split)

    def apply(self, model: Model) -> Model:
        """A copy of the model that shares its large weights."""
        proto, ranks = copy.deepcopy(model.proto), dict(self.ranks)
        graph = proto.graph
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in self.initializers:
                del graph.initializer[index]
        for index in reversed(range(len(graph.sparse_initializer))):
            if graph.sparse_initializer[index].values.name in self.initializers:
                del graph.sparse_initializer[index]
        for info in graph.input:
            dims = info.type.tensor_type.shape.dim
            for dim in dims:
                if dim.dim_param in self.split:
                    dim.ClearField("dim_param")
            if info.name in ranks:
                dims.extend([onnx.TensorShapeProto.Dimension()] * ranks[info.name])
        for inner in nested_graphs(graph) if ranks else ():  # Their shapes were inferred from the wrong ranks.
            for info in (*inner.value_info, *inner.output):
                if info.type.HasField("tensor_type"):
                    info.type.tensor_type.ClearField("shape")
        return dataclasses.replace(model, proto=proto)


def _shape_of(feed: Any) -> tuple[int, ...] | None:
    """None for what is not an array of any kind."""
    try:
        shape = feed.shape() if callable(getattr(feed, "shape", None)) else np.shape(feed)
    except ValueError:
        return None
    return tuple(shape)
