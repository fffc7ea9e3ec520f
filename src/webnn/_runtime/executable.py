"""A compiled graph as the runtime holds it: checking the arguments of a run, and running it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._backends.base import Backend, Buffer, Plan, Program, cause
from .._backends.devices import CPU, Device
from .._errors import OperationError, ValidationError, brief, listed, suggestion
from .._graph.data_types import FOUR_BIT, Array, numpy_type, unpack
from .._graph.nodes import Graph
from .._graph.signature import Signature, evaluate_shape
from .._graph.sizes import Shape
from . import host_data

_KEPT_PLANS = 1024


class Executable:
    """A compiled graph. Queued work holds this rather than the `MLGraph`, so `destroy()` leaves that work whole."""

    def __init__(
        self,
        what: str,
        graph: Graph,
        backend: Backend,
        *,
        program: Program | None = None,
        source: Callable[[], Graph] | None = None,
    ) -> None:
        """With a ready `program`, `graph` may be only an outline, and `source` then loads the whole graph."""
        try:
            self.program = program or backend.compile(graph)
        except Exception as error:
            raise OperationError(f"{what}: the graph failed to compile: {cause(error)}") from error
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._source = source or (lambda: graph)
        self._device = backend.device
        self._signature = Signature(graph)
        self._plans: dict[tuple[tuple[int, ...], ...], Plan] = {}
        self._shapes: dict[Shape, int] = {}  # The distinct shapes of the outputs, numbered. KV caches share one.
        self._shape_of = [self._shapes.setdefault(x.shape, len(self._shapes)) for x in graph.outputs.values()]
        self.positions = {name: position for position, name in enumerate(graph.outputs)}
        # How messages refer to each input and output. A small dispatch has no time to format these.
        self.roles = {
            kind: [(name, f"{kind} {name!r}", value.data_type) for name, value in side.items()]
            for kind, side in (("input", graph.inputs), ("output", graph.outputs))
        }
        self.output_types = [value.data_type for value in graph.outputs.values()]
        self._unpacks = not set(FOUR_BIT).isdisjoint(self.output_types)
        # Whether the arrays that `compute` returns can become the memory of tensors.
        self.adoptable = backend.adopts_arrays and not self._unpacks and not self.program.kv_caches
        # An array of this dtype and rank is in stored form already.
        self._ready = [
            (name, value, None if value.data_type in FOUR_BIT else numpy_type(value.data_type), len(value.shape))
            for name, value in graph.inputs.items()
        ]

    @property
    def graph(self) -> Graph:
        return self._source()

    @property
    def devices(self) -> list[Device]:
        program = self.program.running()
        own = [program.engine or self._device] if program.on_device else []
        return [*own, CPU] if program.on_cpu else own

    def plan(self, what: str, shapes: tuple[tuple[int, ...], ...]) -> Plan:
        """Check the inputs' shapes and work out the outputs'. The result is cached for each set of shapes."""
        plan = self._plans.get(shapes)
        if plan is None:
            try:
                sizes = self._signature.bind(shapes)
                distinct = [evaluate_shape(shape, sizes) for shape in self._shapes]
                plan = Plan(sizes, [distinct[at] for at in self._shape_of])
            except ValidationError as error:
                raise ValidationError(f"{what}: {error}") from None
            if len(self._plans) >= _KEPT_PLANS:
                self._plans = {}
            self._plans[shapes] = plan
        return plan

    def read_inputs(self, inputs: Mapping[str, object], *, copy: bool) -> tuple[list[Array], Plan]:
        """Check the arguments of `MLContext.compute`, and convert them to stored form."""
        check_names("compute", "input", inputs, self.inputs)
        items: list[Any] = []
        shapes, converting = [], False
        for name, value, dtype, rank in self._ready:
            item = inputs[name]
            if copy or type(item) is not np.ndarray or item.dtype is not dtype or item.ndim != rank:
                item = host_data.read(f"compute: input {name!r}", item, value.shape, value.data_type)
                converting = True
            items.append(item)
            shapes.append(item.shape)
        plan = self.plan("compute", tuple(shapes))
        if converting:
            items = [item if type(item) is np.ndarray else item.stored(copy=copy) for item in items]
        return items, plan

    # `compute` and `dispatch` are the only ways into the engine.

    def compute(self, what: str, arrays: Sequence[Array], plan: Plan) -> list[Array]:
        """Run from host arrays in stored form to new, unpacked arrays. Any number of threads may do so at once."""
        try:
            results = self.program.compute(arrays, plan)
            if self._unpacks:
                return list(map(unpack, results, plan.output_shapes, self.output_types))
            return results
        except Exception as error:
            raise OperationError(f"{what}: {cause(error)}") from error

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        """Run from buffers into buffers, on the timeline."""
        start = time.perf_counter()
        self.program.dispatch(inputs, outputs, plan)
        plan.seconds = min(plan.seconds, time.perf_counter() - start)


def check_names(what: str, kind: str, given: object, declared: Mapping[str, object]) -> None:
    if type(given) is not dict and not isinstance(given, Mapping):
        raise ValidationError(f"{what}: {kind}s must map names to values, not be {brief(given)}")
    if given.keys() == declared.keys():
        return
    missing = [name for name in declared if name not in given]
    unknown = {name: repr(name) if isinstance(name, str) else brief(name) for name in given if name not in declared}
    problems = [f"there is no {kind} {shown}{suggestion(name, missing)}" for name, shown in unknown.items()]
    problems += [f"{kind} {name!r} is missing" for name in missing]
    raise ValidationError(f"{what}: {'; '.join(problems)}. The graph's {kind}s are: {listed(declared)}")
