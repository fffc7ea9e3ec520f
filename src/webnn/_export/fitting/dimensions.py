"""Giving every dynamic dimension one size."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from ..._errors import ValidationError, brief, listed, suggestion
from ..._graph.nodes import Graph, Node, Value
from ..._graph.signature import Signature, evaluate_shape
from ..._graph.sizes import MAX_DIMENSION, Dimension, DynamicSize, dimensions, evaluate, whole_number


def fixed(value: Value) -> tuple[int, ...]:
    """The shape of a value in a graph that `fix_dimensions` made."""
    return cast(tuple[int, ...], value.shape)


def dynamic_dimensions(graph: Graph) -> dict[str, Dimension]:
    sizes = (size for value in graph.inputs.values() for size in value.shape)
    return {dimension.name: dimension for size in sizes for dimension in sorted(dimensions(size), key=str)}


def fix_dimensions(graph: Graph, dims: Mapping[str, int] | None) -> Graph:
    """The same nodes with numbers for sizes. It refuses the sizes that a run would refuse."""
    if not (sizes := _read_sizes(dynamic_dimensions(graph), {} if dims is None else dims)):
        return graph
    Signature(graph).bind([evaluate_shape(value.shape, sizes) for value in graph.inputs.values()])
    values = {value: value for value in graph.constants}

    def fix(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(fix, item))
        if isinstance(item, Value):
            return values.get(item) or values.setdefault(item, Value(fix(item.shape), item.data_type))
        return evaluate(item, sizes) if isinstance(item, DynamicSize) else item

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: fix(item) for name, item in items.items()}

    nodes = [
        Node(x.op, each(x.operands), each(x.options), fix(x.outputs), x.label, accuracy=x.accuracy) for x in graph.nodes
    ]
    return dataclasses.replace(graph, inputs=each(graph.inputs), nodes=nodes, outputs=each(graph.outputs))


def _read_sizes(known: Mapping[str, Dimension], dims: object) -> dict[str, int]:
    if not isinstance(dims, Mapping):
        raise ValidationError(f"dims must map names of dimensions to sizes, not be {brief(dims)}")
    for name in dims:
        if name not in known:
            asked = f"dims names {brief(name)}{suggestion(name, known)}"
            raise ValidationError(f"{asked}, which the graph lacks; its dynamic dimensions are: {listed(known)}")
    if missing := [name for name in known if name not in dims]:
        raise ValidationError(f"a browser needs fixed sizes, but dims gives none for {listed(missing)}")
    return {
        name: whole_number(dims[name], f"dims[{name!r}]", dimension.min_size or 0, dimension.max_size or MAX_DIMENSION)
        for name, dimension in known.items()
    }
