"""Which nodes OpenVINO computes exactly.

It holds every wide integer in 32 bits, and computes with integers of any type in float32. So it is exact only from
-2²⁴ to 2²⁴, and saturates where a type would wrap. It gets a node on integers in two cases:

- Range analysis proves that the operands and results are *small*, that is, strictly within those bounds.
- The node only selects among its operands, and no reader can tell one large result from another of the same sign.
  Saturating and rounding keep the order of numbers, so token IDs can be reshaped, clamped and compared with a constant.
"""

from __future__ import annotations

from ..._graph.data_types import FLOATS, FOUR_BIT, integer_range
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import bounds
from ..._operators.definition import OPERATORS
from ..._passes.driver import reopen
from ..._passes.ranges import Range, Ranges, fits
from .faults import meets_fault
from .feeds import is_host_cast
from .lowering import KERNELS
from .precision import sensitive_nodes
from .rules import EXACT

# `reduce_max` and `reduce_min` are absent, since their kernels turn the largest int32 into the least.
_SELECTIONS = frozenset("_size_vector clamp max min where".split())
_COMPARISONS = frozenset("equal greater greater_or_equal lesser lesser_or_equal".split())


def exact_nodes(graph: Graph, rounds: bool) -> set[Node]:
    """The nodes of a legalized graph that OpenVINO is to run. `rounds` says if it computes float32 in 16 bits."""
    return _Placement(graph, sensitive_nodes(graph) if rounds else set()).nodes


class _Placement:
    def __init__(self, graph: Graph, excluded: set[Node]) -> None:
        self._graph, self._b, self._ranges = graph, reopen(graph), Ranges()
        self._ranges.known.update({x.output: found for x in graph.nodes if (found := _range_of_sizes(x))})
        self.nodes: set[Node] = set()
        self._needed = set(graph.outputs.values())  # The values that must be exact even where they are large.
        elsewhere: set[Value] = set()  # What the other engine reads.
        for node in reversed(graph.nodes):
            # Integer work that leads to the other engine goes there too, so that the engines take fewer turns.
            on_integers = not any(value.data_type in FLOATS for value in (*node.inputs, *node.outputs))
            follows = on_integers and not elsewhere.isdisjoint(node.outputs)
            if not follows and node not in excluded and self._is_exact(node):
                self.nodes.add(node)
                self._needed.update(self._read_exactly(node))
            else:
                self._needed.update(node.inputs)
                elsewhere.update(node.inputs)

    def _is_exact(self, node: Node) -> bool:
        packed = [value for value in (*node.inputs, *node.outputs) if value.data_type in FOUR_BIT]
        if not KERNELS.accepts(node) or not all(value in self._graph.constants for value in packed):
            return False
        if meets_fault(node, self._graph.constants):
            return False
        if is_host_cast(node, self._graph) or self._is_bias(node):
            return True
        if node.op == "blockwise_gather":  # Its rule clamps the indices.
            return True
        large = [value for value in node.inputs if not self._is_small(value)]
        if node.op in _COMPARISONS:
            return len(large) < 2
        if not set(large).isdisjoint(self._read_exactly(node)):
            return False
        if self._keeps_order(node):
            return all(self._is_small(value) or value not in self._needed for value in node.outputs)
        return not large and all(map(self._is_small, node.outputs)) and not self._may_wrap(node)

    def _read_exactly(self, node: Node) -> list[Value]:
        """The operands that must not be rounded even where they are large: on a long axis, an index can be."""
        return [node.operands["indices"]] if "indices" in node.operands and node.op != "blockwise_gather" else []

    def _keeps_order(self, node: Node) -> bool:
        """Whether it only selects, or makes numbers that OpenVINO would at worst saturate."""
        if node.op == "cast":
            return node.output.data_type not in FLOATS and not self._may_wrap(node)
        if node.op == "range":
            return node.output.data_type not in FLOATS
        return OPERATORS[node.op].moves or node.op in _SELECTIONS

    def _is_bias(self, node: Node) -> bool:
        """The 32-bit bias of a quantized layer is rounded to float32 in any case."""
        if node.op != "dequantize_linear" or node.inputs[0].data_type != "int32":
            return False
        numbers, _, zeros = map(self._b.data, node.inputs)
        return numbers is not None and zeros is not None and not zeros.any()

    def _may_wrap(self, node: Node) -> bool:
        if any(value.data_type in FLOATS for value in (*node.inputs, *node.outputs)):
            return False
        return not fits(self._ranges.before_overflow(self._b, node), node.output.data_type)

    def _is_small(self, value: Value) -> bool:
        return value.data_type in FLOATS or _is_within(self._ranges.of(self._b, value))


def _range_of_sizes(node: Node) -> Range | None:
    """One end may be known where the other is not: clamping an index of 0 to an axis of any length leaves it small."""
    if node.op != "_size_vector" or node.output.data_type in FLOATS:
        return None
    least, most = integer_range(node.output.data_type)
    ends = [end for size in node.options["sizes"] for end in bounds(size)]
    return int(max(min(ends, default=0), least)), int(min(max(ends, default=0), most))


def _is_within(found: Range | None) -> bool:
    return found is not None and found[0] > -EXACT and found[1] < EXACT
