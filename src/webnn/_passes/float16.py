"""Computing a float16 graph in float32, with casts only at its edges."""

from __future__ import annotations

import numpy as np

from .._graph.nodes import Graph, Node, Value
from .._operators.definition import OPERATORS
from .driver import Replacement, Rewriter, map_operands, sweep
from .matching import made_by
from .target import Target

# A small change to their input can change the result entirely, so these read an input that was rounded to float16.
_DISCONTINUOUS = frozenset(
    "arg_max arg_min cast ceil equal floor greater greater_or_equal is_infinite lesser lesser_or_equal "
    "not_equal quantize_linear round_even sign".split()
)
# The importer records these in float32, between casts.
_NORMALIZATIONS = "batch_normalization", "instance_normalization", "layer_normalization"


def widen_float16(graph: Graph, target: Target) -> Graph:
    if not target.widens_float16 or not any(x.data_type == "float16" for node in graph.nodes for x in node.inputs):
        return graph
    unrounded: dict[Value, Value] = {}  # For a float16 result, the float32 one that it was cast from.
    widened: dict[Value, Value] = {}  # For any other float16 value, its cast to float32.

    def widen(b: Rewriter, node: Node) -> Replacement:
        if node.op == "cast" and (result := _cast_around_normalization(b, node, unrounded, target)):
            return result
        if node.op in _NORMALIZATIONS and node.accuracy == "relaxed":
            cast = made_by(b, node.inputs[0], "cast")
            if cast and cast.inputs[0] in unrounded and cast.output.data_type == "float32":
                return b.repeat(node, input=unrounded[cast.inputs[0]])
        halves = [value for value in node.inputs if value.data_type == "float16"]
        if not halves or node.op in _DISCONTINUOUS:
            return None
        if OPERATORS[node.op].moves and unrounded.keys().isdisjoint(halves):
            return None  # Elements are moved in float16, unless they are in float32 already.

        def wide(value: Value) -> Value:
            if value.data_type != "float16" or value in unrounded:
                return unrounded.get(value) or value
            if value not in widened:
                data = None if target.loader else b.data(value)
                widened[value] = b.cast(value, "float32") if data is None else b.array(data.astype(np.float32))
            return widened[value]

        results = b.repeat(node, **map_operands(node, wide))
        for index, result in enumerate(results):
            if node.outputs[index].data_type == "float16":
                results[index] = b.cast(result, "float16")
                unrounded[results[index]] = result
        return results

    return sweep(graph, widen)


def _cast_around_normalization(b: Rewriter, node: Node, unrounded: dict[Value, Value], target: Target) -> Value | None:
    """Widen a normalization's weights now, and note that its result need not be rounded."""
    x, types = node.inputs[0], (node.inputs[0].data_type, node.output.data_type)
    if types == ("float32", "float16") and node.accuracy == "relaxed" and made_by(b, x, *_NORMALIZATIONS):
        unrounded[node.output] = x
    data = b.data(x) if types == ("float16", "float32") and len(x.shape) == 1 and not target.loader else None
    return None if data is None else b.array(data.astype(np.float32))
