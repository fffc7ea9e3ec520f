"""A browser as a `Target`: from its `opSupportLimits()`, or from the limits that the spec requires of all."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from .._errors import ValidationError, brief
from .._graph.data_types import FLOATS, DataType
from .._graph.descriptor import MAX_BYTE_LENGTH, MAX_RANK
from .._operators.definition import OPERATORS, Operator
from .._operators.support import camel_case, support_limits
from .._passes.target import Allowed, Support, Target
from .chromium import AFTER_LEGALIZATION, avoid_chromium_faults

LimitsSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_TENSOR_KINDS = ("input", "constant", "output")

_REQUIRED_RANK = 5
_COMMON: tuple[DataType, ...] = (*FLOATS, "int32")
_WITH_BYTES: tuple[DataType, ...] = (*_COMMON, "int8", "uint8")

# Of the types that an operand allows, the spec requires those of _COMMON. These are the exceptions.
_FLOATS_ONLY = "clamp max_pool2d pad prelu reduce_product relu resample2d triangular".split()
_BYTES_TOO = "cast gather gather_nd reshape slice".split()
_MIN_RANKS = {("batch_normalization", "input"): 3, ("batch_normalization", "output"): 3, ("gather", "output"): 1}


def _browser(
    operators: Mapping[str, Support], tensors: Mapping[str, Allowed], max_bytes: int, layout: str | None = None
) -> Target:
    return Target(
        "browser",
        operators,
        {kind: tensors.get(kind, Allowed()) for kind in _TENSOR_KINDS},
        max_bytes,
        layout,
        guarded=frozenset({"cast", "div"}),  # Browsers clamp indices themselves.
        workaround=avoid_chromium_faults,
        late_workarounds=AFTER_LEGALIZATION,
    )


def required_target() -> Target:
    operators = {
        name: Support({role: _required(op, role) for role in op.limits}) for name, op in OPERATORS.items() if op.in_spec
    }
    # The spec requires nothing of inputs, constants and outputs, but a `cast` would be of no use without them.
    return _browser(operators, dict.fromkeys(_TENSOR_KINDS, operators["cast"].roles["input"]), MAX_BYTE_LENGTH)


def _required(op: Operator, role: str) -> Allowed:
    allowed, limits = op.data_types(role), op.limits[role]
    wanted = _COMMON
    if allowed == ("uint8",) or (op.name in _BYTES_TOO and role != "indices"):
        wanted = _WITH_BYTES
    elif "int4" in allowed:
        wanted = ("int8", "uint8")
    elif op.name in _FLOATS_ONLY:
        wanted = FLOATS
    low = _MIN_RANKS.get((op.name, role), limits.min_rank)
    return Allowed(tuple(name for name in wanted if name in allowed), low, min(limits.max_rank, _REQUIRED_RANK))


def read_target(source: LimitsSource | None) -> Target:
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


def _parse(limits: object, what: str) -> Target:
    names = {camel_case(name): name for name, op in OPERATORS.items() if op.in_spec}
    if not isinstance(limits, Mapping) or names.keys().isdisjoint(limits):
        raise ValidationError(f"{what} must be the result of opSupportLimits(), but no operator is listed")
    tensors = {kind: _allowed(limits[kind], f"{what}: {kind}") for kind in _TENSOR_KINDS if kind in limits}
    operators = {}
    for key in names.keys() & limits.keys():
        if not isinstance(entry := limits[key], Mapping):
            raise ValidationError(f"{what}: {key} must hold the limits of each operand, not be {brief(entry)}")
        listed = {role: camel_case(role) for role in OPERATORS[names[key]].limits if camel_case(role) in entry}
        allowed = {role: _allowed(entry[name], f"{what}: {key}.{name}") for role, name in listed.items()}
        # Chromium lists an operator that it lacks, with no types.
        if any(item.data_types for item in allowed.values()):
            operators[names[key]] = Support(allowed)
    layout, max_bytes = limits.get("preferredInputLayout"), limits.get("maxTensorByteLength", MAX_BYTE_LENGTH)
    if layout not in (None, "nchw", "nhwc"):
        raise ValidationError(f"{what}: preferredInputLayout is {brief(layout)}, not 'nchw' or 'nhwc'")
    if not isinstance(max_bytes, int | float) or not 0 < max_bytes < math.inf:
        raise ValidationError(f"{what}: maxTensorByteLength must be a positive number, not {brief(max_bytes)}")
    return _browser(operators, tensors, int(max_bytes), layout)


def _allowed(entry: object, what: str) -> Allowed:
    match entry:
        case {"dataTypes": [*data_types], **rest} if all(isinstance(name, str) for name in data_types):
            match rest.get("rankRange", {"min": 0, "max": MAX_RANK}):  # Early browsers gave no ranks.
                case {"min": int(low), "max": int(high)}:
                    return Allowed(tuple(data_types), low, high)
    raise ValidationError(f"{what} must have dataTypes and a rankRange of min and max, not be {brief(entry)}")
