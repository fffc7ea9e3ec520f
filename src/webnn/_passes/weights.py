"""Moving work into the weights and options of layers, for an engine that folds constants as it compiles."""

from __future__ import annotations

import numpy as np

from .._graph.data_types import Array
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import product
from .._operators.recorder import padded, replaced
from .driver import Replacement, Rewriter, first_of, if_relaxed, on, sweep
from .layers import layer_of, scale_and_shift_of
from .matching import either_way, is_constant, only_made_by, zero_padding
from .splitting import split_layers
from .target import Target

_FACTORS = 1e-12, 1e12  # A weight times a factor of another magnitude might not be a normal number.
ARITHMETIC = "add", "sub", "mul", "div"


def rewrite_weights(graph: Graph, target: Target) -> Graph:
    if not target.folds_constants or target.loader or not any(node.accuracy == "relaxed" for node in graph.nodes):
        return graph
    rules = pad_in_convolution, fold_into_weights, fold_normalization, merge_scale_and_shift
    return split_layers(sweep(graph, if_relaxed(first_of(*rules))))


@on("conv2d")
def pad_in_convolution(b: Rewriter, node: Node) -> Replacement:
    """Zeros around an image become the convolution's own padding."""
    reshape = only_made_by(b, node.inputs[0], "reshape")
    pad = only_made_by(b, (reshape or node).inputs[0], "pad")
    if not pad or (node.options["input_layout"], node.options["filter_layout"]) != ("nchw", "oihw"):
        return None
    x, shape = pad.inputs[0], pad.output.shape
    padding = zero_padding(pad, node, node.inputs[1].shape[2:])
    if not padding or node.inputs[0].shape != (*shape[:2], *padded(shape[2:], 2)):
        return None
    return b.repeat(node, input=b.shaped(x, [*x.shape[:2], *padded(x.shape[2:], 2)]), padding=padding)


@on(*ARITHMETIC)
def fold_into_weights(b: Rewriter, node: Node) -> Value | None:
    """Arithmetic with a constant for each output of a layer."""
    for x, other in either_way(node) if node.op in ("add", "mul") else [node.inputs]:
        layer = layer_of(b, b.producer(x)) if is_constant(b, other) and b.readers(x) <= 1 else None
        sizes = padded(other.shape, len(x.shape))
        if not layer or x.shape != node.output.shape or product(sizes) != sizes[layer.axis]:
            continue
        if node.op in ("mul", "div") and _is_moderate(b.data(other)):
            factors = b.shaped(other, [product(sizes)])
            return layer.scaled(b, factors if node.op == "mul" else b.reciprocal(factors)).recorded(b)
        if node.op in ("add", "sub") and (layer.bias or layer.node.op != "matmul"):
            terms = b.shaped(other, [product(sizes)])
            return layer.shifted(b, terms if node.op == "add" else b.neg(terms)).recorded(b)
    return None


@on("batch_normalization")
def fold_normalization(b: Rewriter, node: Node) -> Replacement:
    x, known = node.inputs[0], {name: b.data(value) for name, value in node.operands.items() if name != "input"}
    layer = layer_of(b, b.producer(x)) if b.readers(x) <= 1 else None
    data = {name: array for name, array in known.items() if array is not None}
    if not layer or layer.axis != node.options["axis"] or len(data) < len(known):
        return None
    factors, terms = scale_and_shift_of(node, data)
    with np.errstate(over="ignore"):
        terms = terms.astype(np.float32)
    if not _is_moderate(factors):
        return None
    return layer.scaled(b, b.array(factors.astype(np.float32))).shifted(b, b.array(terms)).recorded(b)


def _is_moderate(factors: Array | None) -> bool:
    return factors is not None and bool(np.all((_FACTORS[0] < np.abs(factors)) & (np.abs(factors) < _FACTORS[1])))


@on("add")
def merge_scale_and_shift(b: Rewriter, node: Node) -> Replacement:
    """A scale and a shift for each channel, as after a group normalization, take one pass instead of two, or none."""
    shape = node.output.shape
    if len(shape) < 3 or shape[1] == 1:
        return None

    def is_per_channel(value: Value) -> bool:
        return padded(value.shape, len(shape)) == replaced((1,) * len(shape), 1, shape[1]) and is_constant(b, value)

    for scaled, bias in either_way(node):
        mul = only_made_by(b, scaled, "mul") if is_per_channel(bias) else None
        for x, scale in either_way(mul) if mul else ():
            factors = b.data(scale)
            if x.shape == shape and is_per_channel(scale) and factors is not None and np.isfinite(factors).all():
                return _scale_and_shift(b, x, b.shaped(scale, shape[1:2]), b.shaped(bias, shape[1:2]))
    return None


def _scale_and_shift(b: Rewriter, x: Value, scale: Value, bias: Value) -> Value:
    reshape = only_made_by(b, x, "reshape")
    norm = only_made_by(b, reshape.inputs[0] if reshape else x, "instance_normalization")
    if norm and norm.options["layout"] == "nchw" and norm.output.shape[:2] == x.shape[:2]:
        old_scale, old_bias = norm.operands.get("scale"), norm.operands.get("bias")
        bias = b.add(b.mul(old_bias, scale), bias) if old_bias else bias
        return b.shaped(b.repeat(norm, scale=b.mul(old_scale, scale) if old_scale else scale, bias=bias)[0], x.shape)
    zeros, ones = (b.expand(b.like(number, x), scale.shape) for number in (0, 1))
    return b.batch_normalization(x, zeros, ones, scale=scale, bias=bias, epsilon=0)
