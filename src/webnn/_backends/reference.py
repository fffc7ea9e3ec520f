"""The reference back end: NumPy in double precision, rounded once for each operator.

It is the oracle, so it shares no kernel or guard with any other back end, and decomposes none of the spec's operators.
A composite runs as its decomposition, which is its definition.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from .._errors import subject
from .._graph.data_types import Array, pack, unpack
from .._graph.nodes import Graph, Node
from .._graph.signature import evaluate_shape
from .._kernels import KernelCall
from .._passes.decomposition import PUBLIC_OPERATORS, without_composites
from .base import Backend, Buffer, EngineError, Plan, Program
from .devices import REFERENCE, Device
from .settings import Settings


class ReferenceProgram(Program):
    def __init__(self, graph: Graph, interrupted: threading.Event) -> None:
        self._graph = graph = without_composites(graph)
        self._interrupted = interrupted
        self._last_reader = {value: node for node in graph.nodes for value in node.inputs}
        for value in graph.outputs.values():
            self._last_reader.pop(value, None)

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        graph = self._graph
        given = {**graph.constants, **dict(zip(graph.inputs.values(), inputs, strict=True))}
        arrays = {v: unpack(stored, evaluate_shape(v.shape, plan.sizes), v.data_type) for v, stored in given.items()}
        for node in graph.nodes:
            if self._interrupted.is_set():
                raise EngineError("the run was interrupted")
            try:
                results = KernelCall(node, plan.sizes)([arrays[value] for value in node.inputs])
                arrays.update(zip(node.outputs, results, strict=True))
            except MemoryError as error:
                raise EngineError(f"{subject(node.op, node.label)}: out of memory ({error})") from None
            for value in node.inputs:
                if self._last_reader.get(value) is node:
                    arrays.pop(value, None)
        return [pack(arrays[value].copy(), value.data_type) for value in graph.outputs.values()]

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        for buffer, result in zip(outputs, self.compute([buffer.read() for buffer in inputs], plan), strict=True):
            buffer.write(result)


class LoneOperator(ReferenceProgram):
    """A graph of one node with fixed sizes, whose operands are the inputs in order. It has no 4-bit types."""

    def __init__(self, node: Node) -> None:
        self._call = KernelCall(node, {})

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        return self._call(inputs)


class ReferenceBackend(Backend):
    device = REFERENCE
    target = PUBLIC_OPERATORS

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._interrupted = threading.Event()

    def compile(self, graph: Graph) -> Program:
        return ReferenceProgram(graph, self._interrupted)

    def interrupt(self) -> None:
        self._interrupted.set()


def open_backend(device: Device, settings: Settings) -> Backend:
    return ReferenceBackend(settings)
