"""A lowered model in an ONNX Runtime session, and the ways to run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import onnxruntime

from ..._formats.onnx.emitter import ELEMENT_TYPES
from ..._graph.data_types import FOUR_BIT, Array
from ..._graph.nodes import Graph
from ..._graph.signature import evaluate_shape
from ..base import Buffer, Plan, Program, stoppable_run
from .memory import Held
from .providers import CPU_PROVIDER

if TYPE_CHECKING:
    from .backend import OrtBackend
    from .webgpu_sizes import SizeGuard

_KEPT_BINDINGS = 16

Bound: TypeAlias = tuple[Any, Sequence[object]]  # An IO binding, and the identity of each buffer that is bound in it.


@dataclass(frozen=True)
class Wiring:
    """How a graph maps to the engine's model. It is plain data, and is stored with the compiled form."""

    inputs: list[str]
    outputs: list[str]
    origins: dict[str, str]  # For each of the engine's nodes, the user's operator.
    appends: list[tuple[int, int]]  # For each KV cache, the positions of its past input and present output.
    lengths: list[str]  # The dimensions that are passed as shape-only inputs, after the others.
    small: bool  # Whether it has too little work to share between threads.


class OrtProgram(Program):
    def __init__(
        self,
        graph: Graph,
        backend: OrtBackend,
        session: Any,
        wiring: Wiring,
        weights: Mapping[str, Array],
        size_guard: SizeGuard | None = None,
    ) -> None:
        """The session reads `weights` in place, so the program keeps them alive."""
        self._backend, self._weights, self._size_guard = backend, weights, size_guard
        # The Python wrapper's checks take longer than a small graph does, so runs go to the session beneath it.
        self._held = Held(backend.gpu, session._sess)
        self._bindings: dict[object, Any] = {}
        self._input_names, self._output_names, self._origins = wiring.inputs, wiring.outputs, wiring.origins
        self._wiring, self.kv_caches = wiring, frozenset(output for _, output in wiring.appends)
        self._inputs = list(graph.inputs.values())
        self._outputs = list(graph.outputs.values())
        self._packed = any(value.data_type in FOUR_BIT for value in self._inputs + self._outputs)
        # An input that the engine wants in other memory is copied as it is bound, so a kept binding would go stale.
        self._keeps_bindings = backend.provider is CPU_PROVIDER or (
            backend.gpu is not None and all(memory.name != "Cpu" for memory in session._sess.input_meminfos)
        )

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        backend = self._backend
        if self._packed or (backend.gpu and not plan.output_elements):
            return self._compute_in_buffers(inputs, plan)
        if backend.gpu:
            return self._compute_on_gpu(inputs, plan)
        try:
            feeds = dict(zip(self._input_names, inputs))  # noqa: B905  (Equal by construction, and this is hot.)
            options = stoppable_run.get(backend.run_options)
            results: list[Array] = self._held.value.run(self._output_names, feeds, options)
        except Exception as error:
            raise backend.failure(error, self._origins) from error
        return results

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        if self._backend.gpu:
            return self._run_guarded(inputs, outputs, plan, keep=True)
        try:
            options = stoppable_run.get(self._backend.run_options)
            self._held.value.run_with_iobinding(self._cached_binding(inputs, outputs, plan), options)
        except Exception as error:
            raise self._backend.failure(error, self._origins) from error
        return None

    def _cached_binding(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> Any:
        """A binding holds addresses, not references, so caching it by those addresses keeps no memory alive."""
        key = tuple([buffer.identity for buffer in (*inputs, *outputs)])
        if (binding := self._bindings.get(key)) is None:
            binding = self._bind(inputs, outputs)[0]
            if len(self._bindings) >= _KEPT_BINDINGS:
                del self._bindings[next(iter(self._bindings))]
            if self._keeps_bindings:
                self._bindings[key] = binding
        return binding

    def _compute_on_gpu(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        """The engine makes the copies, in memory that it reuses, and none for what only nodes on the CPU touch."""
        if self._size_guard:
            self._size_guard.check(plan)
        feeds = dict(zip(self._input_names, inputs, strict=True))
        with self._backend.guard(self._origins):
            return list(self._held.value.run(self._output_names, feeds, stoppable_run.get(self._backend.run_options)))

    def _compute_in_buffers(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        """For 4-bit types, which NumPy cannot hold packed, and for empty results, which a GPU need not compute."""
        backend, sizes = self._backend, plan.sizes
        pairs = zip(inputs, self._inputs, strict=True)
        sources = [backend.upload(array, evaluate_shape(value.shape, sizes), value.data_type) for array, value in pairs]
        targets = [
            backend.allocate(n, value.data_type) for n, value in zip(plan.output_shapes, self._outputs, strict=True)
        ]
        self._run_guarded(sources, targets, plan)
        return [buffer.read() for buffer in targets]

    def _run_guarded(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan, keep: bool = False) -> None:
        """With `keep`, the buffers may come again, so their binding is worth caching."""
        if not any(buffer.nbytes for buffer in outputs):
            return
        if self._size_guard:
            self._size_guard.check(plan)
        with self._backend.guard(self._origins):
            binding = self._cached_binding(inputs, outputs, plan) if keep else self._bind(inputs, outputs)[0]
            self._held.value.run_with_iobinding(binding, stoppable_run.get(self._backend.run_options))

    def _bind(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], previous: Bound | None = None) -> Bound:
        """Make an IO binding, or update the `previous` one wherever a buffer's address or shape differs."""
        buffers, device = [*inputs, *outputs], self._backend.memory_device
        identities = [buffer.identity for buffer in buffers]
        binding, before = previous or (onnxruntime.SessionIOBinding(self._held.value), None)
        for at, name in enumerate((*self._input_names, *self._output_names)):
            if before is None or identities[at] != before[at]:
                bind = binding.bind_input if at < len(inputs) else binding.bind_output
                address, shape = identities[at]
                bind(name, device, ELEMENT_TYPES[buffers[at].data_type], shape, address)
        return binding, identities
