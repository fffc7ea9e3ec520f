"""Putting the user's names on a lowered model, all of whose names were generated."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping

import onnx

from .._errors import ValidationError, printable
from .._graph.nodes import Graph, Node
from .._graph.sizes import Dimension, DynamicSize
from .._passes.specialization import dynamic_dimensions
from ..onnx._protos import nested_graphs


class _Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats = collections.Counter[str]()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def check_names(what: str, graph: Graph) -> None:
    for kind, names in {"input": graph.inputs, "output": graph.outputs, "dimension": dynamic_dimensions(graph)}.items():
        for name in names:
            if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name):
                raise ValidationError(
                    f"{what}: ONNX cannot hold the {kind} name {name!r}; it must be UTF-8 without NUL"
                )
    for name in graph.outputs:
        if name in graph.inputs:
            raise ValidationError(f"{what}: {name!r} names both an input and an output, which ONNX does not allow")


def name_values(model: onnx.GraphProto, graph: Graph) -> None:
    generated = [info.name for info in (*model.input, *model.output)]
    names = dict(zip(generated, [*graph.inputs, *graph.outputs], strict=True))
    namespace = _Namespace(names.values())  # The user's may look like generated ones.

    def renamed(name: str) -> str:
        if name and name not in names:
            names[name] = namespace.claim(name)
        return name and names[name]

    for scope in nested_graphs(model):
        for info in _declarations(scope):
            info.name = renamed(info.name)
        for tensor in scope.initializer:
            tensor.name = renamed(tensor.name)
        for node in scope.node:
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))


def name_dimensions(model: onnx.GraphProto, graph: Graph, symbols: Mapping[DynamicSize, str]) -> None:
    """A derived size is named by its formula. To a runtime one name means one size, so no two may share one."""
    namespace = _Namespace(dynamic_dimensions(graph))
    names = {
        symbol: size.name if isinstance(size, Dimension) else namespace.claim(str(size))
        for size, symbol in symbols.items()
    }
    for scope in nested_graphs(model):
        for dim in (dim for info in _declarations(scope) for dim in info.type.tensor_type.shape.dim if dim.dim_param):
            dim.dim_param = names[dim.dim_param]


def name_nodes(model: onnx.GraphProto, origins: Mapping[str, Node]) -> None:
    """A node is named `label`, or `label/OpType` if the label is on several. Runtimes want the names to differ."""
    nodes = [node for scope in nested_graphs(model) for node in scope.node]
    labels = [printable(origins[node.name].label) if node.name in origins else "" for node in nodes]
    counts = collections.Counter(labels)
    alone = {label for label, count in counts.items() if label and count == 1}
    namespace = _Namespace(alone)
    for node, label in zip(nodes, labels, strict=True):
        node.name = label if label in alone else namespace.claim(f"{label}/{node.op_type}" if label else node.op_type)


def _declarations(scope: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    return [*scope.input, *scope.output, *scope.value_info]
