"""One way to run a compiled model, whether it is an ONNX file or a saved graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import webnn

from .._passes.sizing import Partition
from .._runtime.chain import GraphStep
from .._runtime.context import backend_of
from .._runtime.graph import compile_graph, executable_of
from ..onnx._foreign import ForeignSession
from ..onnx._session import InferenceSession, session_from, steps_of
from ..onnx._steps import FallbackStep
from .feeds import Feeds, random_feeds, read_feeds
from .models import Model
from .output import UserError
from .ports import ports


class Runner:
    def __init__(self, model: Model, context: webnn.MLContext) -> None:
        self._context, self._dims = context, model.dims
        self._compiled: webnn.MLGraph | InferenceSession
        self.fallback_nodes: list[str] = []
        self.fallbacks: list[ForeignSession] = []
        if model.is_graph:
            self._compiled = compile_graph("build", context, model.graph(keep_unused=True))
            executables = [(executable_of("run", self._compiled), False)]
            self.inputs, self.outputs = ports(executables[0][0].inputs), list(self._compiled.outputs)
        else:
            imported = model.imported(backend_of(context))
            session = self._compiled = session_from(imported, context)
            self.inputs, self.outputs = ports(imported.inputs), [output.name for output in session.get_outputs()]
            steps = steps_of(session)
            executables = [(step.executable, in_branch) for step, in_branch in steps if isinstance(step, GraphStep)]
            self.fallbacks = [step.session for step, _ in steps if isinstance(step, FallbackStep)]
            self.fallback_nodes = [name for x in session.partitions if x.kind == "fallback" for name in x.nodes]
        self._partitions = [Partition(executable.graph, in_branch) for executable, in_branch in executables]
        self.programs = [executable.program for executable, _ in executables]
        self.devices = list(dict.fromkeys(device.name for x, _ in executables for device in x.devices))

    def feeds(self, sources: Sequence[str]) -> Feeds:
        """The inputs in the files that `--input` names, or without any, random inputs."""
        return read_feeds(self.inputs, sources) if sources else random_feeds(self.inputs, self._dims, self._partitions)

    def run(self, feeds: Feeds) -> list[Any]:
        try:
            if isinstance(self._compiled, webnn.MLGraph):
                return list(self._context.compute(self._compiled, feeds.arrays).values())
            return self._compiled.run(None, feeds.arrays)
        except webnn.Error as error:
            if feeds.files:
                raise
            raise UserError(f"{error}\nThe inputs were {feeds}. Choose others with --dim or --input.") from error

    def as_json(self) -> dict[str, object]:
        return {"devices": self.devices, "fallback_nodes": self.fallback_nodes}

    def __str__(self) -> str:
        count = len(self.fallback_nodes)
        fallback = [f"ONNX Runtime's CPU fallback for {count} node{'s' * (count > 1)}"] * bool(count)
        return " and ".join(self.devices + fallback) or "none is needed"
