"""Running one case in this process, unless it needs a data type that the device does not list."""

from __future__ import annotations

from collections.abc import Iterator

import webnn

from . import calls, graphs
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


def unsupported(limits: Json, case: Json) -> str | None:
    """Name the first data type that the case needs and the limits do not list."""
    needs = _graph_needs(limits, case["graph"]) if "graph" in case else _call_needs(limits, case["calls"])
    for place, data_type, listed in needs:
        if data_type not in listed:
            return f"op_support_limits() does not list {data_type} for {place}"
    return None


def _graph_needs(limits: Json, graph: Json) -> Iterator[tuple[str, str, list[str]]]:
    for tensor in graph["inputs"].values():
        kind = "constant" if tensor.get("constant") else "input"
        yield kind, tensor["descriptor"]["dataType"], limits[kind]["dataTypes"]
    for tensor in graph["expectedOutputs"].values():
        yield "output", tensor["descriptor"]["dataType"], limits["output"]["dataTypes"]
    known = graphs.descriptors(graph)
    for call in graph["operators"]:
        given = {key: item for argument in call["arguments"] for key, item in argument.items()}
        given |= given.pop("options", {}) | {"output": call["outputs"], "outputs": call["outputs"]}
        if isinstance(call["outputs"], list):
            given |= {f"output{position}": name for position, name in enumerate(call["outputs"])}
        for operand, allowed in limits.get(call["name"], {}).items():
            item = given.get(operand)
            for name in item if isinstance(item, list) else [item]:
                if isinstance(name, str) and name in known:
                    yield f"{call['name']}.{operand}", known[name]["dataType"], allowed["dataTypes"]


def _call_needs(limits: Json, calls: list[Json]) -> Iterator[tuple[str, str, list[str]]]:
    types: dict[int, str] = {}
    for step in calls:
        method, made = step["method"], {item["id"]: item["dataType"] for item in step.get("returns", [])}
        types |= made
        if not made or method not in limits:
            continue
        # These calls do not name their arguments, so a type counts as listed if any operand of the method takes it.
        operands = [limits[method]] if method in ("input", "constant") else limits[method].values()
        listed = [data_type for allowed in operands for data_type in allowed["dataTypes"]]
        taken = [types[item["$operand"]] for item in step["args"] if isinstance(item, dict) and "$operand" in item]
        for data_type in (*taken, *made.values()):
            yield method, data_type, listed
