"""Converters for Resize and Upsample: `resample2d` where it samples the same points, and a composite elsewhere.

Positions are worked out in exact arithmetic, with each float of the model read as a fraction.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..._graph.conditions import at_most
from ..._graph.data_types import FLOATS
from ..._graph.sizes import MAX_DIMENSION, Size, bounds, maximum, minimum
from ..._operators.composites.resize import Sampling
from ..._operators.recorder import padded
from ..._operators.resampling import whole_factor
from .._fractions import simplest_fraction
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported, axis_of
from .quantization import resized_bytes

_CROP = "tf_crop_and_resize"
_WHOLE = Fraction(0), Fraction(1)
_WRITTEN_DENOMINATOR = 1000  # A scale with a larger denominator was most likely computed from two sizes.
_CHECKED_LENGTH = 1 << 18  # Up to this length, a scale on a dynamic axis must give onnxruntime's size.


class Axis(NamedTuple):
    number: int
    old: Size
    new: Size
    scale: tuple[Size, Size]  # A numerator and a denominator. `new` may have been rounded, so it is not `new / old`.
    region: tuple[Fraction, Fraction] = _WHOLE

    @property
    def is_stretched(self) -> bool:
        """Whether the output spans exactly the whole input."""
        up, down = self.scale
        return self.new * down == self.old * up and self.region == _WHOLE


@converts(
    "Resize",
    note="integers only in nearest mode unless quantized; constant scales and roi; sizes from shapes and constants",
)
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
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    version: int,
) -> Operand:
    if version < 11:
        return _upsample(b, x, roi, mode=mode)
    if antialias and mode == "nearest":
        raise Unsupported("ONNX defines no antialiasing in nearest mode")
    chosen = [axis_of(axis, x.rank) for axis in axes] or list(range(x.rank))
    if sizes is not None and 0 not in sizes.shape:
        targets = zip(chosen, sizes.sizes("sizes"), strict=True)
        found = [Axis(axis, x.shape[axis], new, (new, x.shape[axis])) for axis, new in targets]
        if keep_aspect_ratio_policy != "stretch":
            found = _in_proportion(found, keep_aspect_ratio_policy)
    else:
        factors = scales.numbers("scales") if scales else []
        found = [_scaled(axis, x.shape[axis], scale) for axis, scale in zip(chosen, factors, strict=True)]
    if coordinate_transformation_mode == _CROP:
        ends = list(map(simplest_fraction, roi.numbers("roi") if roi else []))
        regions = zip(found, ends[: len(found)], ends[len(found) :], strict=True)
        found = [axis._replace(region=(start, end)) for axis, start, end in regions]
    found, mapping = _changed(found), coordinate_transformation_mode
    fill = extrapolation_value if mapping == _CROP else None
    # Antialiasing changes nothing unless an axis shrinks.
    widens = antialias and any(at_most(down, up) is not True for up, down in (axis.scale for axis in found))
    if not found or not (widens or mode == "cubic"):
        return _resized(b, x, found, mode, mapping, nearest_mode, fill)
    kind: Any = mode
    return b.filtered_resize(
        x,
        *_samplings(b, found, mapping),
        mode=kind,
        cubic_coefficient=cubic_coeff_a,
        antialias=[axis.scale for axis in found] if widens else None,
        exclude_outside=bool(exclude_outside),
        fill=fill,
    )


@converts("Upsample", note="constant scales")
def _upsample(
    b: ImportBuilder, x: Tensor, given: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Operand:
    scales = scales if given is None else given.numbers("scales")
    if mode == "nearest" and min(scales) < 1:
        raise Unsupported("before opset 11, ONNX does not say which neighbour is nearest when shrinking")
    found = [_scaled(axis, old, scale) for axis, (old, scale) in enumerate(zip(x.shape, scales, strict=True))]
    return _resized(b, x, _changed(found), mode, "asymmetric", "floor")


def _scaled(number: int, old: Size, scale: float) -> Axis:
    if not 1 / MAX_DIMENSION <= scale <= MAX_DIMENSION:
        raise Unsupported(f"no axis can be resized by a scale of {scale:g}")
    ratio = simplest_fraction(scale)
    if isinstance(old, int):
        new = int(np.float32(old) * np.float32(scale))  # A model's later shapes count on onnxruntime's rounding.
        if ratio.denominator > _WRITTEN_DENOMINATOR and np.float32(new / old) == scale:
            ratio = Fraction(new, old)
        return Axis(number, old, new, ratio.as_integer_ratio())
    if not _gives_exact_sizes(scale, ratio, bounds(old)[1]):
        raise Unsupported(f"the size that a scale of {scale:g} gives a dynamic axis depends on float rounding")
    return Axis(number, old, old * ratio.numerator // ratio.denominator, ratio.as_integer_ratio())


def _gives_exact_sizes(scale: float, ratio: Fraction, longest: float) -> bool:
    """Whether onnxruntime's size, the floor of a float32 product, is that of the exact product at every length.

    Rounding must make up for a scale that is less than its fraction, and must not carry a product up to the next whole
    number. Beyond `_CHECKED_LENGTH` rounding may do so, and then we give the exact size.
    """
    if ratio == scale and ratio.denominator <= 64:
        return True
    return 1 - scale / ratio < 2**-25 and min(longest, _CHECKED_LENGTH) * ratio.numerator <= 2**22


def _in_proportion(axes: list[Axis], policy: str) -> list[Axis]:
    """Give every axis the least of their scales, or the greatest, and round its size to the nearest."""
    sign = {"not_larger": 1, "not_smaller": -1}[policy]
    up, down = axes[0].scale
    for axis in axes[1:]:
        # `wins` is 1 if the other scale wins and 0 if not, so that the choice can wait for dynamic sizes.
        wins = minimum(maximum(sign * (up * axis.old - axis.new * down), 0), 1)
        up, down = up + wins * (axis.new - up), down + wins * (axis.old - down)
    up, down = maximum(up, 0), maximum(down, 1)
    return [axis._replace(new=(2 * axis.old * up + down) // (2 * down), scale=(up, down)) for axis in axes]


def _changed(axes: list[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.new != axis.old or not axis.is_stretched]


def _resized(
    b: ImportBuilder, x: Tensor, axes: list[Axis], mode: str, mapping: str, rounding: str, fill: float | None = None
) -> Operand:
    if not axes:
        return x
    if mode == "linear" and x.data_type in ("int8", "uint8") and fill is None:
        rounded = resized_bytes(b, x, lambda floats: _resized(b, floats, axes, mode, mapping, rounding))
        if rounded:
            return rounded
    if mode not in ("nearest", "linear") or (mode == "linear" and x.data_type not in FLOATS):
        raise Unsupported(f"WebNN has no {mode} resampling of {x.data_type}")
    fits = x.rank <= 4 and len(axes) <= 2 and x.data_type in (*FLOATS, "int8", "uint8")
    if fits and all(_samples_as_webnn(axis, mode, mapping, rounding) for axis in axes):
        return _resampled(b, x, axes, mode)
    kind: Any = mode if mode == "linear" else rounding
    return b.resize(x, *_samplings(b, axes, mapping), mode=kind, fill=fill)


def _samples_as_webnn(axis: Axis, mode: str, mapping: str, rounding: str) -> bool:
    centred = mapping in ("half_pixel", "half_pixel_symmetric") or (
        mapping == "pytorch_half_pixel" and bounds(axis.new)[0] > 1
    )
    if not axis.is_stretched:
        return False
    if mode == "linear":
        return centred
    whole = whole_factor(axis.old, axis.new) > 0  # A whole factor repeats each element in these conventions.
    return whole and (rounding.startswith("round") if centred else (mapping, rounding) == ("asymmetric", "floor"))


def _resampled(b: ImportBuilder, x: Tensor, axes: list[Axis], mode: str) -> Operand:
    lead, image = 4 - x.rank, b.shaped(x, padded(x.shape, 4))
    targets = {axis.number + lead: axis.new for axis in axes}
    if len(targets) == 1:
        other = 2 if 3 in targets else 3
        targets[other] = image.shape[other]
    kind: Any = "linear" if mode == "linear" else "nearest-neighbor"
    resampled = b.resample2d(image, mode=kind, sizes=list(targets.values()), axes=list(targets))
    return b.shaped(resampled, resampled.shape[lead:])


def _samplings(b: ImportBuilder, axes: list[Axis], mapping: str) -> Iterator[Any]:
    """Each field of `Sampling` for all the axes, as the composites take them."""
    return zip(*(_sampling(b, axis, mapping) for axis in axes), strict=True)


def _sampling(b: ImportBuilder, axis: Axis, mapping: str) -> Sampling:
    """The formulas of ONNX's `coordinate_transformation_mode`, each over a common denominator."""
    number, old, new, (up, down), _ = axis
    centres = Sampling.half_pixel(number, new, up, down)
    several, gaps = minimum(new - 1, 1), maximum(new - 1, 1)  # The first is 0 for an output of one element.
    match mapping:
        case "asymmetric":
            return Sampling(number, new, 0, down, up)
        case "align_corners":
            return Sampling(number, new, 0, old - 1, gaps)
        case "half_pixel":
            return centres
        case "pytorch_half_pixel":
            return centres._replace(start=centres.start * several)
        case "half_pixel_symmetric":
            return centres._replace(start=(old - 1) * up - (new - 1) * down)
        case "tf_half_pixel_for_nn":
            # An axis that keeps its size is left alone, or the batch and the channels would move by half an element.
            return centres._replace(start=down * minimum(maximum(up - down, down - up), 1))
        case "tf_crop_and_resize":
            common = 2 * math.lcm(*(end.denominator for end in axis.region))
            first, last = (int(end * common) for end in axis.region)
            reach = max(abs(first), abs(last), common) * old * gaps
            b.assume(at_most(reach, 2**61), "its roi needs more than 64 bits to give exact positions")
            start = first * gaps + (1 - several) * ((last - first) // 2)
            return Sampling(number, new, start * (old - 1), (last - first) * (old - 1), common * gaps)
    raise Unsupported(f"WebNN has no {mapping} resampling")
