"""The builder that passes and front ends record with. Users have `MLGraphBuilder`, which shows only the operators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._graph.data_types import Array
from .._graph.nodes import Accuracy, Graph, Node, Value, live_graph
from .._graph.sizes import Dimension
from .arguments import Operand
from .composites import Composites
from .definition import OPERATORS


class Builder(Composites[Operand]):
    """The spec's operators, the composites and the helpers, on the graph's own values: use `Builder[Value]`."""

    def _wrap(self, value: Value) -> Any:
        return value

    def _unwrap(self, operand: Any, what: str) -> Value:
        value: Value = operand
        return value

    @property
    def nodes(self) -> list[Node]:
        return self._nodes

    @property
    def constants(self) -> dict[Value, Array]:
        """Each constant's data, in stored form."""
        return self._constants

    @property
    def dimensions(self) -> dict[str, Dimension]:
        """The dynamic dimensions that sizes may use, by name."""
        return self._dimensions

    def record(self, node: Node) -> None:
        """Add a node as it is."""
        self._record(node)

    def call(self, op: str, arguments: Mapping[str, Any], label: str = "", accuracy: Accuracy = "strict") -> Any:
        """Call an operator by name."""
        return self._call(OPERATORS[op], (), arguments, label, accuracy)

    def finish(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Graph:
        """The graph of what these outputs depend on."""
        return live_graph(inputs, self._constants, self._nodes, outputs)
