"""A graph as JSON and arrays."""

from __future__ import annotations

import itertools
import json
import math
from typing import Any

from .._graph.data_types import FOUR_BIT, Array, memory_key
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import DynamicSize, Factor, nested_factors, terms
from .._passes.decomposition import without_composites


def encode(graph: Graph) -> tuple[str, dict[str, Array]]:
    """Composites are stored decomposed, so that any release can read the file."""
    graph = without_composites(graph)
    encoder, arrays = _Encoder(), dict[str, Array]()
    names: dict[tuple[Any, ...], str] = {}  # Constants that share their memory, as tied weights do, are stored once.
    inputs = [{"name": name, **encoder.declared(value)} for name, value in graph.inputs.items()]
    constants = []
    for value, stored in graph.constants.items():
        name = names.setdefault(memory_key(stored), str(len(names)))
        arrays[name] = stored
        declared = encoder.declared(value)
        constants.append({"tensor": name, **(declared if value.data_type in FOUR_BIT else {})})
    nodes = [encoder.node(node) for node in graph.nodes]
    outputs = [{"name": name, "value": encoder.numbers[value]} for name, value in graph.outputs.items()]
    document = {"factors": encoder.table, "inputs": inputs, "constants": constants, "nodes": nodes, "outputs": outputs}
    return json.dumps(document, separators=(",", ":"), allow_nan=False), arrays


def encode_outline(graph: Graph) -> str:
    """Encode a graph that has only inputs, outputs and run-time conditions, for the cache of compiled graphs."""
    encoder = _Encoder()
    inputs, outputs = (
        [{"name": name, **encoder.declared(value)} for name, value in side.items()]
        for side in (graph.inputs, graph.outputs)
    )
    nodes = [encoder.node(node) for node in graph.nodes]
    return json.dumps({"factors": encoder.table, "inputs": inputs, "nodes": nodes, "outputs": outputs})


class _Encoder:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}
        self.table: list[dict[str, Any]] = []
        self._factors: dict[Factor, int] = {}

    def declared(self, value: Value) -> dict[str, Any]:
        self.numbers[value] = len(self.numbers)
        return {"shape": self._item(value.shape), "data_type": value.data_type}

    def node(self, node: Node) -> dict[str, Any]:
        entry = {
            "op": node.op,
            "operands": {name: self._item(item) for name, item in node.operands.items()},
            "options": {name: self._item(item) for name, item in node.options.items() if item is not None},
            "label": node.label,
            "relaxed": node.accuracy == "relaxed",
            "conditions": [
                {"zero": self._item(x.zero), "not_negative": self._item(x.not_negative), "complaint": complaint}
                for x, complaint in node.conditions
            ],
        }
        self.numbers.update(zip(node.outputs, itertools.count(len(self.numbers))))
        return {key: item for key, item in entry.items() if item}

    def _item(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return [self._item(x) for x in item]
        if isinstance(item, Value):
            return self.numbers[item]
        if isinstance(item, DynamicSize):
            for factor in nested_factors(item, self._factors):
                self.table.append(self._factor(factor))
                self._factors[factor] = len(self._factors)
            return {"terms": [[k, *(self._factors[x] for x in monomial)] for monomial, k in terms(item).items()]}
        return {"float": str(item)} if isinstance(item, float) and not math.isfinite(item) else item

    def _factor(self, factor: Factor) -> dict[str, Any]:
        if factor.arguments:
            return {"function": factor.name, "arguments": self._item(factor.arguments)}
        low, high = factor.bounds
        return {"name": factor.name, "min_size": low, "max_size": None if high == math.inf else high}
