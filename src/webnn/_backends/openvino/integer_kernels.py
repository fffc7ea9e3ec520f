"""Which graphs get OpenVINO's low-precision transformations, and so its integer kernels.

Those transformations get many unusual patterns wrong, with no error. So they run only on a graph that multiplies bytes.
"""

from __future__ import annotations

from ..._graph.nodes import Graph, Value, variable_values
from ..._operators.composites.requantizing import BYTES
from ..ort import probes
from .precision import is_product


def suits_integer_kernels(graph: Graph) -> bool:
    variable = variable_values(graph)
    conversions = (node for node in graph.nodes if node.op in ("quantize_linear", "dequantize_linear"))
    if any(not variable.isdisjoint(node.inputs[1:]) for node in conversions):  # They assume constant encodings.
        return False
    largest = _largest_weight(graph)
    return largest > 0 and (largest <= probes.SAFE_WEIGHT or not probes.behavior().saturates)


def _largest_weight(graph: Graph) -> int:
    """The greatest magnitude on the right of a product that reads bytes on both sides, or 0 if there is none.

    OpenVINO moves a dequantization through many operators, so any path from bytes counts, up to the next product.
    """
    magnitudes, largest = dict[Value, int](), 0  # Of the bytes that each float is made from.
    for node in graph.nodes:
        inputs = node.inputs[:1] if node.op == "dequantize_linear" else node.inputs
        found = [
            probes.weight_magnitude(graph.constants.get(x)) if x.data_type in BYTES else magnitudes.get(x, 0)
            for x in inputs
        ]
        if not is_product(node):
            magnitudes |= dict.fromkeys(node.outputs, max(found, default=0))
        elif node.op != "blockwise_matmul" and found[0]:
            largest = max(largest, found[1])
    return largest
