"""The time that the engine spends on each of the user's operators."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from ..._errors import OperationError
from ..base import Program
from ..pooled import PooledProgram
from .engine import opener
from .fallback import Fallback
from .program import OrtProgram

_FUSED_REACH = 4  # How many nodes a fused kernel may have absorbed after its first.
_MOST_EVENTS = 1_000_000  # The engine drops any more, so the record may end in the middle of a run.


class Profiler:
    """Times the kernels of the sessions that are opened under `recording`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sessions: dict[Any, bytes] = {}
        self._serial = itertools.count()

    def _open(self, open_session: Any, model: bytes, options: Any, **keywords: Any) -> Any:
        options.enable_profiling = True
        options.profile_file_prefix = str(self._folder / str(next(self._serial)))
        session = open_session(model, options, **keywords)
        self._sessions[session._sess] = model
        return session

    def times(self, session: Any, origins: Mapping[str, str]) -> dict[tuple[str, str], float]:
        """Mean seconds in a run, by operator and kernel, leaving out the first run. Ends the session's recording."""
        if session not in self._sessions:
            raise OperationError("a part of the model was compiled without the engine's timers, so it has no profile")
        nodes = onnx.ModelProto.FromString(self._sessions.pop(session)).graph.node
        producers = {name: node for node in nodes for name in (node.name, *node.output)}
        events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace"), strict=False)
        runs = sorted((event["ts"], event["ts"] + event["dur"]) for event in events if event["name"] == "model_run")[1:]
        if not runs and len(events) >= _MOST_EVENTS:
            raise OperationError(f"the model runs too many kernels to profile: the engine records {_MOST_EVENTS:,}")
        totals: dict[tuple[str, str], float] = collections.defaultdict(float)
        for event in _outermost_kernels(events, runs[0][0], runs[-1][1]) if runs else ():
            kernel = event["args"]["op_name"]
            origin = origins.get(_source(event["name"], kernel, producers), "")
            totals[origin, kernel] += event["dur"] * 1e-6 / len(runs)
        return totals


def session_of(compiled: Program | Fallback) -> tuple[Any, Mapping[str, str]]:
    """The engine's session that now runs a program, and the user's operator for each of that session's nodes."""
    if isinstance(compiled, Fallback):
        return compiled.session.current()._sess, compiled._origins
    program = compiled.session.current() if isinstance(compiled, PooledProgram) else compiled
    assert isinstance(program, OrtProgram)
    return program._held.value, program._origins


@contextlib.contextmanager
def recording() -> Iterator[Profiler]:
    """onnxruntime 1.32 cannot profile a single run: it must be told as a session opens."""
    with tempfile.TemporaryDirectory() as folder:
        profiler = Profiler(Path(folder))
        token = opener.set(functools.partial(profiler._open, opener.get()))
        try:
            yield profiler
        finally:
            opener.reset(token)
            for session in profiler._sessions:  # Otherwise it would write its file after the folder is gone.
                session.end_profiling()


def _outermost_kernels(events: list[Any], start: int, end: int) -> Iterator[Any]:
    """The time of a loop or a branch includes that of the kernels in it."""
    kernels = (event for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time"))
    for event in sorted(kernels, key=lambda event: (event["ts"], -event["dur"])):
        if start <= event["ts"] <= end:
            start = event["ts"] + event["dur"]
            yield event


def _source(name: str, kernel: str, producers: Mapping[str, onnx.NodeProto]) -> str:
    """The name of the node that a kernel was made from, or "" if the optimizer added it.

    The optimizer names some kernels after their output, which for a fused convolution is that of its activation.
    """
    named = producers.get(next(iter(re.findall(r"\bv\d+", name)), ""))
    if named is None:
        return ""
    nearest = [named]
    for _ in range(_FUSED_REACH if name.endswith("_nchwc_kernel_time") else 0):
        if own := next((node for node in nearest if node.op_type == kernel), None):
            return own.name
        nearest = [producers[value] for node in nearest for value in node.input if value in producers]
    return named.name
