"""A model that OpenVINO has compiled, and the ways to run it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._forking import keep_after_fork
from ..._graph.data_types import Array, numpy_type
from ..._graph.nodes import Graph
from ..base import Buffer, EngineError, Plan, Program
from . import library
from .model import tensor_around

if TYPE_CHECKING:
    from .backend import OpenVinoBackend


@dataclass(frozen=True)
class Wiring:
    """How a graph maps to the engine's model. It is plain data, and is stored with the compiled form."""

    origins: dict[str, str]  # For each of the engine's nodes, the user's operator.


class OpenVinoProgram(Program):
    def __init__(self, graph: Graph, backend: OpenVinoBackend, compiled: Any, wiring: Wiring, weights: object) -> None:
        """The compiled model reads `weights` in place, so the program keeps them alive."""
        self.compiled, self._backend, self._wiring, self._weights = keep_after_fork(compiled), backend, wiring, weights
        self._output_types = [numpy_type(value.data_type) for value in graph.outputs.values()]
        # A request holds the memory of one run, so there are as many as there have been runs at once.
        self._requests: list[Any] = []
        self._idle: list[Any] = []
        self._infer = library.openvino()._pyopenvino.InferRequest.infer  # The public one converts its arguments first.
        backend.programs.add(self)

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        outputs = list(map(np.empty, plan.output_shapes, self._output_types))
        if plan.output_elements:
            self._run([np.require(array, requirements=["C", "A"]) for array in inputs], outputs)
        return outputs

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        if plan.output_elements:
            self._run([buffer.read() for buffer in inputs], [buffer.read() for buffer in outputs])

    def cancel(self) -> None:
        for request in self._requests:
            request.cancel()

    def _run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The engine reads and writes the arrays in place. It keeps their addresses, but each run replaces them all."""
        try:
            library.claim_process()
            request = self._request()
            for position, array in enumerate(inputs):
                request.set_input_tensor(position, tensor_around(array))
            for position, array in enumerate(outputs):
                request.set_output_tensor(position, tensor_around(array))
            if self._backend.interrupted.is_set():
                raise EngineError("the run was interrupted")
            self._infer(request, {}, True, False)
        except Exception as error:
            raise self._backend.failure(error, self._wiring.origins) from error
        self._idle.append(request)

    def _request(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            request = keep_after_fork(self.compiled.create_infer_request())
            self._requests.append(request)
            return request
