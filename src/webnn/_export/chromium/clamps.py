"""Keeping clamps out of the merges that Chromium gets wrong.

It merges a clamp into the operator before it, if that has bounds of its own. For a clamp that is needless, or that has
only a lower bound, it then leaves the result unwritten.
"""

from __future__ import annotations

import math

from ..._graph.data_types import FLOATS
from ..._graph.nodes import Graph, Node, Value
from ..._passes.driver import Replacement, Rewriter, map_operands, on, sweep
from ..._passes.matching import either_way, made_by, number
from ..._passes.target import Target

_WITH_BOUNDS = "average_pool2d clamp conv2d conv_transpose2d gemm hard_sigmoid matmul max max_pool2d min relu".split()


def separate_clamps(graph: Graph, target: Target) -> Graph:
    return sweep(sweep(graph, _merged), _after_bounds) if target.has("clamp") else graph


@on("clamp", "max", "min")
def _after_bounds(b: Rewriter, node: Node) -> Replacement:
    """Chromium sees through `identity` here, so the barrier is a product. `relu` has a kernel of its own."""
    low, high = node.options.get("min_value"), node.options.get("max_value", math.inf)
    if node.output.data_type not in FLOATS or low == 0 or high < math.inf:
        return None
    if not (bounded := {x for x in node.inputs if made_by(b, x, *_WITH_BOUNDS)}):
        return None
    return b.repeat(node, **map_operands(node, lambda x: b.mul(x, b.like(1, x)) if x in bounded else x))


@on("clamp", "max", "min", "relu")
def _merged(b: Rewriter, node: Node) -> Replacement:
    if (outer := _as_clamp(b, node)) is None:
        return None
    x, low, high = outer
    if (low, high) == (-math.inf, math.inf):
        return x
    if (inner := _as_clamp(b, b.producer(x))) is None:
        return None
    least, most = (min(max(bound, low), high) for bound in inner[1:])
    return b.clamp(inner[0], min_value=least, max_value=most)


def _as_clamp(b: Rewriter, node: Node | None) -> tuple[Value, float, float] | None:
    """The operand and the bounds of a node that limits floats to a fixed range."""
    if node is None or node.output.data_type not in FLOATS:
        return None
    if node.op in ("clamp", "relu"):
        return node.inputs[0], node.options.get("min_value", 0), node.options.get("max_value", math.inf)
    for x, other in either_way(node) if node.op in ("max", "min") else ():
        if x.shape == node.output.shape and (bound := number(b, other)) is not None and not math.isnan(bound):
            return (x, bound, math.inf) if node.op == "max" else (x, -math.inf, bound)
    return None
