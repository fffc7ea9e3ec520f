"""What can be known about the elements of a value before the graph runs."""

from __future__ import annotations

import math

from .._graph.data_types import FLOATS, FOUR_BIT, integer_range
from .._graph.nodes import Node, Value
from .._graph.sizes import MAX_DIMENSION, Bounds, bounds
from .driver import Rewriter

# Every element of these operators' results is an element of their input.
SELECTING = frozenset(
    {"identity", "reshape", "expand", "transpose", "reverse", "slice", "split", "tile"}
    | {"gather", "gather_elements", "gather_nd", "reduce_max", "reduce_min"}
)
_DEPTH = 16  # A bound on how far back to look, which keeps a build linear in the size of the graph.


def element_range(b: Rewriter, value: Value, depth: int = _DEPTH) -> Bounds:
    """Bounds on every element. Finite bounds on a float also mean that none is NaN."""
    full: Bounds = (-math.inf, math.inf) if value.data_type in FLOATS else integer_range(value.data_type)
    low, high = full
    if (data := b.data(value)) is not None and value.data_type not in FOUR_BIT:
        low, high = data.min().item(), data.max().item()
    elif depth and (node := b.producer(value)):
        low, high = _result_range(b, node, depth - 1) or full
    return (low, high) if full[0] <= low and high <= full[1] else full


def _result_range(b: Rewriter, node: Node, depth: int) -> Bounds | None:
    options, is_float = node.options, node.output.data_type in FLOATS
    if node.op in SELECTING or (node.op == "cast" and not is_float):
        low, high = element_range(b, node.operands["input"], depth)
        return (math.trunc(low), math.trunc(high)) if node.op == "cast" and math.isfinite(high - low) else (low, high)
    if is_float:
        return None
    if node.op == "clamp":
        return options["min_value"], options["max_value"]
    if node.op in ("arg_max", "arg_min"):
        return 0, min(bounds(node.operands["input"].shape[options["axis"]])[1], MAX_DIMENSION) - 1
    if node.op == "range":
        start, limit = bounds(options["start"]), bounds(options["limit"])
        return (start[0], limit[1] - 1) if options["delta"] > 0 else (limit[0] + 1, start[1])
    if node.op == "_size_vector":
        return min(bounds(size)[0] for size in options["sizes"]), max(bounds(size)[1] for size in options["sizes"])
    return None
