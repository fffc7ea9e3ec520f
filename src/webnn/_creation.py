"""Making tensors and graphs, on the default context unless one is given."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ._contexts import context_or_default
from ._graph.data_types import DataTypeLike
from ._runtime import host_data
from ._runtime.context import MLContext, backend_of, timeline_of
from ._runtime.graph import MLGraph, compile_graph
from ._runtime.tensor import MLTensor, Storage, live_storage, new_tensor


def tensor(
    value: object,
    data_type: DataTypeLike | None = None,
    shape: Sequence[int] | None = None,
    *,
    context: MLContext | None = None,
) -> MLTensor:
    """Copy host data into a new readable and writable tensor, on the default context unless one is given."""
    context = context_or_default("tensor", context)
    stored, descriptor = host_data.read_constant("tensor", value, data_type, shape)
    made = context.create_tensor(descriptor.shape, descriptor.data_type, readable=True, writable=True)
    storage = live_storage("tensor", made, context)
    storage.write(storage.buffer, stored)
    return made


def as_tensor(value: object, context: MLContext) -> MLTensor:
    """An argument as a tensor. Unlike `tensor`, it takes an empty array, as for a cache that has nothing yet."""
    data = value if isinstance(value, host_data.HostData) else host_data.read("an argument", value, None, None)
    if 0 not in data.shape:
        return tensor(data.source, data.data_type, data.shape, context=context)
    return new_tensor(context, Storage(backend_of(context).allocate(data.shape, data.data_type)))


def load(path: str | os.PathLike[str], context: MLContext | None = None) -> MLGraph:
    """Compile a graph that `MLGraph.save` wrote, on the default context unless one is given.

    The weights are mapped, except on Windows. While the graph lives, replace or delete the file, but do not write
    into it.
    """
    from ._formats.atomic import parse_path  # These imports are slow, and `tensor` does not need them.
    from ._formats.graphs import read_graph

    context = context_or_default("load", context)
    timeline_of(context).check("load")
    return compile_graph("load", context, read_graph(parse_path("load: path", path))[0])
