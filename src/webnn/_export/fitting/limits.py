"""What a browser takes, as its `opSupportLimits()` says, and where a node goes beyond that."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ..._errors import ValidationError, brief
from ..._graph.data_types import ALL, byte_length
from ..._graph.descriptor import MAX_BYTE_LENGTH, MAX_RANK
from ..._graph.nodes import Node, Value
from ..._operators.definition import OPERATORS
from ..._operators.support import camel_case, support_limits
from .dimensions import fixed

LimitsSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]
Kind: TypeAlias = Literal["operator", "data type", "rank", "size"]

_ENDS = ("input", "constant", "output")


class Allowed(NamedTuple):
    data_types: tuple[str, ...] = ALL
    min_rank: int = 0
    max_rank: int = MAX_RANK


class Misfit(NamedTuple):
    kind: Kind
    role: str  # The operand or output, by its name in the operator's definition.
    message: str


@dataclass(frozen=True, slots=True)
class Support:
    """Limits by operator and operand, in Python's names. Those of a graph's ends are under the operator ""."""

    operators: Mapping[str, Mapping[str, Allowed]]
    layout: str | None = None
    max_bytes: int = MAX_BYTE_LENGTH

    def allowed(self, op: str, role: str) -> Allowed:
        return self.operators[op].get(role, Allowed()) if op in self.operators else Allowed(())

    def misfit(self, node: Node) -> Misfit | None:
        """The first thing to mend in a node. Data types come before ranks."""
        if node.op not in self.operators:
            return Misfit("operator", "", f"there is no {camel_case(node.op)} operator")
        found = (self.tensor_misfit(node.op, role, value) for role, value in roles(node))
        return min(filter(None, found), key=lambda misfit: misfit.kind != "data type", default=None)

    def tensor_misfit(self, op: str, role: str, value: Value) -> Misfit | None:
        (data_types, low, high), rank = self.allowed(op, role), len(value.shape)
        if value.data_type not in data_types:
            choices = ", ".join(data_types) or "none"
            return Misfit("data type", role, f"{role} is {value.data_type}, but the supported types are {choices}")
        if not low <= rank <= high:
            return Misfit("rank", role, f"{role} has rank {rank}, but the supported ranks are {low} to {high}")
        if (size := size_in_bytes(value)) > self.max_bytes:
            return Misfit("size", role, f"{role} has {size} bytes, but maxTensorByteLength is {self.max_bytes}")
        return None


def size_in_bytes(value: Value) -> int:
    return byte_length(math.prod(fixed(value)), value.data_type)


def roles(node: Node) -> Iterator[tuple[str, Value]]:
    """Each operand and output, with the name that its limits go by."""
    for name, item in node.operands.items():
        yield from ((name, value) for value in (item if isinstance(item, tuple) else (item,)))
    names = [name for name in OPERATORS[node.op].limits if name.startswith("output")]
    yield from ((names[min(index, len(names) - 1)], value) for index, value in enumerate(node.outputs))


def read_support(source: LimitsSource | None) -> Support:
    """Read a browser's limits, or the JSON file that holds them. None stands for all that our own builder takes."""
    if source is None:
        return _parse({**support_limits("nchw"), "preferredInputLayout": None}, "limits")
    if isinstance(source, Mapping):
        return _parse(source, "limits")
    if not isinstance(source, str | os.PathLike):
        raise ValidationError(f"limits must be a dictionary or the path of a JSON file, not {brief(source)}")
    try:
        content = json.loads(Path(source).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ValidationError(f"the limits in {source} cannot be read as JSON: {error}") from None
    return _parse(content, f"the limits in {source}")


def _parse(limits: object, what: str) -> Support:
    names = {camel_case(name): name for name, op in OPERATORS.items() if op.in_spec}
    if not isinstance(limits, Mapping) or names.keys().isdisjoint(limits):
        raise ValidationError(f"{what} must be the result of opSupportLimits(), but no operator is listed")
    operators = {"": {end: _allowed(limits[end], f"{what}: {end}") for end in _ENDS if end in limits}}
    for key in names.keys() & limits.keys():
        if not isinstance(entry := limits[key], Mapping):
            raise ValidationError(f"{what}: {key} must hold the limits of each operand, not be {brief(entry)}")
        listed = {role: camel_case(role) for role in OPERATORS[names[key]].limits if camel_case(role) in entry}
        allowed = {role: _allowed(entry[name], f"{what}: {key}.{name}") for role, name in listed.items()}
        if any(item.data_types for item in allowed.values()):  # Chromium lists an operator that it lacks with no types.
            operators[names[key]] = allowed
    layout, max_bytes = limits.get("preferredInputLayout"), limits.get("maxTensorByteLength", MAX_BYTE_LENGTH)
    if layout not in (None, "nchw", "nhwc"):
        raise ValidationError(f"{what}: preferredInputLayout is {brief(layout)}, not 'nchw' or 'nhwc'")
    if not isinstance(max_bytes, int | float) or not 0 < max_bytes < math.inf:
        raise ValidationError(f"{what}: maxTensorByteLength must be a positive number, not {brief(max_bytes)}")
    return Support(operators, layout, int(max_bytes))


def _allowed(entry: object, what: str) -> Allowed:
    match entry:
        case {"dataTypes": [*data_types], **rest} if all(isinstance(name, str) for name in data_types):
            match rest.get("rankRange", {"min": 0, "max": MAX_RANK}):  # Early browsers gave no ranks.
                case {"min": int(low), "max": int(high)}:
                    return Allowed(tuple(data_types), low, high)
    raise ValidationError(f"{what} must have dataTypes and a rankRange of min and max, not be {brief(entry)}")
