"""The target that graphs are prepared for, and the passes that prepare them."""

from __future__ import annotations

import dataclasses
import functools

from ..._graph.nodes import Graph
from ..._passes.legalization.empty_tensors import remove_empty_tensors
from ..._passes.pipeline import legalize, optimize, run_passes
from ..._passes.target import Support, Target
from ..ort.lowering import target_for as onnxruntime_target
from .feeds import hoist_casts
from .fences import place_fences
from .integer_sums import sum_in_floats
from .quantized_regions import protect_quantized_regions
from .rules import OPENVINO
from .weights import expand_unusual_weights

# Where OpenVINO has no kernel for these, ONNX Runtime's runs, since a decomposition is slow or absent.
_KEPT_WHOLE = (
    "conv2d conv_transpose2d filtered_resize grid_sample gru lstm resample2d scatter_reduce softplus tan top_k".split()
)

# What OpenVINO has kernels for. A partition is legal already, and must not be guarded again.
KERNELS = dataclasses.replace(OPENVINO.target(), guarded=frozenset())


@functools.cache
def target_for(reduced: bool) -> Target:
    """What the two engines run between them."""
    own, other = (
        OPENVINO.target(widens_float16=True, reduced=reduced, signed_activations=True),
        onnxruntime_target("cpu"),
    )
    return dataclasses.replace(own, operators={**own.operators, **{op: _either(op, own, other) for op in _KEPT_WHOLE}})


def _either(op: str, own: Target, other: Target) -> Support:
    return dataclasses.replace(other.operators[op], when=lambda node: own.accepts(node) or other.accepts(node))


def prepare(graph: Graph, target: Target) -> Graph:
    """Legalization comes before partitioning, since decompositions and guards compute with integers too."""
    graph = run_passes(optimize(graph, target), target, [sum_in_floats, hoist_casts, protect_quantized_regions])
    return run_passes(legalize(graph, target), target, [remove_empty_tensors, expand_unusual_weights, place_fences])
