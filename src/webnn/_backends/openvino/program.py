"""A model that OpenVINO has compiled, and the ways to run it."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._forking import keep_after_fork
from ..._formats.decoding import decode_outline
from ..._formats.encoding import encode_outline
from ..._graph.data_types import Array, DataType, numpy_type
from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Shape
from ..base import Buffer, EngineError, Plan, Program
from . import library
from .feeds import Feed, size_input
from .model import tensor_around

if TYPE_CHECKING:
    from .backend import OpenVinoBackend

_CANCELS, _CANCEL_SECONDS = 5, 0.002


@dataclass(frozen=True)
class Wiring:
    """How a graph maps to the engine's model. It is stored with the compiled form."""

    feeds: list[Feed]
    sizes: Shape  # What the host evaluates, each as one more input.
    origins: dict[str, str]  # For each of the engine's nodes, the user's operator.
    small: bool  # Whether it has too little work to share between threads.
    float_type: str  # What it computes float32 in, by OpenVINO's name.
    integer_kernels: bool  # Whether the processor's low-precision transformations may run.

    def as_json(self) -> str:
        sizes = encode_outline(Graph({}, {}, [], {"sizes": Value(self.sizes, "int32")}))
        return json.dumps([self.feeds, sizes, self.origins, self.small, self.float_type, self.integer_kernels])

    @classmethod
    def from_json(cls, text: str) -> Wiring:
        feeds, sizes, *others = json.loads(text)
        return cls([Feed(*feed) for feed in feeds], decode_outline(sizes).outputs["sizes"].shape, *others)


class OpenVinoProgram(Program):
    def __init__(
        self, backend: OpenVinoBackend, compiled: Any, wiring: Wiring, output_types: Sequence[DataType], weights: object
    ) -> None:
        """The compiled model reads `weights` in place, so the program keeps them alive."""
        self.compiled, self._backend, self._wiring, self._weights = keep_after_fork(compiled), backend, wiring, weights
        self._output_types = list(map(numpy_type, output_types))
        # A request serves one run at a time, so there are as many as there have been runs at once.
        self._requests: list[Any] = []
        self._idle: list[Any] = []
        self._infer = library.openvino()._pyopenvino.InferRequest.infer  # The public one converts its arguments first.
        backend.programs.add(self)

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        outputs = list(map(np.empty, plan.output_shapes, self._output_types))
        self._run(inputs, outputs, plan)
        return outputs

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        self._run([buffer.read() for buffer in inputs], [buffer.read() for buffer in outputs], plan)

    def cancel(self) -> None:
        """A request ignores this until it has begun, so one that is about to begin is asked again."""
        for _ in range(_CANCELS):
            if len(self._idle) == len(self._requests):
                return
            for request in self._requests:
                request.cancel()
            time.sleep(_CANCEL_SECONDS)

    def _run(self, inputs: Sequence[Array], outputs: Sequence[Array], plan: Plan) -> None:
        """The engine reads and writes the arrays in place. It keeps their addresses, but each run replaces them all."""
        if not plan.output_elements:
            return
        arrays = [feed.take(inputs) for feed in self._wiring.feeds]
        arrays += [size_input(size, plan.sizes) for size in self._wiring.sizes]
        request = None
        try:
            request = self._request()
            for position, array in enumerate(arrays):
                request.set_input_tensor(position, tensor_around(array))
            for position, array in enumerate(outputs):
                request.set_output_tensor(position, tensor_around(array))
            if self._backend.interrupted.is_set():
                raise EngineError("the run was interrupted")
            self._infer(request, {}, True, False)
        except Exception as error:
            raise self._backend.failure(error, self._wiring.origins) from error
        finally:
            if request is not None:
                self._idle.append(request)

    def _request(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            request = keep_after_fork(self.compiled.create_infer_request())
            self._requests.append(request)
            return request
