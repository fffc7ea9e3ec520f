"""A chain of partitions: steps that run in order, and pass each other values and the sizes of dimensions by key."""

from __future__ import annotations

import abc
from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .._backends.base import Backend, Buffer
from .._errors import OperationError, ValidationError
from .._graph.data_types import unpack
from .._graph.signature import evaluate_shape
from .._graph.sizes import Dimension, Shape, dimensions
from .._passes.partition import Subgraph
from .executable import Executable
from .executor import Destination, stored
from .pool import BufferPool

Destinations: TypeAlias = Mapping[Hashable, Destination]


@dataclass(slots=True)
class Run:
    """The state of one run. A value is an unpacked array, a buffer, or anything that only opaque steps read."""

    values: dict[Hashable, Any]
    sizes: dict[str, int]
    pool: BufferPool | None = None  # None off the timeline, where only host arrays are used.
    borrowed: list[Buffer] = field(default_factory=list)  # From the pool.
    fresh: dict[int, Any] = field(default_factory=dict)  # By identity, the arrays that nothing outside the run holds.

    def put(self, key: Hashable, value: Any) -> None:
        """Keep a value that a step has just made."""
        self.values[key] = value
        if not isinstance(value, Buffer):
            self.fresh[id(value)] = value


def on_host(value: Any) -> Any:
    """A buffer as an unpacked array, which shares its memory if it can. Any other value stays as it is."""
    return unpack(value.read(), value.shape, value.data_type) if isinstance(value, Buffer) else value


class Step(abc.ABC):
    """`needs` and `provides` hold keys: those of values, and dimensions."""

    needs: Set[Hashable]
    provides: Set[Hashable]

    @abc.abstractmethod
    def run(self, run: Run, wanted: Set[Hashable], destinations: Destinations) -> None:
        """Provide at least the `wanted` keys. A value that has a destination may be computed straight into it."""


class GraphStep(Step):
    """One partition, compiled by its own back end."""

    def __init__(self, what: str, subgraph: Subgraph, backend: Backend) -> None:
        self.executable = Executable(what, subgraph.graph, backend)
        self._backend, self._shape_only = backend, subgraph.shape_only
        self._inputs, self._outputs = list(subgraph.graph.inputs.values()), list(subgraph.graph.outputs.values())
        self._reads = self._inputs[: len(self._inputs) - len(self._shape_only)]
        self.needs, self.provides = {*self._reads, *self._shape_only}, set(self._outputs)

    def run(self, run: Run, wanted: Set[Hashable], destinations: Destinations) -> None:
        given = [run.values[value] for value in self._reads]
        given += [np.empty((run.sizes[dimension.name], 0), np.uint8) for dimension in self._shape_only]
        plan = self.executable.plan("run", tuple([item.shape for item in given]))
        inputs, pool = zip(given, self._inputs, strict=True), run.pool
        # A buffer belongs to the context's back end, so any other back end gets host arrays.
        if (
            pool is None
            or pool.backend is not self._backend
            or (self.provides.isdisjoint(destinations) and not any(isinstance(x, Buffer) for x in given))
        ):
            arrays = [x.read() if isinstance(x, Buffer) else stored(x, value.data_type) for x, value in inputs]
            for value, array in zip(self._outputs, self.executable.compute("run", arrays, plan), strict=True):
                run.put(value, array)
            return
        sources = [
            x if isinstance(x, Buffer) else self._backend.upload(stored(x, value.data_type), x.shape, value.data_type)
            for x, value in inputs
        ]
        for value, shape in zip(self._outputs, plan.output_shapes, strict=True):
            if value in destinations:
                run.values[value] = destinations[value].place(shape)
            else:
                run.borrowed.append(pool.take(shape, value.data_type))
                run.values[value] = run.borrowed[-1]
        self.executable.dispatch(sources, [run.values[value] for value in self._outputs], plan)


