"""Resizing with PyTorch's conventions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .._errors import ValidationError, brief
from .._graph.data_types import FLOATS
from .._graph.sizes import MAX_DIMENSION, DynamicSize, Size, maximum, minimum, whole_number
from .._graph.sizes.public import plain_size
from .._operators.arguments import parse_choice
from .._operators.composites.resize import Sampling
from .._operators.notation.base import builder_for, size_as_scalar
from .._operators.resampling import whole_factor
from .calling import call, tensors
from .pooling import adaptive_average

# How many axes each mode resizes, where it is not any number.
_MODES = {"nearest": 0, "nearest-exact": 0, "area": 0, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MAX_DENOMINATOR = 4096  # A scale factor becomes the nearest such fraction. A factor below 1 gets a finer one.


class _Axis(NamedTuple):
    """An axis that goes from `old` elements to `new`, with samples that are `down / up` apart."""

    axis: int
    old: Size
    new: Size
    up: Size
    down: Size
    factor: float | None


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Resize the axes after the batch and the channels, to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" and "area".
    """
    (x,), mode = tensors(input), parse_choice(mode, "interpolate: mode", list(_MODES))
    if not 3 <= x.ndim <= 5 or _MODES[mode] not in (0, x.ndim - 2):
        wanted = _MODES[mode] + 2 if _MODES[mode] else "3 to 5"
        raise ValidationError(f"interpolate: mode={mode!r} needs {wanted} axes, but the shape is {list(x.shape)}")
    if (align_corners is not None and not _MODES[mode]) or (antialias and _MODES[mode] != 2):
        raise ValidationError(
            f"interpolate: mode={mode!r} does not take {'antialias' if antialias else 'align_corners'}"
        )
    if not mode.startswith("nearest") and x.data_type not in FLOATS:
        raise ValidationError(f"interpolate: mode={mode!r} needs floats, not {x.data_type}; call float() first")
    axes = _axes(x, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return adaptive_average("interpolate", x, [axis.new for axis in axes])
    if _is_resample2d(x, axes, mode) and not align_corners and not antialias:
        kind = "linear" if mode == "bilinear" else "nearest-neighbor"
        return x.resample2d(mode=kind, sizes=[axis.new for axis in axes])
    if mode.startswith("nearest"):
        for axis in axes:
            x = x.gather(_nearest_indices(x, axis, 0.5 if mode == "nearest-exact" else 0), axis=axis.axis)
        return x
    if mode != "bicubic" or antialias:  # There PyTorch copies an axis whose size stays, whatever its factor.
        axes = list(map(_copied_if_unchanged, axes))
    if align_corners:
        axes = [axis._replace(up=maximum(axis.new - 1, 1), down=_span(axis)) for axis in axes]
    samplings = [
        Sampling(a.axis, a.new, 0, a.down, a.up)
        if align_corners and not antialias
        else Sampling.half_pixel(a.axis, a.new, a.up, a.down)
        for a in axes
    ]
    fields = [list(field) for field in zip(*samplings, strict=True)]
    kind = "cubic" if mode == "bicubic" else "linear"
    if antialias:
        options = {"cubic_coefficient": -0.5, "antialias": [(a.up, a.down) for a in axes], "exclude_outside": True}
        return call("filtered_resize", x, *fields, mode=kind, **options)
    return call("filtered_resize" if mode == "bicubic" else "resize", x, *fields, mode=kind)


def _axes(x: Any, size: Any, scale_factor: Any, recompute: bool) -> list[_Axis]:
    if (size is None) == (scale_factor is None):
        raise ValidationError("interpolate: it takes either size or scale_factor")
    given = scale_factor if size is None else size
    items = given if isinstance(given, Sequence) else [given] * (x.ndim - 2)
    if len(items) != x.ndim - 2:
        raise ValidationError(f"interpolate: {brief(given)} must have {x.ndim - 2} items for the shape {list(x.shape)}")
    axes = []
    for axis, item in enumerate(items, 2):
        old = plain_size(x.shape[axis])
        if size is not None:
            new = (
                plain_size(item)
                if isinstance(item, DynamicSize)
                else whole_number(item, "interpolate: size", 1, MAX_DIMENSION)
            )
            axes.append(_Axis(axis, old, new, new, old, None))
            continue
        if not isinstance(item, numbers.Real) or not 0 < float(item) < MAX_DIMENSION:
            raise ValidationError(f"interpolate: scale_factor must be a positive number, not {brief(item)}")
        factor = float(item)
        limit = max(_MAX_DENOMINATOR, math.ceil(_MAX_DENOMINATOR / factor))
        up, down = Fraction(factor).limit_denominator(limit).as_integer_ratio()
        new = math.floor(old * factor) if isinstance(old, int) else old * up // down
        if new == 0:
            raise ValidationError(f"interpolate: scale_factor={factor} leaves nothing of the size {old}")
        axes.append(_Axis(axis, old, new, new, old, None) if recompute else _Axis(axis, old, new, up, down, factor))
    return axes


def _is_resample2d(x: Any, axes: Sequence[_Axis], mode: str) -> bool:
    """Whether the spec's operator, which browsers have a kernel for, samples the same points."""
    if x.ndim != 4 or x.data_type not in FLOATS or any(a.new * a.down != a.old * a.up for a in axes):
        return False
    return mode == "bilinear" or (mode.startswith("nearest") and all(whole_factor(a.old, a.new) for a in axes))


def _copied_if_unchanged(axis: _Axis) -> _Axis:
    """The axis with a scale of 1 if its size stays, which for a dynamic size only the run may tell."""
    if axis.factor is None or not 1 < axis.factor < 2:
        return axis
    grows = minimum(axis.new - axis.old, 1)
    return axis._replace(up=axis.down + grows * (axis.up - axis.down))


def _span(axis: _Axis) -> Size:
    """How far the last sample is from the first with `align_corners`: the whole axis, unless there is only one."""
    return (axis.old - 1) * minimum(axis.new - 1, 1)


def _nearest_indices(x: Any, axis: _Axis, offset: float) -> Any:
    """PyTorch rounds each position to float32 before it takes the floor, which decides the ties."""
    if isinstance(axis.old, int) and isinstance(axis.new, int):
        old, new, positions = np.float32(axis.old), np.float32(axis.new), np.arange(axis.new, dtype=np.float32)
    else:
        dynamic = axis.new if isinstance(axis.old, int) else axis.old
        builder = builder_for(dynamic, x)
        old, new = (size_as_scalar(builder, size, "float32") for size in (axis.old, axis.new))
        positions = builder.range(0, axis.new, 1, "float32")
    step = old / new if axis.factor is None else np.float32(1 / axis.factor)
    return ((positions + offset) * step).astype(np.int32)  # `gather` clamps the last.
