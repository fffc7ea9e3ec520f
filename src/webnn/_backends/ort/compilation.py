"""From a graph, or from its stored compiled form, to a program."""

from __future__ import annotations

import dataclasses
import json
import platform
import re
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
import xxhash

from ..._errors import subject
from ..._graph.nodes import Graph
from ..base import Settings
from . import webgpu
from .appending import AppendingProgram, appends
from .emitter import Emitter
from .engine import open_session
from .lowering import lower
from .optimization import optimize
from .program import OrtProgram, Wiring
from .providers import CPU_PROVIDER, WEBGPU

if TYPE_CHECKING:
    from .backend import OrtBackend

_MODEL, _WEIGHTS, _WIRING = "model.onnx", "weights", "wiring.json"
_WORTH_SHARING = 1 << 20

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


def compile_graph(graph: Graph, backend: OrtBackend, chained: bool, store: Path | None = None) -> OrtProgram:
    """With `store`, the engine's optimized model is written to that folder too."""
    provider, accelerated = backend.provider, backend.provider is not CPU_PROVIDER
    optimized = optimize(graph, provider.device.name, reduced=backend.settings.reduced)
    pairs, inputs = appends(optimized), list(graph.inputs.values())
    e = Emitter(optimized, provider.device.name, roomy=[inputs[at] for at, _ in pairs])
    e.finish(lower(e, optimized))
    wiring = Wiring(
        [info.name for info in e.model.graph.input],
        [info.name for info in e.model.graph.output],
        {name: subject(node.op, node.label) for name, node in e.origins.items()},
        pairs,
        e.lengths,
    )
    guard = webgpu.SizeGuard(e) if provider.name == WEBGPU else None
    if e.cpu_only:
        forced = {**provider.options, "forceCpuNodeNames": "\n".join(e.cpu_only)}
        provider = dataclasses.replace(provider, options=forced)
    config = {**_CONFIG, "session.record_ep_graph_assignment_info": str(int(accelerated))}
    if store:
        config["session.optimized_model_external_initializers_file_name"] = _WEIGHTS
        (store / _WIRING).write_text(json.dumps(dataclasses.asdict(wiring)), encoding="ascii")
    key = None if store or accelerated else _identity(graph, e, wiring, chained)
    if key and (twin := backend.programs.get(key)):
        return twin
    with backend.guard(wiring.origins):
        session = open_session(
            e.model,
            e.weights,
            backend.settings,
            provider=provider,
            chained=chained,
            config=config,
            optimized=store and store / _MODEL,
            disabled_optimizers=_DISABLED_OPTIMIZERS,
        )
        program = (AppendingProgram if pairs else OrtProgram)(graph, backend, session, wiring, e.weights, guard)
        if accelerated:
            _note_placement(program, session, e)
        del session  # Only the program may hold it: see `Held`.
    if key:
        backend.programs[key] = program
    return program


def _identity(graph: Graph, e: Emitter, wiring: Wiring, chained: bool) -> Hashable | None:
    """Graphs that differ in nothing share a program, and so the engine's copy of their weights."""
    if sum(array.nbytes for array in e.weights.values()) < _WORTH_SHARING:
        return None
    digest = xxhash.xxh3_128(e.model.SerializeToString())
    for array in e.weights.values():
        digest.update(array.data)
    shapes = tuple(value.shape for value in graph.inputs.values())  # The model does not have their names.
    return digest.digest(), repr(wiring), shapes, chained


def restore(outline: Graph, backend: OrtBackend, folder: Path) -> OrtProgram:
    wiring = Wiring(**json.loads((folder / _WIRING).read_bytes()))
    with backend.guard(wiring.origins):
        session = open_session(folder / _MODEL, {}, backend.settings)
    return (AppendingProgram if wiring.appends else OrtProgram)(outline, backend, session, wiring)


def fingerprint(settings: Settings) -> str:
    """The optimizer lays out convolutions for the processor's vector width."""
    found: Any = np._core._multiarray_umath  # type: ignore[attr-defined]
    features = sorted(name for name, present in found.__cpu_features__.items() if present)
    return (
        f"{onnxruntime.get_build_info()} {onnxruntime.__version__} {platform.machine()} {features} {settings.reduced}"
    )


def _note_placement(program: OrtProgram, session: Any, e: Emitter) -> None:
    parts = session._sess.get_provider_graph_assignment_info()
    names = [node.name for part in parts if part.ep_name == CPU_PROVIDER.name for node in part.get_nodes()]
    # The optimizer builds the name of a new node on that of one which it replaces.
    origins = (e.origins.get(next(iter(re.findall(r"v\d+", name)), "")) for name in names)
    program.on_cpu = frozenset(origin.output if origin else None for origin in origins)
    program.on_device = not names or any(part.ep_name != CPU_PROVIDER.name for part in parts)
