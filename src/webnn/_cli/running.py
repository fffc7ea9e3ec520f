"""A compiled model of either kind, behind one way to run it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import webnn

from .._backends.base import Program
from .._runtime.graph import executable_of
from ..onnx import _steps
from ..onnx._foreign import ForeignSession
from .feeds import Feeds
from .models import Model
from .output import UserError
from .ports import ports
from .sizing import Partitions


class Runner:
    def __init__(self, model: Model, context: webnn.MLContext) -> None:
        self._context = context
        self._compiled = compiled = model.graph(context) if model.is_saved_graph else model.session(context)
        if isinstance(compiled, webnn.MLGraph):
            graph = executable_of("run", compiled).graph
            self.inputs = ports(graph.inputs)
            self.partitions = Partitions([graph])
            self.outputs = list(compiled.outputs)
            devices, fallback = compiled.devices, []
        else:
            self.inputs = ports(compiled._inputs)
            self.partitions = Partitions()
            for step, in_branch in _leaves(compiled._program):
                if isinstance(step, _steps.WebNNStep):
                    self.partitions.add(step.graph, in_branch)
            self.outputs = [output.name for output in compiled.get_outputs()]
            partitions = compiled.partitions
            devices = [device for part in partitions if part.kind == "webnn" for device in part.devices]
            fallback = [name for part in partitions if part.kind == "fallback" for name in part.nodes]
        self.devices = list(dict.fromkeys(device.name for device in devices))
        self.fallback_nodes = fallback

    def run(self, feeds: Feeds) -> list[Any]:
        try:
            if isinstance(self._compiled, webnn.MLGraph):
                return list(self._context.compute(self._compiled, feeds.arrays).values())
            return self._compiled.run(None, feeds.arrays)
        except webnn.Error as error:
            if feeds.files:
                raise
            raise UserError(f"{error}\nThe inputs were {feeds}. Choose others with --dim or --input.") from error

    def parts(self) -> list[Program | ForeignSession]:
        """All that was compiled for it."""
        if isinstance(self._compiled, webnn.MLGraph):
            return [executable_of("run", self._compiled).program]
        steps = (step for step, _ in _leaves(self._compiled._program))
        parts = (x._compiled.latest.program if isinstance(x, _steps.WebNNStep) else x._session for x in steps)
        return list(dict.fromkeys(parts))  # Equal partitions may share a program.

    def as_json(self) -> dict[str, object]:
        return {"devices": self.devices, "fallback_nodes": self.fallback_nodes}

    def __str__(self) -> str:
        count = len(self.fallback_nodes)
        fallback = [f"ONNX Runtime's CPU fallback for {count} node{'s' * (count > 1)}"] * bool(count)
        return " and ".join(self.devices + fallback) or "none is needed"


def _leaves(
    step: _steps.Step | None, in_branch: bool = False
) -> Iterator[tuple[_steps.WebNNStep | _steps.FallbackStep, bool]]:
    """The steps that compute, each with whether it is in a branch of an If."""
    if isinstance(step, _steps.WebNNStep | _steps.FallbackStep):
        yield step, in_branch
    elif isinstance(step, _steps.IfStep):
        for branch in step._branches:
            yield from _leaves(branch, True)
    elif isinstance(step, _steps.Program):
        for inner in step._steps:
            yield from _leaves(inner, in_branch)
