"""Pooling to a given size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import ValidationError
from .._graph.sizes import Size
from .calling import call


def adaptive_average(what: str, x: Any, sizes: Sequence[Size | None]) -> Any:
    """Average each of the last axes over `sizes[i]` windows that cover it. None leaves an axis as it is."""
    for axis, count in enumerate(sizes, x.ndim - len(sizes)):
        length, leading = x.shape[axis], (slice(None),) * axis
        if count is None:
            continue
        if isinstance(count, int) and count == 1:
            x = x.mean(axis, True)
        elif not isinstance(length, int) or not isinstance(count, int):
            raise ValidationError(
                f"{what}: to pool {list(x.shape)} to {count} on axis {axis}, both sizes must be fixed"
            )
        elif length % count == 0 and x.ndim == 4:
            step = (length // count, 1) if axis == 2 else (1, length // count)
            x = x.average_pool2d(window_dimensions=step, strides=step)
        else:
            spans = (slice(i * length // count, -(-(i + 1) * length // count)) for i in range(count))
            x = call("concat", [x[*leading, at].mean(axis, True) for at in spans], axis)
    return x
