"""Values, nodes and graphs. Nothing here changes after it is made."""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from .._errors import ValidationError, listed
from .conditions import Undecided
from .data_types import Array, DataType
from .descriptor import MLOperandDescriptor, describe, is_static
from .sizes import Dimension, DynamicSize, Shape, dimensions

MAX_NODES = 1_000_000  # In a file.

# How close a node's result must be to the exact one.
# - "strict": within WPT's tolerance for the operator, over its whole range.
# - "half": the same for a float16 result, even where a rewrite has it computed in float32.
# - "relaxed": as close as the engine's fastest kernel gets. That is enough for imported models and some `nn` layers.
Accuracy: TypeAlias = Literal["strict", "half", "relaxed"]


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An edge of a graph, compared by identity.

    It does not point to what makes it, so holding one keeps no weights alive and a rewrite can give it a new producer.
    """

    shape: Shape
    data_type: DataType

    @property
    def descriptor(self) -> MLOperandDescriptor:
        return describe(self.shape, self.data_type)


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One call of an operator. Calling it again with `operands` and `options` as keywords makes an equal node."""

    op: str
    operands: Mapping[str, Any]  # A Value, or a tuple of them. Optional operands that were not given are absent.
    options: Mapping[str, Any]  # Every other argument, with its default filled in.
    outputs: tuple[Value, ...]
    label: str = ""
    conditions: tuple[tuple[Undecided, str], ...] = ()  # What must hold at run time, each with its error message.
    origin: Node | None = None  # For a node that a rewrite made, the one that the user made.
    accuracy: Accuracy = "strict"  # A node that a rewrite makes inherits it from its origin.
    inputs: list[Value] = field(init=False)  # The operands, flattened.

    def __post_init__(self) -> None:
        inputs: list[Value] = []
        for item in self.operands.values():
            inputs += item if isinstance(item, tuple) else (item,)
        object.__setattr__(self, "inputs", inputs)
        if self.origin:
            object.__setattr__(self, "accuracy", self.origin.accuracy)
        elif self.accuracy == "strict" and self.outputs and self.output.data_type == "float16":
            object.__setattr__(self, "accuracy", "half")

    def reading(self, operands: Mapping[str, Any]) -> Node:
        """The same call on other operands."""
        return Node(
            self.op, operands, self.options, self.outputs, self.label, self.conditions, self.origin, self.accuracy
        )

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def dynamic_sizes(self) -> Iterator[DynamicSize]:
        """Every size in the options and output shapes that is not a number."""
        for item in (*self.options.values(), *(value.shape for value in self.outputs)):
            yield from (
                size for size in (item if isinstance(item, tuple) else (item,)) if isinstance(size, DynamicSize)
            )


@dataclass(frozen=True, eq=False, slots=True)
class Graph:
    """A valid graph. Each node comes after those it reads, and contributes to an output."""

    inputs: Mapping[str, Value]
    constants: Mapping[Value, Array]  # Read-only arrays in stored form (see `data_types.pack`).
    nodes: Sequence[Node]
    outputs: Mapping[str, Value]


def live_nodes(nodes: Sequence[Node], results: Iterable[Value]) -> tuple[list[Node], set[Value]]:
    """The nodes that the results depend on, in order, and every value that they or the results read."""
    needed = set(results)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1], needed


def live_inputs(inputs: Mapping[str, Value], nodes: Sequence[Node], read: Container[Value]) -> dict[str, Value]:
    """The inputs that are `read`, and the shape-only inputs that give a dimension of the nodes its size."""
    kept = {value for value in inputs.values() if value in read}
    wanted: set[Dimension] = set()
    if not all(is_static(value.shape) for value in inputs.values()):
        wanted.update(*(dimensions(size) for node in nodes for size in node.dynamic_sizes()))
        wanted.update(*(condition.dimensions() for node in nodes for condition, _ in node.conditions))
    while True:
        sizes = [size for value in kept for size in value.shape]
        missing = wanted.union(*map(dimensions, sizes)).difference(sizes)
        if not missing:
            return {name: value for name, value in inputs.items() if value in kept}
        dimension = min(missing, key=str)
        source = next((value for value in inputs.values() if dimension in value.shape), None)
        if source is None:
            raise ValidationError(
                f"build: none of the inputs ({listed(inputs)}) has {dimension} as a dimension by itself, "
                "so nothing gives its size"
            )
        kept.add(source)


def live_graph(
    inputs: Mapping[str, Value], constants: Mapping[Value, Array], nodes: Sequence[Node], outputs: Mapping[str, Value]
) -> Graph:
    """Dead code elimination: a graph of only those nodes and constants that the outputs depend on."""
    kept, used = live_nodes(nodes, outputs.values())
    return Graph(inputs, {value: data for value, data in constants.items() if value in used}, kept, outputs)


def without_unused_inputs(graph: Graph) -> Graph:
    return replace(graph, inputs=live_inputs(graph.inputs, graph.nodes, reader_counts(graph)))


def reader_counts(graph: Graph) -> collections.Counter[Value]:
    """How many times each value is an operand or an output."""
    return collections.Counter([*graph.outputs.values(), *[value for node in graph.nodes for value in node.inputs]])


def readers_of(graph: Graph) -> collections.defaultdict[Value, list[Node]]:
    """The nodes that read each value, in order. A node is listed once for each operand that is that value."""
    readers = collections.defaultdict[Value, list[Node]](list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)
    return readers


def variable_values(graph: Graph) -> set[Value]:
    """The values that depend on an input, or on a dynamic size."""
    found = set(graph.inputs.values())
    for node in graph.nodes:
        if any(node.dynamic_sizes()) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found
