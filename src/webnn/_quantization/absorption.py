"""Moving a factor and a term for each channel into the constants of the node that makes a tensor."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from .._graph.data_types import Array
from .._graph.nodes import Node, Value
from .._passes.driver import Rewriter
from .._passes.matching import either_way
from .layers import as_layer


def absorbed(
    b: Rewriter, value: Value, axis: int, factor: Array, term: Array | None, excluded: Container[str]
) -> Value | None:
    """`value * factor + term` along an axis, with no node added. None if the nodes before it cannot take that."""
    node, rank = b.producer(value), len(value.shape)
    if node is None or node.label in excluded or value.data_type != "float32":
        return None

    def earlier(x: Value, term: Array | None = None) -> Value | None:
        return absorbed(b, x, axis, factor, term, excluded) if b.readers(x) <= 1 else None

    def constants(**arrays: Array | None) -> dict[str, Value] | None:
        with np.errstate(over="ignore"):
            given = {role: x.astype(np.float32) for role, x in arrays.items() if x is not None}
        return (
            {role: b.array(x) for role, x in given.items()}
            if all(np.isfinite(x).all() for x in given.values())
            else None
        )

    def shifted(bias: Array | None) -> Array | None:
        return term if bias is None else bias * factor + (0 if term is None else term)

    changes: dict[str, Value] | None = None
    if layer := as_layer(node, b.constants):
        has_room = layer.bias_role or (term is None and len(node.inputs) == 2)
        if layer.output_axis == axis and has_room and b.readers(node.operands[layer.weight_role]) <= 1:
            bias = {layer.bias_role: shifted(layer.bias)} if layer.bias_role else {}
            changes = constants(**{layer.weight_role: layer.weight * layer.along_outputs(factor)}, **bias)
    elif node.op in ("layer_normalization", "rms_normalization"):
        is_last = node.options.get("axes", (rank - 1,)) == (axis,)
        if is_last and term is None and all(x in b.constants for x in node.inputs[1:]):
            data = {role: b.data(x) for role, x in node.operands.items()}
            changes = constants(scale=factor * data.get("scale", 1), bias=shifted(data.get("bias")))
    elif node.op == "add":
        for x, other in either_way(node):
            found = per_channel(b, other, value) if x.shape == value.shape else None
            if found and found[0] == axis and (new := constants(b=shifted(found[1]))) and (inner := earlier(x)):
                changes = {"a": inner, "b": b.shaped(new["b"], [len(factor)] + [1] * (rank - axis - 1))}
    elif node.op == "reshape":
        if node.inputs[0].shape[: axis + 1] == value.shape[: axis + 1] and (inner := earlier(node.inputs[0], term)):
            changes = {"input": inner}
    elif term is None and (factor > 0).all() and _commutes(node, axis) and (inner := earlier(node.inputs[0])):
        changes = {"input": inner}
    return b.repeat_earlier(node, **changes) if changes else None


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
