"""Lowering `resample2d` to Resize. Where that would pick the wrong element, it is decomposed into gathers."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.conditions import at_most
from ..._graph.nodes import Node
from ..._graph.sizes import Size, maximum
from ..._operators.resampling import whole_factor
from .emitter import Emitter
from .rules import lowers

# Up to this length, float32 finds the right neighbour for a whole factor, and the exact weight for a power of two.
_EXACT_LENGTH = 1 << 22


def resized_axes(node: Node) -> list[tuple[Size, Size]]:
    """The old and the new size of each axis that changes."""
    return [(old, new) for old, new in zip(node.inputs[0].shape, node.output.shape, strict=True) if old != new]


def excess_length(node: Node) -> Size:
    """By how much an axis is longer than `_EXACT_LENGTH`, or 0 if none is."""
    excess: Size = 0
    for old, new in resized_axes(node):
        excess = maximum(excess, maximum(old, new) - _EXACT_LENGTH)
    return excess


def has_kernel(node: Node) -> bool:
    if node.options["mode"] == "linear":  # A rounded position only moves a weight slightly.
        return node.output.data_type not in ("int8", "uint8")  # The integer kernels truncate.
    # Rounding can break a tie between two neighbours the wrong way. A whole factor makes no ties.
    return all(whole_factor(*sizes) for sizes in resized_axes(node)) and at_most(excess_length(node), 0) is not False


def resize(e: Emitter, node: Node, mapping: str = "half_pixel", rounding: str = "round_prefer_floor") -> str:
    """`mapping` and `rounding` are the convention by which the nearest neighbour is found."""
    input, axes = node.inputs[0], sorted(node.options["axes"])
    if node.options["mode"] != "linear":
        convention = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
        extent = scales_or_sizes(e, node, input.shape, node.output.shape)
        return e("Resize", e[input], "", *extent, mode="nearest", **convention)
    order = [axis for axis in range(4) if axis not in axes] + axes
    old, new = ([value.shape[axis] for axis in order] for value in (input, node.output))
    image = channels_first(e, e.transposed(e[input], order), old)
    result = e("Resize", image, "", *scales_or_sizes(e, node, old, new), mode="linear")
    return e.transposed(result, [order.index(axis) for axis in range(4)])


def channels_first(e: Emitter, image: str, shape: Sequence[Size]) -> str:
    """The bilinear kernel wants the last two axes, but the optimizer would move a transpose through it."""
    return e.fenced(image, shape) if image in e.transposes.reachable else image


def scales_or_sizes(e: Emitter, node: Node, old: Sequence[Size], new: Sequence[Size]) -> list[str]:
    """The last inputs of Resize. Scales would be used unrounded, so they are given only if they are whole.

    With constant ones, the CPU enlarges an image of any size in the layout of its convolutions.
    """
    factors = [1 if before == after else whole_factor(before, after) for before, after in zip(old, new, strict=True)]
    if node.accuracy == "relaxed" and len(factors) == 4 and factors[:2] == [1, 1] and min(factors[2:]) > 1:
        return [e.literal(factors, "float32")]
    return ["", e.sizes(new)]


lowers("resample2d", when=has_kernel)(resize)
