"""The operators of dynamic quantization, in the form that WebNN has for them."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...._graph.conditions import at_most
from ...._graph.descriptor import is_static
from ...._graph.nodes import Graph, Node, Value
from ...._graph.sizes import product
from ...._operators.composites.quantized import EXACT_IN_FLOAT32
from ...._operators.composites.requantizing import BYTES
from ...driver import Replacement, Rewriter, first_of, on, sweep
from ...evaluation import constant_data
from ...matching import either_way, made_by, number, unreshaped
from ...target import Target
from .operands import LONGEST_SUM, has_quantized_activations

# The decomposition of `dynamic_quantize`. A string names a value, a number is a constant, and a tuple is a node.
_LOW = ("clamp", ("reduce_min", "input"), {"min_value": -float("inf"), "max_value": 0})
_HIGH = ("clamp", ("reduce_max", "input"), {"min_value": 0, "max_value": float("inf")})
_SCALE = ("where", ("equal", _LOW, _HIGH), 1, ("div", ("sub", _HIGH, _LOW), 255))
_ZERO_POINT = ("cast", ("round_even", ("neg", ("div", _LOW, "scale"))))
_SUMMED_AXES = {"matmul": (-1, -2), "conv2d": (1, 1), "conv3d": (1, 1)}


class _Centred(NamedTuple):
    """The float tensor `data - zero_point`, where both are bytes."""

    data: Value
    zero_point: Value


def fuse_integer_operators(graph: Graph, target: Target) -> Graph:
    """Find the composites of dynamic quantization. It looks for `conv3d`, so it must run before decomposition."""
    if not target.has("integer_conv") or not has_quantized_activations(graph):
        return graph
    return sweep(graph, first_of(_fuse_dynamic_quantize, _fuse_integer_sums, _skip_int32, _scale_depthwise_input))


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


@on("add", "cast")
def _fuse_integer_sums(b: Rewriter, node: Node) -> Replacement:
    """Whole numbers are multiplied as floats, and a long sum is cut into pieces that are exact in float32."""
    if node.output.data_type != "int32" or not (found := _joined(b, node)):
        return None
    first, left, right = found
    x, weight = _centred(b, left), _centred(b, right)
    if not x or not weight or product(x.zero_point.shape) != 1 or not is_static(right.shape):
        return None
    zero, zeros = b.shaped(x.zero_point, []), weight.zero_point
    if first.op == "matmul":
        if zeros.shape not in ((1, 1), (1, right.shape[-1])) or at_most(right.shape[0], LONGEST_SUM) is not True:
            return None
        zeros = b.shaped(zeros, () if zeros.shape == (1, 1) else zeros.shape[1:])
        return b.integer_matmul(x.data, weight.data, zero, zeros)
    options = dict(first.options)
    is_plain = (options.pop("input_layout", "nchw"), options.pop("filter_layout", "oihw")) == ("nchw", "oihw")
    if not is_plain or "bias" in first.operands or product(zeros.shape) != 1 or _is_depthwise(first):
        return None
    if at_most(product(right.shape[1:]), LONGEST_SUM) is not True:
        return None
    return b.integer_conv(x.data, weight.data, zero, b.shaped(zeros, []), **options)


def _is_depthwise(node: Node) -> bool:
    """Whether it is a depthwise convolution whose sums are exact in floats, which are quicker for it than integers."""
    if node.op == "matmul" or node.options.get("filter_layout", "oihw") != "oihw" or "bias" in node.operands:
        return False
    _, per_group, *window = node.inputs[1].shape
    return per_group == 1 < node.options["groups"] and at_most(product(window), EXACT_IN_FLOAT32 // 255**2) is True


def _joined(b: Rewriter, node: Node) -> tuple[Node, Value, Value] | None:
    """The first of the products that the node adds up, and the two tensors of which each reads a slice."""
    casts: list[Node | None] = []
    rest: Node | None = node
    while rest and rest.op == "add":
        casts.append(made_by(b, rest.inputs[1], "cast"))
        rest = made_by(b, rest.inputs[0], "add", "cast")
    pieces = [x for cast in (rest, *reversed(casts)) if cast and (x := made_by(b, cast.inputs[0], *_SUMMED_AXES))]
    if len(pieces) <= len(casts):
        return None
    if not casts:
        return pieces[0], pieces[0].inputs[0], pieces[0].inputs[1]
    first, factors, length = pieces[0], set[tuple[Value, ...]](), 0
    axes = _SUMMED_AXES[first.op]
    for piece in pieces:
        if (piece.op, piece.options, len(piece.inputs)) != (first.op, first.options, 2):
            return None
        wholes = [whole for x, axis in zip(piece.inputs, axes, strict=True) if (whole := _sliced(b, x, axis, length))]
        if len(wholes) < 2 or not isinstance(size := piece.inputs[1].shape[axes[1]], int):
            return None
        factors.add(tuple(wholes))
        length += size
    (left, right), *others = factors
    return (first, left, right) if not others and left.shape[axes[0]] == right.shape[axes[1]] == length else None


def _depthwise_sums(b: Rewriter, value: Value) -> Node | None:
    """Match a depthwise convolution of whole numbers."""
    conv = made_by(b, value, "conv2d", "conv3d")
    return conv if conv and _is_depthwise(conv) and all(_centred(b, x) for x in conv.inputs) else None


@on("cast")
def _skip_int32(b: Rewriter, node: Node) -> Replacement:
    """Sums that are exact in float32 are unchanged by a cast to int32 and back."""
    inner = made_by(b, unreshaped(b, node.inputs[0]), "cast")
    if not inner or (inner.output.data_type, node.output.data_type) != ("int32", "float32"):
        return None
    return b.shaped(inner.inputs[0], node.output.shape) if _depthwise_sums(b, inner.inputs[0]) else None


@on("mul")
def _scale_depthwise_input(b: Rewriter, node: Node) -> Replacement:
    """Apply the scale of the sums as the input is dequantized. The engine can then fuse the bias and the activation."""
    for sums, scale in either_way(node):
        conv = _depthwise_sums(b, unreshaped(b, sums))
        x = conv and _centred(b, conv.inputs[0])
        if conv and x and product(scale.shape) == product(x.zero_point.shape) == 1 and node.accuracy == "relaxed":
            scaled = b.dequantize_linear(x.data, b.shaped(scale, x.zero_point.shape), x.zero_point)
            (result,) = b.repeat(conv, input=scaled)
            return b.shaped(result, node.output.shape)
    return None


def _sliced(b: Rewriter, value: Value, axis: int, start: int) -> Value | None:
    """The tensor that this is a slice of, from `start` on one axis."""
    node = made_by(b, value, "slice")
    if not node or set(node.options["strides"]) != {1} or node.options["starts"][axis] != start:
        return None
    whole = node.inputs[0]
    others = (at for at in range(len(whole.shape)) if at != axis % len(whole.shape))
    return whole if all(whole.shape[at] == value.shape[at] for at in others) else None


def _centred(b: Rewriter, value: Value) -> _Centred | None:
    """Match a `dequantize_linear` of bytes whose scales are all 1."""
    node = made_by(b, value, "dequantize_linear")
    if not node or node.inputs[0].data_type not in BYTES or value.data_type != "float32":
        return None
    scales = constant_data(b, node.inputs[1])
    return _Centred(node.inputs[0], node.inputs[2]) if scales is not None and (scales == 1).all() else None
