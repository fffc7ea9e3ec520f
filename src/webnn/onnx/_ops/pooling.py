"""Converters for pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._graph.conditions import at_most
from ..._graph.sizes import product
from ..._operators.windows import UNIT_WINDOW, Window, options_of
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported
from .convolution import as_image, as_rank, auto_padded, windows_of


def _pool(method: str) -> Callable[..., Operand]:
    def convert(
        b: ImportBuilder,
        x: Tensor,
        *,
        kernel_shape: Sequence[int],
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Sequence[int] = (),
        p: int = 2,
        pads: Sequence[int] = (),
        storage_order: int = 0,
        strides: Sequence[int] = (),
    ) -> Operand:
        if p != 2:
            raise Unsupported(f"WebNN pools only by the 2-norm, and it has p={p}")
        flat = functools.partial(_flat, b, method, auto_pad, bool(ceil_mode), bool(count_include_pad))
        return _separably(b, x, windows_of(kernel_shape, pads, strides, dilations), flat)

    return convert


def _separably(
    b: ImportBuilder, x: Operand, sliding: list[Window], flat: Callable[[Operand, list[Window]], Operand]
) -> Operand:
    """Pooling is separable, so beyond two dimensions pool the last two axes, and then those before them."""
    if len(x.shape) <= 4:
        return as_rank(b, flat(as_image(b, x), [UNIT_WINDOW, *sliding][-2:]), len(x.shape))
    batch, channels, *outer, height, width = x.shape
    planes = flat(b.reshape(x, [batch, channels * product(outer), height, width]), sliding[-2:])
    area = planes.shape[2:]
    stacks = b.reshape(planes, [batch * channels, *outer, product(area)])
    depth = list(range(1, len(outer) + 1))
    pooled = _separably(b, b.transpose(stacks, permutation=[0, len(outer) + 1, *depth]), sliding[:-2], flat)
    restored = b.transpose(pooled, permutation=[0, *(axis + 1 for axis in depth), 1])
    return b.reshape(restored, [batch, channels, *pooled.shape[2:], *area])


def _flat(
    b: ImportBuilder,
    method: str,
    auto_pad: str,
    ceil: bool,
    count_padding: bool,
    image: Operand,
    sliding: list[Window],
) -> Operand:
    fill = -math.inf if method == "max_pool2d" else 0 if count_padding or method == "l2_pool2d" else None
    image, sliding = auto_padded(b, image, sliding, auto_pad, fill)
    overhangs = []
    for window, length in zip(sliding, image.shape[2:], strict=True):
        span: Any = window.span
        b.assume(max(window.before, window.after) < span, "its padding is as wide as its window")
        if window.before or window.after:
            b.assume(at_most(window.dilation, length), "a dilated window could miss the input")
        # ONNX rounds up, but drops a last window that would start beyond the input.
        overhangs.append(min(window.stride - 1, span - 1 - window.after) if ceil else 0)
    if count_padding and any(window.before or window.after for window in sliding):
        image = b.pad(image, [0, 0, *(w.before for w in sliding)], [0, 0, *(w.after for w in sliding)])
        sliding = [window._replace(before=0, after=0) for window in sliding]
    sliding = [window._replace(after=window.after + more) for window, more in zip(sliding, overhangs, strict=True)]
    result: Operand = getattr(b, method)(image, window_dimensions=[w.size for w in sliding], **options_of(sliding))
    return result


converts("AveragePool")(_pool("average_pool2d"))
converts("MaxPool", note="no indices")(_pool("max_pool2d"))
converts("LpPool", note="p=2")(_pool("l2_pool2d"))


def _global_pool(pool: str, reduction: str) -> Callable[..., Operand]:
    def convert(b: ImportBuilder, x: Tensor, *, p: int = 2) -> Operand:
        if p not in (1, 2):
            raise Unsupported(f"WebNN has only the 1-norm and the 2-norm, and it has p={p}")
        over_image = functools.partial(getattr(b, reduction if p == 2 else "reduce_l1"), axes=range(2, x.rank))
        result: Operand = getattr(b, pool)(x) if x.rank == 4 and p == 2 else over_image(x, keep_dimensions=True)
        return result

    return convert


converts("GlobalAveragePool")(_global_pool("average_pool2d", "reduce_mean"))
converts("GlobalMaxPool")(_global_pool("max_pool2d", "reduce_max"))
converts("GlobalLpPool", note="p=1 or 2")(_global_pool("l2_pool2d", "reduce_l2"))
