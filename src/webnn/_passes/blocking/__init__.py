"""Rewrites for an engine whose convolutions work on blocks of channels, as onnxruntime's do on x86.

The engine keeps an image in that layout through the operators that it knows, and reorders it before and after any
other. Its convolutions also add a bias and a residual, and apply an activation, while each tile is in registers. These
rewrites give them more of the work, and leave fewer reorderings. They apply only to relaxed nodes in float32.
"""

from __future__ import annotations

from ..._graph.nodes import Graph
from ..driver import first_of, if_relaxed, sweep
from ..simplification import simplify
from ..target import Target
from .concatenation import distribute_over_concatenations
from .convolutions import average_by_convolution, convolve_by_phases, merge_groups, pool_globally
from .feed_forward import block_feed_forward_layers
from .propagation import propagate_layout
from .signals import convolve_as_signal
from .views import compute_on_images


def use_blocked_kernels(graph: Graph, target: Target) -> Graph:
    if not target.channel_block or target.loader or not any(node.accuracy == "relaxed" for node in graph.nodes):
        return graph
    block = target.channel_block
    rules = [convolve_as_signal(target), merge_groups(block), convolve_by_phases(target)]
    rewritten = sweep(graph, if_relaxed(first_of(*rules, pool_globally, average_by_convolution(block))))
    for step in (compute_on_images, distribute_over_concatenations, propagate_layout):
        rewritten = step(rewritten, block)
    rewritten = block_feed_forward_layers(rewritten, target)
    return graph if rewritten is graph else simplify(rewritten, target)
