"""A compiled model of either kind, behind one way to run it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import webnn

from .._backends.base import Program
from ..onnx import _steps
from ..onnx._foreign import ForeignSession
from .feeds import Feeds
from .models import Model
from .output import UserError
from .ports import Port


class Runner:
    def __init__(self, model: Model, context: webnn.MLContext) -> None:
        self._context = context
        self._compiled = compiled = model.graph(context) if model.is_saved_graph else model.session(context)
        if isinstance(compiled, webnn.MLGraph):
            self.inputs = {name: Port.of(value) for name, value in compiled._live("run").graph.inputs.items()}
            self.outputs = list(compiled.outputs)
            devices, fallback = compiled.devices, []
        else:
            self.inputs = {name: Port.of(tensor) for name, tensor in compiled._inputs.items()}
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
            return [self._compiled._live("run").program]
        return list(_parts(self._compiled._program))

    def as_json(self) -> dict[str, object]:
        return {"devices": self.devices, "fallback_nodes": self.fallback_nodes}

    def __str__(self) -> str:
        count = len(self.fallback_nodes)
        fallback = [f"ONNX Runtime's CPU fallback for {count} node{'s' * (count > 1)}"] * bool(count)
        return " and ".join(self.devices + fallback) or "none is needed"


def _parts(step: _steps.Step | None) -> Iterator[Program | ForeignSession]:
    if isinstance(step, _steps.WebNNStep):
        yield step._compiled.latest.program
    elif isinstance(step, _steps.FallbackStep):
        yield step._session
    elif isinstance(step, _steps.IfStep | _steps.Program):
        for inner in step._branches if isinstance(step, _steps.IfStep) else step._steps:
            yield from _parts(inner)
