"""Expanding the quantized weights that OpenVINO would misread.

OpenVINO keeps a weight compressed wherever integers are cast, scaled and reshaped before a product or a gather.
Its patterns assume the usual shapes. On others, version 2026.5 gives wrong values, fails, or corrupts its memory.
"""

from __future__ import annotations

import numpy as np

from ..._formats.onnx.elementwise import is_per_tensor_or_per_axis, scaled_axes
from ..._graph.data_types import FLOATS
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import bounds
from ..._operators.windows import rearranged
from ..._passes.driver import Replacement, Rewriter, map_operands, on, sweep
from ..._passes.evaluation import computed_constants, evaluator
from ..._passes.matching import is_pointwise, made_by, unreshaped
from ..._passes.target import Target

_MOVES = ("reshape", "transpose")


def expand_unusual_weights(graph: Graph, target: Target) -> Graph:
    known, evaluated = computed_constants(graph), evaluator()
    compressed = {value for value in graph.constants if value.data_type not in FLOATS}
    for node in graph.nodes:
        if node.output in known and not compressed.isdisjoint(node.inputs):
            compressed.update(node.outputs)
    constant = known.union(graph.constants)
    moved = {value for node in graph.nodes if node.op in _MOVES for value in (*node.inputs, *node.outputs)}

    @on("conv2d", "conv_transpose2d", "gather", "gemm", "matmul")
    def expand(b: Rewriter, node: Node) -> Replacement:
        suspects = (x for x in node.inputs if x in compressed and x.data_type in FLOATS and len(x.shape) > 1)
        unusual = [x for x in suspects if not _is_usual(b, node, x, moved, constant)]
        if not unusual or (node.op == "gather" and node.output in known):
            return None
        return b.repeat(node, **map_operands(node, lambda x: evaluated(b, x) if x in unusual else x))

    return sweep(graph, expand)


def _is_usual(b: Rewriter, reader: Node, weight: Value, moved: set[Value], constant: set[Value]) -> bool:
    if reader.op == "conv2d":
        return not _is_taken_for_a_product(reader, moved)
    if reader.op == "conv_transpose2d":  # Its integer kernel ignores a filter's zero points, and errs between its taps.
        node = made_by(b, unreshaped(b, weight), "dequantize_linear")
        zeros = b.data(node.inputs[2]) if node else None
        taps = rearranged(reader.operands["filter"].shape, reader.options["filter_layout"], "hw")
        steps = zip(taps, reader.options["strides"], reader.options["dilations"], strict=True)
        has_gaps = any(bounds(n)[0] < stride or min(stride, dilation) > 1 for n, stride, dilation in steps)
        return zeros is not None and zeros.dtype == np.int8 and not zeros.any() and not has_gaps
    transpose = made_by(b, weight, "transpose")
    node = made_by(b, transpose.inputs[0] if transpose else weight, "dequantize_linear")
    if not node or any(b.data(value) is None for value in node.inputs):
        return False
    if len(weight.shape) != 2 or 1 in weight.shape or not is_per_tensor_or_per_axis(node):
        return False
    if reader.op == "gather":
        return True
    outputs = 1 if bool(transpose) == bool(reader.options.get("b_transpose")) else 0  # Their axis, as it is stored.
    is_plain = reader.inputs[0] not in constant and reader.options.get("alpha", 1) == 1
    return is_plain and weight is reader.inputs[1] and {*scaled_axes(node)} <= {outputs}


def _is_taken_for_a_product(node: Node, moved: set[Value]) -> bool:
    """Beside a transpose or a reshape, a 1 by 1 filter becomes a matrix, whatever its padding, strides and groups."""
    options = node.options
    is_moved = options["input_layout"] != "nchw" or not moved.isdisjoint([node.inputs[0], node.output])
    is_plain = not any(options["padding"]) and set(options["strides"]) == {1} and options["groups"] == 1
    is_harmless = is_plain and node.output.shape[options["input_layout"].index("c")] != 1
    return is_pointwise(node) and is_moved and not is_harmless
