"""Compiling an imported model into a chain, with the steps that only ONNX has."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Set
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from .._backends.base import Backend
from .._backends.devices import CPU
from .._backends.thread_pools import ThreadPools
from .._graph.signature import evaluate_shape
from .._graph.sizes import evaluate
from .._passes.partition import Stage
from .._runtime.chain import Chain, Conditional, Destinations, GraphStep, Run, RunTimeShapes, Step, on_host
from ._foreign import Foreign, ForeignModel, ForeignSession, Scope
from ._importer import Importer
from ._partition import WEBNN, Partition, stages, subgraph
from ._tensor import BOOL, Tensor


def key_of(tensor: Tensor) -> Hashable:
    """Where a run keeps the tensor's value. A tensor that no node computes is its own key, and has a `KnownStep`."""
    return tensor if tensor.key is None else tensor.key


def as_onnx(tensor: Tensor, value: Any) -> Any:
    """A host value with ONNX's type: WebNN holds booleans as uint8."""
    return value.view(np.bool_) if tensor.element == BOOL else value


class KnownStep(Step):
    """Provides a tensor that is known from constants and sizes."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self.needs, self.provides = tensor, tensor.needs(), {tensor}

    def run(self, run: Run, wanted: Set[Hashable], destinations: Destinations) -> None:
        run.values[self._tensor] = self._value(self._tensor, run.sizes)

    def _value(self, tensor: Tensor, sizes: dict[str, int]) -> Any:
        if tensor.items is not None:
            return [self._value(item, sizes).copy() for item in tensor.items]
        if tensor.proto is not None:
            return numpy_helper.to_array(tensor.proto)
        if tensor.data is not None and not tensor.symbolic:
            return tensor.data
        dtype = helper.tensor_dtype_to_np_dtype(tensor.element)
        if tensor.data is None:
            return np.zeros(evaluate_shape(tensor.shape, sizes), dtype)
        numbers = [evaluate(size, sizes) for size in tensor.data.flat]
        return np.array(numbers, np.int64).astype(dtype).reshape(tensor.data.shape)


class FallbackStep(Step):
    """Runs foreign nodes on ONNX Runtime."""

    def __init__(self, session: ForeignSession, shapes: RunTimeShapes) -> None:
        self.session, self._shapes = session, shapes
        self._outputs = [tensor.key for tensor in session.outputs.values()]
        self.provides = {*self._outputs, *shapes.learned}
        self.needs = {*map(key_of, session.inputs.values()), *shapes.needs(self._outputs)} - self.provides

    def run(self, run: Run, wanted: Set[Hashable], destinations: Destinations) -> None:
        feeds = (as_onnx(tensor, on_host(run.values[key_of(tensor)])) for tensor in self.session.inputs.values())
        outputs = dict(zip(self._outputs, self.session.run(feeds), strict=True))
        for key, value in outputs.items():
            run.put(key, value)
        self._shapes.bind(run, outputs)


class CompiledModel:
    """A model's `chain`, and its `partitions` as a session lists them."""

    def __init__(self, scope: Scope, importer: Importer, backend: Backend) -> None:
        self._partitions: list[tuple[Partition, GraphStep | None]] = []
        self.steps: list[tuple[Step, bool]] = []  # Those that run on an engine, each with whether it is in a branch.
        self._reservations: list[object] = []
        self.chain = self._chain(scope, importer, backend, in_branch=False)

    @property
    def partitions(self) -> list[Partition]:
        """The devices are those of now, since a tuned graph may move to another engine."""
        return [dataclasses.replace(x, devices=step.executable.devices) if step else x for x, step in self._partitions]

    def interrupt(self) -> None:
        """Make a running or later fallback stop. A lost context interrupts the WebNN partitions itself."""
        for step, _ in self.steps:
            if isinstance(step, FallbackStep):
                step.session.interrupt()

    def _chain(self, scope: Scope, importer: Importer, backend: Backend, in_branch: bool) -> Chain:
        found, steps = stages(scope, importer.b), list[Step]()
        self._reservations.append(backend.host(ThreadPools.reserve, backend.thread_pools, len(found)))
        homes: dict[str, Partition] = {}
        home = None
        for stage in found:
            if stage.target != WEBNN:
                steps += self._foreign_steps(stage, importer, backend, in_branch)
                continue
            part = subgraph(stage, importer.b)
            step = GraphStep("InferenceSession", part, backend)
            steps.append(step)
            self.steps.append((step, in_branch))
            self._partitions.append((partition := Partition("webnn", [], [], []), step))
            homes.update(dict.fromkeys((node.label for node in part.graph.nodes), partition))
            home = home or partition
        # List each mapped node once, in the model's order. A node that was folded away goes with the node before it.
        for name in scope.names:
            if home := homes.get(name, home):
                home.nodes.append(name)
        return Chain([*steps, *_known_steps(scope.results)])

    def _foreign_steps(self, stage: Stage, importer: Importer, backend: Backend, in_branch: bool) -> list[Step]:
        nodes = [entry for entry in stage.entries if isinstance(entry, Foreign)]
        partition = Partition("fallback", [x.name for x in nodes], [x.reason for x in nodes], [CPU])
        self._partitions.append((partition, None))
        outputs = {tensor: node.name for node in nodes for tensor in node.outputs.values()}
        shapes = RunTimeShapes(
            {dimension: (x.key, axis, x.rank) for node in nodes for dimension, (x, axis) in node.dimensions.items()},
            {x.key: (x.shape, name) for x, name in outputs.items() if x.ranked and x in importer.relied_on},
        )
        wanted = shapes.outputs_for({*stage.exports, *shapes.needs(stage.exports)})
        if (node := nodes[0]).branches:
            branches = []
            for scope in node.branches:
                pairs = zip(outputs, scope.results, strict=True)
                used = {outer.key: inner for outer, inner in pairs if outer.key in wanted}
                pruned = dataclasses.replace(scope, results=list(used.values()))
                chain = self._chain(pruned, importer, backend, in_branch=True)
                branches.append((chain, {key: key_of(inner) for key, inner in used.items()}))
            return [*_known_steps([node.condition]), Conditional(node.name, key_of(node.condition), branches, shapes)]
        model = ForeignModel(importer.model, nodes, [tensor for tensor in outputs if tensor.key in wanted])
        step = FallbackStep(ForeignSession(model, backend, backend.thread_pools), shapes)
        self.steps.append((step, in_branch))
        return [*_known_steps(model.inputs.values()), step]


def _known_steps(tensors: Iterable[Tensor]) -> list[Step]:
    return [KnownStep(tensor) for tensor in tensors if tensor.key is None]
