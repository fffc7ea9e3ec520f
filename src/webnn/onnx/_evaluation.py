"""Constant folding during import, so that a later node can take its shape or its axes from the result.

A node that has a WebNN form is computed by the NumPy kernels, as the passes do it: at once if its inputs are small, and
otherwise only when another node needs the value. The engine computes the nodes that WebNN cannot express.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from .._backends.base import Backend
from .._errors import Error
from .._graph.data_types import Array, pack
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import bounds, product
from .._passes.decomposition import without_composites
from .._passes.evaluation import evaluate_graph
from ._foreign import Foreign, ForeignModel, ForeignSession, onnx_inferred_types
from ._model import Model
from ._protos import nested_graphs, subgraphs
from ._shape_arithmetic import SMALL
from ._tensor import NUMERIC, WHOLE_BYTES, ImportBuilder, Tensor

# docs/security.md states these three limits, each of which is for a whole model.
FREE_ELEMENTS = 1 << 25
ELEMENTS_PER_WEIGHT = 8
LOOP_SECONDS = 3.0

_MAX_RESULT_ELEMENTS = 1 << 20
_RANDOM = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike "
    "BiasDropout BiasSoftmaxDropout BitmaskBiasDropout BitmaskDropout Sampling".split()
)
# These are not evaluated at once: they are random, compute nothing, or may have a huge result.
_DEFERRED = _RANDOM | frozenset("Constant ConstantOfShape Dropout Expand Identity OneHot Pad Shape Size Tile".split())
_REARRANGING = frozenset("Flatten Identity Reshape Squeeze Transpose Unsqueeze".split())


def is_foldable(op_type: str, inputs: Mapping[str, Tensor]) -> bool:
    """Whether a node of the default domain reads only small constants, and is worth evaluating at once."""
    return op_type not in _DEFERRED and bool(inputs) and all(_is_small(x.known) for x in inputs.values())


def stays_quantized(op_type: str, first: Tensor | None) -> bool:
    """Whether a node's result is a dequantized tensor, which engines fuse with its reader if it stays in the graph."""
    return op_type == "DequantizeLinear" or (op_type in _REARRANGING and first is not None and first.known is not first)


