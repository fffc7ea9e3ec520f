"""Finding an operator that was spelled out in smaller ones."""

from __future__ import annotations

from .._graph.data_types import FLOATS
from .._graph.nodes import Node, Value
from .._operators.operand import PlainOperand
from .driver import Replacement, Rewriter


def fuse_layer_normalization(b: Rewriter, node: Node) -> Replacement:
    """`d / sqrt(mean(d * d) + epsilon)` with `d = x - mean(x)`, and then a scale and a bias."""
    if node.op not in ("div", "mul", "add") or node.output.data_type not in FLOATS:
        return None
    return _standardization(b, node) if node.op == "div" else _scale_or_bias(b, node)


def _standardization(b: Rewriter, node: Node) -> Replacement:
    centred, deviation = node.inputs
    difference, root = _made_by(b, centred, "sub"), _made_by(b, deviation, "sqrt")
    padded = root and _made_by(b, root.inputs[0], "add")
    if not difference or not padded:
        return None
    x, mean = difference.inputs[0], _made_by(b, difference.inputs[1], "reduce_mean")
    variance, epsilon = _made_by(b, padded.inputs[0], "reduce_mean"), _number(b, padded.inputs[1])
    if not mean or not variance or epsilon is None or node.output.shape != x.shape:
        return None
    if mean.inputs != [x] or mean.options != variance.options or not mean.options["keep_dimensions"]:
        return None
    square = b.producer(variance.inputs[0])
    if not square or square.inputs[:1] != [centred] or square.output.shape != x.shape:
        return None
    if (square.op == "mul" and square.inputs[1] is centred) or (
        square.op == "pow" and _number(b, square.inputs[1]) == 2
    ):
        return b.layer_normalization(PlainOperand(b, x), axes=sorted(mean.options["axes"]), epsilon=epsilon)
    return None


def _scale_or_bias(b: Rewriter, node: Node) -> Replacement:
    role = "scale" if node.op == "mul" else "bias"
    for result, other in (node.inputs, node.inputs[::-1]):
        norm = _made_by(b, result, "layer_normalization")
        if norm and b.data(other) is not None and not {role, "bias"} & norm.operands.keys():
            rank, count = len(result.shape), len(other.shape)
            if norm.options["axes"] == tuple(range(rank - count, rank)) and other.shape == result.shape[rank - count :]:
                return b.repeat(norm, **{role: PlainOperand(b, other)})
    return None


def _made_by(b: Rewriter, value: Value, op: str) -> Node | None:
    node = b.producer(value)
    return node if node and node.op == op else None


def _number(b: Rewriter, value: Value) -> float | None:
    data = b.data(value)
    return data.item() if data is not None and data.size == 1 and abs(data.item()) < float("inf") else None
