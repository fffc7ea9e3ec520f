"""The driver that applies a rule to every node. It owns traversal, dead nodes and the fixed point."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._graph.conditions import equal
from .._graph.data_types import Array, DataType
from .._graph.nodes import Graph, Node, Value, live_nodes
from .._operators import Operators
from .._operators.definition import OPERATORS
from .._operators.operand import MLOperand, PlainOperand

Replacement: TypeAlias = MLOperand | list[MLOperand] | None
Rule: TypeAlias = Callable[["Rewriter", Node], Replacement]

_MAX_SWEEPS = 32


class Rewriter(Operators):
    """The builder that a rule makes its replacement with. New nodes take the label of the one they replace."""

    _enforces_limits = False

    def __init__(self, constants: Mapping[Value, Array], *, imported: bool = False) -> None:
        super().__init__()
        self._constants.update(constants)
        self._producers: dict[Value, Node] = {}
        self._imported = imported
        self._unrounded: dict[Value, MLOperand] = {}
        self._replacing = Node("", {}, {}, ())

    def _node(
        self, op: str, operands: Mapping[str, Any], options: Mapping[str, Any], outputs: tuple[Value, ...], label: str
    ) -> Node:
        old = self._replacing
        return Node(op, operands, options, outputs, old.label, origin=old.origin or old)

    def _record(self, node: Node) -> None:
        self._nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def data(self, value: Value) -> Array | None:
        """The stored form of a constant, or None for any other value."""
        return self._constants.get(value)

    def scalar(self, number: float, data_type: DataType) -> MLOperand:
        return self._scalar(number, data_type)

    def operands(self, node: Node) -> dict[str, Any]:
        return _mapped(node, lambda value: PlainOperand(self, value))

    def repeat(self, node: Node, **changes: object) -> list[MLOperand]:
        """Call the node's operator again, with some arguments changed."""
        results = getattr(self, node.op)(**{**self.operands(node), **node.options, **changes})
        return results if isinstance(results, list) else [results]

    def decompose(self, node: Node) -> Replacement:
        """Compute the node with simpler operators, as its definition says."""
        decompose = OPERATORS[node.op].rule(self, **self.operands(node), **node.options).decompose
        if decompose is None:
            raise AssertionError(f"{node.op} has no decomposition")
        replacement: Replacement = decompose()
        return replacement

    def retyped(self, node: Node, types: Mapping[DataType, DataType]) -> list[MLOperand]:
        """Compute the node in other data types, and cast its results back."""

        def cast(value: Value) -> MLOperand:
            operand = PlainOperand(self, value)
            if value.data_type not in types:
                return operand
            return self._unrounded.get(value) or self.cast(operand, types[value.data_type])

        results = self.repeat(node, **_mapped(node, cast))
        for index, (result, output) in enumerate(zip(results, node.outputs, strict=True)):
            if result.data_type != output.data_type:
                results[index] = self.cast(result, output.data_type)
                if self._imported and output.data_type == "float16":  # ONNX Runtime rounds none on the way.
                    self._unrounded[results[index]._value] = result
        return results


def single_call(op: str, operands: Mapping[str, Value], options: Mapping[str, object], parent: Node) -> Graph:
    """The graph of one operator, whose inputs are its operands, as a part of `parent`."""
    b = Rewriter({})
    b._replacing = parent
    results = b.repeat(Node(op, operands, options, ()))
    return Graph(operands, {}, b._nodes, {str(index): result._value for index, result in enumerate(results)})


def sweep(graph: Graph, rule: Rule) -> Graph:
    """Offer each node to the rule once; None from it means no match. Returns `graph` itself if nothing matched."""
    b = Rewriter(graph.constants, imported=graph.imported)
    replaced: dict[Value, Value] = {}
    for node in graph.nodes:
        if not replaced.keys().isdisjoint(node.inputs):
            node = node.reading(_mapped(node, lambda value: replaced.get(value, value)))
        b._replacing = node
        replacement = rule(b, node)
        if replacement is None:
            b._record(node)
            continue
        for old, new in zip(node.outputs, replacement if isinstance(replacement, list) else [replacement], strict=True):
            if not _compatible(old, new._value):
                raise AssertionError(
                    f"{rule.__name__} turned {node.op}'s {old.descriptor} into {new._value.descriptor}"
                )
            replaced[old] = new._value
    if not replaced:
        return graph
    outputs = {name: replaced.get(value, value) for name, value in graph.outputs.items()}
    nodes, used = live_nodes(b._nodes, outputs.values())
    constants = {value: data for value, data in b._constants.items() if value in used}
    return dataclasses.replace(graph, constants=constants, nodes=nodes, outputs=outputs)


def sweep_until_stable(graph: Graph, rule: Rule) -> Graph:
    for _ in range(_MAX_SWEEPS):
        graph, before = sweep(graph, rule), graph
        if graph is before:
            return graph
    raise AssertionError(f"{rule.__name__} still matches after {_MAX_SWEEPS} sweeps")


def _mapped(node: Node, function: Callable[[Value], Any]) -> dict[str, Any]:
    return {
        name: tuple(map(function, item)) if isinstance(item, tuple) else function(item)
        for name, item in node.operands.items()
    }


def _compatible(old: Value, new: Value) -> bool:
    if old.shape == new.shape or old.data_type != new.data_type:
        return old.data_type == new.data_type
    if len(old.shape) != len(new.shape):
        return False
    return all(equal(a, b) is not False for a, b in zip(old.shape, new.shape, strict=True))
