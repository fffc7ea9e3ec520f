"""Compiling a lowered model into an ONNX Runtime session, and running it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnxruntime

from ..._graph.data_types import FOUR_BIT, Array
from ..._graph.nodes import Graph
from ..._graph.signature import evaluate_shape
from ..base import Backend, Buffer, Plan, Program, Settings
from . import elementwise, movement, networks, recurrent, reduction  # noqa: F401  (They fill the table of rules.)
from .emitter import ELEMENT_TYPES, Emitter
from .engine import explained, open_session, run_options
from .lowering import lower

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
    def __init__(self, graph: Graph, settings: Settings, run_options: Any, chained: bool) -> None:
        lowered = Emitter(graph)
        lowered.finish(lower(lowered, graph))
        self._origins = lowered.origins
        self._weights = lowered.weights
        self._run_options = run_options
        self._inputs = list(graph.inputs.values())
        self._outputs = list(graph.outputs.values())
        self._input_names = [info.name for info in lowered.model.graph.input]
        self._output_names = [info.name for info in lowered.model.graph.output]
        self._packed = any(value.data_type in FOUR_BIT for value in self._inputs + self._outputs)
        self._bindings: dict[tuple[object, ...], Any] = {}
        self._device = onnxruntime.OrtDevice.make("cpu", 0)._get_c_device()
        try:
            wrapper = open_session(
                lowered.model,
                self._weights,
                settings,
                chained=chained,
                config=_CONFIG,
                disabled_optimizers=_DISABLED_OPTIMIZERS,
            )
        except Exception as error:
            raise explained(error, self._origins) from error
        # The wrapper's checks repeat ours, and take longer than a small graph does.
        self._session = wrapper._sess

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        if self._packed:
            return self._compute_in_buffers(inputs, plan)
        try:
            feeds = dict(zip(self._input_names, inputs))  # noqa: B905  (Equal by construction, and this is hot.)
            results: list[Array] = self._session.run(self._output_names, feeds, self._run_options)
        except Exception as error:
            raise explained(error, self._origins) from error
        return results

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        # A binding holds addresses, not references, so a kept one holds no memory. Its key is those addresses, so it
        # is used again only for buffers that it is right for.
        key = tuple([buffer.identity for buffer in (*inputs, *outputs)])
        binding = self._bindings.get(key)
        if binding is None:
            if len(self._bindings) >= _KEPT_BINDINGS:
                del self._bindings[next(iter(self._bindings))]
            binding = self._bindings[key] = self._bind(inputs, outputs)
        self._run(binding)

    def _compute_in_buffers(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        """NumPy has no packed 4-bit arrays, so such a graph runs through a binding."""
        sources = [Buffer.zeros(evaluate_shape(value.shape, plan.sizes), value.data_type) for value in self._inputs]
        targets = [Buffer.zeros(shape, v.data_type) for shape, v in zip(plan.output_shapes, self._outputs, strict=True)]
        for buffer, array in zip(sources, inputs, strict=True):
            buffer.array[...] = array
        self._run(self._bind(sources, targets))
        return [buffer.array for buffer in targets]

    def _bind(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> Any:
        binding = onnxruntime.SessionIOBinding(self._session)
        for bind, names, buffers in (
            (binding.bind_input, self._input_names, inputs),
            (binding.bind_output, self._output_names, outputs),
        ):
            for name, buffer in zip(names, buffers, strict=True):
                address, shape = buffer.identity
                bind(name, self._device, ELEMENT_TYPES[buffer.data_type], shape, address)
        return binding

    def _run(self, binding: Any) -> None:
        try:
            self._session.run_with_iobinding(binding, self._run_options)
        except Exception as error:
            raise explained(error, self._origins) from error


class OrtBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._run_options = run_options()

    def compile(self, graph: Graph, *, chained: bool = False) -> Program:
        return OrtProgram(graph, self.settings, self._run_options, chained)

    def interrupt(self) -> None:
        self._run_options.terminate = True


def open_backend(settings: Settings) -> Backend:
    return OrtBackend(settings)
