"""From a graph to the ONNX model that one of the engine's providers runs."""

from __future__ import annotations

import functools
import os
import platform

from ..._formats.onnx.emitter import Emitter
from ..._graph.nodes import Graph
from ..._passes.pipeline import optimize
from ..._passes.target import Target
from . import (  # noqa: F401  (They add rules.)
    accuracy,
    activations,
    attention,
    blocked,
    extremes,
    fused,
    images,
    integers,
    movement,
    resizing,
    standard_kernels,
    webgpu,
)
from .appending import find_kv_caches
from .processor import channel_block
from .tables import CPU, table_for


@functools.cache
def target_for(device: str, reduced: bool = False) -> Target:
    table = table_for(device)
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    facts = {"widens_float16": True, "channel_block": channel_block(), "threads": os.cpu_count() or 1}
    return table.target(signed_activations=is_arm, reduced=reduced, **(facts if table is CPU else {}))


def to_onnx(graph: Graph, device: str, target: Target | None = None) -> tuple[Emitter, list[tuple[int, int]]]:
    """The finished model, and the positions of each input and output that are a KV cache's past and present."""
    target = target or target_for(device)
    optimized = optimize(graph, target)
    pairs, inputs = find_kv_caches(optimized), list(graph.inputs.values())
    e = Emitter(optimized, table_for(device), target, kv_caches=[inputs[at] for at, _ in pairs])
    e.finish(e.lower(optimized))
    return e, pairs
