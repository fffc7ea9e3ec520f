"""One program made of the partitions of a graph, each compiled by its own engine. They pass each other host arrays.

To the runtime this is one program, which it can cache, isolate and tune like any other. That is why it is not one of
the runtime's chains. It also needs none of what those do for each run: every size follows from the graph's inputs,
and every step always runs.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._formats.decoding import decode_outline
from .._formats.encoding import encode_outline
from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._graph.signature import evaluate_shape, outline
from .._passes.partition import Subgraph
from .base import Buffer, HostBuffer, Plan, Program

_KEPT_PLANS = 64
_SCHEDULE, _CONSTANTS = "layout.json", "constants.npz"


@dataclass(frozen=True)
class Step:
    """A partition, and the slots that it reads and writes. Its inputs after those that it `reads` are shape-only."""

    target: int
    outline: Graph
    reads: Sequence[int]
    writes: Sequence[int]


class _PlannedStep(NamedTuple):
    """A step at one set of sizes."""

    step: Step
    program: Program
    plan: Plan
    shape_only: list[Array]
    spent: list[int]  # The slots that it is the last to read.


@dataclass(frozen=True)
class Schedule:
    """A run keeps its values in numbered slots: the graph's inputs, any constant outputs, then the steps' results."""

    input_count: int
    constants: Sequence[Array]
    steps: Sequence[Step]
    outputs: Sequence[int]

    @classmethod
    def of(cls, graph: Graph, parts: Sequence[Subgraph]) -> Schedule:
        constants = [value for value in dict.fromkeys(graph.outputs.values()) if value in graph.constants]
        made = [value for part in parts for value in part.graph.outputs.values()]
        slots = {value: slot for slot, value in enumerate([*graph.inputs.values(), *constants, *made])}
        steps = [
            Step(
                part.target,
                outline(part.graph),
                [slots[value] for value in list(part.graph.inputs.values())[: -len(part.shape_only) or None]],
                [slots[value] for value in part.graph.outputs.values()],
            )
            for part in parts
        ]
        arrays = [graph.constants[value] for value in constants]
        return cls(len(graph.inputs), arrays, steps, [slots[value] for value in graph.outputs.values()])

    @property
    def is_trivial(self) -> bool:
        """Whether it is one step, with the graph's own inputs and outputs in their order."""
        if len(self.steps) != 1 or len(self.steps[0].outline.inputs) != self.input_count:
            return False
        return self.steps[0].reads == list(range(self.input_count)) and self.steps[0].writes == self.outputs

    def write(self, folder: Path) -> None:
        steps = [[x.target, encode_outline(x.outline), x.reads, x.writes] for x in self.steps]
        (folder / _SCHEDULE).write_text(json.dumps([self.input_count, steps, self.outputs]), encoding="ascii")
        np.savez(folder / _CONSTANTS, *self.constants)

    @classmethod
    def read(cls, folder: Path) -> Schedule:
        input_count, stored, outputs = json.loads((folder / _SCHEDULE).read_bytes())
        steps = [Step(target, decode_outline(text), reads, writes) for target, text, reads, writes in stored]
        with np.load(folder / _CONSTANTS) as constants:
            return cls(input_count, list(constants.values()), steps, outputs)


class PartitionedProgram(Program):
    def __init__(self, schedule: Schedule, programs: Sequence[Program]) -> None:
        self.schedule, self.programs = schedule, programs
        self._plans: dict[tuple[int, ...], list[_PlannedStep]] = {}
        given = schedule.input_count + len(schedule.constants)
        self._empty_slots: list[Any] = [None] * sum(len(step.writes) for step in schedule.steps)
        # An output that is an input, a constant or an earlier output must be a copy.
        self._copied = [slot < given or slot in schedule.outputs[:at] for at, slot in enumerate(schedule.outputs)]
        last = {slot: step for step in schedule.steps for slot in step.reads if slot not in schedule.outputs}
        self._spent = [[slot for slot in step.reads if last.get(slot) is step] for step in schedule.steps]

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        values = [*inputs, *self.schedule.constants, *self._empty_slots]
        for step, program, own, shape_only, spent in self._planned_steps(plan):
            results = program.compute([*[values[slot] for slot in step.reads], *shape_only], own)
            for slot, array in zip(step.writes, results, strict=True):
                values[slot] = array
            for slot in spent:
                values[slot] = None
        return [
            values[x].copy() if copied else values[x]
            for x, copied in zip(self.schedule.outputs, self._copied, strict=True)
        ]

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        values: list[Any] = [*inputs, *self.schedule.constants, *self._empty_slots]
        targets = list(zip(self.schedule.outputs, outputs, self._copied, strict=True))
        for slot, buffer, copied in targets:
            if not copied:
                values[slot] = buffer
        for step, program, own, shape_only, spent in self._planned_steps(plan):
            for slot, shape, value in zip(step.writes, own.output_shapes, step.outline.outputs.values(), strict=True):
                if values[slot] is None:
                    values[slot] = HostBuffer.zeros(shape, value.data_type)
            sources = [values[slot] for slot in step.reads] + [HostBuffer(x, x.shape, "uint8") for x in shape_only]
            program.dispatch(sources, [values[slot] for slot in step.writes], own)
            for slot in spent:
                values[slot] = None
        for slot, buffer, copied in targets:
            if copied:
                buffer.write(values[slot].read() if isinstance(values[slot], Buffer) else values[slot])

    def _planned_steps(self, plan: Plan) -> list[_PlannedStep]:
        key = tuple(plan.sizes.values())
        if (planned := self._plans.get(key)) is None:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans = {}
            steps = zip(self.schedule.steps, self.programs, self._spent, strict=True)
            planned = self._plans[key] = [_planned(step, program, spent, plan.sizes) for step, program, spent in steps]
        return planned


def _planned(step: Step, program: Program, spent: list[int], sizes: dict[str, int]) -> _PlannedStep:
    plan = Plan(sizes, [evaluate_shape(value.shape, sizes) for value in step.outline.outputs.values()])
    shape_only = list(step.outline.inputs.values())[len(step.reads) :]
    arrays = [np.empty(evaluate_shape(value.shape, sizes), np.uint8) for value in shape_only]
    return _PlannedStep(step, program, plan, arrays, spent)