@dataclass(frozen=True)
class RunTimeShapes:
    """The data-dependent dimensions of an opaque step's outputs, and the shapes that later partitions assume."""

    learned: Mapping[Dimension, tuple[Hashable, int, int]]  # The output that gives each size, its axis and its rank.
    assumed: Mapping[Hashable, tuple[Shape, str]]  # An output's shape, and the name of the node that makes it.

    def outputs_for(self, wanted: Collection[Hashable]) -> set[Hashable]:
        """The wanted keys, and the outputs that give the size of a wanted dimension."""
        return set(wanted).union(key for dimension, (key, _, _) in self.learned.items() if dimension in wanted)

    def needs(self, outputs: Collection[Hashable]) -> set[Dimension]:
        """The dimensions that must be known to check these outputs' shapes."""
        shapes = [shape for key, (shape, _) in self.assumed.items() if key in outputs]
        return {dimension for shape in shapes for size in shape for dimension in dimensions(size)}

    def bind(self, run: Run, outputs: Mapping[Hashable, Any]) -> None:
        """Read the dimensions' sizes from the step's outputs, and check the assumed shapes."""
        for dimension, (key, axis, rank) in self.learned.items():
            if key in outputs and len(outputs[key].shape) == rank:
                run.sizes[dimension.name] = outputs[key].shape[axis]
        for key, (shape, name) in self.assumed.items():
            if key in outputs:
                actual = outputs[key].shape
                if len(actual) != len(shape) or actual != evaluate_shape(shape, run.sizes):
                    expected = f"shape inference or the model declares {list(shape)}"
                    raise OperationError(f"run: {name!r} gave shape {list(actual)}, but {expected}")


class Chain(Step):
    """Steps in order. A run skips each step that no wanted key depends on, and frees a value after its last reader."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self.provides = set[Hashable]().union(*(step.provides for step in steps))
        self.needs = set[Hashable]().union(*(step.needs for step in steps)) - self.provides

    def run(self, run: Run, wanted: Set[Hashable], destinations: Destinations) -> None:
        schedule = []
        for step in reversed(self._steps):
            if not step.provides.isdisjoint(wanted):
                spent = [key for key in step.needs & self.provides if key not in wanted and key not in run.values]
                schedule.append((step, wanted, spent))
                wanted = wanted | step.needs
        for step, wanted_later, spent in reversed(schedule):
            step.run(run, wanted_later, destinations)
            for key in spent:
                run.fresh.pop(id(run.values.pop(key, None)), None)


class Conditional(Step):
    """Reads a condition on the host, and runs one of two chains: the first if the condition is true."""

    def __init__(
        self,
        name: str,
        condition: Hashable,
        branches: Sequence[tuple[Chain, Mapping[Hashable, Hashable]]],
        shapes: RunTimeShapes,
    ) -> None:
        """Each branch comes with a mapping from the step's outputs to the keys of the branch's own results."""
        self._name, self._condition, self._branches, self._shapes = name, condition, branches, shapes
        self.provides = {*branches[0][1], *shapes.learned}
        captured = [chain.needs | (set(results.values()) - chain.provides) for chain, results in branches]
        self.needs = {condition}.union(*captured, shapes.needs(self.provides)) - self.provides

    def run(self, run: Run, wanted: Set[Hashable], destinations: Destinations) -> None:
        condition = on_host(run.values[self._condition])
        if condition.size != 1:
            raise ValidationError(f"run: the condition of {self._name!r} has shape {list(condition.shape)}")
        chain, results = self._branches[0 if condition.item() else 1]
        wanted = self._shapes.outputs_for(wanted)
        pairs = [(outer, inner) for outer, inner in results.items() if outer in wanted]
        inner_destinations = {inner: destinations[outer] for outer, inner in pairs if outer in destinations}
        chain.run(run, {inner for _, inner in pairs}, inner_destinations)
        outputs = {outer: run.values[inner] for outer, inner in pairs}
        run.values.update(outputs)
        self._shapes.bind(run, outputs)
