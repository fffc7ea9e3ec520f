"""Running one case in this process."""

from __future__ import annotations

import webnn

from . import calls, graphs
from .limits import unsupported
from .results import CaseFailure, Outcome
from .values import Json


def judge(context: webnn.MLContext, limits: Json, case: Json) -> Outcome:
    on_device = None
    try:
        if reason := unsupported(limits, case):
            return Outcome("unsupported", reason)
        if "graph" not in case:
            calls.replay(context, case)
            return Outcome("passed")
        graph = graphs.build(context, case)
        try:
            on_device = graph.devices == [context.device]
            mismatches = tuple(graphs.check(context, graph, case))
        finally:
            graph.destroy()
    except CaseFailure as failure:
        return Outcome("failed", str(failure), on_device)
    except Exception as error:
        return Outcome("failed", f"{type(error).__name__}: {error}", on_device)
    return Outcome("failed" if mismatches else "passed", "\n".join(map(str, mismatches)), on_device, mismatches)
