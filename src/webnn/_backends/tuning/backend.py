"""The back end of a `high-performance` context."""

from __future__ import annotations

import functools
import logging
import os

from ..._errors import Error
from ..._formats.checksums import source_digest
from ..._graph.data_types import Array, DataType
from ..._graph.nodes import Graph
from .. import cpu_engines, open_backend
from ..base import Backend, Buffer, Program, cause
from ..settings import Tuning
from .program import TunedProgram


class TunedBackend(Backend):
    """It stands for `base`, which owns the tensors. Engines on the CPU share its memory, so any may run a graph."""

    def __init__(self, base: Backend, tuning: Tuning) -> None:
        super().__init__(base.settings)
        self.base, self.tuning, self.interrupted = base, tuning, False
        self.device, self.target, self.thread_pools = base.device, base.target, base.thread_pools
        self.preferred_layout, self.adopts_arrays = base.preferred_layout, base.adopts_arrays
        self._opened = [base]
        base.on_loss = lambda message: self.on_loss(message)

    @functools.cached_property
    def engines(self) -> list[Backend]:
        """The base, and the other engines of its processor. They are loaded with the first graph."""
        devices = cpu_engines() if self.tuning.other_engines and self.device.kind == "cpu" else []
        for device in devices:
            try:
                if all(device != engine.device for engine in self._opened):
                    other = open_backend(device, self.settings)
                    other.thread_pools = self.thread_pools  # The bound on threads is for the whole context.
                    self._opened.append(other)
            except Exception as error:  # However an optional engine is broken, the context's own still works.
                reason = error if isinstance(error, Error) else cause(error)
                logging.getLogger("webnn").warning("%s is not measured: %s", device.name, reason)
        return self._opened

    @functools.cached_property
    def machine(self) -> str:
        """All that a winner depends on, besides its graph."""
        engines = [(engine.device, engine.fingerprint()) for engine in self.engines]
        settings = self.settings.threads, self.settings.precision, self.tuning.seconds
        return f"{source_digest()} {engines} {os.cpu_count()} {settings}"

    def compile(self, graph: Graph) -> Program:
        is_eager = len(graph.nodes) == 1 and not graph.constants  # A program makes too many of these to measure them.
        return self.base.compile(graph) if is_eager and not self.tuning.exhaustive else TunedProgram(graph, self)

    def allocate(self, shape: tuple[int, ...], data_type: DataType, growable: bool = False) -> Buffer:
        return self.base.allocate(shape, data_type, growable)

    def upload(self, stored: Array, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        return self.base.upload(stored, shape, data_type)

    def interrupt(self) -> None:
        self.interrupted = True
        for engine in self._opened:
            engine.interrupt()
