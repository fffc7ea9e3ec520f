"""Cutting an imported model into as few WebNN partitions as its fallback nodes allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .._backends.devices import Device
from .._graph.nodes import Node
from .._passes.partition import Partitioner, Stage, Subgraph
from ._foreign import Scope
from ._tensor import ImportBuilder

FALLBACK, WEBNN = range(2)  # The fallback has the first turn, which leaves WebNN as few partitions as possible.


@dataclass(frozen=True)
class Partition:
    """Nodes that run in one go. `reasons` says why each of a fallback partition's `nodes` is there."""

    kind: Literal["webnn", "fallback"]
    nodes: list[str]
    reasons: list[str]
    devices: list[Device]


def stages(scope: Scope, b: ImportBuilder) -> list[Stage]:
    partitioner = Partitioner(b.constants, b.free)
    return partitioner.stages(scope.entries, scope.needs(), lambda x: WEBNN if isinstance(x, Node) else FALLBACK, 2)


def subgraph(stage: Stage, b: ImportBuilder) -> Subgraph:
    return Partitioner(b.constants, b.free).subgraph(stage)
