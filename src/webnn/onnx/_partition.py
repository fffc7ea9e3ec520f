"""Cutting an imported graph into as few WebNN partitions as its fallback nodes allow.

Stages alternate: even ones are the fallback's, odd ones WebNN's. Every node goes in the first stage of its kind in
which all that it needs is there, so the number of WebNN stages is that of the worst path, which no order can beat.
A node *needs* values, by their keys, and the dimensions that its sizes are made of.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .._backends.devices import Device
from .._graph.nodes import Graph, Node, Value, live_nodes
from .._graph.sizes import Dimension, dimensions
from ._foreign import Foreign, Scope
from ._tensor import ImportBuilder


@dataclass(frozen=True)
class Partition:
    """Nodes that run in one go. `reasons` says why each of a fallback partition's `nodes` is there."""

    kind: Literal["webnn", "fallback"]
    nodes: list[str]
    reasons: list[str]
    devices: list[Device]


@dataclass(frozen=True)
class Stage:
    """Nodes of one kind, and what later stages or the caller take from them."""

    entries: Sequence[Node | Foreign]
    exports: Sequence[Hashable]


def stages(scope: Scope, b: ImportBuilder) -> list[Stage]:
    results = _results(scope)
    if all(isinstance(entry, Node) for entry in scope.entries):  # The usual case, without the bookkeeping.
        values = [key for tensor in scope.results if isinstance(key := tensor.key, Value)]
        nodes = live_nodes(scope.entries, values)[0] + [b.free[value][1] for value in values if value in b.free]
        made = {value for node in nodes for value in node.outputs}
        return [Stage(nodes, [value for value in dict.fromkeys(values) if value in made])] if nodes else []
    ready: dict[Hashable, int] = {}
    grouped: dict[int, list[Node | Foreign]] = defaultdict(list)

    def place(entry: Node | Foreign) -> None:
        stage = max((ready.get(key, 0) for key in _needs(entry, b)), default=0)
        stage += stage % 2 == isinstance(entry, Foreign)
        grouped[stage].append(entry)
        ready.update(dict.fromkeys(_provides(entry), stage))

    def place_free(keys: Iterable[Hashable]) -> None:
        """A free node has a place of its own only where its value leaves WebNN."""
        for _, node in sorted({b.free[key] for key in keys if isinstance(key, Value) and key in b.free}):
            if node.output not in ready:
                place(node)

    for entry in _live(scope, b)[0]:
        if isinstance(entry, Foreign) and not entry.branches:
            place_free(entry.needs())
        elif isinstance(entry, Foreign):
            place_free(entry.condition.needs())
        place(entry)
    place_free(results)

    found: list[Stage] = []
    later = set(results)
    for stage in sorted(grouped, reverse=True):
        for group in reversed(_apart_from_ifs(grouped[stage])):
            found.append(Stage(group, [key for entry in group for key in _provides(entry) if key in later]))
            later = later.union(*(_needs(entry, b) for entry in group))
    return found[::-1]


def graph_of(stage: Stage, b: ImportBuilder) -> tuple[Graph, list[Dimension]]:
    """A WebNN stage as a graph, and the dimensions that none of its inputs tells.

    Each of those gets one more input, after the others, of shape [dimension, 0]: it has a size and no data.
    """
    own = [entry for entry in stage.entries if isinstance(entry, Node)]
    free = _free_nodes(b, [value for node in own for value in (*node.inputs, *node.outputs)])
    nodes = free + [node for node in own if node.output not in b.free]
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value not in made)
    inputs = [value for value in read if value not in b.constants]
    sizes = [size for value in inputs for size in value.shape]
    used = {key for node in nodes for key in (_dimensions(node) if b.dimensions else ())}
    untold = sorted(used.union(*map(dimensions, sizes)).difference(sizes), key=str)
    inputs += [Value((dimension, 0), "uint8") for dimension in untold]
    outputs = [key for key in stage.exports if isinstance(key, Value)]
    constants = {value: b.constants[value] for value in read if value in b.constants}
    return Graph(_numbered(inputs), constants, nodes, _numbered(outputs)), untold


def _free_nodes(b: ImportBuilder, keys: Iterable[Hashable]) -> list[Node]:
    """The free nodes that these keys come from, in order."""
    found: dict[int, Node] = {}
    waiting = [key for key in keys if isinstance(key, Value)]
    while waiting:
        if (item := b.free.get(waiting.pop())) and item[0] not in found:
            found[item[0]] = item[1]
            waiting += item[1].inputs
    return [found[serial] for serial in sorted(found)]


def _numbered(values: Iterable[Value]) -> dict[str, Value]:
    return {str(index): value for index, value in enumerate(values)}


def _dimensions(node: Node) -> set[Dimension]:
    sizes = (*map(dimensions, node.dynamic_sizes()), *(condition.dimensions() for condition, _ in node.conditions))
    return set[Dimension]().union(*sizes)


def _through_free(keys: Iterable[Hashable], b: ImportBuilder) -> set[Hashable]:
    """The keys, with a free value replaced by the dimensions that it is made from."""
    found = set(keys)
    return {key for key in found if key not in b.free}.union(*map(_dimensions, _free_nodes(b, found)))


def _needs(entry: Node | Foreign, b: ImportBuilder) -> set[Hashable]:
    if isinstance(entry, Node):
        return _through_free(entry.inputs, b) | _dimensions(entry)
    direct = entry.condition.needs() if entry.branches else entry.needs()
    return direct.union(_through_free(direct, b), *(_live(branch, b)[1] for branch in entry.branches or ()))


def _results(scope: Scope) -> set[Hashable]:
    return set[Hashable]().union(*(tensor.needs() for tensor in scope.results))


def _provides(entry: Node | Foreign) -> Iterable[Hashable]:
    return entry.provides() if isinstance(entry, Foreign) else entry.outputs


def _live(scope: Scope, b: ImportBuilder) -> tuple[list[Node | Foreign], set[Hashable]]:
    """The entries that the results depend on, and what those need from the scopes around."""
    needed, kept = _through_free(_results(scope), b), []
    for entry in reversed(scope.entries):
        if not needed.isdisjoint(_provides(entry)):
            kept.append(entry)
            needed.difference_update(_provides(entry))
            needed |= _needs(entry, b)
    return kept[::-1], needed


def _apart_from_ifs(entries: Sequence[Node | Foreign]) -> list[list[Node | Foreign]]:
    """An If is run by us, so it stands alone."""
    groups: list[list[Node | Foreign]] = [[]]
    for entry in entries:
        if isinstance(entry, Foreign) and entry.branches:
            groups += [[entry], []]
        else:
            groups[-1].append(entry)
    return [group for group in groups if group]
