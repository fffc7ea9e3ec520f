"""Which programs need one of the context's thread pools, and the program that holds one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

from .._graph.data_types import Array
from .._graph.nodes import Graph
from .._graph.sizes import bounds
from .base import Buffer, Plan, Program
from .thread_pools import PooledSession

P = TypeVar("P", bound=Program)

# A graph whose tensors have no more elements than this, in all, is done in less time than it takes to wake a thread.
_SMALL_ELEMENTS = 1 << 14


def is_small(graph: Graph) -> bool:
    """Whether it has too little work to share between threads, at any sizes."""
    values = itertools.chain(graph.inputs.values(), graph.constants, *(node.outputs for node in graph.nodes))
    totals = itertools.accumulate(math.prod(bounds(size)[1] for size in value.shape) for value in values)
    return all(total <= _SMALL_ELEMENTS for total in totals)


class PooledProgram(Program):
    """Stands for a program that may lose its thread pool, and is then closed and opened again."""

    def __init__(self, session: PooledSession[P]) -> None:
        self.session: PooledSession[Any] = session
        first: Program = session.current()
        self.on_device, self.on_cpu, self.kv_caches = first.on_device, first.on_cpu, first.kv_caches
        self._compute, self._dispatch = type(first).compute, type(first).dispatch

    def compute(self, inputs: Sequence[Array], plan: Plan) -> list[Array]:
        return self.session.call(self._compute, inputs, plan)

    def dispatch(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], plan: Plan) -> None:
        self.session.call(self._dispatch, inputs, outputs, plan)
