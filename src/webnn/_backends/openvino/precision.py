"""The floats that must not be rounded to 16 bits, where OpenVINO computes in bfloat16 or float16.

A value that has passed through a matrix product or a convolution is approximate anyway. A position, a size or a time
step has not. It must stay exact on its way to an angle, a comparison, an index or an output: bfloat16 has no 257.
"""

from __future__ import annotations

from ..._graph.data_types import FLOATS
from ..._graph.nodes import Graph, Node, Value, variable_values

_PRODUCTS = frozenset("blockwise_matmul conv2d conv3d conv_transpose2d conv_transpose3d gemm gru lstm matmul".split())
# A small change to their input can change the result entirely.
_SENSITIVE = frozenset("ceil cos floor round_even sin tan".split())
# Their lowering rules hold integers in floats.
_THROUGH_FLOATS = frozenset("arg_max arg_min div reduce_sum".split())


def is_product(node: Node) -> bool:
    """Whether it sums products, which 16 bits make faster. An outer product, as of rotary angles, does not."""
    return node.op in _PRODUCTS and not (node.op == "matmul" and node.inputs[0].shape[-1] == 1)


def sensitive_nodes(graph: Graph) -> set[Node]:
    """The nodes to keep from an engine that rounds. There are none without a product, since it then does not round."""
    approximate: set[Value] = set()
    for node in graph.nodes:
        if is_product(node) or not approximate.isdisjoint(node.inputs):
            approximate.update(value for value in node.outputs if value.data_type in FLOATS)
    if not approximate:
        return set()
    variable, exact, found = variable_values(graph), set(graph.outputs.values()), set[Node]()
    for node in reversed(graph.nodes):
        floats = [value for value in (*node.inputs, *node.outputs) if value.data_type in FLOATS]
        if not floats:
            if node.op in _THROUGH_FLOATS:
                found.add(node)
        elif node.op == "grid_sample" and node.operands["grid"] not in approximate:
            found.add(node)
            exact.add(node.operands["grid"])
        elif approximate.isdisjoint(floats) and node.output in variable and _must_be_exact(node, exact):
            found.add(node)
            exact.update(node.inputs)
    return found


def _must_be_exact(node: Node, exact: set[Value]) -> bool:
    if node.output.data_type in FLOATS:
        return node.op in _SENSITIVE or not exact.isdisjoint(node.outputs)
    return node.op != "quantize_linear"
