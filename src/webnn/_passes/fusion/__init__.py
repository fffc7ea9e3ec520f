"""Rewrites that find a larger operator, usually a composite, in a pattern of smaller ones."""

from __future__ import annotations

from ..._graph.nodes import Graph
from ..driver import first_of, sweep
from ..simplification import simplify
from ..target import Target
from .attention import fuse_attention
from .blockwise import blockwise_rules
from .integers import fuse_integer_convolution, fuse_integer_matmul
from .normalization import fuse_layer_normalization, fuse_rms_normalization, fuse_scale_and_bias
from .products import fuse_linear, fuse_silu
from .projections import merge_projections
from .pruning import prune_rows
from .rotary import absorb_into_cache_kernel, fuse_rotate_half, fuse_rotated_halves


def fuse(graph: Graph, target: Target) -> Graph:
    if target.name != "cpu":
        return sweep(graph, first_of(fuse_layer_normalization, fuse_scale_and_bias))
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
        *blockwise_rules(reduced=target.reduced),
        fuse_linear,
    )
    if (fused := sweep(graph, fusions)) is not graph:
        graph = simplify(fused, target)
    graph = merge_projections(prune_rows(graph))
    return sweep(graph, first_of(absorb_into_cache_kernel))
