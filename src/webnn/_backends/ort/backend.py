"""The back end of one context, on one of ONNX Runtime's execution providers."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnxruntime

from ..._errors import NotSupportedError
from ..._graph.data_types import Array, DataType
from ..._graph.nodes import Graph
from ..base import Backend, Buffer, EngineError, Program
from ..devices import CPU, Device, Trial, trials
from ..kv_cache import GrowableBuffer
from ..settings import Settings
from . import compilation, cuda
from .engine import explained, means_device_loss, run_options
from .installation import check_engine
from .lowering import target_for
from .memory import DeviceBuffer, gpu_of
from .providers import CPU_PROVIDER, ON_CUDA, WEBGPU, Provider, providers


class OrtBackend(Backend):
    disabled_optimizers: tuple[str, ...] = ()  # Beyond those that are always off.

    def __init__(self, provider: Provider, settings: Settings) -> None:
        super().__init__(settings)
        self.provider, self.device, self.rounding = provider, provider.device, provider.rounding
        self.target = target_for(provider.device.name, settings.reduced)
        self.preferred_layout = "nhwc" if provider.name == WEBGPU else "nchw"
        self.run_options = run_options()
        try:
            self.gpu = gpu_of(provider)
        except NotSupportedError:
            raise
        except Exception as error:
            raise explained(error, {}) from error
        self.adopts_arrays = self.gpu is None
        self.memory_device = self.gpu.device if self.gpu else onnxruntime.OrtDevice.make("cpu", 0)._get_c_device()

    def compile(self, graph: Graph) -> Program:
        return compilation.compile_graph(graph, self)

    def variations(self, graph: Graph) -> dict[str, Backend]:
        found = super().variations(graph)
        # The engine keeps images in blocks of channels between convolutions, and reorders them for other operators.
        # We make the feed-forward layers of imported models into convolutions too.
        layers = (x.op == "conv2d" or (x.op in ("gemm", "matmul") and x.accuracy == "relaxed") for x in graph.nodes)
        if self.provider is CPU_PROVIDER and any(layers):
            found["planar layout"] = planar = copy.copy(self)
            planar.disabled_optimizers = ("NchwcTransformer",)
            planar.target = dataclasses.replace(self.target, channel_block=0)
        return found

    def fingerprint(self) -> str | None:
        # Other providers compile their own code as a session opens, and the engine cannot store that.
        return compilation.fingerprint(self.settings) if self.provider is CPU_PROVIDER else None

    def precompile(self, graph: Graph, folder: Path) -> None:
        compilation.precompile(graph, self, folder)

    def restore(self, outline: Graph, folder: Path) -> Program:
        return compilation.restore(outline, self, folder)

    def allocate(self, shape: tuple[int, ...], data_type: DataType, growable: bool = False) -> Buffer:
        if self.gpu is not None:
            return DeviceBuffer.allocate(self.gpu, self.guard, shape, data_type)
        if growable and self.provider is CPU_PROVIDER and len(shape) == 4 and data_type == "float32":
            return GrowableBuffer(shape, data_type)
        return super().allocate(shape, data_type)

    def upload(self, stored: Array, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        if self.gpu is None:
            return super().upload(stored, shape, data_type)
        buffer = self.allocate(shape, data_type)
        buffer.write(stored)
        return buffer

    def interrupt(self) -> None:
        self.run_options.terminate = True

    @contextlib.contextmanager
    def guard(self, origins: Mapping[str, str] | None = None) -> Iterator[None]:
        """Wraps a call into the engine."""
        try:
            with self.gpu.exclusive() if self.gpu else contextlib.nullcontext():
                yield
        except Exception as error:
            raise self.failure(error, origins or {}) from error

    def failure(self, error: Exception, origins: Mapping[str, str]) -> EngineError:
        """Translate an error of the engine's. If it means that the device is gone, lose the context first."""
        translated = explained(error, origins)
        if means_device_loss(error):
            self._withdraw(translated, is_fatal=cuda.is_fatal(str(error)))
            self.on_loss(f"its device, {self.provider.device.name}, is gone: {translated}")
        return translated

    def _withdraw(self, error: EngineError, is_fatal: bool) -> None:
        """Have the device probed again before it is next offered. After a fatal error, no CUDA device recovers."""
        trials.pop(self.device, None)
        if is_fatal and self.provider.name in ON_CUDA:
            fault = f"CUDA had a fatal error ({error}), and works again only in a new process or an isolated context"
            trials.update({other.device: Trial(fault) for other in providers() if other.name in ON_CUDA})


def accelerators() -> list[Device]:
    check_engine()
    return [provider.device for provider in providers() if provider is not CPU_PROVIDER]


def open_backend(device: Device, settings: Settings) -> Backend:
    check_engine()
    found = CPU_PROVIDER if device == CPU else next(provider for provider in providers() if provider.device == device)
    return OrtBackend(found, settings)
