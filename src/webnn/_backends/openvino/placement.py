"""Which nodes OpenVINO computes exactly.

It holds every wide integer in 32 bits, and computes with integers of any type in float32. So it is exact only from
-2²⁴ to 2²⁴, and saturates where a type would wrap. It gets a node on integers in two cases:

- Range analysis proves that the operands and results are *small*, that is, within those bounds.
- The node only selects among its operands, and no reader can tell one large result from another of the same sign.
  Saturating and rounding keep the order of numbers, so token IDs can be reshaped, clamped and compared with a constant.
"""

from __future__ import annotations

from ..._graph.data_types import FLOATS, FOUR_BIT
from ..._graph.nodes import Graph, Node, Value
from ..._operators.definition import OPERATORS
from ..._passes.driver import reopen
from ..._passes.ranges import Range, Ranges, fits

EXACT = 2**24

_SELECTIONS = frozenset("clamp max min reduce_max reduce_min where".split())
_COMPARISONS = frozenset("equal not_equal greater greater_or_equal lesser lesser_or_equal".split())
_UNSIGNED = ("uint32", "uint64")


def exact_nodes(graph: Graph) -> set[Node]:
    """The nodes of a legalized graph that OpenVINO is to run."""
    return _Placement(graph).nodes


class _Placement:
    def __init__(self, graph: Graph) -> None:
        self._b, self._ranges = reopen(graph), Ranges()
        self.nodes: set[Node] = set()
        self._needed = set(graph.outputs.values())  # The values that must be exact even where they are large.
        self._constant = set(graph.constants)
        for node in graph.nodes:
            if node.inputs and self._constant.issuperset(node.inputs):
                self._constant.update(node.outputs)
        elsewhere: set[Value] = set()  # What the other engine reads.
        for node in reversed(graph.nodes):
            # Integer work that leads to the other engine goes there too, so that the engines take fewer turns.
            follows = not elsewhere.isdisjoint(node.outputs) and not any(x.data_type in FLOATS for x in node.inputs)
            if not follows and self._is_exact(node):
                self.nodes.add(node)
            else:
                self._needed.update(node.inputs)
                elsewhere.update(node.inputs)

    def _is_exact(self, node: Node) -> bool:
        packed = [value for value in (*node.inputs, *node.outputs) if value.data_type in FOUR_BIT]
        if not all(value in self._b.constants for value in packed):
            return False
        large = [value for value in node.inputs if not self._is_small(value)]
        if node.op in _COMPARISONS:
            return len(large) < 2
        if OPERATORS[node.op].moves or node.op in _SELECTIONS or self._keeps_order(node):
            return all(self._is_small(value) or value not in self._needed for value in node.outputs)
        return not large and all(map(self._is_small, node.outputs)) and not self._may_wrap(node)

    def _keeps_order(self, node: Node) -> bool:
        return node.op == "cast" and not self._may_wrap(node) and node.output.data_type not in FLOATS

    def _may_wrap(self, node: Node) -> bool:
        data_type = node.output.data_type
        if data_type in FLOATS or any(value.data_type in FLOATS for value in node.inputs):
            return False
        return not fits(self._ranges.before_overflow(self._b, node), data_type)

    def _is_small(self, value: Value) -> bool:
        return value.data_type in FLOATS or _is_within(self._ranges.of(self._b, value))


def _is_within(found: Range | None) -> bool:
    return found is not None and found[0] > -EXACT and found[1] < EXACT
