"""Range analysis: bounds on the whole numbers in a tensor.

They prove that a guard is needless, or that computing in another data type gives the same result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

from .._graph.data_types import FLOATS, FOUR_BIT, DataType, integer_range, unpack
from .._graph.nodes import Node, Value
from .._graph.signature import evaluate_shape
from .._graph.sizes import MAX_DIMENSION, Size, bounds, maximum, minimum
from .._operators.definition import OPERATORS
from .driver import Replacement, Rewriter, values_of

Range: TypeAlias = tuple[int, int]  # The least and the greatest value.

_EXACT_IN_FLOATS = {"float32": 2**24, "float16": 2**11}
# Besides the operators that only move elements, these give only 0 or an element of a data operand.
_SELECTING = frozenset("cast max_pool2d reduce_max reduce_min scatter_elements scatter_nd triangular where".split())
_MAY_GIVE_ZERO = frozenset({"max_pool2d", "triangular"})


def fits(found: Range | None, data_type: DataType) -> bool:
    """Whether a type has every whole number of a range."""
    most = _EXACT_IN_FLOATS.get(data_type)
    low, high = integer_range(data_type) if most is None else (-most, most)
    return found is not None and low <= found[0] and found[1] <= high


class Ranges:
    """The analysis, which remembers its results from one sweep to the next. Passes add what they know to `known`."""

    def __init__(self) -> None:
        self.known: dict[Value, Range | None] = {}

    def of(self, b: Rewriter, value: Value) -> Range | None:
        """The range of a value. A float has one only if it is known to hold whole numbers."""
        waiting = [value]
        while waiting:  # This is not recursive, because a graph can be deeper than Python's stack.
            top = waiting[-1]
            node = None if top in self.known else b.producer(top)
            if node and top.data_type in FLOATS and node.op not in ("cast", "reshape"):
                node = None
            if node and (unknown := [x for x in _data_operands(node) if x not in self.known]):
                waiting += unknown
                continue
            if waiting.pop() not in self.known:
                found = self.before_overflow(b, node) if node else _of_constant(b, top)
                whole = None if top.data_type in FLOATS else integer_range(top.data_type)
                self.known[top] = found if fits(found, top.data_type) else whole
        return self.known[value]

    def inherit(self, node: Node, replacement: Replacement) -> None:
        """Give a node's ranges to its replacement. For whole numbers held in floats, they cannot be found again."""
        for old, new in zip(node.outputs, values_of(replacement), strict=True):
            if old.data_type in FLOATS and (found := self.known.get(old)):
                self.known[new] = found

    def before_overflow(self, b: Rewriter, node: Node) -> Range | None:
        """Bounds on a node's results, and on its partial sums, if integers had no limit."""
        if (found := _regardless_of_operands(node)) is not None:
            return found
        operands = [self.of(b, value) for value in _data_operands(node)]
        known = [found for found in operands if found is not None]
        return _from_operands(node, known) if known and len(known) == len(operands) else None


def _data_operands(node: Node) -> list[Value]:
    """The operands that a result's range depends on. Nothing is derived from those of a composite."""
    if not OPERATORS[node.op].in_spec:
        return []
    items = (item for name, item in node.operands.items() if name not in ("condition", "indices"))
    return [value for item in items for value in (item if isinstance(item, tuple) else (item,))]


def _of_constant(b: Rewriter, value: Value) -> Range | None:
    if value.data_type in FLOATS or (data := b.data(value)) is None or not data.size:
        return None
    if value.data_type in FOUR_BIT:
        data = unpack(data, evaluate_shape(value.shape, {}), value.data_type).astype("int8")
    return int(data.min()), int(data.max())


def _hull(numbers: Iterable[int]) -> Range:
    ordered = sorted(numbers)
    return ordered[0], ordered[-1]


def _of_sizes(sizes: Iterable[Size]) -> Range | None:
    ends = [end for size in sizes for end in bounds(size)]
    return _hull(map(int, ends)) if all(map(math.isfinite, ends)) else None


def _longest(size: Size) -> int:
    return int(min(bounds(size)[1], MAX_DIMENSION))


def _regardless_of_operands(node: Node) -> Range | None:
    op, options = OPERATORS[node.op], node.options
    match node.op:
        case "arg_max" | "arg_min":
            return 0, _longest(node.inputs[0].shape[options["axis"]]) - 1
        case "range":
            start, limit = options["start"], options["limit"]
            return _of_sizes([start, maximum(start, limit - 1) if options["delta"] > 0 else minimum(start, limit + 1)])
        case "_size_vector":
            return _of_sizes(options["sizes"])
    is_logical = op.in_spec and op.data_types(next(reversed(op.limits))) == ("uint8",)
    return (0, 1) if is_logical else None


def _from_operands(node: Node, operands: list[Range]) -> Range | None:
    (low, high), (least, most), options = operands[0], operands[-1], node.options
    magnitude = max(-low, high)
    match node.op:
        case op if OPERATORS[op].moves or op in _SELECTING or options.get("mode") == "nearest-neighbor":
            ends = [end for found in operands for end in found]
            return _hull([*ends, 0] if op in _MAY_GIVE_ZERO else ends)
        case "pad":
            return _hull([low, high, options["value"]])
        case "clamp":
            return _hull(min(max(end, options["min_value"]), options["max_value"]) for end in (low, high))
        case "relu":
            return max(low, 0), max(high, 0)
        case "max":
            return max(low, least), max(high, most)
        case "min":
            return min(low, least), min(high, most)
        case "add":
            return low + least, high + most
        case "sub":
            return low - most, high - least
        case "mul" | "prelu":
            products = [x * y for x in (low, high) for y in (least, most)]
            return _hull(products if node.op == "mul" else [low, high, *products])
        case "div":
            return _hull([0, low, high]) if least >= 0 else (-magnitude, magnitude)
        case "neg":
            return -high, -low
        case "abs":
            return 0, magnitude
        case "sign":
            return -1, 1
    return _of_reduction(node, low, high) if node.op.startswith(("reduce_", "cumulative_")) else None


def _of_reduction(node: Node, low: int, high: int) -> Range | None:
    axes = node.options["axes"] if "axes" in node.options else [node.options["axis"]]
    count, magnitude = math.prod(_longest(node.inputs[0].shape[axis]) for axis in axes), max(-low, high)
    match node.op:
        case "reduce_sum" | "cumulative_sum":
            return _hull([0, low * count, high * count])
        case "reduce_l1":
            return 0, magnitude * count
        case "reduce_sum_square":
            return 0, magnitude**2 * count
        case "reduce_product" if magnitude <= 1 or count < 64:
            most = max(magnitude, 1) ** count  # A product over an empty axis is 1.
            return -most, most
    return None
