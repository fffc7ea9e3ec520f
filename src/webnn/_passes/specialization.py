"""Specialization: giving dynamic dimensions a fixed size, or narrower bounds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import ValidationError, subject
from .._graph.conditions import Undecided, at_most, either, equal
from .._graph.nodes import Graph, Node, Value
from .._graph.sizes import Dimension, DynamicSize, Size, dimensions, substitute


def dynamic_dimensions(graph: Graph) -> dict[str, Dimension]:
    """The dimensions of the inputs, by name."""
    sizes = (size for value in graph.inputs.values() for size in value.shape)
    return {dimension.name: dimension for size in sizes for dimension in sorted(dimensions(size), key=str)}


def specialize(graph: Graph, sizes: Mapping[str, Size]) -> Graph:
    """Substitute sizes for dimensions, by name. A run-time condition that they make false raises `ValidationError`."""
    if not sizes:
        return graph
    chosen: dict[Any, Size] = {**dynamic_dimensions(graph), **sizes}
    values = {value: value for value in graph.constants}

    def replace(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(replace, item))
        if isinstance(item, Value):
            return values.get(item) or values.setdefault(item, Value(replace(item.shape), item.data_type))
        return substitute(item, chosen) if isinstance(item, DynamicSize) else item

    def replace_each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: replace(item) for name, item in items.items()}

    def open_conditions(node: Node) -> Iterator[tuple[Undecided, str]]:
        for old, complaint in node.conditions:
            new = either(*(equal(x, 0) for x in replace(old.zero)), *(at_most(0, x) for x in replace(old.not_negative)))
            if new is False:
                raise ValidationError(f"{subject(node.op, node.label)}: {complaint}")
            if new is not True:
                yield new, complaint

    nodes = [
        dataclasses.replace(
            node,
            conditions=tuple(open_conditions(node)),
            operands=replace_each(node.operands),
            options=replace_each(node.options),
            outputs=replace(node.outputs),
        )
        for node in graph.nodes
    ]
    return Graph(replace_each(graph.inputs), graph.constants, nodes, replace_each(graph.outputs))
