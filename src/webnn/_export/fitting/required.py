"""The data types and ranks that the spec requires of every browser."""

from __future__ import annotations

from ..._graph.data_types import FLOATS, DataType
from ..._operators.definition import OPERATORS, Operator
from .limits import Allowed, Support

_MAX_RANK = 5
_COMMON: tuple[DataType, ...] = (*FLOATS, "int32")
_WITH_BYTES: tuple[DataType, ...] = (*_COMMON, "int8", "uint8")

# Of the types that an operand allows, the spec requires those of _COMMON. These are the exceptions.
_FLOATS_ONLY = "clamp max_pool2d pad prelu reduce_product relu resample2d triangular".split()
_BYTES_TOO = "cast gather gather_nd reshape slice".split()
_MIN_RANKS = {("batch_normalization", "input"): 3, ("batch_normalization", "output"): 3, ("gather", "output"): 1}


def required_support() -> Support:
    operators = {
        name: {role: _required(op, role) for role in op.limits} for name, op in OPERATORS.items() if op.in_spec
    }
    # The spec requires nothing of a graph's ends by name, but a `cast` would be of no use without them.
    return Support({**operators, "": dict.fromkeys(("input", "constant", "output"), operators["cast"]["input"])})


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
    return Allowed(tuple(name for name in wanted if name in allowed), low, min(limits.max_rank, _MAX_RANK))
