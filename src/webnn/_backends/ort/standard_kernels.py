"""The CPU's kernels for the composites that are standard ONNX operators.

WebGPU leaves them to the CPU too, since their decompositions take many shaders. It does decompose trigonometry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx import helper

from ..._formats.onnx import recurrent
from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.rules import HALF, Emit, direct, is_float
from ..._graph.nodes import Node
from ..._passes.target import Promotions
from .scatter import scatter_reduce
from .tables import CPU, WEBGPU

CPU.lowers("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")(direct())


def _on_cpu(
    op: str, promotions: Promotions = HALF, when: Callable[[Node], bool] = lambda node: True
) -> Callable[[Emit], Emit]:
    def register(emit: Emit) -> Emit:
        @WEBGPU.lowers(op, promotions=promotions, when=when)
        def left_to_cpu(e: Emitter, node: Node) -> str | Sequence[str]:
            result = emit(e, node)
            e.cpu_only += e.nodes[node]
            return result

        return CPU.lowers(op, promotions=promotions, when=when)(emit)

    return register


@_on_cpu("top_k", {**HALF, "uint32": "int64"}, lambda node: node.inputs[0].data_type != "uint64")
def _top_k(e: Emitter, node: Node) -> list[str]:
    """In onnxruntime-web 1.31, a NaN leaves the kernel's order undefined."""
    x, k, axis = e[node.inputs[0]], e.sizes([node.options["k"]]), node.options["axis"]

    def kernel(keys: str) -> list[str]:
        return e.several(2, "TopK", keys, k, axis=axis, largest=int(node.options["largest"]))

    if not is_float(node):
        return kernel(x)
    with e.subgraph() as with_nan:  # In double there is room for NaN above the infinity of float32.
        largest = e.cast(e.number(float(np.finfo(np.float32).max)), "double")
        infinity, nan = e("Add", largest, largest), e("Mul", largest, largest)
        _, indices = kernel(e("Where", e("IsNaN", x), nan, e("Min", e.cast(x, "double"), infinity)))
        values = e("GatherElements", x, indices, axis=axis)
        with_nan.output.extend(map(helper.make_empty_tensor_value_info, (values, indices)))
    with e.subgraph() as without:
        without.output.extend(map(helper.make_empty_tensor_value_info, kernel(x)))
    return e.several(2, "If", e.any_nan(x), then_branch=with_nan, else_branch=without)


_on_cpu("scatter_reduce")(scatter_reduce)


@_on_cpu("recurrent_layer")
def _recurrent_layer(e: Emitter, node: Node) -> list[str]:
    operands, options = node.operands, node.options
    input, weight, recurrent_weight = node.inputs[:3]
    biases = (e[operands[x]] if x in operands else e.filled(weight.shape[:2], 0) for x in ("bias", "recurrent_bias"))
    lengths = ""
    if "lengths" in operands:
        steps = e.cast(e.scalar_size(input.shape[0]), "int32")
        lengths = e("Clip", e[operands["lengths"]], e.literal(0, "int32"), steps)
    states = [e[operands[x]] if x in operands else "" for x in ("initial_hidden_state", "initial_cell_state")]
    inputs = [e[input], e[weight], e[recurrent_weight], e("Concat", *biases, axis=1), lengths, *states]
    attributes = recurrent.kernel_attributes(node, options["cell"])
    count = len(node.outputs)
    sequence, *last = e.several(count, options["cell"].upper(), *inputs[: 4 + count], **attributes)
    return [*last, sequence]
