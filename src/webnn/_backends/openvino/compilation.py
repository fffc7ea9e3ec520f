"""From a graph to a program."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from ..._errors import subject
from ..._formats.spilling import paging_out, spill
from ..._graph.nodes import Graph
from ..._passes.partition import Subgraph, partition
from ..._passes.target import Support, Target
from ..base import Program
from ..partitioned import PartitionedProgram, layout_of
from . import library
from .lowering import prepare, to_onnx
from .model import read_model
from .placement import exact_nodes
from .program import OpenVinoProgram, Wiring

if TYPE_CHECKING:
    from .backend import OpenVinoBackend

_OPENVINO, _OTHER = 0, 1


def compile_graph(graph: Graph, backend: OpenVinoBackend) -> Program:
    prepared = prepare(graph, backend.target)
    parts = _partitions(prepared, backend)
    programs = [_compile(x.graph, backend) if x.target == _OPENVINO else backend.other.compile(x.graph) for x in parts]
    program = PartitionedProgram(graph, layout_of(prepared, parts), programs)
    left = [node.origin or node for part in parts if part.target == _OTHER for node in part.graph.nodes]
    program.on_cpu = frozenset(node.output if node.outputs else None for node in left)
    program.on_device = not left or any(part.target == _OPENVINO for part in parts)
    return program


def _partitions(graph: Graph, backend: OpenVinoBackend) -> list[Subgraph]:
    """The other engine has the first turn, since it mostly gets what a model does to its integer inputs."""
    support = Support(when=exact_nodes(graph).__contains__)
    exact = dataclasses.replace(backend.target, operators={node.op: support for node in graph.nodes})
    return partition(graph, [exact, Target("cpu", {node.op: Support() for node in graph.nodes})], first=_OTHER)


def _compile(graph: Graph, backend: OpenVinoBackend) -> OpenVinoProgram:
    e = to_onnx(graph, backend.target)
    wiring = Wiring({name: subject(node.op.strip("_"), node.label) for name, node in e.origins.items()})
    spill(e.weights)
    try:
        library.claim_process()
        with paging_out(e.weights.values()):
            compiled = backend.core.compile_model(
                read_model(e.model, e.weights), backend.engine_name, backend.properties
            )
    except Exception as error:
        raise backend.failure(error, wiring.origins) from error
    return OpenVinoProgram(graph, backend, compiled, wiring, e.weights)
