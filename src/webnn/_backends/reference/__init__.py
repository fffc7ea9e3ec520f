"""The reference back end: NumPy in double precision, rounded once for each operator.

It is the oracle, so it shares no kernel, guard or decomposition with any other back end.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._errors import subject
from ..._graph.data_types import FLOATS, Array, numpy_type, pack, unpack
from ..._graph.nodes import Graph, Node, Value
from ..._graph.signature import evaluate_shape
from ..._graph.sizes import DynamicSize, evaluate
from ..base import Backend, Buffer, EngineError, Plan, Program, Settings
from ..devices import REFERENCE, Device
from . import elementwise, movement, networks, recurrent, reduction  # noqa: F401  (They fill KERNELS.)
from .kernels import KERNELS


class ReferenceProgram(Program):
    def __init__(self, graph: Graph, interrupted: threading.Event) -> None:
        self._graph = graph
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
                with np.errstate(all="ignore"):
                    arrays.update(zip(node.outputs, _run(node, arrays, plan.sizes), strict=True))
            except MemoryError as error:
                raise EngineError(f"{subject(node.op, node.label)}: out of memory ({error})") from None
            for value in node.inputs:
                if self._last_reader.get(value) is node:
                    arrays.pop(value, None)
        return [pack(np.array(arrays[value], order="C"), value.data_type) for value in graph.outputs.values()]

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        for buffer, result in zip(outputs, self.compute([buffer.read() for buffer in inputs], plan), strict=True):
            buffer.write(result)


def _run(node: Node, arrays: Mapping[Value, Array], sizes: dict[str, int]) -> list[Array]:
    kernel = KERNELS[node.op]

    def concrete(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(concrete, item))
        if isinstance(item, Value):
            return arrays[item].astype(np.float64) if kernel.widens and item.data_type in FLOATS else arrays[item]
        return evaluate(item, sizes) if isinstance(item, DynamicSize) else item

    shapes = [evaluate_shape(value.shape, sizes) for value in node.outputs]
    offered = {**node.operands, **node.options, "output_shape": shapes[0], "output_type": node.output.data_type}
    result = kernel.function(**{name: concrete(offered[name]) for name in kernel.parameters if name in offered})
    results = []
    for array, value, shape in zip(result if isinstance(result, list) else [result], node.outputs, shapes, strict=True):
        if np.shape(array) != shape:
            raise AssertionError(f"the kernel of {node.op} gave shape {np.shape(array)}, not {shape}")
        results.append(np.asarray(array).astype(numpy_type(value.data_type), copy=False))
    return results


class ReferenceBackend(Backend):
    device = REFERENCE

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._interrupted = threading.Event()

    def compile(self, graph: Graph, *, chained: bool = False) -> Program:
        return ReferenceProgram(graph, self._interrupted)

    def interrupt(self) -> None:
        self._interrupted.set()


def open_backend(device: Device, settings: Settings) -> Backend:
    return ReferenceBackend(settings)
