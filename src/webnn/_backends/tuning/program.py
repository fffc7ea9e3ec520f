"""A program that decides, for each set of sizes, which variant of its graph runs."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from ..._forking import new_lock
from ..._graph.data_types import Array, numpy_type, pack
from ..._graph.nodes import Graph, Value
from ..._graph.signature import evaluate_shape
from ..._passes.specialization import dynamic_dimensions
from ..base import Buffer, EngineError, Plan, Program, cause, stoppable_run
from .agreement import tolerance
from .search import Report, Search
from .variants import Variants
from .winners import Winners

if TYPE_CHECKING:
    from .backend import TunedBackend

T = TypeVar("T")
Sizes: TypeAlias = tuple[int, ...]

_SHORTEST_RUN = 200e-6  # In seconds. A quicker graph is mostly the cost of the call, and is not worth measuring.
_MOST_VARIANTS = 4  # Beside the default, for one graph. Each has its own repacked weights.
_TRACKED_SIZES = 1024
_MOST_SHORT_SIZES = 8  # After this many sizes that were too short to measure, the next is unlikely to be longer.
_log = logging.getLogger("webnn")


class TunedProgram(Program):
    """A graph of fixed sizes is measured as it is built, and any other at its first run.

    A run that is too short to measure does not count. Further sizes run the default until they have taken as long
    in all as measuring them may.
    """

    def __init__(self, graph: Graph, backend: TunedBackend) -> None:
        self._graph, self._backend, self._tuning = graph, backend, backend.tuning
        self._winners = Winners(self._tuning.folder, backend.machine, graph)
        self._chosen: dict[Sizes, Program] = {}
        self._spent: dict[Sizes, float] = {}  # On the default, at sizes that are not measured yet.
        self._lock = new_lock()
        self.report: Report | None = None  # Of the latest search.
        self._has_winner = False
        self._dimensions = list(dynamic_dimensions(graph))
        is_fixed = not self._dimensions
        if is_fixed and (remembered := self._remembered({})):
            self._chosen[()] = remembered
        elif is_fixed and not self._tuning.exhaustive:
            self._measure_on_random_inputs()
        self._running = self._chosen.get(()) or self._default
        self.kv_caches = self._running.kv_caches
        if self._chosen:
            vars(self).pop("_default", None)  # No other sizes can come, so only the winner is kept.

    def running(self) -> Program:
        return self._running

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        if (program := self._chosen.get(self._key(plan))) is None:
            return self._undecided(plan, lambda: inputs, lambda x: x.compute(inputs, plan))
        self._running = program
        return program.compute(inputs, plan)

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        if (program := self._chosen.get(self._key(plan))) is None:
            return self._undecided(
                plan, lambda: [x.read() for x in inputs], lambda x: x.dispatch(inputs, outputs, plan)
            )
        self._running = program
        return program.dispatch(inputs, outputs, plan)

    def _key(self, plan: Plan) -> Sizes:
        return tuple([plan.sizes[name] for name in self._dimensions])

    @functools.cached_property
    def _default(self) -> Program:
        variants = self._variants({})
        return variants.compile(variants.default)

    def _undecided(self, plan: Plan, arrays: Callable[[], Sequence[Array]], run: Callable[[Program], T]) -> T:
        key, program = self._key(plan), self._default
        # Only the default grows a KV cache in place. While one thread measures, the others go on with the default.
        if (self._tuning.exhaustive or not self.kv_caches) and self._lock.acquire(blocking=False):
            try:
                program = self._decide(key, plan, arrays) or program
            finally:
                self._lock.release()
        self._running, start = program, perf_counter()
        result = run(program)
        if len(self._spent) >= _TRACKED_SIZES:
            self._spent = {}
        self._spent[key] = self._spent.get(key, 0.0) + perf_counter() - start
        return result

    def _decide(self, key: Sizes, plan: Plan, arrays: Callable[[], Sequence[Array]]) -> Program | None:
        if key in self._chosen or sum(x is not self._default for x in self._chosen.values()) >= _MOST_VARIANTS:
            return self._chosen.get(key)
        sizes = dict(zip(self._dimensions, key, strict=True))
        program = None if key in self._spent else self._remembered(sizes)
        is_first = not self._has_winner and len(self._chosen) < _MOST_SHORT_SIZES
        if program is None and (is_first or self._spent.get(key, 0.0) > self._tuning.seconds):
            program = self._finish(self._start(arrays(), plan, sizes), sizes)
        if program is not None:
            self._chosen[key] = program
        return program

    def _remembered(self, sizes: Mapping[str, int]) -> Program | None:
        try:
            if (variant := self._winners.get(sizes)) is None:
                return None
            variants = self._variants(sizes)
            program = self._default if variant == variants.default else variants.compile(variant)
        except Exception as error:
            _log.warning("measuring a graph again, since the variant in the cache cannot be used: %s", cause(error))
            return None
        self._has_winner = True
        return program

    def _measure_on_random_inputs(self) -> None:
        """Random inputs that give an error or a NaN prove no agreement. The graph is then measured at its first run."""
        generator, graph = np.random.default_rng(0), self._graph
        plan = Plan({}, [evaluate_shape(value.shape, {}) for value in graph.outputs.values()])
        if self._default.kv_caches:  # This compiles the default, outside the `try`: that error is the caller's.
            return
        try:
            search = self._start([_random_input(generator, value) for value in graph.inputs.values()], plan, {})
        except (EngineError, MemoryError):
            return
        if all(np.isfinite(x).all() for x in search.expected):
            self._chosen[()] = self._finish(search, {})

    def _start(self, inputs: Sequence[Array], plan: Plan, sizes: Mapping[str, int]) -> Search:
        allowed = tolerance(self._graph, self._backend.settings)
        budget = math.inf if self._tuning.exhaustive else self._tuning.seconds
        return Search(self._variants(sizes), self._default, lambda x: x.compute(inputs, plan), allowed, budget)

    def _finish(self, search: Search, sizes: Mapping[str, int]) -> Program:
        if search.seconds >= _SHORTEST_RUN or self._tuning.exhaustive:
            self.report, self._has_winner = search.run(), True
            for row in self.report.measurements:
                _log.info("%s: %s", row.variant, row.refusal or f"{row.ratio:.2f} of the time, error {row.error:.1e}")
            is_stopped = self._backend.interrupted or ((run := stoppable_run.get(None)) is not None and run.terminate)
            if not is_stopped:  # Otherwise variants failed through no fault of their own.
                self._winners.put(sizes, self.report.winner.variant)
        return search.program

    def _variants(self, sizes: Mapping[str, int]) -> Variants:
        return Variants(self._graph, sizes, self._backend.engines)


def _random_input(generator: np.random.Generator, value: Value) -> Array:
    """Floats from 0 to 1, bytes over their range, and other integers 0 or 1, which suit both masks and indices."""
    shape, dtype = evaluate_shape(value.shape, {}), numpy_type(value.data_type)
    if dtype.kind == "f":
        return np.asarray(generator.random(shape, np.float32), dtype)
    is_image = value.data_type in ("uint8", "int8") and len(shape) > 2
    return pack(np.asarray(generator.integers(128 if is_image else 2, size=shape)).astype(dtype), value.data_type)
