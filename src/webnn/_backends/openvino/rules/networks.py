"""Products, convolution, pooling, resizing and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from ...._formats.onnx import recurrent, resampling
from ...._formats.onnx.emitter import Emitter
from ...._formats.onnx.networks import geometry
from ...._graph.descriptor import is_static
from ...._graph.nodes import Node
from ...._graph.sizes import bounds
from ...._operators.recorder import padded, replaced
from ...._passes.matching import windows_of
from .table import OPENVINO, is_relaxed, lowers, standard_rule

_ACCURATE_LENGTHS = {"linear": 1 << 10, "nearest-neighbor": 1 << 22}


@lowers("matmul")
def _matmul(e: Emitter, node: Node) -> str:
    """A stack of fixed matrices becomes a fully connected layer, which cannot broadcast a dynamic input to it."""
    (a, b), shape = node.inputs, node.output.shape
    if len(b.shape) != 3 or len(shape) != 3 or not is_static(b.shape) or is_static(a.shape) or b.shape[0] == 1:
        return e("MatMul", e[a], e[b])
    return e("Squeeze", e("MatMul", e[a], e.shaped(b, padded(b.shape, 4))), e.literal([0]))


def _has_fixed_filter(node: Node) -> bool:
    channels = node.inputs[0].shape[node.options["input_layout"].index("c")]
    return is_static(node.operands["filter"].shape) and isinstance(channels, int)


@lowers("conv2d", "conv_transpose2d", when=_has_fixed_filter)
def _convolution(e: Emitter, node: Node) -> str | Sequence[str]:
    """A signal comes as an image of one row. Around each reshape between the two, OpenVINO would reorder it."""
    (input, filter, *bias), options = node.inputs, node.options
    is_transposed, shape = node.op == "conv_transpose2d", node.output.shape
    layouts = options["input_layout"], options["filter_layout"]
    is_row = input.shape[2] == filter.shape[2] == shape[2] == 1 and not any(options["padding"][:2])
    if layouts != ("nchw", "iohw" if is_transposed else "oihw") or not is_row or input not in e.forms:
        return standard_rule(node.op)(e, node)
    window = windows_of(node, filter.shape[2:])[1]
    attributes = {"group": options["groups"], **geometry([window])}
    if is_transposed:
        if not isinstance(spare := shape[3] - window.least_length(input.shape[3]), int):
            return standard_rule(node.op)(e, node)
        attributes["output_padding"] = [spare]
    signal, taps = (e.shaped(value, replaced(value.shape, 2)) for value in (input, filter))
    result = e("ConvTranspose" if is_transposed else "Conv", signal, taps, *(e[x] for x in bias), **attributes)
    e.forms[node.output] = {replaced(shape, 2): result}
    return e("Unsqueeze", result, e.literal([2]))


@lowers("reshape", promotions={})
def _reshape(e: Emitter, node: Node) -> str | Sequence[str]:
    (input,), output = node.inputs, node.output
    e.forms[output] = {**e.forms.get(input, {}), input.shape: e[input]}
    return e.forms[output].get(output.shape) or standard_rule("reshape")(e, node)


OPENVINO.decomposes("l2_pool2d")  # OpenVINO's ONNX reader refuses a dynamic batch.


def _has_resize_kernel(node: Node) -> bool:
    """The kernel resizes only the last two axes, and the standard rule moves them there only for the linear mode."""
    is_placed = node.options["mode"] == "linear" or min(node.options["axes"]) >= 2
    # It finds positions in float32, so on a long axis a strict node must go to ONNX Runtime.
    longest = max((bounds(size)[1] for sizes in resampling.resized_axes(node) for size in sizes), default=0)
    is_accurate = is_relaxed(node) or longest <= _ACCURATE_LENGTHS[node.options["mode"]]
    return is_placed and is_accurate and resampling.has_kernel(node)


lowers("resample2d", when=_has_resize_kernel)(resampling.resize)


def _has_recurrent_kernel(node: Node) -> bool:
    """The kernels lose NaN and have no peepholes, and with dynamic sizes may run a loop at twice the cost."""
    if not is_static(node.inputs[0].shape):
        return False
    usual = ("sigmoid", "tanh", "tanh")[: len(node.options["activations"])]
    return is_relaxed(node) and "peephole_weight" not in node.operands and tuple(node.options["activations"]) == usual


lowers("gru", "lstm", when=_has_recurrent_kernel)(recurrent.without_branch)
