"""Refusing a model that is too large or too deep, or malformed in a way that neither protobuf nor the engine checks.

docs/security.md states the limits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx
from onnx import defs

from .._errors import NotSupportedError, ValidationError, brief
from .._graph.nodes import MAX_NODES
from ._protos import domain_of

MAX_NESTING = 30  # Protobuf itself refuses a model that is nested much deeper.
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic


class _Extent(NamedTuple):
    nodes: int  # At most, once functions are inlined.
    depth: int  # The levels of subgraphs and functions below.


def validate(name: str, model: onnx.ModelProto) -> None:
    validator = _Validator(name, model)
    for entry in (*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)):
        validator.check_names([entry.domain])
        if not 0 <= entry.version < 2**31:
            raise ValidationError(f"{name} is damaged: it imports version {entry.version} of {entry.domain!r}")
    validator.graph(model.graph, 0)


class _Validator:
    def __init__(self, name: str, model: onnx.ModelProto) -> None:
        self._name = name
        self._functions = {(x.domain, x.name, x.overload): x for x in model.functions}
        self._extents: dict[tuple[str, str, str], _Extent] = {}

    def check_names(self, names: Iterable[str | bytes]) -> None:
        """Protobuf gives bytes for a string that is not UTF-8."""
        for name in names:
            if type(name) is bytes:
                raise ValidationError(f"{self._name} is damaged: the name {brief(name)} is not UTF-8")

    def graph(self, graph: onnx.GraphProto, level: int) -> _Extent:
        ports = *graph.input, *graph.output
        self.check_names(info.name for info in ports)
        self.check_names(dim.dim_param for info in ports for dim in info.type.tensor_type.shape.dim)
        self.check_names(
            text for x in graph.initializer for entry in x.external_data for text in (entry.key, entry.value)
        )
        return self._nodes(graph.node, level)

    def _nodes(self, nodes: Sequence[onnx.NodeProto], level: int) -> _Extent:
        self._check(_Extent(len(nodes), 0), level)
        count = depth = 0
        for node in nodes:
            inputs, attributes = node.input[:], node.attribute[:]
            self.check_names(
                [node.op_type, node.domain, node.name, *inputs, *node.output[:], *[x.name for x in attributes]]
            )
            if "" in inputs:
                self._check_variadic(node)
            inner = self._subgraphs(attributes, level)
            own = 1 + sum(extent.nodes for extent in inner)
            if self._functions and (key := (node.domain, node.op_type, node.overload)) in self._functions:
                inner.append(self._function(key, level + 1))
                own *= inner[-1].nodes  # Each node of the body may use the graphs that the call gives it.
            count += own
            if inner:
                depth = max(depth, 1 + max(extent.depth for extent in inner))
        return self._check(_Extent(count, depth), level)

    def _subgraphs(self, attributes: Iterable[onnx.AttributeProto], level: int) -> list[_Extent]:
        return [self.graph(graph, level + 1) for x in attributes for graph in [x.g] * x.HasField("g") + x.graphs[:]]

    def _function(self, key: tuple[str, str, str], level: int) -> _Extent:
        """The function is not inlined to measure it, since a small file's functions can expand to any size."""
        if key not in self._extents:
            function = self._functions[key]
            body, defaults = self._nodes(function.node, level), self._subgraphs(function.attribute_proto, level)
            depth = body.depth + max((extent.depth for extent in defaults), default=0)
            self._extents[key] = _Extent(body.nodes * (1 + sum(extent.nodes for extent in defaults)), depth)
        return self._extents[key]

    def _check(self, extent: _Extent, level: int) -> _Extent:
        if extent.nodes > MAX_NODES:
            raise NotSupportedError(f"{self._name} has over {MAX_NODES} nodes, with its functions inlined")
        if level + extent.depth > MAX_NESTING:
            raise NotSupportedError(f"{self._name} nests subgraphs and functions over {MAX_NESTING} deep, or endlessly")
        return extent

    def _check_variadic(self, node: onnx.NodeProto) -> None:
        """The engine dereferences a null pointer if a variadic input has no name."""
        domain = domain_of(node)
        formal = defs.get_schema(node.op_type, domain).inputs if defs.has(node.op_type, domain) else []
        first = 1 if node.op_type == "Scan" else len(formal) - 1  # In opset 8, Scan's first input was optional.
        if formal and formal[-1].option == _VARIADIC and "" in node.input[first:]:
            raise ValidationError(f"{self._name}: {node.op_type} {node.name!r} has an input with no name")
