"""The proxies for a back end and its programs, which the runtime uses in the parent process."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import TypeVar, cast

from ..._errors import NotSupportedError
from ..._formats.spilling import paging_out
from ..._graph.data_types import Array, DataType, byte_length, view_bytes
from ..._graph.nodes import Graph
from ..base import Backend, Buffer, EngineError, HostBuffer, Plan, Program
from ..devices import Device
from ..settings import Settings
from .heap import Heap
from .hosted import HostedProgram, open_hosted
from .process import Process
from .requests import INLINE_BYTES, shared_copy

T = TypeVar("T")


class IsolatedBackend(Backend):
    """Tensors are in shared memory, except for small arrays, which are sent with each call."""

    isolated = True

    def __init__(self, choose_device: Callable[[], Device], settings: Settings) -> None:
        """The child chooses the device, since that means loading drivers and trying them."""
        super().__init__(settings)
        try:
            self._process = Process(lambda message: self.on_loss(message))
        except (OSError, RuntimeError) as error:
            raise NotSupportedError(f"the engine's process could not be started: {error}") from error
        try:
            self._hosted = hosted = self.host(open_hosted, choose_device, settings)
            self.device, self.preferred_layout = self._process.call(attrgetter("device", "preferred_layout"), hosted)
            self.thread_pools, self._fingerprint = self.host(attrgetter("thread_pools"), hosted), hosted.fingerprint()
        except BaseException as error:
            self._process.close()
            if isinstance(error, EngineError):
                raise NotSupportedError(str(error)) from error
            raise

    def host(self, make: Callable[..., T], *args: object) -> T:
        return cast(T, self._process.create(make, *args))

    def allocate(self, shape: tuple[int, ...], data_type: DataType, growable: bool = False) -> Buffer:
        return _new_buffer(self._process.heap, shape, data_type, zeroed=True)

    def upload(self, stored: Array, shape: tuple[int, ...], data_type: DataType) -> Buffer:
        placed = stored if stored.nbytes <= INLINE_BYTES else shared_copy(self._process.heap, stored)
        return super().upload(placed, shape, data_type)

    def compile(self, graph: Graph) -> Program:
        with paging_out(graph.constants.values()):
            hosted = self.host(HostedProgram, self._hosted, graph)
        return IsolatedProgram(hosted, graph, self._process.heap, is_tuned=self.settings.tuning is not None)

    def fingerprint(self) -> str | None:
        return self._fingerprint

    def precompile(self, graph: Graph, folder: Path) -> None:
        self.host(methodcaller("precompile", graph, folder), self._hosted)  # Unlike a call, this reuses shared weights.

    def restore(self, outline: Graph, folder: Path) -> Program:
        return IsolatedProgram(self.host(HostedProgram, self._hosted, outline, folder), outline, self._process.heap)

    def interrupt(self) -> None:
        self._process.close()


class IsolatedProgram(Program):
    def __init__(self, hosted: HostedProgram, graph: Graph, heap: Heap, is_tuned: bool = False) -> None:
        self._hosted, self._heap = hosted, heap
        self._output_types = [value.data_type for value in graph.outputs.values()]
        self._results, self._is_tuned = [node.outputs[:1] for node in graph.nodes], is_tuned
        self._read_placement()

    def running(self) -> Program:
        if self._is_tuned:
            with contextlib.suppress(EngineError):  # The child is gone, so what it said last still holds.
                self._read_placement()
        return self

    def _read_placement(self) -> None:
        self.engine, self.on_device, on_cpu, others = self._hosted.placement()
        self.on_cpu = frozenset([*(self._results[index][0] for index in on_cpu), *[None] * others])

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        if plan.output_elements * 4 <= INLINE_BYTES:
            return self._hosted.compute(inputs, plan)
        results = zip(plan.output_shapes, self._output_types, strict=True)
        staged = [_new_buffer(self._heap, *result, zeroed=False).array for result in results]
        self._hosted.fill(inputs, staged, plan)
        return [array.copy() for array in staged]  # The caller owns them, and a fork must not share them.

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        staged = [
            x if self._heap.place_of(x.read()) else _new_buffer(self._heap, x.shape, x.data_type, zeroed=False)
            for x in outputs
        ]
        self._hosted.fill([x.read() for x in inputs], [x.read() for x in staged], plan)
        for output, filled in zip(outputs, staged, strict=True):
            if filled is not output:
                output.copy_from(filled)


def _new_buffer(heap: Heap, shape: tuple[int, ...], data_type: DataType, *, zeroed: bool) -> HostBuffer:
    memory = heap.allocate(byte_length(math.prod(shape), data_type), zeroed=zeroed)
    return HostBuffer(view_bytes(memory, shape, data_type), shape, data_type, memory)
