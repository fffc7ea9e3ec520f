"""Lowering rules for matrix products, convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size
from ..._operators.windows import Window, permutation, rearranged
from ..._passes.matching import windows_of
from .emitter import Emitter
from .rules import lowers


@lowers("matmul")
def _matmul(e: Emitter, node: Node) -> str:
    return e("MatMul", *matmul_operands(e, node))


def matmul_operands(e: Emitter, node: Node) -> list[str]:
    """When the ranks differ, ONNX Runtime's optimizer crashes on a cast of a transpose that moves the first axis."""
    names, ranks = [e[value] for value in node.inputs], [len(value.shape) for value in node.inputs]
    for side, value in enumerate(node.inputs):
        if ranks[0] != ranks[1] and ranks[side] > 2 and names[side] in e.transposes.casts:
            names[side] = e.fenced(names[side], value.shape)
    return names


# With a factor of 0 the kernel skips a term, and any NaN in it.
@lowers(
    "gemm", when=lambda node: node.options["alpha"] != 0 and (node.options["beta"] != 0 or "c" not in node.operands)
)
def _gemm(e: Emitter, node: Node) -> str:
    options = node.options
    flags = {"transA": int(options["a_transpose"]), "transB": int(options["b_transpose"])}
    return e("Gemm", *(e[value] for value in node.inputs), alpha=options["alpha"], beta=options["beta"], **flags)


def _image(value: Value, layout: str) -> Sequence[Size]:
    return rearranged(value.shape, layout, "hw")


def geometry(sliding: Sequence[Window]) -> dict[str, Any]:
    return {
        "pads": [window.before for window in sliding] + [window.after for window in sliding],
        "strides": [window.stride for window in sliding],
        "dilations": [window.dilation for window in sliding],
    }


def convolution_geometry(node: Node) -> dict[str, Any]:
    return geometry(windows_of(node, _image(node.operands["filter"], node.options["filter_layout"])))


def _convolve(e: Emitter, node: Node, op_type: str, filter_layout: str, **attributes: Any) -> str:
    """The result is in NCHW. The engine cancels the transposes between one NHWC operator and the next."""
    input, filter, *bias = node.inputs
    image = e.transposed(e[input], permutation(node.options["input_layout"], "nchw"))
    kernel = e.transposed(e[filter], permutation(node.options["filter_layout"], filter_layout))
    return e(op_type, image, kernel, *(e[value] for value in bias), group=node.options["groups"], **attributes)


@lowers("conv2d")
def _conv2d(e: Emitter, node: Node) -> str:
    result = _convolve(e, node, "Conv", "oihw", **convolution_geometry(node))
    return e.transposed(result, permutation("nchw", node.options["input_layout"]))


@lowers("conv_transpose2d")
def _conv_transpose2d(e: Emitter, node: Node) -> str:
    layout = node.options["input_layout"]
    sliding = windows_of(node, _image(node.operands["filter"], node.options["filter_layout"]))
    lengths, sizes = _image(node.inputs[0], layout), _image(node.output, layout)
    spare = [size - w.least_length(length) for w, length, size in zip(sliding, lengths, sizes, strict=True)]
    # `output_shape` would make the engine choose its own padding. A dynamic remainder is cut from the largest one.
    extra = [n if isinstance(n, int) else window.stride - 1 for n, window in zip(spare, sliding, strict=True)]
    result = _convolve(e, node, "ConvTranspose", "iohw", output_padding=extra, **geometry(sliding))
    if extra != spare:
        result = e("Slice", result, e.literal([0, 0]), e.sizes(sizes), e.literal([2, 3]))
    return e.transposed(result, permutation("nchw", layout))


def _is_global(node: Node) -> bool:
    options = node.options
    whole = options["window_dimensions"] == _image(node.inputs[0], options["layout"])
    return whole and not any(options["padding"]) and options["dilations"] == (1, 1)


def _engine_windows(node: Node) -> list[Window] | None:
    """Windows that give the node's output when rounding down, if the engine's kernels take them.

    Its own ceil mode drops a window that starts in the padding, so more padding stands in for it. The kernels want
    less padding than the window's size, and have no answer for a window that misses the input, as a dilated one can.
    """
    layout, found = node.options["layout"], []
    sliding = windows_of(node, node.options["window_dimensions"])
    for window, length, count in zip(sliding, _image(node.inputs[0], layout), _image(node.output, layout), strict=True):
        needed = window.least_length(count) + window.after - length
        choices = [window.after, needed, window.after + window.stride - 1]
        fitting = (window._replace(after=after) for after in choices if isinstance(after, int) and after >= 0)
        chosen = next((choice for choice in fitting if choice.positions(length) == count), None)
        if chosen is None or not isinstance(chosen.size, int):
            return None
        if max(chosen.before, chosen.after) >= (chosen.size if chosen.dilation == 1 else 1):
            return None
        found.append(chosen)
    return found


def _has_pool_kernel(node: Node) -> bool:
    if _is_global(node):  # GlobalMaxPool loses NaN and -infinity, and the decomposition is as quick.
        return node.op != "max_pool2d"
    return node.output.data_type in ("float32", "int8", "uint8") and _engine_windows(node) is not None


@lowers("average_pool2d", "l2_pool2d", "max_pool2d", when=_has_pool_kernel)
def _pool(e: Emitter, node: Node) -> str:
    layout = node.options["layout"]
    op_type = {"average_pool2d": "AveragePool", "l2_pool2d": "LpPool", "max_pool2d": "MaxPool"}[node.op]
    image = e.transposed(e[node.inputs[0]], permutation(layout, "nchw"))
    sliding = _engine_windows(node)
    if sliding is None or _is_global(node):
        result = e("Global" + op_type, image)
    else:
        result = e(op_type, image, kernel_shape=[window.size for window in sliding], **geometry(sliding))
    return e.transposed(result, permutation("nchw", layout))
