"""Programs whose KV caches grow in place.

The engine's kernel appends in place when its past and present are one buffer with room to spare. Then that buffer's
shape no longer tells the length of the past, so the model gets that length as a shape-only input, of shape [length, 0].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value, reader_counts
from ..._graph.sizes import Dimension
from ..base import Buffer, HostBuffer, Plan
from ..kv_cache import append_in_place
from .program import OrtProgram

_NOTHING = np.zeros(1, np.uint8)


def find_kv_caches(graph: Graph) -> list[tuple[int, int]]:
    """The positions of each input and output that are a past and its present, and that nothing else reads."""
    readers = reader_counts(graph)
    inputs, outputs = ({x: at for at, x in enumerate(side.values())} for side in (graph.inputs, graph.outputs))

    def can_append(past: Value, present: Value) -> bool:
        has_own_length = isinstance(length := past.shape[2], Dimension) and past.shape.count(length) == 1
        return has_own_length and past in inputs and present in outputs and readers[past] == readers[present] == 1

    found = []
    for node in graph.nodes:
        if node.op == "cached_attention":
            pairs = list(zip((node.operands["past_key"], node.operands["past_value"]), node.outputs[1:], strict=True))
            if all(can_append(past, present) for past, present in pairs):
                found += [(inputs[past], outputs[present]) for past, present in pairs]
    return found


class AppendingProgram(OrtProgram):
    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        if self._packed:
            return self._compute_in_buffers(inputs, plan)
        return super().compute([*inputs, *(buffer.array for buffer in self._lengths(plan))], plan)

    def _cached_binding(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> Any:
        """The arenas stay where they are from one step to the next, so one binding is kept and updated."""
        given, filled, pairs = [*inputs, *self._lengths(plan)], list(outputs), self._wiring.appends
        for (k, key), (v, value) in zip(pairs[::2], pairs[1::2], strict=True):
            if shared := append_in_place((outputs[key], outputs[value]), (inputs[k], inputs[v])):
                (given[k], given[v]), (filled[key], filled[value]) = shared, shared
        # It is out of the cache while it changes, so that a failure cannot leave it half updated.
        bound = self._bindings["last"] = self._bind(given, filled, self._bindings.pop("last", None))
        return bound[0]

    def _run_guarded(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan, keep: bool = False) -> None:
        super()._run_guarded([*inputs, *self._lengths(plan)], outputs, plan)

    def _lengths(self, plan: Plan) -> list[HostBuffer]:
        shapes = [(plan.sizes[name], 0) for name in self._wiring.lengths]
        return [HostBuffer(_NOTHING[:0].reshape(shape), shape, "uint8", _NOTHING) for shape in shapes]
