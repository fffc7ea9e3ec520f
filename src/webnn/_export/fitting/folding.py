"""Computing now what does not depend on the inputs, as long as the download does not grow by it."""

from __future__ import annotations

import collections
import threading

import numpy as np

from ..._backends.base import Plan
from ..._backends.reference import ReferenceProgram
from ..._graph.data_types import Array, numpy_type, pack, unpack
from ..._graph.nodes import Graph, Node, Value
from ..._operators.definition import OPERATORS
from ..._operators.operand import MLOperand
from ..._rewrites.driver import Replacement, Rewriter
from .dimensions import fixed
from .limits import size_in_bytes

_SMALL = 1024  # In bytes. A few calls in the module take as many.


class Folder:
    """Folds the nodes of one sweep over `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._readers = collections.Counter(value for node in graph.nodes for value in set(node.inputs))
        self._readers.update(graph.outputs.values())

    def fold(self, b: Rewriter, node: Node, *, needed: bool = False) -> Replacement:
        """`needed` says that the browser cannot run the node as it is, which is worth twice the bytes."""
        if node.op == "shape":
            return b.decompose(node)
        if node.op == "dequantize_linear" or any(b.data(value) is None for value in node.inputs):
            return None
        # A constant that another node reads is downloaded in any case.
        freed = sum(size_in_bytes(value) for value in set(node.inputs) if needed or self._readers[value] <= 1)
        if OPERATORS[node.op].in_spec and sum(map(size_in_bytes, node.outputs)) > freed * (1 + needed) + _SMALL:
            return None
        results = []
        for value, array in zip(node.outputs, evaluated(b, node), strict=True):
            results.append(constant(b, array, value))
            self._readers[results[-1]._value] = self._readers[value]
        return results


def evaluated(b: Rewriter, node: Node) -> list[Array]:
    """The results of a node that reads only constants, from the reference back end."""
    constants = {value: data for value in node.inputs if (data := b.data(value)) is not None}
    graph = Graph({}, constants, [node], {str(index): value for index, value in enumerate(node.outputs)})
    results = ReferenceProgram(graph, threading.Event()).compute([], Plan({}, list(map(fixed, node.outputs))))
    return [unpack(stored, fixed(value), value.data_type) for stored, value in zip(results, node.outputs, strict=True)]


def constant(b: Rewriter, array: Array, like: Value) -> MLOperand:
    return b._stored_constant(pack(array, like.data_type), array.shape, like.data_type)


def nothing(like: Value) -> Array:
    """The elements of an empty tensor."""
    return np.zeros(fixed(like), numpy_type(like.data_type))
