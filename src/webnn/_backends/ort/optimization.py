"""Which rewrites run, and in what order. docs/speed.md has what each is worth."""

from __future__ import annotations

from ..._graph.nodes import Graph
from ..._rewrites.attention import fuse_attention
from ..._rewrites.blocks import blockwise_rules
from ..._rewrites.driver import first_of, sweep
from ..._rewrites.half import widen_half
from ..._rewrites.integers import fuse_integer_convolution, fuse_integer_matmul
from ..._rewrites.normalization import (
    fuse_layer_normalization,
    fuse_rms_normalization,
    fuse_scale_and_bias,
)
from ..._rewrites.products import fuse_linear, fuse_silu
from ..._rewrites.projections import merge_projections
from ..._rewrites.pruning import prune_rows
from ..._rewrites.rotary import absorb_into_cache_kernel, fuse_rotate_half, fuse_rotated_halves
from ..._rewrites.simplification import simplify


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
