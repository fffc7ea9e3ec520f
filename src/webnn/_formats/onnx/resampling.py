"""Lowering `resample2d` to Resize. Where that would pick the wrong element, it is decomposed into gathers."""

from __future__ import annotations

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
        return e("Resize", e[input], "", "", e.sizes(node.output.shape), mode="nearest", **convention)
    order = [axis for axis in range(4) if axis not in axes] + axes
    image = e.transposed(e[input], order)
    if e.has_transpose:
        # The bilinear kernel wants the last two axes, but the optimizer would move a transpose through it.
        image = e.fenced(image, [input.shape[axis] for axis in order])
    sizes = e.sizes([node.output.shape[axis] for axis in order])  # Scales would be used unrounded.
    result = e("Resize", image, "", "", sizes, mode="linear")
    return e.transposed(result, [order.index(axis) for axis in range(4)])


lowers("resample2d", when=has_kernel)(resize)
