"""Finding activations that were spelled out in smaller operators."""

from __future__ import annotations

import math

from ..._graph.data_types import FLOATS
from ..._graph.nodes import Node, Value
from ..driver import Replacement, Rewriter, on
from ..matching import either_way, made_by, number, scaled

_PRECISION = {"float32": 1e-6, "float16": 1e-3}  # How closely a constant of each type gives a number such as √2.


@on("mul")
def fuse_silu(b: Rewriter, node: Node) -> Replacement:
    for x, gate in either_way(node):
        if (sigmoid := made_by(b, gate, "sigmoid")) and x.data_type == "float32":
            if sigmoid.inputs == [x]:
                return b.silu(x)
            if node.accuracy == "relaxed" and (inner := scaled(b, sigmoid.inputs[0])) and inner[0] is x:
                return b.silu(x, slope=inner[1])
    return None


@on("mul")
def fuse_mish(b: Rewriter, node: Node) -> Replacement:
    """`x * tanh(softplus(x))`."""
    for x, gate in either_way(node):
        softplus = (tanh := made_by(b, gate, "tanh")) and made_by(b, tanh.inputs[0], "softplus")
        if softplus and softplus.inputs == [x] and x.data_type == "float32":
            return b.mish(x)
    return None


@on("mul", "div")
def fuse_gelu(b: Rewriter, node: Node) -> Replacement:
    """`x * (1 + erf(x / √2)) / 2`, with the factors in any order."""
    for x, gate, factor in _gated(b, node):
        erf = _plus(b, gate, 1)
        inner = erf and (source := made_by(b, erf, "erf")) and scaled(b, source.inputs[0])
        if inner and inner[0] is x and factor == 0.5 and _is_near(b, inner[1], math.sqrt(0.5), x):
            return b.gelu(x)
    return None


@on("mul", "div")
def fuse_tanh_gelu(b: Rewriter, node: Node) -> Replacement:
    """`x * (1 + tanh(√(2 / π) * (x + 0.044715 * x³))) / 2`."""
    for x, gate, factor in _gated(b, node):
        tanh = _plus(b, gate, 1)
        inner = tanh and (source := made_by(b, tanh, "tanh")) and scaled(b, source.inputs[0])
        total = inner and _is_near(b, inner[1], math.sqrt(2 / math.pi), x) and made_by(b, inner[0], "add")
        for first, second in either_way(total) if total and factor == 0.5 else ():
            cube = scaled(b, second)
            if first is x and cube and _is_near(b, cube[1], 0.044715, x) and _is_cube(b, cube[0], x):
                return b.tanh_gelu(x)
    return None


@on("mul", "div")
def fuse_hard_swish(b: Rewriter, node: Node) -> Replacement:
    """`x * hard_sigmoid(x)` with a slope of 1/6, or `x * clamp(x + 3, 0, 6) / 6`."""
    for x, gate, factor in _gated(b, node):
        sigmoid, clamp = made_by(b, gate, "hard_sigmoid"), made_by(b, gate, "clamp")
        if sigmoid and sigmoid.inputs == [x] and factor == 1:
            matches = _is_near(b, sigmoid.options["alpha"], 1 / 6, x) and sigmoid.options["beta"] == 0.5
        elif clamp and _plus(b, clamp.inputs[0], 3) is x:
            limits = clamp.options["min_value"], clamp.options["max_value"]
            matches = limits == (0, 6) and _is_near(b, factor, 1 / 6, x)
        else:
            continue
        if matches:
            return b.hard_swish(x)
    return None


def _gated(b: Rewriter, node: Node) -> list[tuple[Value, Value, float]]:
    """The ways to read a node as `x * gate * factor`, where the factor is a constant and `x` has the result's shape."""
    factor, whole = 1.0, node
    for inner, other in either_way(node) if node.op == "mul" else [node.inputs]:
        if (constant := number(b, other)) and (found := made_by(b, inner, "mul")) and b.readers(inner) == 1:
            factor, whole = constant if node.op == "mul" else 1 / constant, found
    if whole.op != "mul" or node.output.data_type not in FLOATS:
        return []
    forms = [[(value, 1.0), *filter(None, [scaled(b, value)])] for value in whole.inputs]
    ways = ((x, gate, factor * i * j) for left, right in (forms, forms[::-1]) for x, i in left for gate, j in right)
    return [way for way in ways if way[0].shape == node.output.shape]


def _plus(b: Rewriter, value: Value, term: float) -> Value | None:
    """Match `x + term`."""
    node = made_by(b, value, "add")
    return next((x for x, other in either_way(node) if number(b, other) == term), None) if node else None


def _is_cube(b: Rewriter, value: Value, x: Value) -> bool:
    if node := made_by(b, value, "pow"):
        return node.inputs[0] is x and number(b, node.inputs[1]) == 3
    node = made_by(b, value, "mul")
    squares = [made_by(b, other, "mul") for first, other in either_way(node) if first is x] if node else []
    return any(square and square.inputs == [x, x] for square in squares)


def _is_near(b: Rewriter, found: float, wanted: float, like: Value) -> bool:
    """Whether a constant is a number such as √2, rounded to the type that the user's node had. That may be float16."""
    first = b.replacing.origin or b.replacing
    return math.isclose(found, wanted, rel_tol=_PRECISION.get(first.output.data_type, _PRECISION[like.data_type]))
