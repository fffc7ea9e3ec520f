"""Making constants of the weights that Dynamo passes as arguments, for as long as they do not change."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.weak import WeakIdKeyDictionary

from .._contexts import default_context
from .._forking import new_lock
from .._graph.data_types import Array
from .._graph.descriptor import is_static
from .._graph.nodes import Graph, without_unused_inputs
from .._runtime.context import MLContext
from .._runtime.graph import MLGraph, compile_graph

_STABLE_CALLS = 16  # Weights that have changed are frozen again after this many calls, so training does not recompile.

_digests = WeakIdKeyDictionary()  # For each storage that has not been written to since, the digests of its tensors.
_digests_lock = new_lock()


@dataclasses.dataclass
class _Weights:
    digests: list[bytes]
    calls_to_wait: int
    frozen: MLGraph | None = None


class FreezingGraph:
    """A graph that is compiled with its weights as constants, or as inputs while they keep changing."""

    def __init__(self, graph: Graph, weights: Container[str]) -> None:
        self._graph = without_unused_inputs(graph)
        self._names = [name for name, x in self._graph.inputs.items() if name in weights and is_static(x.shape)]
        self._lock = new_lock()
        self._context: MLContext | None = None
        self._unfrozen: MLGraph | None = None
        # Modules of one class share a graph, so each is keyed by its first weight.
        self._instances = WeakIdKeyDictionary()

    def run(self, tensors: Mapping[str, torch.Tensor]) -> list[Array]:
        context = default_context()
        with self._lock:
            graph = self._compiled(context, [tensors[name] for name in self._names])
        return list(context.compute(graph, {name: _array(tensors[name]) for name in graph.inputs}).values())

    def _compiled(self, context: MLContext, weights: list[torch.Tensor]) -> MLGraph:
        if context is not self._context:
            self._context, self._unfrozen, self._instances = context, None, WeakIdKeyDictionary()
        if weights:
            digests = list(map(digest, weights))
            known: _Weights | None = self._instances.get(weights[0])
            if known is None or known.digests != digests:
                is_first = not self._instances and self._unfrozen is None
                known = self._instances[weights[0]] = _Weights(digests, 0 if is_first else _STABLE_CALLS)
            if not known.calls_to_wait:
                known.frozen = known.frozen or compile_graph("torch.compile", context, self._frozen(weights))
                return known.frozen
            known.calls_to_wait -= 1
        self._unfrozen = self._unfrozen or compile_graph("torch.compile", context, self._graph)
        return self._unfrozen

    def _frozen(self, weights: list[torch.Tensor]) -> Graph:
        inputs, constants = dict(self._graph.inputs), dict(self._graph.constants)
        for name, weight in zip(self._names, weights, strict=True):
            constants[inputs.pop(name)] = copy = _array(weight).copy()
            copy.flags.writeable = False
            _watch(weight)
        return dataclasses.replace(self._graph, inputs=inputs, constants=constants)


def digest(tensor: torch.Tensor) -> bytes:
    """A hash of the tensor's values, which is computed again only if they may have been written to."""
    storage, place = tensor.untyped_storage(), (tensor.storage_offset(), tensor.shape, tensor.stride())
    with _digests_lock:
        if not torch._C._is_cow_tensor(tensor):
            _digests.pop(storage, None)
        known: dict[Any, bytes] = _digests.setdefault(storage, {})
        if place not in known:
            known[place] = xxhash.xxh3_128_digest(np.ascontiguousarray(_array(tensor)).data)
            _watch(tensor)
        return known[place]


def _watch(tensor: torch.Tensor) -> None:
    """Mark the storage as copy-on-write, which any write undoes. A version counter would miss one through `.data`.

    The clone is dropped at once, so nothing is ever copied. Memory that PyTorch shares with NumPy, a file or another
    process is not marked, since it can change unseen.
    """
    if tensor.untyped_storage().resizable() and not tensor.is_shared():
        torch._lazy_clone(tensor.detach())


def _array(tensor: torch.Tensor) -> Array:
    """A view of the values. `numpy()` would permanently forbid resizing the caller's tensor."""
    array = np.from_dlpack(tensor.detach().resolve_neg().cpu())
    return array.view(np.uint8) if array.dtype == bool else array
