"""Convolutions on bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.conditions import at_most
from ...._graph.data_types import Array
from ...._graph.descriptor import is_static
from ...._graph.nodes import Node, Value
from ...._graph.sizes import product
from ...._operators.recorder import replaced
from ...._operators.windows import Window, options_of, permutation, rearranged
from ...driver import Rewriter
from ...encoding import Encoding
from ...matching import made_by, windows_of
from ...phases import phase_windows
from ...simplification import transposed
from .normalization import Affine, affine_after_convolution
from .operands import LONGEST_SUM, Operands, Quantized, room_for_bias, whole_bias

_LEAST_PIXEL = 8  # With fewer channels, moving pixels one at a time costs more than computing in floats.
_NEGLIGIBLE = 0.01  # In steps of the result.


class Filter(NamedTuple):
    """Constant bytes, with one zero point, and one scale or one for each output."""

    data: Value  # With its output channels first.
    scales: Array
    zero: Array
    bias: Array | None = None


def convolve(
    b: Rewriter, node: Node, operands: Operands, result: Encoding, after: Affine | None = None
) -> Value | None:
    options, layout = node.options, node.options.get("input_layout", "nchw")
    if not (x := operands.find(b, node.inputs[0])) or not (filter := _filter(b, node, operands, x, result, after)):
        return None
    sliding = windows_of(node, filter.data.shape[2:])
    image = channels_first(b, x, layout)
    return in_layout(b, convolved(b, image, filter, sliding, options["groups"], result), layout)


def convolve_and_normalize(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    """Quantization-aware training leaves a batch normalization after a convolution, and TensorFlow a separate bias."""
    found = affine_after_convolution(b, node)
    return convolve(b, found[0], operands, result, found[1]) if found and found[0].accuracy == "relaxed" else None


def convolve_transposed(b: Rewriter, node: Node, operands: Operands, result: Encoding) -> Value | None:
    """The engine has no transposed convolution on bytes, so it is computed by phases."""
    options, layout = node.options, node.options["input_layout"]
    if options["groups"] > 1 or options["dilations"] != (1, 1) or operands.target.loader:
        return None
    if at_most(_LEAST_PIXEL, node.output.shape[layout.index("c")]) is not True:
        return None
    if not (x := operands.find(b, node.inputs[0])) or not (filter := _filter(b, node, operands, x, result)):
        return None
    (data, scales, zero, bias), numbers, (down, across) = filter, b.constants[filter.data], options["strides"]
    image, sizes = channels_first(b, x, layout), rearranged(node.output.shape, layout, "hw")
    if not (found := phase_windows(node, numbers.shape[2:])):
        return None
    sliding, starts = [window._replace(after=max(window.after, 0)) for window in found[0]], found[1]
    if starts[0] >= down or starts[1] >= across:  # The padding cuts off more than the filter spans.
        return None
    (outputs, inputs), (rows, columns) = numbers.shape[:2], (window.size for window in sliding)
    spare = [(0, -size % stride) for size, stride in zip(numbers.shape[2:], (down, across), strict=True)]
    whole = np.pad(numbers, [(0, 0), (0, 0), *spare], constant_values=zero)
    phases = whole.reshape(outputs, inputs, -1, down, whole.shape[3] // across, across)[:, :, ::-1, :, ::-1]
    data = b.shaped(b.array(phases.transpose(3, 5, 0, 1, 2, 4)), [down * across * outputs, inputs, rows, columns])
    scales = np.tile(scales, down * across) if scales.ndim else scales
    bias = None if bias is None else np.tile(bias, down * across)
    pixels = transposed(b, convolved(b, image, Filter(data, scales, zero, bias), sliding, 1, result), (0, 2, 3, 1))
    batch, height, width, _ = pixels.shape
    pixels = transposed(b, b.shaped(pixels, [batch * height, width, down, across * outputs]), (0, 2, 1, 3))
    pixels = b.shaped(pixels, [batch, height * down, width * across, outputs])
    if pixels.shape[1:3] != sizes:
        pixels = b.slice(pixels, [0, *starts, 0], [batch, *sizes, outputs])
    return transposed(b, pixels, permutation("nhwc", layout))


def channels_first(b: Rewriter, x: Quantized, layout: str) -> Quantized:
    return x if layout == "nchw" else Quantized(transposed(b, x.data, permutation(layout, "nchw")), x.encoding)


def in_layout(b: Rewriter, image: Value, layout: str) -> Value:
    return image if layout == "nchw" else transposed(b, image, permutation("nchw", layout))


def _filter(
    b: Rewriter, node: Node, operands: Operands, x: Quantized, result: Encoding, after: Affine | None = None
) -> Filter | None:
    """The filter and the bias of a convolution, if the kernel can take them."""
    if not (weight := operands.weight(b, node.inputs[1])):
        return None
    weight = weight.transposed(b, permutation(node.options.get("filter_layout", "oihw"), "oihw"), operands.target)
    length: Any = product(weight.data.shape[1:])
    if not (found := weight.along(0)) or length > LONGEST_SUM:
        return None
    (scales, zeros), steps = found, np.float32(x.encoding.scale) * found[0]
    if (zeros != zeros.flat[0]).any() or not (steps > 0).all() or not result.takes_sums(steps):
        return None
    filter = Filter(weight.data, scales, np.asarray(zeros.flat[0]))
    if "bias" not in node.operands and not after:
        return filter
    # The engine too rounds a bias that an imported model has left in floats.
    given, is_relaxed = node.operands.get("bias"), node.accuracy == "relaxed"
    if (bias := whole_bias(b, given, steps, may_round=is_relaxed) if given else np.zeros(())) is None:
        return None
    if after:
        filter, steps = filter._replace(scales=(scales * after.factors).astype(np.float32)), steps * after.factors
        if not ((abs(steps) > 2.0**-100) & (abs(steps) < result.scale)).all():
            return None
        bias = np.rint(bias + after.offsets / steps)
    if abs(bias).max() <= room_for_bias(length):
        return filter._replace(bias=bias.astype(np.int32))
    return None if operands.target.loader else _coarsened(b, filter, bias, abs(steps) / result.scale)


def _coarsened(b: Rewriter, filter: Filter, bias: Array, ratios: Array) -> Filter | None:
    """Make room in int32 for a bias, which fills it in a channel whose weights are nearly 0.

    Such a channel gets a larger scale, if that moves no result by more than a small part of a step.
    """
    numbers, zero = b.constants[filter.data], int(filter.zero)
    centred = numbers.reshape(len(numbers), -1).astype(np.int16) - zero
    room = 2**31 - 1 - 255 * abs(centred).sum(1)
    factors = 2 ** np.ceil(np.log2(np.maximum(abs(bias) / room, 1)))
    full = factors > 1
    coarse = np.rint(centred[full] / factors[full, None])
    errors = 255 * abs(coarse * factors[full, None] - centred[full]).sum(1) + factors[full]
    if (errors * np.broadcast_to(ratios, bias.shape)[full] > _NEGLIGIBLE).any():
        return None
    centred[full] = coarse
    data = b.array((centred + zero).astype(numbers.dtype).reshape(numbers.shape))
    return Filter(
        data, (filter.scales * factors).astype(np.float32), filter.zero, np.rint(bias / factors).astype(np.int32)
    )


def convolved(
    b: Rewriter, x: Quantized, filter: Filter, sliding: Sequence[Window], groups: int, result: Encoding
) -> Value:
    """Record the convolution of an image with its channels first."""
    x, (weight, scales, zero, bias) = x.as_type(b, result.data_type), filter
    data, sliding = _absorb_padding(b, x, sliding)
    # A signal that was reshaped to one row is convolved as it was, since reshapes would hold up a change of layout.
    is_signal = len(sliding) == 2 and data.shape[2] == 1 and sliding[0][:3] == (1, 0, 0) and made_by(b, data, "reshape")
    if is_signal:
        data, weight = (b.shaped(value, replaced(value.shape, 2)) for value in (data, weight))
        data, sliding = _absorb_padding(b, Quantized(data, x.encoding), sliding[1:])
    image = b.quantized_conv(
        data,
        *x.encoding.operands(b),
        weight,
        b.array(scales),
        b.array(zero),
        *result.operands(b),
        bias=None if bias is None else b.array(bias),
        groups=groups,
        **options_of(sliding),
    )
    return b.reshape(image, [*image.shape[:2], 1, image.shape[2]]) if is_signal else image


def _absorb_padding(b: Rewriter, x: Quantized, sliding: Sequence[Window]) -> tuple[Value, list[Window]]:
    """Leave a `pad` with zeros to the convolution."""
    pad = made_by(b, x.data, "pad")
    if pad and pad.options["mode"] == "constant" and pad.options["value"] == x.encoding.zero:
        before, after = pad.options["beginning_padding"], pad.options["ending_padding"]
        if is_static(before + after) and not any(before[:2] + after[:2]):
            margins = zip(sliding, before[2:], after[2:], strict=True)
            return pad.inputs[0], [w._replace(before=w.before + n, after=w.after + m) for w, n, m in margins]
    return x.data, list(sliding)
