"""Other spellings of operators, for a browser that lacks one or lacks it for a data type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..._graph.data_types import cast_number
from ..._graph.nodes import Node, Value
from ..._operators.definition import OPERATORS
from ..._operators.recorder import replaced
from ..._passes.driver import Replacement, Rewriter


def substitute(b: Rewriter, node: Node) -> Replacement:
    """The operator's own decomposition, or else one of the spellings here, which no back end of ours needs."""
    arguments: dict[str, Any] = {**node.operands, **node.options}
    if OPERATORS[node.op].rule(b, **arguments).decompose:
        return b.decompose(node)
    return _SPELLINGS[node.op](b, *arguments.values()) if node.op in _SPELLINGS else None


def _clamp(b: Rewriter, x: Value, low: float, high: float) -> Value:
    for bound, absent, limit in ((low, -math.inf, b.max), (high, math.inf, b.min)):
        if bound != cast_number(absent, x.data_type):
            x = limit(x, b.scalar(bound, x.data_type))
    return x


def _pad(b: Rewriter, x: Value, before: list[int], after: list[int], mode: str, value: float) -> Value:
    for axis, (first, last, size) in enumerate(zip(before, after, x.shape, strict=True)):
        if not (first or last):
            continue
        if mode == "constant":
            head, tail = (
                [b.expand(b.scalar(value, x.data_type), replaced(x.shape, axis, count))] if count else []
                for count in (first, last)
            )
            x = b.concat([*head, x, *tail], axis)
        else:
            places, end = b.range(-first, size + last), b.size_vector([size - 1], "int32")
            mirrored = b.sub(end, b.abs(b.sub(end, b.abs(places))))
            x = b.gather(x, b.min(b.relu(places), end) if mode == "edge" else mirrored, axis=axis)
    return x


def _triangular(b: Rewriter, x: Value, upper: bool, diagonal: int) -> Value:
    *_, rows, columns = x.shape
    offsets = b.sub(b.range(0, columns), b.reshape(b.range(0, rows), [rows, 1]))
    kept = (b.greater_or_equal if upper else b.lesser_or_equal)(offsets, b.scalar(diagonal, "int32"))
    return b.where(kept, x, b.scalar(0, x.data_type))


def _gelu(b: Rewriter, x: Value) -> Value:
    return b.mul(x, b.linear(b.erf(b.mul(x, b.scalar(math.sqrt(0.5), x.data_type))), alpha=0.5, beta=0.5))


def _softmax(b: Rewriter, x: Value, axis: int) -> Value:
    powers = b.exp(b.sub(x, b.reduce_max(x, axes=[axis], keep_dimensions=True)))
    return b.div(powers, b.reduce_sum(powers, axes=[axis], keep_dimensions=True))


# Each takes the operator's arguments in the order of its signature.
_SPELLINGS: dict[str, Callable[..., Value]] = {
    "clamp": _clamp,
    "gelu": _gelu,
    "hard_sigmoid": lambda b, x, alpha, beta: b.clamp(b.linear(x, alpha=alpha, beta=beta), min_value=0, max_value=1),
    "identity": lambda b, x: x,
    "is_infinite": lambda b, x: b.equal(b.abs(x), b.scalar(math.inf, x.data_type)),
    "is_nan": lambda b, x: b.not_equal(x, x),
    "leaky_relu": lambda b, x, alpha: b.prelu(x, b.scalar(alpha, x.data_type)),
    "pad": _pad,
    "reciprocal": lambda b, x: b.div(b.scalar(1, x.data_type), x),
    "softmax": _softmax,
    "softsign": lambda b, x: b.div(x, b.add(b.abs(x), b.scalar(1, x.data_type))),
    "triangular": _triangular,
}
