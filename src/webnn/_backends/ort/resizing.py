"""The CPU's kernel for the composite `resize`, in the conventions of ONNX that `resample2d` lacks."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from ..._formats.onnx.emitter import Emitter
from ..._formats.onnx.resampling import channels_first, scales_or_sizes
from ..._graph.conditions import at_most
from ..._graph.nodes import Node
from ..._graph.sizes import Size, maximum, minimum
from ..._operators.composites.resize import Sampling
from .tables import kernel

# While the product of the old and the new length is at most this, float32 keeps a position on its side of any whole
# number that it does not equal.
_EXACT_PRODUCT = 1 << 22


def _samplings(node: Node) -> list[Sampling]:
    options = node.options
    if options["starts"] is None:  # That is how `resample2d` decomposes, where the kernel would not do.
        return []
    return list(map(Sampling, *(options[name] for name in ("axes", "sizes", "starts", "steps", "units"))))


def _conventions(sampling: Sampling, old: Size) -> set[str]:
    """The values of `coordinate_transformation_mode` that give these positions."""
    _, new, start, step, unit = sampling
    if (start, step, unit) == (0, old - 1, maximum(new - 1, 1)):
        return {"align_corners"}
    if step * new != unit * old and not _scale(sampling, old):
        return set()
    starts = {"asymmetric": 0, "half_pixel": step - unit, "pytorch_half_pixel": (step - unit) * minimum(new - 1, 1)}
    return {name for name, doubled in starts.items() if doubled == 2 * start}


def _scale(sampling: Sampling, old: Size) -> float:
    """The scale of the positions, if the kernel would take the new size from it too, and otherwise 0."""
    _, new, _, step, unit = sampling
    if not isinstance(step, int) or not isinstance(unit, int) or min(step, unit) < 1:
        return 0
    scale = np.float32(unit / step)
    if isinstance(old, int):
        return float(scale) if int(np.float32(old) * scale) == new else 0
    up, down = float(scale).as_integer_ratio()
    return float(scale) if up * step == down * unit and down > 1 and new == old * up // down else 0


def convention_of(node: Node) -> str | None:
    samplings, shape = _samplings(node), node.inputs[0].shape
    shared = set.intersection(*(_conventions(x, shape[x.axis]) for x in samplings)) if samplings else set()
    return min(shared, default=None)


def scales_of(node: Node) -> list[float] | None:
    """The scale of each axis, if the sizes alone do not give the positions. One that is not known is 0."""
    shape, samplings = node.inputs[0].shape, _samplings(node)
    if convention_of(node) == "align_corners" or all(x.step * x.length == x.unit * shape[x.axis] for x in samplings):
        return None
    scales = {x.axis: _scale(x, shape[x.axis]) for x in samplings}
    return [scales.get(axis, 1) for axis in range(len(shape))]


def _risk(node: Node) -> Size:
    """0 if rounding in the kernel cannot pick the wrong neighbour, since no position but the first is a whole number.

    That holds if the two lengths have no common factor. A scale that float32 holds exactly is safe too.
    """
    risk: Size = 0
    for sampling in _samplings(node) if node.options["mode"] != "linear" else ():
        old, new = node.inputs[0].shape[sampling.axis], sampling.length
        are_coprime = isinstance(old, int) and isinstance(new, int) and math.gcd(old, new) == 1
        if not are_coprime and not _has_exact_scale(sampling):
            # The kernel is also right if the new length is within 1 of a multiple of the old.
            divisor = maximum(old, 1)
            remainder = new + 1 - (new + 1) // divisor * divisor
            risk = maximum(risk, remainder - 2)
        risk = maximum(risk, old * new - _EXACT_PRODUCT)
    return risk


def _has_exact_scale(sampling: Sampling) -> bool:
    step, unit = sampling.step, sampling.unit
    if not isinstance(step, int) or not isinstance(unit, int) or not step:
        return False
    return Fraction(float(np.float32(unit / step))) == Fraction(unit, step)


def _has_kernel(node: Node) -> bool:
    options, x, convention = node.options, node.inputs[0], convention_of(node)
    if x.data_type != "float32" or options["fill"] is not None or not convention or len(x.shape) not in (3, 4, 5):
        return False
    scales = scales_of(node)
    if min(options["axes"]) < 2 or 0 in (scales or ()) or 0 in node.output.shape:
        return False
    if options["mode"] == "linear":
        return True
    is_floor = (options["mode"], convention) == ("floor", "asymmetric")
    has_exact_scales = not scales or all(map(_has_exact_scale, _samplings(node)))
    return is_floor and has_exact_scales and at_most(_risk(node), 0) is not False


@kernel("resize", accuracy="relaxed", when=_has_kernel)
def _resize(e: Emitter, node: Node) -> str:
    x, risk = node.inputs[0], _risk(node)

    def resized() -> str:
        scales, is_linear = scales_of(node), node.options["mode"] == "linear"
        extent = [e.literal(scales, "float32")] if scales else scales_or_sizes(e, node, x.shape, node.output.shape)
        mode = {"mode": "linear"} if is_linear else {"mode": "nearest", "nearest_mode": "floor"}
        image = channels_first(e, e[x], x.shape) if is_linear else e[x]
        return e("Resize", image, "", *extent, coordinate_transformation_mode=convention_of(node), **mode)

    return resized() if at_most(risk, 0) is True else e.branch(node, risk, lambda: e.decomposed(node), resized)
