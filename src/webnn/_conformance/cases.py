"""Test cases, and the validation of their JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from .._graph.data_types import ALL
from .values import Json, number


@dataclass(frozen=True, slots=True)
class Case:
    file: str
    body: Json

    @property
    def name(self) -> str:
        return str(self.body["name"])

    @property
    def operator(self) -> str:
        """The operator under test."""
        if "graph" in self.body:
            names = [call["name"] for call in self.body["graph"]["operators"]]
        else:
            methods = [step["method"] for step in self.body["calls"]]
            names = [method for method in methods if method not in ("input", "constant")] or methods[-1:]
        return names[0] if len(set(names)) == 1 else "(subgraphs)"


@dataclass(frozen=True, slots=True)
class Note:
    file: str
    reason: str


@dataclass(frozen=True, slots=True)
class Suite:
    """`unread` lists the files and cases that could not be read, and `skipped` the tests that declare no graph."""

    cases: list[Case] = field(default_factory=list)
    unread: list[Note] = field(default_factory=list)
    skipped: list[Note] = field(default_factory=list)


def case_problem(case: Any) -> str | None:
    """Why a case is malformed, or None if it is well formed."""
    match case:
        case {"name": str(), "graph": graph}:
            return _graph_problem(graph) or _tolerance_problem(case.get("tolerance"))
        case {"name": str(), "calls": [_, *_] as calls}:
            return next(filter(None, map(_step_problem, calls)), None)
    return 'it needs a "name", and a "graph" or a list of "calls"'


def _graph_problem(graph: Any) -> str | None:
    match graph:
        case {"inputs": dict(inputs), "operators": list(calls), "expectedOutputs": dict(outputs)} if outputs:
            tensors = (_tensor_problem(name, tensor) for name, tensor in [*inputs.items(), *outputs.items()])
            return next(filter(None, [*tensors, *map(_operator_problem, calls)]), None)
    return 'its graph needs "inputs", "operators" and at least one of "expectedOutputs"'


def _tensor_problem(name: str, tensor: Any) -> str | None:
    match tensor:
        case {"data": data, "descriptor": {"shape": list(shape), "dataType": data_type}}:
            if data_type not in ALL:
                return f"{name!r} has the unknown data type {data_type!r}"
            if not all(isinstance(size, int) and size >= 0 for size in shape):
                return f"{name!r} has the shape {shape}, which is not a list of sizes"
            if isinstance(data, list) and len(data) != math.prod(shape):
                return f"{name!r} has {len(data)} values for the shape {shape}"
            if not all(isinstance(number(item), int | float) for item in (data if isinstance(data, list) else [data])):
                return f"{name!r} has data that are not numbers"
            return None
    return f'{name!r} needs "data", and a "descriptor" with "shape" and "dataType"'


def _operator_problem(call: Any) -> str | None:
    match call:
        case {"name": str(), "arguments": list(arguments), "outputs": str() | list()}:
            if all(isinstance(item, dict) and isinstance(item.get("options", {}), dict) for item in arguments):
                return None
    return 'each operator needs a "name", "outputs", and "arguments" that are objects'


def _tolerance_problem(tolerance: Any) -> str | None:
    match tolerance:
        case {"metric": "ULP" | "ATOL", "value": int(value) | float(value)} if 0 <= value < math.inf:
            return None
    return 'it needs a "tolerance" with a "metric" of "ULP" or "ATOL" and a "value" of 0 or more'


def _step_problem(step: Any) -> str | None:
    match step:
        case {"builder": int(), "method": str(), "args": list(), "throws": str()}:
            return None
        case {"builder": int(), "method": str(), "args": list(), "returns": list(returns)}:
            if all(isinstance(item, dict) and item.keys() >= {"id", "dataType", "shape"} for item in returns):
                return None
    return 'each call needs "builder", "method", "args", and "throws" or "returns" with "id", "dataType" and "shape"'
