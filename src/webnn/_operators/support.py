"""The spec's MLOpSupportLimits, derived from the operators' definitions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._graph.data_types import ALL
from .._graph.descriptor import MAX_BYTE_LENGTH, MAX_RANK
from .definition import OPERATORS


def camel_case(name: str) -> str:
    """The spec's spelling of a Python name."""
    first, *rest = name.split("_")
    return first + "".join({"nd": "ND", "nan": "NaN"}.get(word, word.capitalize()) for word in rest)


def support_limits(preferred_layout: str) -> dict[str, Any]:
    limits: dict[str, Any] = {"preferredInputLayout": preferred_layout, "maxTensorByteLength": MAX_BYTE_LENGTH}
    limits |= {kind: _tensor_limits(ALL, 0, MAX_RANK) for kind in ("input", "constant", "output")}
    for name, op in sorted(OPERATORS.items()):
        if op.in_spec:
            limits[camel_case(name)] = {
                camel_case(operand): _tensor_limits(op.data_types(operand), allowed.min_rank, allowed.max_rank)
                for operand, allowed in op.limits.items()
            }
    return limits


def _tensor_limits(data_types: Sequence[str], min_rank: int, max_rank: int) -> dict[str, Any]:
    return {"dataTypes": list(data_types), "rankRange": {"min": min_rank, "max": max_rank}}
