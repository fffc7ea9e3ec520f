"""From a graph, or from its stored compiled form, to a program."""

from __future__ import annotations

import dataclasses
import json
import platform
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnxruntime

from ..._formats.spilling import paging_out, spill
from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Node
from ..base import Program
from ..pooled import PooledProgram, is_small
from ..settings import Settings
from .appending import AppendingProgram
from .engine import open_session, pooled_session
from .lowering import to_onnx
from .probes import behavior
from .processor import features
from .program import OrtProgram, Wiring
from .providers import CPU_PROVIDER, WEBGPU
from .webgpu_sizes import SizeGuard

if TYPE_CHECKING:
    from .backend import OrtBackend

_MODEL, _WEIGHTS, _WIRING = "model.onnx", "weights", "wiring.json"  # The files of a stored compiled form.

CONFIG = {
    # These fusions quantize activations and weights that the graph keeps in float, or merge two roundings into one.
    "session.disable_quant_qdq": "1",
    "session.disable_double_qdq_remover": "1",
}
# Optimizers that change a result, break a valid model or slow one down.
DISABLED_OPTIMIZERS = (
    "PreShapeNodeElimination",  # Can point Shape at a 4-bit tensor, for which it has no kernel.
    "ShapeInputMerge",  # Likewise.
    "DivMulFusion",  # Turns 1 / x * y into y / x, for integers too.
    "SkipLayerNormFusion",  # On the CPU its kernel is slower than the adds and the normalization that it replaces.
    "GatherToSliceFusion",  # Takes the negative ends of a range for the ends of a slice.
    "LayerNormFusionL1",  # These three ignore the order of operands, the exponent and `keepdims`.
    "LayerNormFusionL2",
    "SimplifiedLayerNormFusion",
    "ClipQuantRewrite",  # Drops a Clip before QuantizeLinear that is within 1e-7 of its range, whatever the scale.
    "ReluQuantRewrite",  # Likewise for a Relu, even if the scale is negative.
    "Pad_Fusion",  # Turns zeros before a pooling into padding that the pooling ignores.
)


@dataclasses.dataclass(frozen=True)
class _EngineModel:
    """All that it takes to open a graph's session."""

    model: onnx.ModelProto | bytes  # Bytes are a model that the engine has optimized already.
    weights: dict[str, Array]
    wiring: Wiring
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # For `open_session`.
    size_guard: SizeGuard | None = None
    nodes: Mapping[str, Node] = dataclasses.field(default_factory=dict)  # The user's node for each of the engine's.
    read_in_place: Container[str] = ()


def compile_graph(graph: Graph, backend: OrtBackend) -> Program:
    lowered = _lower(graph, backend)
    # The passes may have made new weights, such as merged projections.
    spill(repacked := {name: x for name, x in lowered.weights.items() if name not in lowered.read_in_place})
    lowered.weights.update(repacked)
    return _open(graph, backend, lowered)


def precompile(graph: Graph, backend: OrtBackend, folder: Path) -> None:
    """Have the engine write its optimized model into a folder, for `restore`."""
    lowered = _lower(graph, backend, {"session.optimized_model_external_initializers_file_name": _WEIGHTS})
    with backend.guard(lowered.wiring.origins), paging_out([*graph.constants.values(), *lowered.weights.values()]):
        open_session(lowered.model, lowered.weights, backend.settings, optimized=folder / _MODEL, **lowered.options)
    (folder / _WIRING).write_text(json.dumps(dataclasses.asdict(lowered.wiring)), encoding="ascii")
    _embed_subgraph_weights(folder)


def restore(outline: Graph, backend: OrtBackend, folder: Path) -> Program:
    """The program keeps all that it needs to open its session again, since the folder may be deleted meanwhile."""
    wiring, model = Wiring(**json.loads((folder / _WIRING).read_bytes())), (folder / _MODEL).read_bytes()
    path = folder / _WEIGHTS
    weights = {_WEIGHTS: np.asarray(np.memmap(path, np.uint8, "r"))} if path.exists() and path.stat().st_size else {}
    return _open(outline, backend, _EngineModel(model, weights, wiring))


