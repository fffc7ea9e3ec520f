"""From a graph, or from its stored compiled form, to a program."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from ..._errors import subject
from ..._formats.scratch import LEAST_BYTES
from ..._formats.spilling import page_out, spill
from ..._graph.nodes import Graph, Node
from ..._graph.sizes import bounds
from ..base import Program
from ..settings import Settings
from . import webgpu
from .appending import AppendingProgram
from .engine import open_session
from .lowering import to_onnx
from .program import OrtProgram, PooledProgram, Wiring
from .providers import CPU_PROVIDER, WEBGPU
from .sharing import MODEL, WEIGHTS

if TYPE_CHECKING:
    from .backend import OrtBackend

_WIRING = "wiring.json"
# A graph whose tensors have no more elements than this, in all, is done in less time than it takes to wake a thread.
_SMALL_ELEMENTS = 1 << 14

_CONFIG = {
    # These fusions quantize activations and weights that the graph keeps in float, or merge two roundings into one.
    "session.disable_quant_qdq": "1",
    "session.disable_double_qdq_remover": "1",
}
# Optimizers that change a result, break a valid model or slow one down.
_DISABLED_OPTIMIZERS = (
    "PreShapeNodeElimination",  # Can point Shape at a 4-bit tensor, for which it has no kernel.
    "ShapeInputMerge",  # Likewise.
    "DivMulFusion",  # Turns 1 / x * y into y / x, for integers too.
    "SkipLayerNormFusion",  # On the CPU its kernel is slower than the adds and the normalization that it replaces.
    "GatherToSliceFusion",  # Takes the negative ends of a range for the ends of a slice.
    "LayerNormFusionL1",  # These three ignore the order of operands, the exponent and `keepdims`.
    "LayerNormFusionL2",
    "SimplifiedLayerNormFusion",
    "Pad_Fusion",  # Turns zeros before a pooling into padding that the pooling ignores.
)


def compile_graph(graph: Graph, backend: OrtBackend, part: bool, store: Path | None = None) -> Program:
    """With `store`, the engine's optimized model is written to that folder too."""
    provider, accelerated = backend.provider, backend.provider is not CPU_PROVIDER
    e, pairs = to_onnx(graph, provider.device.name, reduced=backend.settings.reduced)
    model, weights, origins = e.model, e.weights, e.origins
    if not store:
        spill(weights)  # Those that rewrites made.
    wiring = Wiring(
        [info.name for info in e.model.graph.input],
        [info.name for info in e.model.graph.output],
        {name: subject(node.op.strip("_"), node.label) for name, node in e.origins.items()},
        pairs,
        e.lengths,
        _is_small(graph),
    )
    guard = webgpu.SizeGuard(e) if provider.name == WEBGPU else None
    if e.cpu_only:
        forced = {**provider.options, "forceCpuNodeNames": "\n".join(e.cpu_only)}
        provider = dataclasses.replace(provider, options=forced)
    config = {**_CONFIG, "session.record_ep_graph_assignment_info": str(int(accelerated))}

    def session(settings: Settings, folder: Path | None = None, *, packed: bool = False) -> Any:
        writing = {
            "session.optimized_model_external_initializers_file_name": WEIGHTS,
            "session.save_external_prepacked_constant_initializers": str(int(packed)),
        }
        options: Any = {"config": config | (writing if folder else {}), "optimized": folder and folder / MODEL}
        return open_session(
            model, weights, settings, provider=provider, disabled_optimizers=_DISABLED_OPTIMIZERS, **options
        )

    def open_program(open_with: Callable[[Settings], Any], settings: Settings) -> OrtProgram:
        with backend.guard(wiring.origins):
            program = _program_type(wiring)(graph, backend, open_with(settings), wiring, weights, guard)
            if accelerated:
                _note_placement(program, origins)
        page_out(weights.values())
        return program

    if store:
        (store / _WIRING).write_text(json.dumps(dataclasses.asdict(wiring)), encoding="ascii")
        program = open_program(functools.partial(session, folder=store), backend.settings)
        _embed_subgraph_weights(store)
        return program
    if accelerated or sum(array.nbytes for array in weights.values()) < LEAST_BYTES:
        return _with_threads(backend, wiring, functools.partial(open_program, session))
    shapes = tuple(value.shape for value in graph.inputs.values())  # The model does not have their names.
    identity = model.SerializeToString(), repr(wiring), shapes
    write = None if part else functools.partial(session, backend.settings, packed=True)
    return backend.sharing.program(identity, weights, open_program, session, write)


