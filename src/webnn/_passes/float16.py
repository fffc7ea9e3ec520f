"""Computing a float16 graph in float32, with casts only at its edges."""

from __future__ import annotations

from .._graph.nodes import Graph, Node, Value
from .driver import Replacement, Rewriter, mapped, sweep

# A small change to their input can change the result entirely, so these see it rounded, as the spec has it.
_DISCONTINUOUS = frozenset(
    "arg_max arg_min cast ceil equal floor greater greater_or_equal is_infinite is_nan lesser lesser_or_equal "
    "not_equal quantize_linear round_even sign".split()
)
# These only move elements. They run in float16, unless what they move is in float32 already.
_MOVING = frozenset(
    "concat expand gather gather_elements gather_nd identity reshape reverse slice split tile transpose".split()
)


def widen_half(graph: Graph) -> Graph:
    unrounded: dict[Value, Value] = {}
    widened: dict[Value, Value] = {}

    def widen(b: Rewriter, node: Node) -> Replacement:
        halves = [value for value in node.inputs if value.data_type == "float16"]
        if not halves or node.op in _DISCONTINUOUS or (node.op in _MOVING and unrounded.keys().isdisjoint(halves)):
            return None

        def wide(value: Value) -> Value:
            if value.data_type != "float16" or value in unrounded:
                return unrounded.get(value) or value
            if value not in widened:
                data = b.data(value)
                widened[value] = b.cast(value, "float32") if data is None else b.array(data.astype("f4"))
            return widened[value]

        results = b.repeat(node, **mapped(node, wide))
        for index, result in enumerate(results):
            if node.outputs[index].data_type == "float16":
                results[index] = b.cast(result, "float16")
                unrounded[results[index]] = result
        return results

    return sweep(graph, widen)
