"""A lowered model in an ONNX Runtime session, and the ways to run it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import onnxruntime

from ..._errors import subject
from ..._graph.data_types import FOUR_BIT, Array
from ..._graph.nodes import Graph
from ..._graph.signature import evaluate_shape
from ..base import Buffer, Plan, Program
from . import elementwise, movement, networks, recurrent, reduction, webgpu  # noqa: F401  (They fill the table of rules.)
from .emitter import ELEMENT_TYPES, Emitter
from .engine import open_session
from .lowering import lower
from .memory import Held
from .providers import CPU_PROVIDER, WEBGPU

if TYPE_CHECKING:
    from .backend import OrtBackend

_KEPT_BINDINGS = 16

_CONFIG = {
    # These fusions quantize activations and weights that the graph keeps in float, or merge two roundings into one.
    "session.disable_quant_qdq": "1",
    "session.disable_double_qdq_remover": "1",
}
# Optimizers that change a result, break a valid model or slow one down.
_DISABLED_OPTIMIZERS = (
    "PreShapeNodeElimination",  # Can point Shape at a 4-bit tensor, for which it has no kernel.
    "ShapeInputMerge",  # Likewise.
    "DivMulFusion",  # Turns 1 / x * y into y / x, for integers too.
    "SkipLayerNormFusion",  # On the CPU its kernel is slower than the adds and the normalization that it replaces.
    "GatherToSliceFusion",  # Takes the negative ends of a range for the ends of a slice.
    "LayerNormFusionL1",  # These three ignore the order of operands, the exponent and `keepdims`.
    "LayerNormFusionL2",
    "SimplifiedLayerNormFusion",
    "Pad_Fusion",  # Turns zeros before a pooling into padding that the pooling ignores.
)


class OrtProgram(Program):
    def __init__(self, graph: Graph, backend: OrtBackend, chained: bool) -> None:
        provider = backend.provider
        lowered = Emitter(graph, provider.device.name)
        lowered.finish(lower(lowered, graph))
        self._backend = backend
        self._origins = {name: subject(node.op, node.label) for name, node in lowered.origins.items()}
        self._weights = lowered.weights
        self._inputs = list(graph.inputs.values())
        self._outputs = list(graph.outputs.values())
        self._input_names = [info.name for info in lowered.model.graph.input]
        self._output_names = [info.name for info in lowered.model.graph.output]
        self._packed = any(value.data_type in FOUR_BIT for value in self._inputs + self._outputs)
        self._bindings: dict[tuple[object, ...], Any] = {}
        self._guard = webgpu.SizeGuard(lowered) if provider.name == WEBGPU else None
        accelerated = provider is not CPU_PROVIDER
        if lowered.cpu_only:
            forced = {**provider.options, "forceCpuNodeNames": "\n".join(lowered.cpu_only)}
            provider = dataclasses.replace(provider, options=forced)
        with backend.guard(self._origins):
            # The wrapper's checks repeat ours, and take longer than a small graph does.
            session = open_session(
                lowered.model,
                self._weights,
                backend.settings,
                provider=provider,
                chained=chained,
                config={**_CONFIG, "session.record_ep_graph_assignment_info": str(int(accelerated))},
                disabled_optimizers=_DISABLED_OPTIMIZERS,
            )._sess
            self._held = Held(backend.gpu, session)
            if accelerated:
                self._note_placement(session, lowered)

    def _note_placement(self, session: Any, lowered: Emitter) -> None:
        parts = session.get_provider_graph_assignment_info()
        names = [node.name for part in parts if part.ep_name == CPU_PROVIDER.name for node in part.get_nodes()]
        # The optimizer builds the name of a new node on that of one which it replaces.
        origins = (lowered.origins.get(next(iter(re.findall(r"v\d+", name)), "")) for name in names)
        self.on_cpu = frozenset(origin.output if origin else None for origin in origins)
        self.on_device = not names or any(part.ep_name != CPU_PROVIDER.name for part in parts)

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        backend = self._backend
        if self._packed or backend.gpu:
            return self._compute_in_buffers(inputs, plan)
        try:
            feeds = dict(zip(self._input_names, inputs))  # noqa: B905  (Equal by construction, and this is hot.)
            results: list[Array] = self._held.value.run(self._output_names, feeds, backend.run_options)
        except Exception as error:
            raise backend.failure(error, self._origins) from error
        return results

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        if self._backend.gpu:
            return self._run_once(inputs, outputs, plan)
        # A binding holds addresses, not references, so a kept one holds no memory. Its key is those addresses, so it
        # is used again only for buffers that it is right for.
        key = tuple([buffer.identity for buffer in (*inputs, *outputs)])
        try:
            binding = self._bindings.get(key)
            if binding is None:
                binding = self._bind(inputs, outputs)
                if len(self._bindings) >= _KEPT_BINDINGS:
                    del self._bindings[next(iter(self._bindings))]
                if self._backend.provider is CPU_PROVIDER:  # Any other may copy an input as it is bound.
                    self._bindings[key] = binding
            self._held.value.run_with_iobinding(binding, self._backend.run_options)
        except Exception as error:
            raise self._backend.failure(error, self._origins) from error
        return None

    def _compute_in_buffers(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        """For a GPU, and for 4-bit types, which NumPy cannot hold packed."""
        backend, sizes = self._backend, plan.sizes
        pairs = zip(inputs, self._inputs, strict=True)
        sources = [backend.upload(array, evaluate_shape(value.shape, sizes), value.data_type) for array, value in pairs]
        targets = [
            backend.allocate(n, value.data_type) for n, value in zip(plan.output_shapes, self._outputs, strict=True)
        ]
        self._run_once(sources, targets, plan)
        return [buffer.read() for buffer in targets]

    def _run_once(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        """An input that a node on the CPU reads is copied as it is bound, so on a GPU no binding can be kept."""
        if not any(buffer.nbytes for buffer in outputs):
            return
        if self._guard:
            self._guard.check(plan)
        with self._backend.guard(self._origins):
            self._held.value.run_with_iobinding(self._bind(inputs, outputs), self._backend.run_options)

    def _bind(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Any:
        binding = onnxruntime.SessionIOBinding(self._held.value)
        for bind, names, buffers in (
            (binding.bind_input, self._input_names, inputs),
            (binding.bind_output, self._output_names, outputs),
        ):
            for name, buffer in zip(names, buffers, strict=True):
                address, shape = buffer.identity
                bind(name, self._backend.memory_device, ELEMENT_TYPES[buffer.data_type], shape, address)
        return binding
