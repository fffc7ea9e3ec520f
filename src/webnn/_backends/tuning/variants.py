"""The ways to compile one graph at one set of sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._formats.spilling import spill
from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._passes.specialization import specialize
from ..._passes.winograd import suits_winograd, winograd
from ..base import Backend, Buffer, HostBuffer, Plan, Program

_FIXED_SIZES = "fixed sizes"
# The fewest channels of a layer that each option rewrites. Narrower layers gain less, and only in some graphs.
_WINOGRAD = {f"Winograd from {channels} channels": channels for channels in (256, 128)}


@dataclass(frozen=True)
class Variant:
    """An engine, by the name of its device, and how it departs from that engine's usual way."""

    engine: str
    options: tuple[str, ...] = ()

    def plus(self, option: str) -> Variant:
        return Variant(self.engine, (*self.options, option))

    def __str__(self) -> str:
        return ", ".join((self.engine, *self.options))


class Variants:
    """The variants of a graph at these sizes. The first of the `engines` is the context's own."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int], engines: Sequence[Backend]) -> None:
        self._graph, self._engines = graph, {engine.device.name: engine for engine in engines}
        self._sizes = {name: size for name, size in sizes.items() if size}  # A fixed size cannot be 0.
        self.default = Variant(engines[0].device.name)

    def starting_points(self) -> list[Variant]:
        """One variant for each engine. A winner serves only the sizes that it was timed at, so all have them fixed."""
        return [Variant(engine, (_FIXED_SIZES,) if self._sizes else ()) for engine in self._engines]

    def options(self, name: str) -> list[str]:
        """The options of an engine that would change this graph."""
        engine, options, most = self._engines[name], list[str](), 0
        for option, channels in _WINOGRAD.items() if engine.device.kind == "cpu" else ():
            if (count := sum(suits_winograd(x, self._fixed.constants, channels) for x in self._fixed.nodes)) > most:
                options.append(option)
                most = count
        return [*options, *engine.variations(self._fixed)]

    def compile(self, variant: Variant) -> Program:
        engine, graph = self._engines[variant.engine], self._fixed if _FIXED_SIZES in variant.options else self._graph
        originals = {new.output: old.output for new, old in zip(graph.nodes, self._graph.nodes, strict=True)}
        for option in variant.options:
            if option != _FIXED_SIZES and option not in _WINOGRAD:
                engine = engine.variations(graph)[option]
        if channels := [_WINOGRAD[option] for option in variant.options if option in _WINOGRAD]:
            rewritten = winograd(graph, min(channels))
            spill(constants := dict(rewritten.constants))
            fast = engine.compile(Graph(rewritten.inputs, constants, rewritten.nodes, rewritten.outputs))
            program: Program = _Checked(fast, functools.partial(engine.compile, graph))
        else:
            program = engine.compile(graph)
        program.engine = engine.device
        program.on_cpu = frozenset(value and originals.get(value) for value in program.on_cpu)
        return program

    @functools.cached_property
    def _fixed(self) -> Graph:
        return specialize(self._graph, self._sizes)


class _Checked(Program):
    """Runs a graph that `winograd` has rewritten, and then the direct one if the checksum is not finite."""

    def __init__(self, fast: Program, compile_direct: Callable[[], Program]) -> None:
        self._fast, self._direct = fast, functools.cache(compile_direct)
        self.on_device, self.on_cpu = fast.on_device, fast.on_cpu
        self._checksum = HostBuffer.zeros((), "float32")

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        *results, checksum = self._fast.compute(inputs, Plan(plan.sizes, [*plan.output_shapes, ()]))
        return results if np.isfinite(checksum) else self._direct().compute(inputs, plan)

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        self._fast.dispatch(inputs, [*outputs, self._checksum], Plan(plan.sizes, [*plan.output_shapes, ()]))
        if not np.isfinite(self._checksum.read()):
            self._direct().dispatch(inputs, outputs, plan)
