"""The back end of one context, on one of OpenVINO's devices."""

from __future__ import annotations

import contextlib
import functools
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._errors import NotSupportedError
from ..._forking import SafeWeakSet
from ..._graph.data_types import DataType
from ..._graph.nodes import Graph
from .. import ort
from ..base import Backend, Buffer, EngineError, Program
from ..devices import CPU, Device, trials
from ..settings import Settings
from . import compilation, library
from .deferral import is_faster_on_cpu
from .discovery import engine_name
from .lowering import target_for
from .program import OpenVinoProgram, Wiring

_CAUTIOUS = {"SNIPPETS_MODE": "DISABLE", "LP_TRANSFORMS_MODE": False}
_DEFERRED = "cpu"  # The folder of a stored form that is all ONNX Runtime's.
_log = logging.getLogger("webnn")
_DEVICE_GONE = re.compile("DEVICE_LOST|CL_DEVICE_NOT_AVAILABLE|CL_OUT_OF_RESOURCES")


class OpenVinoBackend(Backend):
    def __init__(self, device: Device, settings: Settings) -> None:
        super().__init__(settings)
        self.device, self.engine_name = device, engine_name(device)
        self.target = target_for(settings.reduced)
        self.rounding = "it computes float32 in float16" if device.kind == "npu" else ""
        self.core = library.core()
        if device.kind != "cpu" and not library.may_use_threads():
            raise NotSupportedError("OpenVINO was used before this process was forked; start it with spawn instead")
        self.float_type = self._float_type()
        self.programs: SafeWeakSet[OpenVinoProgram] = SafeWeakSet()
        self.interrupted = threading.Event()
        self.onnxruntime = ort.open_backend(CPU, settings)  # For the nodes that OpenVINO lacks or gets wrong.
        self.onnxruntime.thread_pools = self.thread_pools

    def properties(self, settings: Settings, wiring: Wiring) -> dict[str, Any]:
        """By default OpenVINO lowers the precision of floats, of what quantized weights multiply, and of KV caches."""
        found: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if self.device.kind == "npu":
            return found
        found |= {"INFERENCE_PRECISION_HINT": wiring.float_type, "KV_CACHE_PRECISION": wiring.float_type}
        if not settings.reduced:
            found |= {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        if self.device.kind == "gpu":
            return found
        found |= {"LP_TRANSFORMS_MODE": wiring.integer_kernels}
        if settings.threads == 1 or not self._may_use_threads():
            return found | {"NUM_STREAMS": 0}  # It then runs on the calling thread, and starts no other.
        # Pinning would put the threads of every context on the same cores.
        return found | {"INFERENCE_NUM_THREADS": settings.threads or 0, "ENABLE_CPU_PINNING": False}

    def compile_model(self, model: Any, properties: Mapping[str, Any]) -> Any:
        """Two of the processor's optimizers fail on some unusual shapes, and a model can do without them."""
        try:
            return self.core.compile_model(model, self.engine_name, dict(properties))
        except RuntimeError as error:
            if self.device.kind != "cpu":
                raise
            compiled = self.core.compile_model(model, self.engine_name, {**properties, **_CAUTIOUS})
            reason = library.explained(error, {})
            _log.warning("a graph runs without OpenVINO's fused loops and integer kernels, because %s", reason)
            return compiled

    def import_model(self, blob: Any, properties: Mapping[str, Any]) -> Any:
        return self.core.import_model(blob, self.engine_name, dict(properties))

    def _may_use_threads(self) -> bool:
        if not (allowed := library.may_use_threads()):
            _warn_of_fork()
        return allowed

    def _float_type(self) -> str:
        """What float32 is computed in."""
        if self.device.kind == "cpu":
            return "bf16" if self.settings.precision == "bfloat16" and library.has_bfloat16() else "f32"
        return "f16" if self.device.kind == "npu" else "f32"

    def allocate(self, shape: tuple[int, ...], data_type: DataType, growable: bool = False) -> Buffer:
        return self.onnxruntime.allocate(shape, data_type, growable and self.defers_to_cpu)

    def compile(self, graph: Graph) -> Program:
        if self.defers_to_cpu and is_faster_on_cpu(graph):
            return _on_cpu(self.onnxruntime.compile(graph))
        return compilation.compile_graph(graph, self)

    def fingerprint(self) -> str | None:
        # The form for a GPU or an NPU depends on its driver too, whose version we cannot always tell.
        return compilation.fingerprint(self) if self.device.kind == "cpu" else None

    def precompile(self, graph: Graph, folder: Path) -> None:
        if self.defers_to_cpu and is_faster_on_cpu(graph):
            (folder / _DEFERRED).mkdir()
            self.onnxruntime.precompile(graph, folder / _DEFERRED)
        else:
            compilation.precompile(graph, self, folder)

    def restore(self, outline: Graph, folder: Path) -> Program:
        if (folder / _DEFERRED).exists():
            return _on_cpu(self.onnxruntime.restore(outline, folder / _DEFERRED))
        return compilation.restore(self, folder)

    def interrupt(self) -> None:
        self.interrupted.set()
        self.onnxruntime.interrupt()
        for program in self.programs.members():
            program.cancel()

    @contextlib.contextmanager
    def guard(self, origins: Mapping[str, str]) -> Iterator[None]:
        """Wraps a call into the engine."""
        try:
            yield
        except Exception as error:
            raise self.failure(error, origins) from error

    def failure(self, error: Exception, origins: Mapping[str, str]) -> EngineError:
        """Translate an error of the engine's. If it means that the device is gone, lose the context first."""
        if self.interrupted.is_set():
            return EngineError("the run was interrupted")
        translated = library.explained(error, origins)
        if _DEVICE_GONE.search(str(error)):
            trials.pop(self.device, None)
            self.on_loss(f"its device, {self.device.name}, is gone: {translated}")
        return translated


def _on_cpu(program: Program) -> Program:
    program.engine = CPU
    return program


@functools.cache
def _warn_of_fork() -> None:
    _log.warning(
        "OpenVINO runs on one thread, because it had started its threads before this process was forked; "
        "start the process with spawn instead"
    )
