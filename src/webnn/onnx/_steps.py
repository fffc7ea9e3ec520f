"""Running the partitions of a model, one after the other."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from onnx import helper, numpy_helper

from .._backends.base import Backend, Buffer, cause
from .._backends.devices import CPU
from .._backends.thread_pools import ThreadPools
from .._errors import OperationError, ValidationError
from .._graph.data_types import Array, pack, unpack
from .._graph.nodes import Node
from .._graph.signature import evaluate_shape
from .._graph.sizes import dimensions, evaluate
from .._runtime.pool import BufferPool
from ._foreign import Foreign, ForeignModel, ForeignSession, Scope
from ._importer import Importer
from ._narrowing import Narrowing
from ._partition import Partition, Stage, graph_of, stages
from ._tensor import BOOL, Tensor

# The values and dimensions that are used after a step, which may leave out the others. None stands for all.
Needed: TypeAlias = set[Hashable] | None


class Target(Protocol):
    """Where the caller wants a value: it gives the buffer for a shape."""

    def __call__(self, shape: tuple[int, ...]) -> Buffer: ...


class Run:
    """The state of one run. A value is an array or a buffer, or whatever the engine makes of a sequence."""

    def __init__(self, values: dict[Hashable, Any], sizes: dict[str, int], pool: BufferPool | None) -> None:
        self.values = values
        self.sizes = sizes
        self.pool = pool  # None off the timeline, where no buffers are used.
        self.borrowed: list[Buffer] = []
        self.fresh: dict[int, Any] = {}  # By identity, the values that this run made and nobody holds yet.

    def get(self, tensor: Tensor) -> Any:
        if tensor.key is not None:
            return self.values[tensor.key]
        if tensor.proto is not None:
            return numpy_helper.to_array(tensor.proto)
        if tensor.data is not None and not tensor.symbolic:
            return tensor.data
        dtype = helper.tensor_dtype_to_np_dtype(tensor.element)
        if tensor.data is None:
            return np.zeros(evaluate_shape(tensor.shape, self.sizes), dtype)
        numbers = [evaluate(size, self.sizes) for size in tensor.data.flat]
        return np.array(numbers, np.int64).astype(dtype).reshape(tensor.data.shape)

    def put(self, key: Hashable, value: Any) -> None:
        self.values[key] = value
        if not isinstance(value, Buffer):
            self.fresh[id(value)] = value

    def drop(self, key: Hashable) -> None:
        self.fresh.pop(id(self.values.pop(key, None)), None)


def on_host(tensor: Tensor, value: Any) -> Any:
    """A value as ONNX has it, sharing memory where it can. Every read of a buffer comes through here."""
    if isinstance(value, Buffer):
        value = unpack(value.read(), value.shape, value.data_type)
    return value.view(np.bool_) if tensor.element == BOOL else value


def stored(value: Array, data_type: Any) -> Array:
    return pack(value.view(np.uint8) if value.dtype == np.bool_ else value, data_type)


def needs_of(results: Iterable[Tensor]) -> Needed:
    return {key for tensor in results for key in tensor.needs()}


class Step(abc.ABC):
    reads: Sequence[Hashable]

    @abc.abstractmethod
    def run(self, run: Run, targets: Mapping[Hashable, Target], needed: Needed) -> None: ...

    @abc.abstractmethod
    def partitions(self) -> Iterator[Partition]: ...

    def interrupt(self) -> None:  # noqa: B027  (The context interrupts WebNN steps itself.)
        """Make a running or later call stop."""


class WebNNStep(Step):
    def __init__(self, stage: Stage, importer: Importer, backend: Backend, part: bool) -> None:
        graph, self._untold = graph_of(stage, importer.b)
        self.graph = graph
        self._compiled = Narrowing(graph, backend, part)
        self._backend = backend
        self._inputs = list(graph.inputs.values())
        self.reads = self._inputs[: len(self._inputs) - len(self._untold)]
        self.names = list(dict.fromkeys(node.label for node in graph.nodes))

    def run(self, run: Run, targets: Mapping[Hashable, Target], needed: Needed) -> None:
        executable = self._compiled.executable(needed)
        made = list(executable.outputs.values())
        given = [run.values[value] for value in self.reads]
        given += [np.empty((run.sizes[dimension.name], 0), np.uint8) for dimension in self._untold]
        plan = executable.plan("run", tuple([item.shape for item in given]))
        pairs = zip(given, self._inputs, strict=True)
        outputs = list(zip(made, plan.output_shapes, strict=True))
        try:
            if run.pool is None or not (any(isinstance(x, Buffer) for x in given) or targets.keys() & made):
                arrays = executable.program.compute([stored(x, value.data_type) for x, value in pairs], plan)
                results: Sequence[Any] = [unpack(x, n, v.data_type) for x, (v, n) in zip(arrays, outputs, strict=True)]
            else:
                sources = [
                    x
                    if isinstance(x, Buffer)
                    else self._backend.upload(stored(x, value.data_type), x.shape, value.data_type)
                    for x, value in pairs
                ]
                results = [targets[v](n) if v in targets else run.pool.take(n, v.data_type) for v, n in outputs]
                run.borrowed += [x for x, value in zip(results, made, strict=True) if value not in targets]
                executable.program.dispatch(sources, results, plan)
        except ValidationError:
            raise
        except Exception as error:
            raise OperationError(f"run: {cause(error)}") from error
        for value, result in zip(made, results, strict=True):
            run.put(value, result)

    def partitions(self) -> Iterator[Partition]:
        yield Partition("webnn", self.names, [], list(self._compiled.latest.devices))


class _ForeignStep(Step):
    def __init__(self, nodes: Sequence[Foreign], importer: Importer) -> None:
        self._partition = Partition("fallback", [node.name for node in nodes], [node.reason for node in nodes], [CPU])
        self._dimensions = {name: place for node in nodes for name, place in node.dimensions.items()}
        self._checked = {
            x: node.name for node in nodes for x in node.outputs.values() if x.ranked and x in importer.relied_on
        }

    def _take(self, run: Run, values: Mapping[Tensor, Any]) -> None:
        """Learn the sizes that the outputs tell, and check those that the WebNN partitions were built for."""
        for dimension, (tensor, axis) in self._dimensions.items():
            if tensor in values and len(values[tensor].shape) == tensor.rank:
                run.sizes[dimension.name] = values[tensor].shape[axis]
        for tensor, name in self._checked.items():
            if tensor in values:
                actual = values[tensor].shape
                if len(actual) != tensor.rank or actual != evaluate_shape(tensor.shape, run.sizes):
                    expected = f"shape inference or the model declares {list(tensor.shape)}"
                    raise OperationError(f"run: {name!r} gave shape {list(actual)}, but {expected}")

    def partitions(self) -> Iterator[Partition]:
        yield self._partition


class FallbackStep(_ForeignStep):
    def __init__(self, stage: Stage, importer: Importer, backend: Backend) -> None:
        nodes = [entry for entry in stage.entries if isinstance(entry, Foreign)]
        super().__init__(nodes, importer)
        wanted = set(stage.exports)
        for tensor in self._checked:  # To check a shape takes the sizes that other outputs tell.
            wanted.update(*map(dimensions, tensor.shape if tensor.key in wanted else ()))
        telling = {tensor for dimension, (tensor, _) in self._dimensions.items() if dimension in wanted}
        results = [x for node in nodes for x in node.outputs.values() if x.key in wanted or x in telling]
        model = ForeignModel(importer.model, nodes, results)
        self._session = ForeignSession(model, backend, backend.thread_pools)
        self.reads = [tensor.key for tensor in self._session.inputs.values()]

    def run(self, run: Run, targets: Mapping[Hashable, Target], needed: Needed) -> None:
        results = self._session.run(on_host(tensor, run.get(tensor)) for tensor in self._session.inputs.values())
        values = dict(zip(self._session.outputs.values(), results, strict=True))
        for tensor, value in values.items():
            run.put(tensor.key, value)
        self._take(run, values)

    def interrupt(self) -> None:
        self._session.interrupt()


class IfStep(_ForeignStep):
    """Reads the condition on the host, and runs the partitions of one branch."""

    def __init__(self, node: Foreign, importer: Importer, backend: Backend) -> None:
        super().__init__([node], importer)
        self._condition, self._outputs = node.condition, list(node.outputs.values())
        self._branches = [Program(scope, importer, backend, is_branch=True) for scope in node.branches or ()]
        self.reads = [self._condition.key, *(key for branch in self._branches for key in branch.reads)]

    def run(self, run: Run, targets: Mapping[Hashable, Target], needed: Needed) -> None:
        condition = on_host(self._condition, run.get(self._condition))
        if condition.size != 1:
            raise ValidationError(
                f"run: the condition of {self._partition.nodes[0]!r} has shape {list(condition.shape)}"
            )
        branch = self._branches[0 if condition.item() else 1]
        pairs = list(zip(self._outputs, branch.results, strict=True))
        if needed is not None:
            telling = {tensor for dimension, (tensor, _) in self._dimensions.items() if dimension in needed}
            pairs = [(outer, inner) for outer, inner in pairs if outer.key in needed or outer in telling]
        inner_targets = {inner.key: targets[outer.key] for outer, inner in pairs if outer.key in targets}
        branch.run(run, inner_targets, needs_of(inner for _, inner in pairs))
        values = {outer: run.get(inner) for outer, inner in pairs}
        run.values.update({tensor.key: value for tensor, value in values.items()})
        self._take(run, values)

    def partitions(self) -> Iterator[Partition]:
        yield self._partition
        for branch in self._branches:
            yield from branch.partitions()

    def interrupt(self) -> None:
        for branch in self._branches:
            branch.interrupt()


class Program(Step):
    """A whole graph: its steps in order."""

    def __init__(self, scope: Scope, importer: Importer, backend: Backend, *, is_branch: bool = False) -> None:
        self.results = scope.results
        found = stages(scope, importer.b)
        part = is_branch or len(found) > 1
        self._reservation = backend.host(ThreadPools.reserve, backend.thread_pools, len(found))
        self._steps: list[Step] = []
        for stage in found:
            if isinstance(first := stage.entries[0], Node):
                self._steps.append(WebNNStep(stage, importer, backend, part))
            elif first.branches:
                self._steps.append(IfStep(first, importer, backend))
            else:
                self._steps.append(FallbackStep(stage, importer, backend))
        self._name_partitions(scope.names)
        self.reads = [*(key for step in self._steps for key in step.reads), *(tensor.key for tensor in self.results)]
        # After each step, the values made here that nothing reads any more.
        own = {key for stage in found for key in stage.exports} - {tensor.key for tensor in self.results}
        last = {key: index for index, step in enumerate(self._steps) for key in step.reads if key in own}
        self._spent: list[list[Hashable]] = [[] for _ in self._steps]
        for key, index in last.items():
            self._spent[index].append(key)

    def _name_partitions(self, names: Sequence[str]) -> None:
        """List each mapped node once, in the model's order. One that was folded away goes with the node before it."""
        steps = [step for step in self._steps if isinstance(step, WebNNStep)]
        homes = {name: step for step in steps for name in step.names}
        for step in steps:
            step.names = []
        home = steps[0] if steps else None
        for name in names:
            if home := homes.get(name, home):
                home.names.append(name)

    def run(self, run: Run, targets: Mapping[Hashable, Target], needed: Needed) -> None:
        for step, spent in zip(self._steps, self._spent, strict=True):
            step.run(run, targets, needed if step is self._steps[-1] else None)
            for key in spent:
                run.drop(key)

    def partitions(self) -> Iterator[Partition]:
        for step in self._steps:
            yield from step.partitions()

    def interrupt(self) -> None:
        for step in self._steps:
            step.interrupt()
