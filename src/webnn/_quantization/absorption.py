"""Moving a factor and a term for each channel into the constants of the node that makes a tensor."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from .._graph.data_types import Array
from .._graph.nodes import Node, Value
from .._passes.driver import Rewriter
from .._passes.matching import either_way
from .layers import Layer, as_layer


def absorbed(
    b: Rewriter, value: Value, axis: int, factor: Array, term: Array | None, excluded: Container[str]
) -> Value | None:
    """`value * factor + term` along an axis, with no node added. None if the nodes before it cannot take that."""
    node, rank = b.producer(value), len(value.shape)
    if node is None or node.label in excluded or value.data_type != "float32":
        return None

    def earlier(x: Value, term: Array | None = None) -> Value | None:
        return absorbed(b, x, axis, factor, term, excluded) if b.readers(x) <= 1 else None

    changes: dict[str, Value] | None = None
    if layer := as_layer(node, b.constants):
        changes = _into_layer(b, layer, factor, term) if layer.output_axis == axis else None
    elif node.op in ("layer_normalization", "rms_normalization"):
        is_last = node.options.get("axes", (rank - 1,)) == (axis,)
        changes = _into_normalization(b, node, factor) if is_last and term is None else None
    elif node.op == "add":
        for x, other in either_way(node):
            found = per_channel(b, other, value) if x.shape == value.shape else None
            new = _constants(b, b=_new_bias(found[1], factor, term)) if found and found[0] == axis else None
            if new and (inner := earlier(x)):
                changes = {"a": inner, "b": b.shaped(new["b"], [len(factor)] + [1] * (rank - axis - 1))}
    elif node.op == "reshape":
        if node.inputs[0].shape[: axis + 1] == value.shape[: axis + 1] and (inner := earlier(node.inputs[0], term)):
            changes = {"input": inner}
    elif term is None and (factor > 0).all() and _commutes(node, axis) and (inner := earlier(node.inputs[0])):
        changes = {"input": inner}
    return b.repeat_earlier(node, **changes) if changes else None


def _into_layer(b: Rewriter, layer: Layer, factor: Array, term: Array | None) -> dict[str, Value] | None:
    needs_bias = term is not None or len(layer.node.inputs) > 2
    if (needs_bias and not layer.bias_role) or b.readers(layer.node.operands[layer.weight_role]) > 1:
        return None
    bias = {layer.bias_role: _new_bias(layer.bias, factor, term)} if layer.bias_role else {}
    return _constants(b, **{layer.weight_role: layer.weight * layer.along_outputs(factor)}, **bias)


def _into_normalization(b: Rewriter, node: Node, factor: Array) -> dict[str, Value] | None:
    if not all(x in b.constants for x in node.inputs[1:]):
        return None
    data = {role: b.data(x) for role, x in node.operands.items()}
    return _constants(b, scale=factor * data.get("scale", 1), bias=_new_bias(data.get("bias"), factor, None))


def _new_bias(bias: Array | None, factor: Array, term: Array | None) -> Array | None:
    return term if bias is None else bias * factor + (0 if term is None else term)


def _constants(b: Rewriter, /, **arrays: Array | None) -> dict[str, Value] | None:
    """Operands in float32, by role, for the arrays that are given. None if any would not be finite."""
    with np.errstate(over="ignore"):
        given = {role: x.astype(np.float32) for role, x in arrays.items() if x is not None}
    if not all(np.isfinite(x).all() for x in given.values()):
        return None
    return {role: b.array(x) for role, x in given.items()}


def _commutes(node: Node, axis: int) -> bool:
    """Whether a positive factor along an axis may as well be applied before the node."""
    if node.op in ("max_pool2d", "average_pool2d"):
        return bool(node.options["layout"][axis] == "c")
    return node.op in ("relu", "leaky_relu")


def per_channel(b: Rewriter, constant: Value, result: Value) -> tuple[int, Array] | None:
    """The axis of the result along which a constant varies, if there is exactly one, and its values."""
    data = b.data(constant)
    if data is None or data.size == 1 or data.size != max(data.shape):
        return None
    axis = len(result.shape) - data.ndim + data.shape.index(data.size)
    return (axis, data.ravel().astype(np.float64)) if np.isfinite(data).all() else None
