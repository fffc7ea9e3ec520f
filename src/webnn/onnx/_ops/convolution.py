"""Converters for convolution, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._graph.descriptor import is_static
from ..._graph.sizes import Size, ceil_div, maximum
from ..._operators.recorder import padded, replaced
from ..._operators.windows import UNIT_WINDOW, Window, options_of
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported

_NOTE = "1-D to 3-D"


def as_image(b: ImportBuilder, x: Operand) -> Operand:
    """Reshape a 1-D signal or filter to an image of one row. Images and volumes stay as they are."""
    if len(x.shape) not in (3, 4, 5):
        raise Unsupported(f"it is {len(x.shape) - 2}-D, and only 1-D to 3-D are supported")
    return b.shaped(x, [*x.shape[:2], *padded(x.shape[2:], 2)])


def as_rank(b: ImportBuilder, image: Operand, rank: int) -> Operand:
    return image if rank >= 4 else b.reshape(image, replaced(image.shape, 2))


def windows_of(
    kernel: Sequence[Size], pads: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[Window]:
    count = len(kernel)
    pads, strides, dilations = pads or [0] * 2 * count, strides or [1] * count, dilations or [1] * count
    found = list(map(Window._make, zip(kernel, pads[:count], pads[count:], strides, dilations, strict=True)))
    return [UNIT_WINDOW] * (2 - count) + found


def _halves(total: Any, auto_pad: str) -> tuple[Any, Any]:
    """Split padding between the two ends. An odd element goes at the end for SAME_UPPER, and else at the start."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def auto_padded(
    b: ImportBuilder, image: Operand, sliding: list[Window], auto_pad: str, fill: float | None
) -> tuple[Operand, list[Window]]:
    """Resolve `auto_pad`. Padding that depends on a dynamic size becomes a separate `pad` with `fill`."""
    if auto_pad in ("", "NOTSET"):
        return image, sliding
    amounts = [
        _halves(0 if auto_pad == "VALID" else maximum((ceil_div(n, w.stride) - 1) * w.stride + w.span - n, 0), auto_pad)
        for w, n in zip(sliding, image.shape[2:], strict=True)
    ]
    if not all(map(is_static, amounts)):
        if fill is None:
            raise Unsupported("its auto_pad depends on a dynamic size")
        before, after = ([0, 0, *side] for side in zip(*amounts, strict=True))
        image, amounts = b.pad(image, before, after, value=fill), [(0, 0)] * len(sliding)
    return image, [w._replace(before=before, after=after) for w, (before, after) in zip(sliding, amounts, strict=True)]


def _is_zero(b: ImportBuilder, operand: Operand) -> bool:
    """Whether it is a constant of zeros, or an expanded one."""
    value = b.value(operand)
    if value in b.free and (node := b.free[value][1]).op == "expand":
        value = node.inputs[0]
    return value in b.constants and not b.constants[value].any()


@converts("Conv", note=_NOTE)
def convolve(
    b: ImportBuilder,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Operand:
    image, sliding = auto_padded(b, as_image(b, x), windows_of(w.shape[2:], pads, strides, dilations), auto_pad, 0)
    if bias is not None and len(bias.shape) == 2 and _is_zero(b, bias):
        bias = None  # PyTorch's exporter writes this for a 3-D convolution that has no bias.
    convolution = b.conv3d if len(x.shape) == 5 else b.conv2d
    return as_rank(b, convolution(image, as_image(b, w), groups=group, bias=bias, **options_of(sliding)), len(x.shape))


@converts("ConvTranspose", note=_NOTE)
def _conv_transpose(
    b: ImportBuilder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Operand:
    image, explicit = as_image(b, x), auto_pad in ("", "NOTSET") and not output_shape
    sliding = windows_of(w.shape[2:], pads if explicit else (), strides, dilations)
    extra = [0, 0, 0, *output_padding][-len(sliding) :]
    for axis, (window, length) in enumerate(zip(sliding, image.shape[2:], strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            wanted = [1, *output_shape[2 - x.rank :]][-len(sliding) :][axis] if output_shape else length * window.stride
            total = window.least_length(length) + extra[axis] - wanted
            if not isinstance(total, int):
                raise Unsupported("its padding depends on a dynamic size")
            if total < 0 and not output_shape:
                raise Unsupported("its auto_pad asks for more than its filter covers")
            before, after = _halves(max(total, 0), auto_pad)
            sliding[axis], extra[axis] = window._replace(before=before, after=after), extra[axis] + max(-total, 0)
    convolution = b.conv_transpose3d if x.rank == 5 else b.conv_transpose2d
    result = convolution(image, as_image(b, w), groups=group, bias=bias, output_padding=extra, **options_of(sliding))
    return as_rank(b, result, x.rank)
