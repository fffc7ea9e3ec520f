"""The graphs that `cpu` runs faster in float32 than OpenVINO does in bfloat16."""

from __future__ import annotations

from ..._graph.nodes import Graph
from ..._passes.fusion.integers import fuse_integer_operators
from ..ort.lowering import target_for as onnxruntime_target

_DYNAMICALLY_QUANTIZED = frozenset(("dynamic_quantize", "dynamic_quantized_lstm"))
_WITH_CACHE = frozenset(("cached_attention", "group_query_attention"))


def is_faster_on_cpu(graph: Graph) -> bool:
    """Only `cpu` extends a KV cache in place, and has integer kernels for dynamic quantization."""
    if _has_kv_cache(graph):
        return True
    fused = fuse_integer_operators(graph, onnxruntime_target("cpu"))  # A saved graph has only the decomposition.
    return any(node.op in _DYNAMICALLY_QUANTIZED for node in fused.nodes)


def _has_kv_cache(graph: Graph) -> bool:
    """Whether an output is an input of [batch, heads, any length, size] with more appended to it."""
    pasts = {x for x in graph.inputs.values() if len(x.shape) == 4 and not isinstance(x.shape[2], int)}
    outputs = set(graph.outputs.values())
    appends = (node for node in graph.nodes if node.op == "concat" and node.options["axis"] == 2)
    is_spelled_out = any(node.inputs[0] in pasts and node.output in outputs for node in appends)
    return is_spelled_out or any(node.op in _WITH_CACHE for node in graph.nodes)
