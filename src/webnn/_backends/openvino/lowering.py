"""From a graph to the ONNX model that OpenVINO reads."""

from __future__ import annotations

import dataclasses
import functools

from ..._formats.onnx.emitter import Emitter
from ..._graph.nodes import Graph
from ..._passes.legalization.empty_tensors import remove_empty_tensors
from ..._passes.pipeline import legalize, optimize
from ..._passes.target import Target
from .rules import OPENVINO


@functools.cache
def target_for(reduced: bool) -> Target:
    return OPENVINO.target(widens_float16=True, reduced=reduced, late_workarounds=[remove_empty_tensors])


def prepare(graph: Graph, target: Target) -> Graph:
    """Legalization comes before partitioning, since decompositions and guards compute with integers too."""
    return legalize(optimize(graph, target), target)


def to_onnx(graph: Graph, target: Target) -> Emitter:
    """The finished model of a partition of a prepared graph."""
    e = Emitter(graph, OPENVINO, dataclasses.replace(target, guarded=frozenset(), workaround=None, late_workarounds=()))
    e.finish(e.lower(graph))
    return e
