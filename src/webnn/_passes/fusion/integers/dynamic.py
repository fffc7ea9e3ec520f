"""The operators of dynamic quantization, in the form that WebNN has for them."""

from __future__ import annotations

from typing import Any

from ...._graph.nodes import Graph, Node, Value
from ...._graph.sizes import product
from ...._operators.composites.requantizing import BYTES
from ...driver import Replacement, Rewriter, first_of, on, sweep
from ...matching import made_by, number, unreshaped
from .operands import LONGEST_SUM, constant

# The decomposition of `dynamic_quantize`. A string names a value, a number is a constant, and a tuple is a node.
_LOW = ("clamp", ("reduce_min", "input"), {"min_value": -float("inf"), "max_value": 0})
_HIGH = ("clamp", ("reduce_max", "input"), {"min_value": 0, "max_value": float("inf")})
_SCALE = ("where", ("equal", _LOW, _HIGH), 1, ("div", ("sub", _HIGH, _LOW), 255))
_ZERO_POINT = ("cast", ("round_even", ("neg", ("div", _LOW, "scale"))))


def restore_dynamic_operators(graph: Graph) -> Graph:
    return sweep(graph, first_of(_fuse_dynamic_quantize, _join_pieces))


@on("quantize_linear")
def _fuse_dynamic_quantize(b: Rewriter, node: Node) -> Replacement:
    """A saved graph has the decomposition. The kernel differs from it on NaN."""
    input, *parameters = node.inputs
    scale, zero = (unreshaped(b, value) for value in parameters)
    named = {"input": input, "scale": scale}
    if node.accuracy != "relaxed" or (input.data_type, zero.data_type) != ("float32", "uint8") or scale.shape:
        return None
    if not _matches(b, scale, _SCALE, named) or not _matches(b, zero, _ZERO_POINT, named):
        return None
    result, *found = b.dynamic_quantize(input)
    for shaped, old, new in zip(parameters, (scale, zero), found, strict=True):
        b.prefer(shaped, b.shaped(new, shaped.shape))
        b.prefer(old, new)
    return result


def _matches(b: Rewriter, value: Value, pattern: Any, named: dict[str, Value]) -> bool:
    if isinstance(pattern, str):
        return value is named[pattern]
    if value.shape:
        return False
    if not isinstance(pattern, tuple):
        return bool(number(b, value) == pattern)
    op, *operands = pattern
    options = operands.pop() if isinstance(operands[-1], dict) else {}
    node = made_by(b, value, op)
    if not node or any(node.options[name] != wanted for name, wanted in options.items()):
        return False
    return all(_matches(b, x, inner, named) for x, inner in zip(node.inputs, operands, strict=True))


@on("add")
def _join_pieces(b: Rewriter, node: Node) -> Replacement:
    """A long sum of products of bytes is cut into pieces that are exact in float32. An integer kernel needs no cuts."""
    if node.output.data_type != "int32":
        return None
    pieces, rest = [node.inputs[1]], node.inputs[0]
    while inner := made_by(b, rest, "add"):
        rest = inner.inputs[0]
        pieces.append(inner.inputs[1])
    factors, length = set[tuple[Value, Value]](), 0
    for piece in (rest, *reversed(pieces)):
        cast = made_by(b, piece, "cast")
        matmul = cast and made_by(b, cast.inputs[0], "matmul")
        left, right = (
            (_sliced(b, x, axis, length) for x, axis in zip(matmul.inputs, (-1, -2), strict=True))
            if matmul
            else (None, None)
        )
        if not matmul or not left or not right or not isinstance(size := matmul.inputs[1].shape[-2], int):
            return None
        factors.add((left, right))
        length += size
    (left, right), *others = factors
    if others or not left.shape[-1] == right.shape[0] == length <= LONGEST_SUM or len(right.shape) != 2:
        return None
    x, weight = _centred(b, left), _centred(b, right)
    if not x or not weight or product(x[1].shape) != 1 or weight[1].shape[0] != 1:
        return None
    if weight[1].shape[1] not in (1, right.shape[1]):
        return None
    return b.integer_matmul(x[0], weight[0], b.shaped(x[1], []), b.shaped(weight[1], weight[1].shape[1:]))


def _sliced(b: Rewriter, value: Value, axis: int, start: int) -> Value | None:
    """The tensor that this is a slice of, from `start` on one axis."""
    node = made_by(b, value, "slice")
    if not node or set(node.options["strides"]) != {1} or node.options["starts"][axis] != start:
        return None
    whole = node.inputs[0]
    others = (at for at in range(len(whole.shape)) if at != axis % len(whole.shape))
    return whole if all(whole.shape[at] == value.shape[at] for at in others) else None


def _centred(b: Rewriter, value: Value) -> tuple[Value, Value] | None:
    """Match bytes less their zero points, as floats. Returns those two."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in BYTES or value.data_type != "float32":
        return None
    scales = constant(b, node.inputs[1])
    return (node.inputs[0], node.inputs[2]) if scales is not None and (scales == 1).all() else None


@on("cast")
def drop_round_trip(b: Rewriter, node: Node) -> Replacement:
    """Keep in int32 an integer product that went through float32 only because WebNN has no other way to write it."""
    inner = made_by(b, node.inputs[0], "cast")
    if inner and node.output.data_type == "int32" and made_by(b, inner.inputs[0], "integer_matmul"):
        return inner.inputs[0] if inner.output.data_type == "float32" else None
    return None
