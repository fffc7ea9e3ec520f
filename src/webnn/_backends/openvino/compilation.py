"""From a graph, or from its stored compiled form, to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._formats.spilling import paging_out, spill
from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._passes.partition import Subgraph, partition
from ..._passes.target import Support, Target
from ..base import Program
from ..partitioned import PartitionedProgram, Schedule
from ..pooled import PooledProgram, is_small
from ..settings import Settings
from ..thread_pools import PooledSession
from . import library
from .feeds import with_converted_inputs
from .integer_kernels import suits_integer_kernels
from .lowering import prepare
from .model import read_model, tensor_around
from .placement import exact_nodes
from .precision import is_product
from .program import OpenVinoProgram, Wiring
from .writer import ModelWriter

if TYPE_CHECKING:
    from .backend import OpenVinoBackend

_OPENVINO, _ONNXRUNTIME = 0, 1  # The engines, as the targets of partitions.
_MODEL, _WIRING = "model.blob", "wiring.json"  # The files of a stored partition.


def compile_graph(graph: Graph, backend: OpenVinoBackend) -> Program:
    prepared = prepare(graph, backend.target)
    parts = _partitions(prepared, backend)
    programs = [
        _compile(x.graph, backend) if x.target == _OPENVINO else backend.onnxruntime.compile(x.graph) for x in parts
    ]
    program = _joined(Schedule.of(prepared, parts), programs)
    left = (node.origin or node for part in parts if part.target == _ONNXRUNTIME for node in part.graph.nodes)
    program.on_cpu = frozenset(node.output if node.outputs else None for node in left)
    return program


def precompile(graph: Graph, backend: OpenVinoBackend, folder: Path) -> None:
    """Each partition gets a numbered folder, which its own engine fills."""
    prepared = prepare(graph, backend.target)
    parts = _partitions(prepared, backend)
    Schedule.of(prepared, parts).write(folder)
    for number, part in enumerate(parts):
        (own := folder / str(number)).mkdir()
        if part.target == _ONNXRUNTIME:
            backend.onnxruntime.precompile(part.graph, own)
            continue
        model, weights, wiring = _lower(part.graph, backend)
        with backend.guard(wiring.origins), paging_out(weights.values()):
            properties = backend.properties(backend.settings, wiring)
            compiled = backend.compile_model(model, properties)
            (own / _MODEL).write_bytes(compiled.export_model().getbuffer())
        (own / _WIRING).write_text(wiring.as_json(), encoding="ascii")


def restore(backend: OpenVinoBackend, folder: Path) -> Program:
    schedule, programs = Schedule.read(folder), []
    for number, step in enumerate(schedule.steps):
        outline, own = step.outline, folder / str(number)
        programs.append(
            _restore(outline, backend, own) if step.target == _OPENVINO else backend.onnxruntime.restore(outline, own)
        )
    return _joined(schedule, programs)


def fingerprint(backend: OpenVinoBackend) -> str:
    hardware = [
        backend.core.get_property(backend.engine_name, x) for x in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    ]
    settings = backend.float_type, backend.defers_to_cpu
    return f"{library.openvino().__version__} {hardware} {settings} {backend.onnxruntime.fingerprint()}"


def _partitions(graph: Graph, backend: OpenVinoBackend) -> list[Subgraph]:
    """ONNX Runtime has the first turn, since it mostly gets what a model does to its integer inputs."""
    nodes = exact_nodes(graph, rounds=backend.float_type != "f32")
    exact = Target("openvino", dict.fromkeys({x.op for x in graph.nodes}, Support(when=nodes.__contains__)))
    return partition(graph, [exact, Target("cpu", dict.fromkeys(exact.operators, Support()))], first=_ONNXRUNTIME)


def _joined(schedule: Schedule, programs: Sequence[Program]) -> Program:
    targets = {step.target for step in schedule.steps}
    program = programs[0] if schedule.is_trivial and targets == {_OPENVINO} else PartitionedProgram(schedule, programs)
    program.on_device, program.on_cpu = targets != {_ONNXRUNTIME}, frozenset([None] if _ONNXRUNTIME in targets else [])
    return program


def _lower(graph: Graph, backend: OpenVinoBackend) -> tuple[Any, dict[str, Array], Wiring]:
    """The engine's model, the weights that it reads in place, and how to feed it."""
    converted, feeds = with_converted_inputs(graph)
    e = ModelWriter(converted)
    origins = e.subjects()
    spill(e.weights)
    with backend.guard(origins):
        model = read_model(e.model, e.weights)
    float_type = backend.float_type if any(map(is_product, graph.nodes)) else "f32"
    wiring = Wiring(feeds, tuple(e.host_sizes), origins, is_small(graph), float_type, suits_integer_kernels(graph))
    return model, e.weights, wiring


def _compile(graph: Graph, backend: OpenVinoBackend) -> Program:
    model, weights, wiring = _lower(graph, backend)
    return _open(graph, backend, backend.compile_model, model, list(weights.values()), wiring)


def _restore(outline: Graph, backend: OpenVinoBackend, folder: Path) -> Program:
    """The program maps the file, so the folder may be deleted."""
    blob = np.asarray(np.memmap(folder / _MODEL, np.uint8, "r"))
    wiring = Wiring.from_json((folder / _WIRING).read_text())
    return _open(outline, backend, backend.import_model, tensor_around(blob), [blob], wiring)


def _open(
    graph: Graph, backend: OpenVinoBackend, load: Callable[..., Any], source: Any, weights: list[Array], wiring: Wiring
) -> Program:
    output_types = [value.data_type for value in graph.outputs.values()]

    def open_program(settings: Settings) -> OpenVinoProgram:
        with backend.guard(wiring.origins), paging_out(weights):
            compiled = load(source, backend.properties(settings, wiring))
        return OpenVinoProgram(backend, compiled, wiring, output_types, weights)

    if backend.device.kind != "cpu":
        return open_program(backend.settings)
    if wiring.small or backend.settings.threads == 1:
        return open_program(backend.settings.serial())
    # Each parallel model has two threads of its own beside the shared workers, so the context bounds their number.
    return PooledProgram(PooledSession(backend.thread_pools.for_weights(weights), open_program))