def restore(outline: Graph, backend: OrtBackend, folder: Path) -> Program:
    """The program keeps all that it needs to open its session again, since the folder may be deleted meanwhile."""
    wiring, model = Wiring(**json.loads((folder / _WIRING).read_bytes())), (folder / MODEL).read_bytes()
    path = folder / WEIGHTS
    weights = {WEIGHTS: np.memmap(path, np.uint8, "r")} if path.exists() and path.stat().st_size else {}

    def open_program(settings: Settings) -> OrtProgram:
        with backend.guard(wiring.origins):
            program = _program_type(wiring)(outline, backend, open_session(model, weights, settings), wiring, weights)
        page_out(weights.values())
        return program

    return _with_threads(backend, wiring, open_program)


def _embed_subgraph_weights(folder: Path) -> None:
    """`restore` passes the weights in memory, and the engine looks there only for those of the main graph."""

    def nested(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
        for subgraph in (item.g for node in graph.node for item in node.attribute if item.HasField("g")):
            yield from (tensor for tensor in subgraph.initializer if tensor.external_data)
            yield from nested(subgraph)

    model = onnx.load(folder / MODEL, load_external_data=False)
    if tensors := list(nested(model.graph)):
        for tensor in tensors:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor, str(folder)), tensor.name))
        (folder / MODEL).write_bytes(model.SerializeToString())


def _program_type(wiring: Wiring) -> type[OrtProgram]:
    return AppendingProgram if wiring.appends else OrtProgram


def _is_small(graph: Graph) -> bool:
    values = [*graph.inputs.values(), *graph.constants, *(value for node in graph.nodes for value in node.outputs)]
    return sum(math.prod(bounds(size)[1] for size in value.shape) for value in values) <= _SMALL_ELEMENTS


def _with_threads(backend: OrtBackend, wiring: Wiring, open_program: Callable[[Settings], OrtProgram]) -> Program:
    if wiring.small or backend.settings.threads == 1:
        return open_program(backend.settings.serial())
    # An accelerator may take minutes to compile a graph, which a few threads of the CPU are not worth.
    return PooledProgram(backend.thread_pools, open_program, pinned=backend.provider is not CPU_PROVIDER)


def fingerprint(settings: Settings) -> str:
    """The optimizer lays out convolutions for the processor's vector width."""
    found: Any = np._core._multiarray_umath  # type: ignore[attr-defined]
    features = sorted(name for name, present in found.__cpu_features__.items() if present)
    return (
        f"{onnxruntime.get_build_info()} {onnxruntime.__version__} {platform.machine()} {features} {settings.reduced}"
    )


def _note_placement(program: OrtProgram, nodes: Mapping[str, Node]) -> None:
    parts = program._held.value.get_provider_graph_assignment_info()
    names = [node.name for part in parts if part.ep_name == CPU_PROVIDER.name for node in part.get_nodes()]
    # The optimizer builds the name of a new node on that of one which it replaces.
    origins = (nodes.get(next(iter(re.findall(r"v\d+", name)), "")) for name in names)
    program.on_cpu = frozenset(origin.output if origin else None for origin in origins)
    program.on_device = not names or any(part.ep_name != CPU_PROVIDER.name for part in parts)