def with_values(inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A node's inputs as known tensors, if all are known or have been evaluated. Otherwise, the inputs as they are."""
    computed = [x for x in inputs.values() if x.data is None]
    if computed and computed[0].evaluated and all(_is_small(x.known) for x in computed):
        return {name: x.known for name, x in inputs.items()}
    return inputs


class Evaluator:
    """Evaluates the constant nodes of one model, within the limits."""

    def __init__(self, b: ImportBuilder, backend: Backend | None) -> None:
        self._b = b
        self._backend = backend
        self._stored: dict[Value, Array] = {}  # What the kernels have computed, so that nothing is computed twice.
        self._elements_left = FREE_ELEMENTS
        self._seconds_left = LOOP_SECONDS

    def note_weight(self, elements: int) -> None:
        """The limit on the size of results grows with the model."""
        self._elements_left += ELEMENTS_PER_WEIGHT * elements

    def evaluate_mapped(self, outputs: Iterable[Tensor | None]) -> None:
        """Evaluate the outputs of a foldable node that was mapped to WebNN, unless those are large."""
        computed = [x for x in outputs if x is not None and self._may_be_computed(x)]
        if all(x.element in WHOLE_BYTES and _most_elements(x) <= _MAX_RESULT_ELEMENTS for x in computed):
            self._evaluate(computed, is_charged=False)

    def evaluate_resized(self, tensor: Tensor) -> Tensor:
        """The value of a resized constant, such as a position table, unless it is large. Otherwise, the tensor."""
        if self._may_be_computed(tensor) and _most_elements(tensor) <= _MAX_RESULT_ELEMENTS:
            self._evaluate([tensor])
        return tensor.known

    def small_values(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inputs, with a known tensor in place of each small one that is computed from constants alone."""
        small = {name: x for name, x in inputs.items() if self._may_be_computed(x) and _most_elements(x) <= SMALL}
        for tensor in small.values():
            self._evaluate([tensor])
        return {**inputs, **{name: x.known for name, x in small.items()}}

    def evaluate_foreign(
        self, model: Model, node: onnx.NodeProto, inputs: Mapping[str, Tensor], opsets: Mapping[str, int]
    ) -> list[Tensor | None]:
        """The outputs of a node that WebNN cannot express, or none unless it is constant and within the limits."""
        computed = [x for x in inputs.values() if not x.known.is_constant]
        if not all(map(self._may_be_computed, computed)) or _is_random(node, inputs) or not self._evaluate(computed):
            return []
        known = {name: x.known for name, x in inputs.items()}
        outputs = {name: Tensor(self._b, 0, None) for name in node.output if name}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        source = dataclasses.replace(model, proto=helper.make_model(onnx.GraphProto(), opset_imports=imports))
        try:
            alone = ForeignModel(source, [Foreign(node, "", "", known, outputs)], outputs.values())
            if not self._fits(sum(map(_least_elements, onnx_inferred_types(alone).values()))):
                return []
            results = dict(zip(outputs, self._run(alone, loops=any(subgraphs(node))), strict=True))
        except (Error, MemoryError):
            return []  # The fallback explains the node, or meets the same error when it runs.
        return [results.get(name) for name in node.output] if all(results.values()) else []

    # The NumPy kernels.

    def _may_be_computed(self, tensor: Tensor) -> bool:
        return isinstance(tensor.key, Value) and tensor.key in self._b.free

    def _evaluate(self, tensors: Iterable[Tensor], *, is_charged: bool = True) -> bool:
        """Set `evaluated` on results of mapped nodes. It fails if they read a dynamic size, or exceed the limit."""
        values = {x: x.value for x in tensors if x.evaluated is None}
        if not values:
            return True
        if (graph := self._constant_graph(list(values.values()))) is None:
            return False
        if is_charged:
            elements = sum(_most_elements(x) for node in graph.nodes for x in node.outputs)
            if not self._fits(elements):
                return False
            self._elements_left -= elements
        for tensor, array in zip(values, evaluate_graph(graph), strict=True):
            tensor.evaluated = self._b.known(array, tensor.element)
            self._stored[values[tensor]] = pack(array, tensor.data_type)
        return True

    def _constant_graph(self, results: Sequence[Value]) -> Graph | None:
        b, nodes, waiting = self._b, dict[int, Node](), list(results)
        constants = {}
        while waiting:
            value = waiting.pop()
            if (stored := b.constants.get(value, self._stored.get(value))) is not None:
                constants[value] = stored
                continue
            serial, node = b.free[value]
            if node.conditions or list(node.dynamic_sizes()):
                return None
            if serial not in nodes:
                nodes[serial] = node
                waiting += node.inputs
        outputs = {str(index): value for index, value in enumerate(results)}
        return without_composites(Graph({}, constants, [nodes[serial] for serial in sorted(nodes)], outputs))

    def _fits(self, elements: int) -> bool:
        return elements <= max(self._elements_left, SMALL)

    # The engine.

    def _run(self, model: ForeignModel, *, loops: bool) -> list[Tensor | None]:
        """Each output, or None for one that cannot be held as a constant."""
        declined: list[Tensor | None] = [None] * len(model.outputs)
        if self._elements_left < 0 or (loops and self._seconds_left <= 0):
            return declined
        session = ForeignSession(model, self._backend)
        types = session.output_types()
        session.expect(type.tensor_type.elem_type for type in types)
        with self._time_limit(session) if loops else contextlib.nullcontext():
            results = session.run([])
        arrays = [x for result in results for x in (result if isinstance(result, list) else [result])]
        # Inference cannot tell every size. One result over the limit ends the folding, so that no more are computed.
        elements = sum(getattr(x, "size", 0) for x in arrays)
        self._elements_left -= elements if elements > SMALL else 0
        return list(map(self._held, results, types)) if self._elements_left >= 0 else declined

    @contextlib.contextmanager
    def _time_limit(self, session: ForeignSession) -> Iterator[None]:
        start, timer = time.monotonic(), threading.Timer(self._seconds_left, session.interrupt)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self._seconds_left -= time.monotonic() - start

    def _held(self, result: Any, type: onnx.TypeProto) -> Tensor | None:
        if (element := type.tensor_type.elem_type) in NUMERIC:
            return self._b.known(result, element)
        if element:
            tensor = Tensor(self._b, element, result.shape)
            tensor.proto = numpy_helper.from_array(result)
            return tensor
        if not (item_type := type.sequence_type.elem_type).HasField("tensor_type"):
            return None  # It is a map or an optional.
        tensor = Tensor(self._b, 0, None)
        tensor.type, tensor.items = type, [x for item in result if (x := self._held(item, item_type))]
        return tensor


def _is_small(tensor: Tensor) -> bool:
    return tensor.data is not None and not tensor.symbolic and tensor.data.size <= SMALL


def _most_elements(x: Tensor | Value) -> int:
    return int(min(bounds(product(x.shape))[1], 2**63))


def _least_elements(type: onnx.TypeProto) -> int:
    """An unknown size counts as 1."""
    return math.prod(abs(dim.dim_value) if dim.HasField("dim_value") else 1 for dim in type.tensor_type.shape.dim)


def _is_random(node: onnx.NodeProto, inputs: Mapping[str, Tensor]) -> bool:
    def may_be_random(x: onnx.NodeProto) -> bool:
        return x.op_type in _RANDOM or (x.op_type == "Dropout" and any(x.input[2:]))

    if node.op_type == "Dropout" and any(node.input[2:]):
        training = inputs[node.input[2]].known.data
        return training is None or bool(training.any())
    inner = (x for body in subgraphs(node) for graph in nested_graphs(body) for x in graph.node)
    return may_be_random(node) or any(map(may_be_random, inner))
