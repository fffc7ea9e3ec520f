"""Bringing a graph into the form that is calibrated: float32, with each layer's weight and bias as constants."""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from .._graph.data_types import FLOATS
from .._graph.nodes import Graph, Node, Value
from .._graph.signature import evaluate_shape
from .._graph.sizes import product
from .._operators.definition import OPERATORS
from .._passes.decomposition import decompose_composites
from .._passes.driver import Replacement, Rewriter, Rule, first_of, on, sweep, sweep_until_stable
from .._passes.evaluation import constant_like, evaluate_constants
from .._passes.float16 import widen_float16
from .._passes.layers import scale_and_shift_of
from .._passes.matching import clamp_bounds, either_way, made_by
from .._passes.simplification import merge_reshapes, merge_transposes
from .._passes.target import Support, Target
from .absorption import absorbed, per_channel
from .layers import CONVOLUTIONS

# The decompositions of these can be quantized. Other composites stay whole, and in floats.
_DECOMPOSED = ("fully_connected", "conv3d", "conv_transpose3d", "silu")
_TARGET = Target("calibration", {op: Support() for op in OPERATORS if op not in _DECOMPOSED}, widens_float16=True)


def prepared(graph: Graph, excluded: Container[str]) -> Graph:
    graph = sweep(_with_constant_weights(decompose_composites(graph, _TARGET)), merge_reshapes)
    graph = _with_constant_weights(widen_float16(graph, _TARGET))
    return sweep_until_stable(graph, first_of(_affine_rule(excluded), _hoist_activation, merge_reshapes))


def _with_constant_weights(graph: Graph) -> Graph:
    """Compute the weights that are made from constants. One that has two readers is not copied to be transposed."""
    graph = sweep(sweep(graph, merge_transposes), _transpose_in_the_product)
    return sweep(graph, _fold)


@on("matmul")
def _transpose_in_the_product(b: Rewriter, node: Node) -> Replacement:
    x, transpose = node.inputs[0], made_by(b, node.inputs[1], "transpose")
    weight = transpose and transpose.inputs[0]
    if not weight or weight not in b.constants or len(weight.shape) != 2 or b.readers(weight) <= 1:
        return None
    rows = b.shaped(x, [product(x.shape[:-1]), x.shape[-1]])
    return b.shaped(b.gemm(rows, weight, b_transpose=True), node.output.shape)


def _fold(b: Rewriter, node: Node) -> Replacement:
    """Only floats are folded, so that what is quantized already stays so."""
    if not OPERATORS[node.op].in_spec or any(node.dynamic_sizes()):
        return None
    if not all(x in b.constants and x.data_type in FLOATS for x in node.inputs) or node.output.data_type not in FLOATS:
        return None
    if node.op == "reshape":
        return b.shaped(node.inputs[0], node.output.shape)
    elements = sum(math.prod(evaluate_shape(x.shape, {})) for x in node.outputs)
    if elements > sum(b.constants[x].size for x in node.inputs):
        return None
    return [constant_like(b, *pair) for pair in zip(evaluate_constants(b, node), node.outputs, strict=True)]


def _affine_rule(excluded: Container[str]) -> Rule:
    @on("batch_normalization", "add", "mul")
    def fold_into_layer(b: Rewriter, node: Node) -> Replacement:
        """A batch normalization, or a factor or a bias that has a node of its own."""
        if node.label in excluded:
            return None
        if node.op == "batch_normalization":
            return fold_normalization(b, node)
        for x, other in either_way(node):
            if x.shape == node.output.shape and b.readers(x) <= 1 and (found := per_channel(b, other, x)):
                axis, values = found
                factor, term = (values, None) if node.op == "mul" else (np.ones(len(values)), values)
                return absorbed(b, x, axis, factor, term, excluded)
        return None

    def fold_normalization(b: Rewriter, node: Node) -> Replacement:
        x, *parameters = node.inputs
        if b.readers(x) > 1 or not all(value in b.constants for value in parameters):
            return None
        data = {role: b.constants[value] for role, value in node.operands.items() if value is not x}
        with np.errstate(all="ignore"):
            return absorbed(b, x, node.options["axis"], *scale_and_shift_of(node, data), excluded)

    return fold_into_layer


@on("relu", "clamp")
def _hoist_activation(b: Rewriter, node: Node) -> Replacement:
    """Move an activation up to its convolution, whose result then needs no range for what the activation removes."""
    between = made_by(b, node.inputs[0], "reshape", "transpose", "max_pool2d")
    conv = between and made_by(b, between.inputs[0], *CONVOLUTIONS)
    if not between or not conv or max(b.readers(between.output), b.readers(conv.output)) > 1:
        return None
    low, high = clamp_bounds(node)
    if between.op == "max_pool2d" and not low <= 0 <= high:
        return None  # A window that lies outside the image gives 0.
    activated: Value = b.repeat(node, input=conv.output)[0]
    return b.repeat_earlier(between, input=activated)
