"""Fusion: rewrites that find a larger operator, usually a composite, in a pattern of smaller ones."""

from __future__ import annotations

from ..._graph.nodes import Graph
from ..driver import Rule, first_of, if_relaxed, sweep
from ..simplification import simplify
from ..target import Target
from .activations import fuse_gelu, fuse_hard_swish, fuse_mish, fuse_silu, fuse_tanh_gelu
from .attention import attention_rule
from .blockwise import blockwise_rules
from .cached_attention import absorb_into_cached_attention
from .integers import absorb_bias
from .normalization import fuse_layer_normalization, fuse_rms_normalization, fuse_scale_and_bias
from .products import fuse_fully_connected, unwrap_products
from .projections import merge_projections
from .pruning import prune_rows
from .rotary import fuse_rotate_half, fuse_rotated_halves

# The passes that work on what `fuse` has found, in order.
AFTER_FUSION = [unwrap_products, prune_rows, merge_projections, absorb_into_cached_attention]
_ACTIVATIONS = {"gelu": fuse_gelu, "tanh_gelu": fuse_tanh_gelu, "hard_swish": fuse_hard_swish, "mish": fuse_mish}


def fuse(graph: Graph, target: Target) -> Graph:
    """The first rule that matches a node wins. A rule applies only if the target has the operator that it makes."""
    fuse_blockwise_matmul, fuse_blockwise_gather = blockwise_rules(target)
    rules: list[tuple[str, Rule]] = [
        ("layer_normalization", fuse_layer_normalization),
        ("rms_normalization", fuse_rms_normalization),
        ("layer_normalization", fuse_scale_and_bias),
        ("silu", fuse_silu),
        # A browser gets these later, and a builder's graph keeps the rounding that it spelled out.
        *[(op, if_relaxed(rule)) for op, rule in _ACTIVATIONS.items() if target.folds_constants],
        ("rotary_embedding", fuse_rotate_half),
        ("rotary_embedding", fuse_rotated_halves),
        ("attention", attention_rule(target)),
        ("quantized_matmul", absorb_bias),
        ("blockwise_matmul", fuse_blockwise_matmul),
        ("blockwise_gather", fuse_blockwise_gather),
        ("fully_connected", fuse_fully_connected),
    ]
    fused = sweep(graph, first_of(*(rule for op, rule in rules if target.has(op))))
    return graph if fused is graph else simplify(fused, target)
