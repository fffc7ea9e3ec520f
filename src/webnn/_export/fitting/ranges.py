"""Bounds on whole numbers, which prove that computing in another data type gives the same result."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

from ..._graph.data_types import FLOATS, DataType, integer_range, unpack
from ..._graph.nodes import Node, Value
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter
from ..._passes.ranges import SELECTING
from .dimensions import fixed

Span: TypeAlias = tuple[int, int]  # The least and the greatest value.

_EXACT_IN_FLOATS = {"float32": 2**24, "float16": 2**11}
# Every element of their results is 0 or an element of an operand, conditions and indices apart.
_MIXING = frozenset("concat max_pool2d scatter_elements scatter_nd triangular where".split())


def holds(data_type: DataType, span: Span | None) -> bool:
    """Whether a type has every whole number of a span."""
    most = _EXACT_IN_FLOATS.get(data_type)
    low, high = integer_range(data_type) if most is None else (-most, most)
    return span is not None and low <= span[0] and span[1] <= high


class Ranges:
    """Remembers spans by value, over any number of sweeps."""

    def __init__(self) -> None:
        self.known: dict[Value, Span | None] = {}

    def of(self, b: Rewriter, value: Value) -> Span | None:
        """None for floats, unless they are known to be whole numbers."""
        waiting = [value]
        while waiting:  # Not recursive, because a graph can be deeper than Python's stack.
            top = waiting[-1]
            node = None if top in self.known else b.producer(top)
            if node and top.data_type in FLOATS and node.op not in ("cast", "reshape"):
                node = None
            if node and (unknown := [x for x in node.inputs if x not in self.known]):
                waiting += unknown
                continue
            if waiting.pop() not in self.known:
                span = self.unwrapped(b, node) if node else _of_constant(b, top)
                full = None if top.data_type in FLOATS else integer_range(top.data_type)
                self.known[top] = span if holds(top.data_type, span) else full
        return self.known[value]

    def passed_on(self, node: Node, replacement: Replacement) -> Replacement:
        """What replaces a node has its values. For whole numbers in floats, nothing else would tell."""
        results = replacement if isinstance(replacement, list) else [replacement]
        for old, new in zip(node.outputs, results, strict=False):
            if new is not None and old.data_type in FLOATS and (span := self.known.get(old)):
                self.known[new] = span
        return replacement

    def unwrapped(self, b: Rewriter, node: Node) -> Span | None:
        """Bounds on a node's results, and on its partial sums, if integers had no limit."""
        if OPERATORS[node.op].data_types(next(reversed(OPERATORS[node.op].limits))) == ("uint8",):
            return 0, 1
        if node.op in ("arg_max", "arg_min"):
            return 0, fixed(node.inputs[0])[node.options["axis"]] - 1
        steering = [node.operands.get(name) for name in ("condition", "indices")]
        spans = [self.of(b, value) for value in node.inputs if value not in steering or node.inputs.count(value) > 1]
        known = [span for span in spans if span is not None]
        return _result(node, known) if len(known) == len(spans) else None


def _of_constant(b: Rewriter, value: Value) -> Span | None:
    if value.data_type in FLOATS or (data := b.data(value)) is None or not data.size:
        return None
    array = unpack(data, fixed(value), value.data_type)
    array = array if array is data else array.astype("int8")
    return int(array.min()), int(array.max())


def _hull(numbers: Iterable[int]) -> Span:
    ordered = sorted(numbers)
    return ordered[0], ordered[-1]


def _result(node: Node, spans: list[Span]) -> Span | None:
    if not spans:
        return None
    (low, high), (least, most), options = spans[0], spans[-1], node.options
    reach = max(-low, high)
    count = math.prod(fixed(node.inputs[0])[axis] for axis in options.get("axes") or ())
    match node.op:
        case op if op in SELECTING or op == "cast" or options.get("mode") == "nearest-neighbor":
            return low, high
        case op if op in _MIXING:
            return _hull([0, *(end for span in spans for end in span)])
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
            return _hull([0, low, high]) if least >= 0 else (-reach, reach)
        case "neg":
            return -high, -low
        case "abs":
            return 0, reach
        case "sign":
            return -1, 1
        case "reduce_sum" | "cumulative_sum":
            count = fixed(node.output)[options["axis"]] if "axis" in options else count
            return _hull([0, low * count, high * count])
        case "reduce_l1":
            return 0, reach * count
        case "reduce_sum_square":
            return 0, reach**2 * count
        case "reduce_product" if reach <= 1 or count < 64:
            return -(reach**count), reach**count
    return None
