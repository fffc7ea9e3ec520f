"""Matching actual shapes against declared ones, which gives each dynamic dimension its size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .._errors import ValidationError, subject
from .conditions import Undecided
from .descriptor import limit_conditions
from .nodes import Graph, Node
from .sizes import MAX_DIMENSION, Dimension, DynamicSize, Shape, bounds, dimensions, evaluate


def match_shapes(shapes: Iterable[tuple[str, Shape, Sequence[int]]]) -> dict[str, int]:
    """Bind dimensions from (what, declared shape, actual shape) triples, or say why the shapes do not fit."""
    values: dict[str, int] = {}
    sources: dict[str, str] = {}
    derived = []
    seen = set()
    for what, declared, actual in shapes:
        if (key := (declared, tuple(actual))) in seen:  # A KV cache is dozens of tensors of one shape.
            continue
        seen.add(key)
        if len(declared) != len(actual) or any(
            isinstance(d, int) and d != a for d, a in zip(declared, actual, strict=True)
        ):
            raise ValidationError(f"{what} has shape {list(actual)}, but {list(declared)} is expected")
        for axis, (size, given) in enumerate(zip(declared, actual, strict=True)):
            if not isinstance(size, DynamicSize):
                continue
            low, high = bounds(size)
            if not low <= given <= min(high, MAX_DIMENSION):
                raise ValidationError(f"{what} has size {given} on axis {axis}, but {size} must be {_range(size)}")
            if not isinstance(size, Dimension):
                derived.append((what, axis, size, given))
            elif values.setdefault(size.name, given) != given:
                raise ValidationError(
                    f"{what} has size {given} on axis {axis}, but {size} is {values[size.name]} in {sources[size.name]}"
                )
            else:
                sources.setdefault(size.name, what)
    for what, axis, size, given in derived:
        if all(d.name in values for d in dimensions(size)) and (expected := evaluate(size, values)) != given:
            raise ValidationError(
                f"{what} has size {given} on axis {axis}, but {size} is {expected}, {_where(dimensions(size), values)}"
            )
    return values


def evaluate_shape(shape: Shape, values: dict[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(size, values) for size in shape])


def outline(graph: Graph) -> Graph:
    """Strip a compiled graph to what a run needs: its inputs, its outputs, and a stub node for each condition."""
    stubs: dict[Undecided, Node] = {}
    for node in graph.nodes:
        for pair in node.conditions:
            if pair[0] not in stubs:
                stubs[pair[0]] = Node(node.op, {}, {}, (), node.label, (pair,))
    return Graph(graph.inputs, {}, list(stubs.values()), graph.outputs)


def run_time_checks(nodes: Iterable[Node]) -> dict[Undecided, str]:
    """Each distinct condition of these nodes, with the error message of the first node that has it."""
    checks: dict[Undecided, str] = {}
    for node in nodes:
        for condition, message in node.conditions:
            checks.setdefault(condition, f"{subject(node.op, node.label)}: {message}")
    return checks


class Signature:
    """The checks on a graph's input shapes that could not be decided while the graph was built."""

    def __init__(self, graph: Graph) -> None:
        self._inputs = {f"input {name!r}": value for name, value in graph.inputs.items()}
        self.conditions: dict[Undecided, str] = {}  # Each with its message, in the order in which they are checked.
        for what, value in self._inputs.items():
            for condition, message in limit_conditions(value.shape, value.data_type, what, lenient=True):
                if isinstance(condition, Undecided):
                    self.conditions.setdefault(condition, message)
        for condition, message in run_time_checks(graph.nodes).items():
            self.conditions.setdefault(condition, message)

    def bind(self, shapes: Iterable[Sequence[int]]) -> dict[str, int]:
        """Check the shapes of the inputs, given in order, and return the size of each dimension."""
        values = match_shapes(
            (what, value.shape, shape) for (what, value), shape in zip(self._inputs.items(), shapes, strict=True)
        )
        _check(self.conditions.items(), values)
        return values

    def check_some(self, values: Mapping[str, int]) -> None:
        """Check the conditions that concern only these dimensions."""
        decided = (x for x in self.conditions.items() if all(d.name in values for d in x[0].dimensions()))
        _check(decided, dict(values))


def _check(conditions: Iterable[tuple[Undecided, str]], values: dict[str, int]) -> None:
    for condition, message in conditions:
        if not condition.holds(values):
            raise ValidationError(f"{message}, {_where(condition.dimensions(), values)}")


def _range(size: DynamicSize) -> str:
    return f"at least {size.min_size}" if size.max_size is None else f"from {size.min_size} to {size.max_size}"


def _where(involved: Iterable[Dimension], values: Mapping[str, int]) -> str:
    return "where " + " and ".join(f"{d} = {values[d.name]} (declared {_range(d)})" for d in sorted(involved, key=str))
