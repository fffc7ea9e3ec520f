"""Removing empty tensors, which WebNN does not have. They come of a dimension that is fixed at 0."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from ..._graph.data_types import pack
from ..._graph.nodes import Graph, Node, Value
from ..._operators.recorder import replaced
from ..._passes.driver import Replacement, Rewriter, sweep_until_stable
from .dimensions import fixed
from .folding import constant, evaluated, nothing


def is_empty(value: Value) -> bool:
    return 0 in value.shape


def without_empties(graph: Graph) -> Graph:
    """No node of the result reads or makes an empty tensor. An empty input or output is a constant."""
    empty = {value: pack(nothing(value), value.data_type) for value in graph.inputs.values() if is_empty(value)}
    return sweep_until_stable(dataclasses.replace(graph, constants={**graph.constants, **empty}), _remove_empty)


def _remove_empty(b: Rewriter, node: Node) -> Replacement:
    if all(map(is_empty, node.outputs)):
        return [constant(b, nothing(value), value) for value in node.outputs]
    if not any(map(is_empty, (*node.inputs, *node.outputs))):
        return None
    operands = node.operands
    if node.op == "concat":
        parts = [part for part in operands["inputs"] if 0 not in part.shape]
        return b.repeat(node, inputs=parts) if len(parts) > 1 else parts
    if node.op == "split":
        axis, origin = node.options["axis"], (0,) * len(node.output.shape)
        starts = itertools.accumulate(node.options["splits"], initial=0)
        return [
            b.slice(operands["input"], replaced(origin, axis, start), value.shape)
            for start, value in zip(starts, node.outputs, strict=False)
        ]
    if node.op in ("scatter_elements", "scatter_nd"):
        return [operands["input"]]
    if node.op in ("gemm", "shape"):
        return b.decompose(node)
    if any(b.data(value) is None for value in node.inputs):
        return None  # An empty operand that this sweep made. The next one makes it a constant.
    # What is left reads nothing but empty tensors, like a sum or a padding, so all of its elements are alike.
    (result,) = evaluated(b, node)
    return b.expand(constant(b, np.array(result.flat[0], result.dtype), node.output), fixed(node.output))
