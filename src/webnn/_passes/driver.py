"""The rewrite driver, which applies a rule to every node. It owns traversal, dead code and the fixed point."""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._graph.conditions import equal
from .._graph.data_types import FOUR_BIT, Array
from .._graph.descriptor import is_static
from .._graph.nodes import Graph, Node, Value, reader_counts
from .._graph.sizes import Size
from .._operators.builder import Builder
from .._operators.definition import OPERATORS

Replacement: TypeAlias = Value | list[Value] | None
Rule: TypeAlias = Callable[["Rewriter", Node], Replacement]

_MAX_SWEEPS = 32


class Rewriter(Builder[Value]):
    """The builder that a rule makes its replacement with. New nodes take the label of the one they replace."""

    _enforces_limits = False

    def __init__(self, constants: Mapping[Value, Array]) -> None:
        super().__init__()
        self._constants.update(constants)
        self._producers: dict[Value, Node] = {}
        self._readers: dict[Value, int] = {}
        self._preferred: dict[Value, Value] = {}
        self.replacing = Node("", {}, {}, ())

    def _node(
        self, op: str, operands: Mapping[str, Any], options: Mapping[str, Any], outputs: tuple[Value, ...], label: str
    ) -> Node:
        old = self.replacing
        return Node(op, operands, options, outputs, old.label, origin=old.origin or old)

    def _record(self, node: Node) -> None:
        self._nodes.append(node)
        for value in node.outputs:
            self._producers[value] = node

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def data(self, value: Value) -> Array | None:
        """The stored form of a constant, or None for any other value."""
        return self._constants.get(value)

    def readers(self, value: Value) -> int:
        """How many nodes and outputs read the value when the sweep began."""
        return self._readers.get(value, 0)

    def shaped(self, x: Value, shape: Iterable[Size]) -> Value:
        """Reshape `x`, collapsing any chain of reshapes before it. The result of a constant is a constant."""
        shape = tuple(shape)
        if x.shape != shape and (node := self.producer(x)) and node.op == "reshape":
            x = node.inputs[0]
        if x.shape == shape:
            return x
        if (data := self.data(x)) is not None and x.data_type not in FOUR_BIT and is_static(shape):
            return self.array(np.reshape(data, typing.cast(Any, shape)))
        return self.reshape(x, shape)

    def repeat(self, node: Node, **changes: object) -> list[Value]:
        """Call the node's operator again, with some arguments changed."""
        options = OPERATORS[node.op].restated(node.options)
        return values_of(getattr(self, node.op)(**{**node.operands, **options, **changes}))

    def repeat_earlier(self, node: Node, /, **changes: object) -> Value:
        """As `repeat`, for an earlier node of one output. The new node keeps that one's label and accuracy."""
        with self.in_place_of(node):
            (result,) = self.repeat(node, **changes)
        return result

    def decompose(self, node: Node) -> Replacement:
        """Compute the node with simpler operators, as its definition says. None if it has no decomposition."""
        decompose = OPERATORS[node.op].rule(self, **node.operands, **node.options).decompose
        return decompose() if decompose else None

    @contextlib.contextmanager
    def in_place_of(self, node: Node) -> Iterator[None]:
        """Give new nodes the label and the accuracy of an earlier node, whose work they do."""
        outer, self.replacing = self.replacing, node
        try:
            yield
        finally:
            self.replacing = outer

    def prefer(self, old: Value, new: Value) -> None:
        """Redirect the later readers of an earlier value to one that the replacement also computes."""
        self._preferred[old] = new


def on(*ops: str) -> Callable[[Rule], Rule]:
    """Name the operators that a rule can match, so that the driver offers it no others."""

    def mark(rule: Rule) -> Rule:
        rule.__dict__["ops"] = frozenset(ops)
        return rule

    return mark


def first_of(*rules: Rule) -> Rule:
    """A rule that tries these in order, and takes the first match."""
    by_op: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.__dict__["ops"]:
            by_op.setdefault(op, []).append(rule)

    def first_match(b: Rewriter, node: Node) -> Replacement:
        for rule in by_op.get(node.op, ()):
            if (replacement := rule(b, node)) is not None:
                return replacement
        return None

    return on(*by_op)(first_match)


def if_relaxed(rule: Rule) -> Rule:
    """The rule, for nodes in float32 that need only be as accurate as the engine's fastest kernel."""

    @functools.wraps(rule)
    def guarded(b: Rewriter, node: Node) -> Replacement:
        return rule(b, node) if node.accuracy == "relaxed" and node.output.data_type == "float32" else None

    return guarded


def reopen(graph: Graph) -> Rewriter:
    """A builder that holds the graph's nodes, for adding more after them."""
    b = Rewriter(graph.constants)
    for node in graph.nodes:
        b.record(node)
    return b


def fragment(rule: Rule, node: Node) -> Graph:
    """The graph that a rule replaces one node by. Its inputs are the node's operands."""
    b = Rewriter({})
    b.replacing = node
    outputs = {str(index): value for index, value in enumerate(values_of(rule(b, node)))}
    return Graph(node.operands, b.constants, b.nodes, outputs)


def values_of(replacement: Replacement) -> list[Value]:
    return [replacement] if isinstance(replacement, Value) else replacement or []


def sweep(graph: Graph, rule: Rule) -> Graph:
    """Offer each node to the rule once; None from it means no match. Returns `graph` itself if nothing matched."""
    ops = rule.__dict__.get("ops")
    if ops is not None and {node.op for node in graph.nodes}.isdisjoint(ops):
        return graph
    b, replaced = Rewriter(graph.constants), dict[Value, Value]()
    b._readers = reader_counts(graph)

    def current(value: Value) -> Value:
        value = replaced.get(value, value)
        return b._preferred.get(value, value)

    for node in graph.nodes:
        if replaced and not (replaced.keys().isdisjoint(node.inputs) and b._preferred.keys().isdisjoint(node.inputs)):
            node = node.reading(map_operands(node, current))
        b.replacing = node
        replacement = rule(b, node) if ops is None or node.op in ops else None
        if replacement is None:
            b._record(node)
            continue
        for old, new in zip(node.outputs, values_of(replacement), strict=True):
            if not _compatible(old, new):
                raise AssertionError(f"{rule.__name__} turned {node.op}'s {old.descriptor} into {new.descriptor}")
            replaced[old] = new
            b._readers[new] += b._readers[old]
    if not replaced:
        return graph
    return b.finish(graph.inputs, {name: current(value) for name, value in graph.outputs.items()})


def sweep_until_stable(graph: Graph, rule: Rule) -> Graph:
    """Unusual limits can make two rewrites undo each other, so the sweeps are capped. The caller checks the result."""
    for _ in range(_MAX_SWEEPS):
        graph, before = sweep(graph, rule), graph
        if graph is before:
            break
    return graph


def map_operands(node: Node, function: Callable[[Value], Any]) -> dict[str, Any]:
    """The node's operands by name, with the function applied to each value."""
    return {
        name: tuple(map(function, item)) if isinstance(item, tuple) else function(item)
        for name, item in node.operands.items()
    }


def _compatible(old: Value, new: Value) -> bool:
    """Whether the types are the same, and the shapes are not known to differ."""
    if old.data_type != new.data_type or len(old.shape) != len(new.shape):
        return False
    return old.shape == new.shape or all(equal(a, b) is not False for a, b in zip(old.shape, new.shape, strict=True))
