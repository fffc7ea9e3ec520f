"""Lowering `resample2d`: to the engine's Resize while its float32 positions are exact enough, and else to gathers."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto, helper

from ..._graph.conditions import at_most
from ..._graph.nodes import Node, Value
from ..._graph.sizes import Size, maximum
from ..._passes.driver import Rewriter, fragment
from ..._passes.interpolation import Sampling, linear, nearest, whole_factor
from .emitter import Emitter
from .lowering import lower
from .rules import lowers

# Up to this length, float32 finds the right neighbour for a whole factor, and the exact weight for a power of two.
_EXACT_LENGTH = 1 << 22
# With any other factor, a weight is off by up to the input's length over 2**23.
_ACCURATE_LENGTH = 1 << 10


def _resized_axes(node: Node) -> Iterator[tuple[int, Size, Size]]:
    for axis, (old, new) in enumerate(zip(node.inputs[0].shape, node.output.shape, strict=True)):
        if old != new:
            yield axis, old, new


def _has_kernel(node: Node) -> bool:
    if node.options["mode"] == "linear":
        return node.output.data_type == "float32"  # The integer kernels truncate.
    # Rounding can break a tie between two neighbours the wrong way. A whole factor makes no ties.
    return all(whole_factor(old, new) for _, old, new in _resized_axes(node))


def _excess_length(node: Node) -> Size:
    """By how much an axis is too long for the kernel, or 0 if none is."""
    excess: Size = 0
    for _, old, new in _resized_axes(node):
        factor = whole_factor(old, new) or whole_factor(new, old)
        excess = maximum(excess, maximum(old, new) - _EXACT_LENGTH)
        if node.options["mode"] == "linear" and factor.bit_count() != 1:
            excess = maximum(excess, old - _ACCURATE_LENGTH)
    return excess


@lowers("resample2d", when=_has_kernel)
def _resample2d(e: Emitter, node: Node) -> str:
    # A rounded position only moves a weight slightly. An imported model's framework does the same, ten times as fast.
    if node.options["mode"] == "linear" and (node.accuracy == "relaxed" or e.device != "cpu"):
        return _kernel(e, node)
    excess = _excess_length(node)
    fits = at_most(excess, 0)
    if fits is False:
        return _gathers(e, node)
    if fits is True or e.device != "cpu":  # Other providers cannot be trusted with a branch.
        return _kernel(e, node)
    e[node.inputs[0]]  # This emits a constant input now. Emitted inside one branch, it would be missing in the other.
    too_long = e.once("Cast", e.sizes([excess]), to=TensorProto.BOOL)
    branches = {}
    for name, emit in (("else_branch", _kernel), ("then_branch", _gathers)):
        with e.subgraph() as branches[name]:
            branches[name].output.append(helper.make_empty_tensor_value_info(emit(e, node)))
    return e("If", too_long, **branches)


def _kernel(e: Emitter, node: Node) -> str:
    input, axes = node.inputs[0], sorted(node.options["axes"])
    if node.options["mode"] != "linear":
        # For a whole factor these two conventions agree. The CPU has quicker kernels for the first, but it needs
        # `3.0 / 3.0` to be 1, which a GPU does not promise.
        convention = ("asymmetric", "floor") if e.device == "cpu" else ("half_pixel", "round_prefer_floor")
        attributes = dict(zip(("coordinate_transformation_mode", "nearest_mode"), convention, strict=True))
        return e("Resize", e[input], "", "", e.sizes(node.output.shape), mode="nearest", **attributes)
    order = [axis for axis in range(4) if axis not in axes] + axes
    image = e.transposed(e[input], order)
    if e.has_transpose:
        # The bilinear kernel wants the last two axes, but the optimizer would move a transpose through it.
        image = e.fenced(image, [input.shape[axis] for axis in order])
    sizes = e.sizes([node.output.shape[axis] for axis in order])  # Scales would be used unrounded.
    result = e("Resize", image, "", "", sizes, mode="linear")
    return e.transposed(result, [order.index(axis) for axis in range(4)])


def _gathers(e: Emitter, node: Node) -> str:
    samplings = [Sampling.half_pixel(axis, new, new, old) for axis, old, new in _resized_axes(node)]

    def resize(b: Rewriter) -> list[Value]:
        x = node.inputs[0]
        is_linear = node.options["mode"] == "linear"
        return [linear(b, x, samplings) if is_linear else nearest(b, x, samplings, "round_prefer_floor")]

    (result,) = lower(e, fragment(resize, node.operands, node))
    return e[result]
