"""Fixing or narrowing a graph's dynamic dimensions."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._errors import ValidationError, listed, subject, suggestion
from .._graph import sizes
from .._graph.conditions import Condition, at_most, either, equal
from .._graph.descriptor import parse_descriptor
from .._graph.nodes import Graph, Value
from .._graph.sizes import Dimension, DynamicSize, Size
from .._operators.builder import Builder
from .._operators.definition import OPERATORS


def resized(graph: Graph, dims: Mapping[str, int | tuple[int, int]]) -> Graph:
    """Each dimension becomes a number, or gets a least and a greatest size. One that is 0 stays dynamic."""
    if not dims:
        return graph
    known = {d.name: d for value in graph.inputs.values() for size in value.shape for d in sizes.dimensions(size)}
    chosen: dict[Any, Size] = dict(known)
    for name, wanted in dims.items():
        if name not in known:
            raise ValidationError(
                f"there is no dimension {name!r}{suggestion(name, known)}; there are: {listed(known)}"
            )
        low, high = (wanted, wanted) if isinstance(wanted, int) else wanted
        if not sizes.bounds(old := known[name])[0] <= low <= high <= sizes.bounds(old)[1]:
            raise ValidationError(
                f"{name!r} cannot be {wanted}: it has min_size={old.min_size}, max_size={old.max_size}"
            )
        chosen[name] = low if low == high > 0 else Dimension(name, low, max(high, 1))
    return _Resizer(chosen).graph(graph)


class _Resizer(Builder[Value]):
    _lenient_about_empty = True

    def __init__(self, chosen: dict[Any, Size]) -> None:
        super().__init__()
        self._dimensions = {name: size for name, size in chosen.items() if isinstance(size, Dimension)}
        self._chosen = chosen
        self._values: dict[Value, Value] = {}

    def graph(self, graph: Graph) -> Graph:
        for value in graph.inputs.values():
            self._values[value] = Value(*parse_descriptor(self._new(value.shape), value.data_type))
        for node in graph.nodes:
            arguments = {name: self._new(item) for name, item in (*node.operands.items(), *node.options.items())}
            self._call(op := OPERATORS[node.op], (), op.restated(arguments), node.label, node.accuracy)
            conditions = dict(self._nodes[-1].conditions)
            for old, complaint in node.conditions:
                parts = [equal(x, 0) for x in self._new(old.zero)] + [
                    at_most(0, x) for x in self._new(old.not_negative)
                ]
                condition: Condition = either(*parts)
                if condition is False:
                    raise ValidationError(f"{subject(node.op, node.label)}: {complaint}")
                if condition is not True:
                    conditions.setdefault(condition, complaint)
            self._nodes[-1] = dataclasses.replace(self._nodes[-1], conditions=tuple(conditions.items()))
            self._values.update(zip(node.outputs, self._nodes[-1].outputs, strict=True))
        inputs, outputs = ({k: self._values[x] for k, x in side.items()} for side in (graph.inputs, graph.outputs))
        return dataclasses.replace(graph, inputs=inputs, nodes=self._nodes, outputs=outputs)

    def _new(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(self._new, item))
        if isinstance(item, Value):
            return self._values.get(item, item)
        return sizes.substitute(item, self._chosen) if isinstance(item, DynamicSize) else item
