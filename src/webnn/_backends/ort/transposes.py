"""The CPU's transposes. Its kernel is quick only if one axis moves, or the last stays in place."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..._formats.onnx.emitter import Emitter
from ..._graph.nodes import Node
from .tables import CPU

_LEAST_RANK = 5  # The engine's optimizer may cancel a transpose of a lower rank, or make it part of a kernel.


@CPU.lowers("transpose", promotions={})
def _transpose(e: Emitter, node: Node) -> str:
    """A pixel shuffle in two steps takes a third of the time that it does in one."""
    x, order = node.inputs[0], node.options["permutation"]
    is_slow = len(order) >= _LEAST_RANK and order[-1] != len(order) - 1 and x.data_type == "float32"
    first = _first_step(order) if is_slow and not _moves_one_axis(order) else None
    if first is None:
        return e.transposed(e[x], order)
    halfway = e.fenced(e.transposed(e[x], first), [x.shape[axis] for axis in first])
    return e.transposed(halfway, [first.index(axis) for axis in order])


def _first_step(order: Sequence[int]) -> list[int] | None:
    """A move of one axis, after which another such move, of whole rows, gives this order."""
    for axis, place in itertools.permutations(range(len(order)), 2):
        first = [other for other in range(len(order)) if other != axis]
        first.insert(place, axis)
        if first[-1] == order[-1] and _moves_one_axis([first.index(other) for other in order]):
            return first
    return None


def _moves_one_axis(order: Sequence[int]) -> bool:
    rests = ([other for other in order if other != axis] for axis in order)
    return any(rest == sorted(rest) for rest in rests)
