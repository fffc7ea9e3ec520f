"""Partitioning: cutting a graph into stages, each of which runs on one target.

The stages take the targets in turn. Every node goes in the first stage of its target in which all that it needs is
there. With two targets, each then has as few stages as the worst path allows.

A node *needs* values and the dimensions that its sizes are made of. Both are called *keys*. A node that reads only
constants and sizes is *free*: it belongs to no stage, and each stage that reads its result gets a copy of it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from .._graph.data_types import Array
from .._graph.nodes import Graph, Node, Value, live_nodes
from .._graph.sizes import Dimension, dimensions
from .target import Target


class Opaque(Protocol):
    """A node that is not one of our operators. It may provide dimensions, whose sizes only running it can tell."""

    @property
    def branches(self) -> Sequence[Block] | None:
        """Subgraphs that are partitioned separately. A node that has any gets a stage to itself."""

    def needs(self) -> Collection[Hashable]: ...

    def provides(self) -> Collection[Hashable]: ...


Entry: TypeAlias = Node | Opaque


class Block(Protocol):
    """Nodes in order, without the free ones, and the keys that the block returns."""

    @property
    def entries(self) -> Sequence[Entry]: ...

    def needs(self) -> Collection[Hashable]: ...


@dataclass(frozen=True)
class Stage:
    """Nodes for one target, which is given by position, and the keys that later stages or the caller take from them."""

    target: int
    entries: Sequence[Entry]
    exports: Sequence[Hashable]


@dataclass(frozen=True)
class Subgraph:
    """A stage as a graph, whose inputs and outputs are the whole graph's own values.

    For each dimension in `shape_only`, the graph has one more input after the others, of shape [dimension, 0]. That
    input carries a size which no other input has, and no data.
    """

    target: int
    graph: Graph
    shape_only: Sequence[Dimension]


def partition(graph: Graph, targets: Sequence[Target], *, first: int = 0) -> list[Subgraph]:
    """Give each node to the first target that accepts it. The last target gets the rest, and must legalize them.

    The target at position `first` has the first turn.
    """
    last = len(targets) - 1
    chosen: dict[Entry, int] = {
        node: next((index for index, target in enumerate(targets) if target.accepts(node)), last)
        for node in graph.nodes
    }
    users: dict[Value, set[int]] = defaultdict(set)  # The targets that would need a copy of each value's producer.
    known = set(graph.constants)  # The values that depend on no input's data.
    for node in graph.nodes:
        if known.issuperset(node.inputs):
            known.update(node.outputs)
    for node in reversed(graph.nodes):
        inherited = [users[value] for value in node.outputs if value in known]
        for value in node.inputs:
            users[value].update([chosen[node]], *inherited)
    free: dict[Value, tuple[int, Node]] = {}
    for position, node in enumerate(graph.nodes):
        if all(value in graph.constants or value in free for value in node.inputs):
            others = {index for value in node.outputs for index in users[value]} - {chosen[node]}
            if all(targets[index].accepts(node) for index in others):
                free.update(dict.fromkeys(node.outputs, (position, node)))
    partitioner, nodes = Partitioner(graph.constants, free), [node for node in graph.nodes if node.output not in free]
    stages = partitioner.stages(nodes, graph.outputs.values(), chosen.__getitem__, len(targets), first)
    return list(map(partitioner.subgraph, stages))


@dataclass(frozen=True)
class Partitioner:
    """The algorithm, for front ends whose models also have opaque nodes."""

    constants: Mapping[Value, Array]
    free: Mapping[Value, tuple[int, Node]]  # By output, each free node and its position in a topological order.

    def stages(
        self,
        entries: Sequence[Entry],
        results: Collection[Hashable],
        target_of: Callable[[Entry], int],
        count: int,
        first: int = 0,
    ) -> list[Stage]:
        """The stages that compute the results, in order. `target_of` gives a number below `count`."""
        nodes = [entry for entry in entries if isinstance(entry, Node)]
        values = [key for key in dict.fromkeys(results) if isinstance(key, Value)]
        if len(nodes) == len(entries):
            nodes = live_nodes(nodes, values)[0] + [self.free[value][1] for value in values if value in self.free]
            if len(used := set(map(target_of, nodes))) == 1:  # The usual case, without the bookkeeping.
                made = {value for node in nodes for value in node.outputs}
                return [Stage(used.pop(), nodes, [value for value in values if value in made])]
        ready: dict[Hashable, int] = {}
        grouped: dict[int, list[Entry]] = defaultdict(list)

        def place(entry: Entry) -> None:
            turn = max((ready.get(key, first) for key in self._needs(entry)), default=first)
            turn += (target_of(entry) - turn) % count
            grouped[turn].append(entry)
            ready.update(dict.fromkeys(_provides(entry), turn))

        def place_free(keys: Iterable[Hashable]) -> None:
            """Neither an opaque node nor the caller can take a copy of a free node, so a stage must compute it."""
            for _, node in sorted({self.free[key] for key in keys if isinstance(key, Value) and key in self.free}):
                if node.output not in ready:
                    place(node)

        for entry in self._live(entries, results)[0]:
            if not isinstance(entry, Node):
                place_free(entry.needs())
            place(entry)
        place_free(results)

        found, later = list[Stage](), set(results)
        for turn in sorted(grouped, reverse=True):
            for group in reversed(_split_at_branches(grouped[turn])):
                exports = [key for entry in group for key in _provides(entry) if key in later]
                found.append(Stage(turn % count, group, exports))
                later.update(*map(self._needs, group))
        return found[::-1]

    def subgraph(self, stage: Stage) -> Subgraph:
        """A stage of our own operators, with its copies of free nodes."""
        own = [entry for entry in stage.entries if isinstance(entry, Node)]
        nodes = self._free_nodes([value for node in own for value in (*node.inputs, *node.outputs)])
        nodes += [node for node in own if node.output not in self.free]
        made = {value for node in nodes for value in node.outputs}
        read = dict.fromkeys(value for node in nodes for value in node.inputs if value not in made)
        inputs = [value for value in read if value not in self.constants]
        sizes = [size for value in inputs for size in value.shape]
        shape_only = sorted(_dimensions(nodes).union(*map(dimensions, sizes)).difference(sizes), key=str)
        inputs += [Value((dimension, 0), "uint8") for dimension in shape_only]
        outputs = [key for key in stage.exports if isinstance(key, Value)]
        constants = {value: self.constants[value] for value in read if value in self.constants}
        return Subgraph(stage.target, Graph(_numbered(inputs), constants, nodes, _numbered(outputs)), shape_only)

    def _free_nodes(self, keys: Iterable[Hashable]) -> list[Node]:
        """The free nodes that these keys come from, in order."""
        found: dict[int, Node] = {}
        waiting = [key for key in keys if isinstance(key, Value)]
        while waiting:
            if (item := self.free.get(waiting.pop())) and item[0] not in found:
                found[item[0]] = item[1]
                waiting += item[1].inputs
        return [found[position] for position in sorted(found)]

    def _through_free(self, keys: Collection[Hashable]) -> set[Hashable]:
        """The keys, with each free value replaced by the dimensions that it is made from."""
        return {key for key in keys if key not in self.free} | _dimensions(self._free_nodes(keys))

    def _needs(self, entry: Entry) -> set[Hashable]:
        if isinstance(entry, Node):
            return self._through_free(entry.inputs) | _dimensions([entry])
        captured = (self._live(branch.entries, branch.needs())[1] for branch in entry.branches or ())
        return self._through_free(entry.needs()).union(entry.needs(), *captured)

    def _live(self, entries: Sequence[Entry], results: Collection[Hashable]) -> tuple[list[Entry], set[Hashable]]:
        """The entries that the results depend on, and what those entries need from outside."""
        needed, kept = self._through_free(results), []
        for entry in reversed(entries):
            if not needed.isdisjoint(_provides(entry)):
                kept.append(entry)
                needed.difference_update(_provides(entry))
                needed |= self._needs(entry)
        return kept[::-1], needed


def _numbered(values: Iterable[Value]) -> dict[str, Value]:
    return {str(index): value for index, value in enumerate(values)}


def _dimensions(nodes: Sequence[Node]) -> set[Dimension]:
    """The dimensions that the nodes' options, output shapes and run-time conditions use."""
    sizes = {size for node in nodes for size in node.dynamic_sizes()}
    conditions = {condition for node in nodes for condition, _ in node.conditions}
    return set[Dimension]().union(*map(dimensions, sizes), *(condition.dimensions() for condition in conditions))


def _provides(entry: Entry) -> Collection[Hashable]:
    return entry.outputs if isinstance(entry, Node) else entry.provides()


def _split_at_branches(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Each entry that has branches by itself, and the runs of other entries between those."""
    groups = itertools.groupby(entries, lambda entry: None if isinstance(entry, Node) or not entry.branches else entry)
    return [list(group) for _, group in groups]
