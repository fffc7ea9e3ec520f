"""Which passes run, and in what order. Set `WEBNN_DUMP` to a folder to get the graph after each of them."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

from .._graph.listing import listing
from .._graph.nodes import Graph
from .blocking import use_blocked_kernels
from .decomposition import decompose_composites
from .float16 import widen_float16
from .fusion import AFTER_FUSION, fuse
from .fusion.integers import fuse_integer_operators, keep_integers
from .legalization.graph_io import legalize_inputs, legalize_outputs
from .legalization.guards import guard_undefined_behavior
from .legalization.layout import convert_layout
from .legalization.operators import avoid_known_faults, legalize_operators
from .ranges import Ranges
from .simplification import simplify
from .target import Target
from .weights import rewrite_weights

# A pass returns the same graph if it has nothing to do.
Pass: TypeAlias = Callable[[Graph, Target], Graph]

_dump_numbers = itertools.count()


def optimize(graph: Graph, target: Target) -> Graph:
    """A graph that computes the same with less work."""
    passes: list[Pass] = [fuse_integer_operators, decompose_composites, widen_float16, simplify, keep_integers, fuse]
    return run_passes(graph, target, [*passes, *AFTER_FUSION, rewrite_weights, use_blocked_kernels])


def legalize(graph: Graph, target: Target) -> Graph:
    """A graph within the target's limits, as far as exact rewrites can bring it there."""
    ranges = Ranges()  # These passes share one analysis, since each relies on bounds that an earlier one established.
    inputs, operators, guards, outputs = (
        functools.update_wrapper(functools.partial(function, ranges=ranges), function)
        for function in (legalize_inputs, legalize_operators, guard_undefined_behavior, legalize_outputs)
    )
    # Guards come after the operators, because decompositions need them too.
    passes: list[Pass] = [decompose_composites, avoid_known_faults, convert_layout, inputs, operators, guards, outputs]
    return run_passes(graph, target, [*passes, *target.late_workarounds])


def run_passes(graph: Graph, target: Target, passes: Iterable[Pass]) -> Graph:
    folder = os.environ.get("WEBNN_DUMP")
    if folder:
        _dump(Path(folder), target, "start", graph)
    for step in passes:
        graph = step(graph, target)
        if folder:
            _dump(Path(folder), target, step.__name__, graph)
    return graph


def _dump(folder: Path, target: Target, stage: str, graph: Graph) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{os.getpid()}-{next(_dump_numbers):04}-{target.name}-{stage}.txt"
    (folder / name).write_text(listing(graph) + "\n", encoding="utf-8")
