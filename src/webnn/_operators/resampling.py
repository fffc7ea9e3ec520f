"""Resizing along two axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from .._graph.conditions import at_most
from .._graph.data_types import FLOATS
from .._graph.sizes import Size
from .arguments import Extent, Float32, Operand
from .definition import Result, of, one, operator
from .recorder import Recorder, check_axes

if TYPE_CHECKING:
    from .composites.resize import Resize


class Resampling(Recorder[Operand]):
    @operator(input=of((*FLOATS, "int8", "uint8"), rank=4))
    def resample2d(
        self,
        input: Operand,
        *,
        mode: Literal["nearest-neighbor", "linear"] = "nearest-neighbor",
        scales: Sequence[Float32] | None = None,
        sizes: Sequence[Extent] | None = None,
        axes: Sequence[int] | None = None,
        label: str = "",
    ) -> Result[Operand]:
        """Resize two `axes`, by default `[2, 3]`, to `sizes`, or else by `scales` with the new sizes rounded down.

        Samples sit at the centres of the elements. A tie between two nearest neighbours goes to the first. Linear
        resampling of integers rounds to the nearest, and halves up.
        """
        scales = (1.0, 1.0) if scales is None else scales
        self._require(len(scales) == 2 and min(scales) > 0, f"scales={list(scales)} must be two positive numbers")
        chosen = check_axes("axes", axes, input, (2, 3))
        self._require(len(chosen) == 2, f"axes={list(chosen)} must have 2 items")
        self._require_nonempty(input, chosen)
        if sizes is None:
            ratios = [scale.as_integer_ratio() for scale in scales]
            targets = tuple(input.shape[axis] * up // down for axis, (up, down) in zip(chosen, ratios, strict=True))
        else:
            targets = self._sizes("sizes", sizes, 2)
        shape = list(input.shape)
        for axis, size in zip(chosen, targets, strict=True):
            self._require(at_most(1, size), f"axis {axis}, of size {input.shape[axis]}, would be resized to {size}")
            shape[axis] = size

        def decompose() -> Operand:
            builder = cast("Resize[Operand]", self)  # Only a `Builder` decomposes, and it has the composites.
            changed = {axis: shape[axis] for axis in chosen if shape[axis] != input.shape[axis]}
            kind: Any = "linear" if mode == "linear" else "round_prefer_floor"
            return builder.resize(input, [*changed], [*changed.values()], mode=kind)

        return one(shape, decompose, scales=None, sizes=targets, axes=chosen)


def whole_factor(small: Size, large: Size) -> int:
    """How many times one size goes into another, or 0 if that is not a fixed whole number."""
    factor = large // small
    return factor if isinstance(factor, int) and factor * small == large else 0
