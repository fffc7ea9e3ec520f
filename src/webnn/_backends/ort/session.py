"""Compiling a lowered model into an ONNX Runtime session, and running it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime

from ..._graph.data_types import FOUR_BIT, Array
from ..._graph.nodes import Graph
from ..._graph.signature import evaluate_shape
from ..base import Backend, Buffer, EngineError, Plan, Program, Settings
from . import elementwise, movement, networks, recurrent, reduction  # noqa: F401  (They fill the table of rules.)
from .emitter import ELEMENT_TYPES, Emitter
from .lowering import lower

_KEPT_BINDINGS = 16
_FATAL_ONLY = 4  # Failures reach the user as exceptions; the engine need not print them too.

_CONFIG = {
    # Read weights where they are. The program keeps them alive.
    "session.use_external_initializer_file_buffers_directly": "1",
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
    "Pad_Fusion",  # Turns zeros before a pooling into padding that the pooling ignores.
)


class OrtProgram(Program):
    def __init__(self, graph: Graph, options: Any, run_options: Any) -> None:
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
        if weights := self._weights:
            lengths = [array.nbytes for array in weights.values()]
            options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), lengths)
        try:
            wrapper = onnxruntime.InferenceSession(
                lowered.model.SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=_DISABLED_OPTIMIZERS,
                enable_fallback=False,
                read_config_from_model=False,
            )
        except Exception as error:
            raise _explained(error, self._origins) from error
        # The wrapper's checks repeat ours, and take longer than a small graph does.
        self._session = wrapper._sess

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        if self._packed:
            return self._compute_in_buffers(inputs, plan)
        try:
            feeds = dict(zip(self._input_names, inputs))  # noqa: B905  (Equal by construction, and this is hot.)
            results: list[Array] = self._session.run(self._output_names, feeds, self._run_options)
        except Exception as error:
            raise _explained(error, self._origins) from error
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
            raise _explained(error, self._origins) from error


def _explained(error: Exception, origins: Mapping[str, str]) -> EngineError:
    """Name the user's operator in place of the engine's node, and drop the engine's codes and source paths."""
    text = " ".join(str(error).split())
    node = re.search(r"(?:Name:'|[Nn]ode \(|Node:)(v\d+)", text)
    origin = origins.get(node[1]) if node else None
    if isinstance(error, MemoryError) or re.search("Failed to allocate|bad_alloc|bad allocation", text):
        size = re.search(r"of size (\d+)", text)
        cause = f"out of memory (allocating {size[1]} bytes)" if size else "out of memory"
    else:
        text = re.sub(r"^.*Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
        source = r"\S+\.(?:cc|cpp|h):\d+ (?:.*? was false\. |.*onnxruntime::[^)]*\)(?: const)? )?"
        cause = "ONNX Runtime reports: " + re.sub(source, "", text)
    return EngineError(f"{origin}: {cause}" if origin else cause)


class OrtBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._run_options = onnxruntime.RunOptions()
        self._run_options.log_severity_level = _FATAL_ONLY

    def compile(self, graph: Graph) -> Program:
        return OrtProgram(graph, self._session_options(), self._run_options)

    def interrupt(self) -> None:
        self._run_options.terminate = True

    def _session_options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = self._settings.threads or 0
        options.use_deterministic_compute = self._settings.deterministic
        for key, value in _CONFIG.items():
            options.add_session_config_entry(key, value)
        if not self._settings.spin:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return options


def open_backend(settings: Settings) -> Backend:
    return OrtBackend(settings)
