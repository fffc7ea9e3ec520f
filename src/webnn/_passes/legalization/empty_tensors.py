"""Removing empty tensors, which browsers do not have. They come from a dimension that is specialized to 0."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from ..._graph.data_types import Array, numpy_type, pack
from ..._graph.nodes import Graph, Node, Value
from ..._graph.signature import evaluate_shape
from ..._operators.recorder import replaced
from ..driver import Replacement, Rewriter, sweep_until_stable
from ..folding import constant_like, evaluate_constants
from ..target import Target


def is_empty(value: Value) -> bool:
    return 0 in value.shape


def remove_empty_tensors(graph: Graph, target: Target) -> Graph:
    """No node of the result reads or makes an empty tensor, and an empty input or output is a constant.

    The other sizes of an empty tensor must be fixed too.
    """
    empty = {value: pack(_zeros(value), value.data_type) for value in graph.inputs.values() if is_empty(value)}
    if empty:
        graph = dataclasses.replace(graph, constants={**graph.constants, **empty})
    return sweep_until_stable(graph, _remove_empty)


def _zeros(like: Value) -> Array:
    return np.zeros(evaluate_shape(like.shape, {}), numpy_type(like.data_type))


def _remove_empty(b: Rewriter, node: Node) -> Replacement:
    if all(map(is_empty, node.outputs)):
        return [constant_like(b, _zeros(value), value) for value in node.outputs]
    if not any(map(is_empty, (*node.inputs, *node.outputs))):
        return None
    if node.op == "concat":
        parts = [part for part in node.inputs if not is_empty(part)]
        return b.repeat(node, inputs=parts) if len(parts) > 1 else parts
    if node.op == "split":
        axis, corner = node.options["axis"], (0,) * len(node.output.shape)
        starts = itertools.accumulate(node.options["splits"], initial=0)
        return [
            b.slice(node.inputs[0], replaced(corner, axis, start), value.shape)
            for start, value in zip(starts, node.outputs, strict=False)
        ]
    if node.op in ("scatter_elements", "scatter_nd"):
        return node.inputs[0]
    if node.op == "gemm":
        return b.decompose(node)
    if not all(value in b.constants for value in node.inputs):
        return None  # This sweep made the empty operand, and the next one makes it a constant.
    # What is left, such as a sum or a padding, reads only empty tensors. So all of its elements are the same.
    (result,) = evaluate_constants(b, node)
    return b.expand(constant_like(b, np.array(result.flat[0], result.dtype), node.output), node.output.shape)