def _lower(graph: Graph, backend: OrtBackend, config: Mapping[str, str] | None = None) -> _EngineModel:
    provider = backend.provider
    with paging_out(graph.constants.values()):  # A pass that makes new weights reads the old ones.
        e, kv_caches = to_onnx(graph, provider.device.name, backend.target)
    wiring = Wiring(
        [info.name for info in e.model.graph.input],
        [info.name for info in e.model.graph.output],
        e.subjects(),
        kv_caches,
        e.lengths,
        is_small(graph),
    )
    placement = {"session.record_ep_graph_assignment_info": str(int(provider is not CPU_PROVIDER))}
    options: dict[str, Any] = {
        "provider": provider,
        "config": {**CONFIG, **placement, **(config or {})},
        "disabled_optimizers": (*DISABLED_OPTIMIZERS, *backend.disabled_optimizers),
    }
    size_guard = SizeGuard(e) if provider.name == WEBGPU else None
    if cpu_only := e.cpu_only + (size_guard.oversized if size_guard else []):
        forced = {**provider.options, "forceCpuNodeNames": "\n".join(cpu_only)}
        options["provider"] = dataclasses.replace(provider, options=forced)
    return _EngineModel(e.model, e.weights, wiring, options, size_guard, e.origins, e.read_in_place)


def _open(graph: Graph, backend: OrtBackend, source: _EngineModel) -> Program:
    wiring, weights, accelerated = source.wiring, source.weights, backend.provider is not CPU_PROVIDER
    program_type = AppendingProgram if wiring.appends else OrtProgram

    def open_program(settings: Settings) -> OrtProgram:
        with backend.guard(wiring.origins), paging_out([*graph.constants.values(), *weights.values()]):
            session = open_session(source.model, weights, settings, **source.options)
            program = program_type(graph, backend, session, wiring, weights, source.size_guard)
            if accelerated:
                _note_placement(program, session, source.nodes)
        return program

    if wiring.small or backend.settings.threads == 1:
        return open_program(backend.settings.serial())
    pools = backend.thread_pools.for_weights(weights.values())
    # An accelerator may take minutes to compile a graph, which a few threads of the CPU are not worth.
    return PooledProgram(pooled_session(pools, open_program, pinned=accelerated))


def _embed_subgraph_weights(folder: Path) -> None:
    """`restore` passes the weights in memory, and the engine looks there only for those of the main graph."""
    model = onnx.load(folder / _MODEL, load_external_data=False)
    initializers = onnx.GraphProto(initializer=model.graph.initializer)
    model.graph.ClearField("initializer")
    onnx.load_external_data_for_model(model, str(folder))
    model.graph.MergeFrom(initializers)
    (folder / _MODEL).write_bytes(model.SerializeToString())


def fingerprint(settings: Settings) -> str:
    """The optimizer lays out convolutions for the processor's vector width, and we recode weights for its sums."""
    engine = f"{onnxruntime.get_build_info()} {onnxruntime.__version__}"
    return f"{engine} {platform.machine()} {features()} {behavior()} {settings.reduced}"


def _note_placement(program: OrtProgram, session: Any, nodes: Mapping[str, Node]) -> None:
    parts = session._sess.get_provider_graph_assignment_info()
    names = [node.name for part in parts if part.ep_name == CPU_PROVIDER.name for node in part.get_nodes()]
    # The optimizer builds the name of a new node on the name of a node that it replaces.
    origins = (nodes.get(next(iter(re.findall(r"v\d+", name)), "")) for name in names)
    program.on_cpu = frozenset(origin.output if origin else None for origin in origins)
    program.on_device = not names or any(part.ep_name != CPU_PROVIDER.name for part in parts)
