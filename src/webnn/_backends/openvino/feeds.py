"""What the host gives a model of OpenVINO's: the graph's inputs in types that it reads exactly, and the sizes.

Given a wide integer, OpenVINO keeps only its low 32 bits. So the host saturates it instead, or casts it to float32
where the graph does. And OpenVINO would compute with sizes in float32, so the host evaluates those too.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._graph.data_types import FLOATS, Array, DataType
from ..._graph.nodes import Graph, Node, Value, reader_counts
from ..._graph.sizes import Size, evaluate
from ..._operators.definition import OPERATORS
from ..._passes.driver import Replacement, Rewriter, on, sweep
from ..._passes.legalization.graph_io import WIDE_INTEGERS
from ..._passes.target import Target
from ..base import EngineError
from .rules import EXACT

_HOST_CASTS = (*WIDE_INTEGERS, "int32")  # The types that the host casts to float32.


class Feed(NamedTuple):
    position: int  # Among the graph's inputs.
    data_type: DataType | None = None  # What it is converted to.

    def take(self, inputs: Sequence[Array]) -> Array:
        array = inputs[self.position]
        if self.data_type is None:
            return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
        if self.data_type == "int32":
            array = np.minimum(array if array.dtype.kind == "u" else np.maximum(array, -EXACT), EXACT)
        return np.asarray(array, self.data_type, order="C")


def is_host_cast(node: Node, graph: Graph) -> bool:
    return _is_cast_to_float(node) and node.inputs[0] in graph.inputs.values()


def _is_cast_to_float(node: Node) -> bool:
    return node.op == "cast" and node.inputs[0].data_type in _HOST_CASTS and node.output.data_type == "float32"


def hoist_casts(graph: Graph, target: Target) -> Graph:
    """Cast an input such as an attention mask before it is reshaped and expanded, so that the host can do it."""
    moved = set(graph.inputs.values())
    for node in graph.nodes:
        if OPERATORS[node.op].moves and node.operands.get("input") in moved:
            moved.update(node.outputs)

    @on("cast")
    def hoist(b: Rewriter, node: Node) -> Replacement:
        source = node.inputs[0]
        if source not in moved or source.data_type not in _HOST_CASTS or node.output.data_type not in FLOATS:
            return None
        path = []
        while inner := b.producer(source):
            path.append((inner, inner.outputs.index(source)))
            source = inner.operands["input"]
        if not path and node.output.data_type == "float32":
            return None
        result = b.cast(source, "float32")  # An integer that float32 rounds is infinite in float16.
        for inner, index in reversed(path):
            result = b.repeat(inner, input=result)[index]
        return b.to(result, node.output.data_type)

    return sweep(graph, hoist)


def with_converted_inputs(graph: Graph) -> tuple[Graph, list[Feed]]:
    """The graph with other inputs, and where each of them comes from."""
    given, casts = list(graph.inputs.values()), [node for node in graph.nodes if is_host_cast(node, graph)]
    graph = dataclasses.replace(graph, nodes=[node for node in graph.nodes if node not in casts])
    feeds = {node.output: Feed(given.index(node.inputs[0]), "float32") for node in casts}
    replaced = {node.inputs[0] for node in casts}.difference(reader_counts(graph))
    widenings = []
    for position, value in enumerate(given):
        if value in replaced:
            continue
        if value.data_type in WIDE_INTEGERS:
            narrow = Value(value.shape, "int32")
            feeds[narrow] = Feed(position, "int32")
            widenings.append(Node("cast", {"input": narrow}, {"data_type": value.data_type}, (value,)))
        else:
            feeds[value] = Feed(position)
    inputs = {str(position): value for position, value in enumerate(feeds)}
    return dataclasses.replace(graph, inputs=inputs, nodes=[*widenings, *graph.nodes]), list(feeds.values())


def size_input(size: Size, known: dict[str, int]) -> Array:
    """An empty array whose first size less its second is this one.

    From a shape OpenVINO can still infer the other sizes of a tensor, which it cannot from an input's data.
    """
    number = evaluate(size, known)
    if abs(number) >= 2**31:
        raise EngineError(f"{size} is {number}, but OpenVINO holds a size in 32 bits")
    return np.empty((max(number, 0), max(-number, 0), 0), np.uint8)
