"""From a graph to the ONNX model that one of the engine's providers runs."""

from __future__ import annotations

from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.lowering import lower
from ..._formats.onnx.rules import STANDARD
from ..._graph.nodes import Graph
from ..._passes.driver import first_of, sweep
from ..._passes.float16 import widen_half
from ..._passes.fusion.attention import fuse_attention
from ..._passes.fusion.blockwise import blockwise_rules
from ..._passes.fusion.integers import fuse_integer_convolution, fuse_integer_matmul
from ..._passes.fusion.normalization import (
    fuse_layer_normalization,
    fuse_rms_normalization,
    fuse_scale_and_bias,
)
from ..._passes.fusion.products import fuse_linear, fuse_silu
from ..._passes.fusion.projections import merge_projections
from ..._passes.fusion.pruning import prune_rows
from ..._passes.fusion.rotary import absorb_into_cache_kernel, fuse_rotate_half, fuse_rotated_halves
from ..._passes.simplification import simplify
from . import tables
from .appending import appends


def to_onnx(graph: Graph, device: str, *, reduced: bool = False) -> tuple[Emitter, list[tuple[int, int]]]:
    """The finished model, and the positions of each input and output that are a KV cache's past and present."""
    optimized = optimize(graph, device, reduced=reduced)
    pairs, inputs = appends(optimized), list(graph.inputs.values())
    rules = {"cpu": tables.CPU, "webgpu": tables.WEBGPU}.get(device, STANDARD)
    e = Emitter(optimized, rules, device, roomy=[inputs[at] for at, _ in pairs])
    e.finish(lower(e, optimized))
    return e, pairs


def optimize(graph: Graph, device: str, *, reduced: bool = False) -> Graph:
    """The engine's fused kernels have been measured only on the CPU, so no other device gets them."""
    if device != "cpu":
        return sweep(simplify(graph), first_of(fuse_layer_normalization, fuse_scale_and_bias))
    fusions = first_of(
        fuse_layer_normalization,
        fuse_rms_normalization,
        fuse_scale_and_bias,
        fuse_silu,
        fuse_rotate_half,
        fuse_rotated_halves,
        fuse_attention,
        fuse_integer_matmul,
        fuse_integer_convolution,
        *blockwise_rules(reduced=reduced),
        fuse_linear,
    )
    graph = simplify(widen_half(graph))
    if (fused := sweep(graph, fusions)) is not graph:
        graph = simplify(fused)
    graph = merge_projections(prune_rows(graph))
    return sweep(graph, first_of(absorb_into_cache_kernel))
