"""Converters for Resize and Upsample: `resample2d` where it samples the same points, and gathers elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._graph.data_types import FLOATS
from ..._graph.sizes import Size, bounds, maximum, minimum
from ..._operators.operand import MLOperand
from ..._operators.recorder import padded
from .._registry import converts
from .._tensor import ImportBuilder, Tensor, Unsupported, axis_of


class Axis(NamedTuple):
    number: int
    old: Size
    new: Size
    scale: float | None  # None where it is just `new / old`.


@converts("Resize", note="nearest and linear; no antialiasing or cropping; sizes from shapes and constants")
def _resize(
    b: ImportBuilder,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    version: int,
) -> MLOperand:
    if version < 11:
        return _upsample(b, x, roi, mode=mode)
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise Unsupported("WebNN has no antialiasing" if antialias else "it keeps the aspect ratio")
    chosen = [axis_of(axis, x.rank) for axis in axes] or list(range(x.rank))
    if sizes is not None and 0 not in sizes.shape:
        found = [Axis(axis, x.shape[axis], new, None) for axis, new in zip(chosen, sizes.sizes("sizes"), strict=True)]
    else:
        factors = scales.numbers("scales") if scales else []
        found = [_scaled(axis, x.shape[axis], scale) for axis, scale in zip(chosen, factors, strict=True)]
    return _resized(b, x, found, mode, coordinate_transformation_mode, nearest_mode)


@converts("Upsample", note="constant scales")
def _upsample(
    b: ImportBuilder, x: Tensor, given: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> MLOperand:
    scales = scales if given is None else given.numbers("scales")
    if mode == "nearest" and min(scales) < 1:
        raise Unsupported("before opset 11, ONNX does not say which neighbour is nearest when shrinking")
    found = [_scaled(axis, old, scale) for axis, (old, scale) in enumerate(zip(x.shape, scales, strict=True))]
    return _resized(b, x, found, mode, "asymmetric", "floor")


def _scaled(number: int, old: Size, scale: float) -> Axis:
    up, down = scale.as_integer_ratio()
    if isinstance(old, int):
        new: Size = int(np.float32(old) * np.float32(scale))
    elif down <= 64:
        new = old * up // down
    else:
        raise Unsupported(f"the size that a scale of {scale:g} gives a dynamic axis depends on float rounding")
    return Axis(number, old, new, None if new * down == old * up else scale)


def _resized(b: ImportBuilder, x: Tensor, axes: list[Axis], mode: str, mapping: str, rounding: str) -> MLOperand:
    if mode not in ("nearest", "linear") or (mode == "linear" and x.data_type not in FLOATS):
        raise Unsupported(f"WebNN has no {mode} resampling of {x.data_type}")
    axes = [axis for axis in axes if axis.new != axis.old or axis.scale is not None]
    fits = x.rank <= 4 and len(axes) <= 2 and x.data_type in (*FLOATS, "int8", "uint8")
    if axes and fits and all(_samples_as_webnn(axis, mode, mapping, rounding) for axis in axes):
        lead, image = 4 - x.rank, b.shaped(x, padded(x.shape, 4))
        targets = {axis.number + lead: axis.new for axis in axes}
        if len(targets) == 1:
            other = 2 if 3 in targets else 3
            targets[other] = image.shape[other]
        kind: Any = "linear" if mode == "linear" else "nearest-neighbor"
        resampled = b.resample2d(image, mode=kind, sizes=list(targets.values()), axes=list(targets))
        return b.shaped(resampled, resampled.shape[lead:])
    result: MLOperand = x
    for axis in axes:
        places = _places(b, axis, mapping)
        if mode == "nearest":
            result = b.gather(result, b.cast(b.relu(_rounded(b, places, rounding)), "int32"), axis=axis.number)
        else:
            places = b.min(b.relu(places), b.size(axis.old - 1, "float32"))
            below = b.floor(places)
            weight = b.to(b._along(b.sub(places, below), axis.number, x.rank), x.data_type)
            first, second = (b.gather(result, b.cast(at, "int32"), axis=axis.number) for at in (below, b.ceil(places)))
            result = b.add(b.mul(first, b.sub(b.like(1, x), weight)), b.mul(second, weight))
    return result


def _samples_as_webnn(axis: Axis, mode: str, mapping: str, rounding: str) -> bool:
    centred = mapping in ("half_pixel", "half_pixel_symmetric") or (
        mapping == "pytorch_half_pixel" and bounds(axis.new)[0] > 1
    )
    if axis.scale is not None:
        return False
    if mode == "linear":
        return centred
    factor = axis.new // axis.old  # A whole factor repeats each element, however that is put.
    whole = isinstance(factor, int) and factor * axis.old == axis.new
    return whole and (rounding.startswith("round") if centred else (mapping, rounding) == ("asymmetric", "floor"))


def _places(b: ImportBuilder, axis: Axis, mapping: str) -> MLOperand:
    """Where in the input each output element lies, in float32 as ONNX Runtime works it out."""
    steps = b.range(0, axis.new, data_type="float32")
    old, new, half = b.size(axis.old, "float32"), b.size(axis.new, "float32"), b.like(0.5, steps)
    scale = b.div(new, old) if axis.scale is None else b.like(axis.scale, steps)
    centres = b.div(b.add(steps, half), scale)
    match mapping:
        case "asymmetric":
            return b.div(steps, scale)
        case "align_corners":
            return b.div(b.mul(steps, b.size(axis.old - 1, "float32")), b.size(maximum(axis.new - 1, 1), "float32"))
        case "half_pixel":
            return b.sub(centres, half)
        case "pytorch_half_pixel":
            return b.mul(b.sub(centres, half), b.size(minimum(axis.new - 1, 1), "float32"))
        case "half_pixel_symmetric":
            return b.sub(b.add(b.mul(b.sub(old, b.div(new, scale)), half), centres), half)
        case "tf_half_pixel_for_nn":
            return centres
    raise Unsupported(f"WebNN has no {mapping} resampling")


def _rounded(b: ImportBuilder, places: MLOperand, rounding: str) -> MLOperand:
    if rounding in ("floor", "ceil"):
        return b.floor(places) if rounding == "floor" else b.ceil(places)
    half = b.like(0.5, places)
    return b.ceil(b.sub(places, half)) if rounding == "round_prefer_floor" else b.floor(b.add(places, half))
