"""The real back end and its programs, as the child holds them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.signature import evaluate_shape
from .. import open_backend
from ..base import Backend, HostBuffer, Plan
from ..devices import Device
from ..settings import Settings
from ..tuning import with_tuning
from . import child

_dispatching = threading.Lock()  # As on a timeline, one at a time: two graphs may share a program.


def open_hosted(choose_device: Callable[[], Device], settings: Settings) -> Backend:
    backend = with_tuning(open_backend(choose_device(), settings))
    backend.on_loss = child.report_loss
    return backend


class HostedProgram:
    def __init__(self, backend: Backend, graph: Graph, folder: Path | None = None) -> None:
        """Compile the graph, or restore its compiled form from a `folder`."""
        program = backend.compile(graph) if folder is None else backend.restore(graph, folder)
        self.compute, self._dispatch = program.compute, program.dispatch
        self._values = [*graph.inputs.values(), *graph.outputs.values()]
        self._in_place = backend.adopts_arrays
        self._program, self._results = program, [node.outputs[:1] for node in graph.nodes]

    def placement(self) -> tuple[Device | None, bool, list[int], bool]:
        """The engine, whether any node is on it, which nodes are on the CPU, and whether it added others there."""
        program = self._program.running()
        on_cpu = [index for index, result in enumerate(self._results) if not program.on_cpu.isdisjoint(result)]
        return program.engine, program.on_device, on_cpu, len(on_cpu) < len(program.on_cpu)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], plan: Plan) -> None:
        """Unlike a dispatch, this takes host memory on any device, and several threads at once."""
        if self._in_place and _dispatching.acquire(False):
            try:
                buffers = [
                    HostBuffer.around(array, evaluate_shape(value.shape, plan.sizes), value.data_type)
                    for array, value in zip((*inputs, *outputs), self._values, strict=True)
                ]
                self._dispatch(buffers[: len(inputs)], buffers[len(inputs) :], plan)
            finally:
                _dispatching.release()
        else:
            for output, result in zip(outputs, self.compute(inputs, plan), strict=True):
                output[...] = result
