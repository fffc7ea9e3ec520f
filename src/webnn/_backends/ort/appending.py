"""Programs whose KV caches grow in place.

The engine's kernel appends in place when its past and present are one buffer with room to spare. Then that buffer's
shape no longer tells the length of the past, so the model gets another input, of shape [length, 0], that does.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from ..._formats.onnx.emitter import ELEMENT_TYPES
from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.sizes import Dimension
from ..base import Buffer, HostBuffer, Plan
from ..kv_cache import continued
from .program import OrtProgram

_NOTHING = np.zeros(1, np.uint8)


def appends(graph: Graph) -> list[tuple[int, int]]:
    """The positions of each input and output that are a past and its present, and that nothing else reads."""
    readers = collections.Counter([*graph.outputs.values(), *(x for node in graph.nodes for x in node.inputs)])
    inputs, outputs = ({x: at for at, x in enumerate(side.values())} for side in (graph.inputs, graph.outputs))
    found = []
    for node in graph.nodes:
        if node.op == "cached_attention":
            pairs = list(zip((node.operands["past_key"], node.operands["past_value"]), node.outputs[1:], strict=True))
            if all(
                past in inputs and present in outputs and readers[past] == readers[present] == 1
                and isinstance(length := past.shape[2], Dimension) and past.shape.count(length) == 1
                for past, present in pairs
            ):  # fmt: skip
                found += [(inputs[past], outputs[present]) for past, present in pairs]
    return found


class AppendingProgram(OrtProgram):
    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        if self._packed:
            return self._compute_in_buffers(inputs, plan)
        return super().compute([*inputs, *(buffer.array for buffer in self._lengths(plan))], plan)

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        given, filled, pairs = [*inputs, *self._lengths(plan)], list(outputs), self._wiring.appends
        for (k, key), (v, value) in zip(pairs[::2], pairs[1::2], strict=True):
            if shared := continued((outputs[key], outputs[value]), (inputs[k], inputs[v])):
                (given[k], given[v]), (filled[key], filled[value]) = shared, shared
        try:
            self._held.value.run_with_iobinding(self._rebound(given, filled), self._backend.run_options)
        except Exception as error:
            raise self._backend.failure(error, self._origins) from error

    def _run_once(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        super()._run_once([*inputs, *self._lengths(plan)], outputs, plan)

    def _lengths(self, plan: Plan) -> list[HostBuffer]:
        shapes = [(plan.sizes[name], 0) for name in self._wiring.lengths]
        return [HostBuffer(_NOTHING[:0].reshape(shape), shape, "uint8", _NOTHING) for shape in shapes]

    def _rebound(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Any:
        """The arenas stay where they are, so from one step to the next little changes."""
        now: list[Any] = [buffer.identity for buffer in (*inputs, *outputs)]
        binding, before = self._bindings.pop("last", None) or (
            onnxruntime.SessionIOBinding(self._held.value),
            [None] * len(now),
        )
        for at, identity in enumerate(now):
            if identity != before[at]:
                index = at - len(inputs)
                bind, name, buffer = (
                    (binding.bind_input, self._input_names[at], inputs[at])
                    if index < 0
                    else (binding.bind_output, self._output_names[index], outputs[index])
                )
                bind(name, self._backend.memory_device, ELEMENT_TYPES[buffer.data_type], identity[1], identity[0])
        self._bindings["last"] = binding, now
        return binding
