"""Computing now what does not depend on the inputs, as long as the download does not grow by it."""

from __future__ import annotations

import threading

import numpy as np

from ..._backends.base import Plan
from ..._backends.reference import ReferenceProgram
from ..._graph.data_types import Array, numpy_type, pack, unpack
from ..._graph.nodes import Graph, Node, Value
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter
from .dimensions import fixed
from .limits import size_in_bytes

_SMALL = 1024  # In bytes. A few calls in the module take as many.


def fold(b: Rewriter, node: Node, *, needed: bool = False) -> Replacement:
    """`needed` says that the browser cannot run the node as it is, which is worth twice the bytes."""
    if node.op == "shape":
        return b.decompose(node)
    if node.op == "dequantize_linear" or any(b.data(value) is None for value in node.inputs):
        return None
    # A constant that another node reads is downloaded in any case.
    freed = sum(size_in_bytes(x) for x in set(node.inputs) if needed or b.readers(x) <= node.inputs.count(x))
    if OPERATORS[node.op].in_spec and sum(map(size_in_bytes, node.outputs)) > freed * (1 + needed) + _SMALL:
        return None
    return [constant(b, array, value) for array, value in zip(evaluated(b, node), node.outputs, strict=True)]


def evaluated(b: Rewriter, node: Node) -> list[Array]:
    """The results of a node that reads only constants, from the reference back end."""
    constants = {value: data for value in node.inputs if (data := b.data(value)) is not None}
    graph = Graph({}, constants, [node], {str(index): value for index, value in enumerate(node.outputs)})
    results = ReferenceProgram(graph, threading.Event()).compute([], Plan({}, list(map(fixed, node.outputs))))
    return [unpack(stored, fixed(value), value.data_type) for stored, value in zip(results, node.outputs, strict=True)]


def constant(b: Rewriter, array: Array, like: Value) -> Value:
    return b.constant(pack(array, like.data_type), array.shape, like.data_type)


def nothing(like: Value) -> Array:
    """The elements of an empty tensor."""
    return np.zeros(fixed(like), numpy_type(like.data_type))
