"""The graphs that OpenVINO's integer kernels get wrong on x86 without VNNI, which adds pairs of products in 16 bits."""

from __future__ import annotations

from ..._graph.nodes import Graph, Value
from ..ort import probes
from .precision import is_product

_MIDDLES = {"int8": 0, "uint8": 128}  # OpenVINO shifts unsigned weights by this much, to make them signed.
_ANY_BYTE = 128


def may_saturate(graph: Graph) -> bool:
    """Whether a product reads bytes on both sides, and its weights may be too large for this processor.

    OpenVINO moves a dequantization through many operators, so any path from bytes counts, up to the next product.
    """
    if not probes.behavior().saturates:
        return False
    magnitudes: dict[Value, int] = {}  # Of the bytes that each float is made from.
    for node in graph.nodes:
        inputs = node.inputs[:1] if node.op == "dequantize_linear" else node.inputs
        found = [_magnitude(graph, x) if x.data_type in _MIDDLES else magnitudes.get(x, 0) for x in inputs]
        if not is_product(node):
            magnitudes |= dict.fromkeys(node.outputs, max(found, default=0))
        elif node.op != "blockwise_matmul" and found[0] and found[1] > probes.SAFE_WEIGHT:
            return True
    return False


def _magnitude(graph: Graph, value: Value) -> int:
    data, middle = graph.constants.get(value), _MIDDLES[value.data_type]
    if data is None:
        return _ANY_BYTE
    return max(int(data.max(initial=middle)) - middle, middle - int(data.min(initial=middle)))
