"""Finding normalizations that were spelled out in smaller operators."""

from __future__ import annotations

import math

from ..._graph.data_types import FLOATS
from ..._graph.nodes import Node, Value
from ..._operators.definition import OPERATORS
from ..driver import Replacement, Rewriter, on
from ..matching import either_way, made_by, number


@on("div", "mul")
def fuse_layer_normalization(b: Rewriter, node: Node) -> Replacement:
    """`d / sqrt(mean(d * d) + epsilon)` with `d = x - mean(x)`."""
    found = _by_root_mean_square(b, node)
    difference = found and made_by(b, found[0], "sub")
    mean = difference and made_by(b, difference.inputs[1], "reduce_mean")
    if not found or not difference or not mean:
        return None
    x, (_, variance, epsilon) = difference.inputs[0], found
    if mean.inputs != [x] or mean.options != variance.options or x.shape != node.output.shape:
        return None
    return b.layer_normalization(x, axes=sorted(mean.options["axes"]), epsilon=epsilon)


@on("div", "mul")
def fuse_rms_normalization(b: Rewriter, node: Node) -> Replacement:
    """`x / sqrt(mean(x * x) + epsilon)`, over the last axis."""
    found = _by_root_mean_square(b, node)
    if not found or node.output.data_type != "float32":
        return None
    x, mean, epsilon = found
    if mean.options["axes"] != (len(x.shape) - 1,) or not isinstance(x.shape[-1], int):
        return None
    return b.rms_normalization(x, epsilon=epsilon)


@on("mul", "add")
def fuse_scale_and_bias(b: Rewriter, node: Node) -> Replacement:
    """Fold a constant factor, and then a constant term, into the normalization before them."""
    role = "scale" if node.op == "mul" else "bias"
    for result, other in either_way(node):
        norm = made_by(b, result, "layer_normalization", "rms_normalization")
        if not norm or b.data(other) is None or {role, "bias"} & norm.operands.keys():
            continue
        rank, first = len(result.shape), len(result.shape) - len(other.shape)
        fits = (
            norm.options.get("axes", (rank - 1,)) == tuple(range(first, rank)) and other.shape == result.shape[first:]
        )
        if fits and role in OPERATORS[norm.op].parameters:
            return b.repeat(norm, **{role: other})
    return None


def _by_root_mean_square(b: Rewriter, node: Node) -> tuple[Value, Node, float] | None:
    """Match `x / sqrt(mean(x * x) + epsilon)`. Returns `x`, the node of the mean, and epsilon."""
    if node.output.data_type not in FLOATS:
        return None
    for x, other in either_way(node) if node.op == "mul" else [node.inputs]:
        divisor = other if node.op == "div" else _inverse(b, other)
        root = divisor and made_by(b, divisor, "sqrt")
        padded = root and made_by(b, root.inputs[0], "add")
        for variance, constant in either_way(padded) if padded and x.shape == node.output.shape else ():
            mean, epsilon = made_by(b, variance, "reduce_mean"), number(b, constant)
            if mean and mean.options["keep_dimensions"] and epsilon is not None and math.isfinite(epsilon):
                return (x, mean, epsilon) if _is_square(b, mean.inputs[0], x) else None
    return None


def _inverse(b: Rewriter, value: Value) -> Value | None:
    node = made_by(b, value, "reciprocal", "div")
    return node.inputs[-1] if node and (node.op == "reciprocal" or number(b, node.inputs[0]) == 1) else None


def _is_square(b: Rewriter, value: Value, x: Value) -> bool:
    node = made_by(b, value, "mul", "pow")
    if not node or node.inputs[0] is not x or value.shape != x.shape:
        return False
    return node.inputs[1] is x if node.op == "mul" else number(b, node.inputs[1]) == 2
