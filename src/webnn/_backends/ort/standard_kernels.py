"""The CPU's kernels for the composites that are standard ONNX operators.

WebGPU leaves them to the CPU too, since their decompositions take many shaders. Trigonometry it decomposes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._formats.onnx import recurrent
from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.rules import HALF, Emit, direct, is_float
from ..._graph.nodes import Node
from ..._passes.target import Promotions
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
    options = node.options
    attributes = {"axis": options["axis"], "largest": int(options["largest"])}
    return e.several(2, "TopK", e[node.inputs[0]], e.sizes([options["k"]]), **attributes)


@_on_cpu("scatter_reduce")
def _scatter_reduce(e: Emitter, node: Node) -> str:
    """ScatterND would take slices as they are, but its threads race where two have the same index, and lose updates."""
    (input, indices, updates), axis, reduction = node.inputs, node.options["axis"], node.options["reduction"]
    places = e.converted(indices, "int64" if indices.data_type == "uint32" else indices.data_type)
    if rest := len(updates.shape) - len(indices.shape):
        places = e("Expand", e.reshaped(places, [*indices.shape, *[1] * rest]), e.sizes(updates.shape))
    result = e("ScatterElements", e[input], places, e[updates], axis=axis, reduction=reduction)
    if reduction in ("add", "mul") or not is_float(node):
        return result
    # The kernel's comparisons lose NaN. A sum of magnitudes is NaN exactly if one is.
    sums = e("ScatterElements", e("Abs", e[input]), places, e("Abs", e[updates]), axis=axis, reduction="add")
    return e("Where", e("IsNaN", sums), sums, result)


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
