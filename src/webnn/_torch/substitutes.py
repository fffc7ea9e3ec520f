"""ATen operators that PyTorch's ONNX exporter lacks or gets wrong, written with others that it gets right."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from . import resizing

aten = torch.ops.aten


def with_substitutes(program: ExportedProgram) -> ExportedProgram:
    """Apply the substitutes. That traces the program again, so a program that needs none is returned as it is."""
    return program.run_decompositions(dict(_SUBSTITUTES)) if any(map(_may_need_one, program.graph.nodes)) else program


def _may_need_one(node: torch.fx.Node) -> bool:
    name = getattr(node.target, "__name__", "").split(".")[0].removesuffix("_")  # An in-place form counts too.
    if name == "rsub":  # It is common, and fails only on whole numbers.
        return not node.args[0].meta["val"].is_floating_point()
    return name in _NAMES and (name != "index_put" or node.args[1][0] is None)


def _stable_sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """Our TopK is always stable."""
    return aten.sort.default(x, dim, descending)


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    last = (found.narrow(dim, k - 1, 1) for found in x.topk(k, dim, largest=False))
    return tuple(found if keepdim else found.squeeze(dim) for found in last)


def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower of the two in the middle, or the first NaN if there is any."""
    indices = aten.sort.default(x, dim)[1].narrow(dim, (x.shape[dim] - 1) // 2, 1)
    if x.is_floating_point():
        first = x.isnan().int().argmax(dim, keepdim=True)
        indices = torch.where(x.gather(dim, first).isnan(), first, indices)
    return tuple(found if keepdim else found.squeeze(dim) for found in (x.gather(dim, indices), indices))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporter's formula gives -π on the negative axis, ignores the sign of zeros, and gives 0 for NaN."""
    dtype = torch.result_type(y, x)
    y, x = y.float(), x.float()
    rise, run = y.abs(), x.abs()
    slope = torch.where(rise == run, (rise != 0).float(), rise / run)  # Neither 0/0 nor ∞/∞ may be NaN.
    angle = slope.atan()
    angle = torch.where(_has_sign_bit(x), math.pi - angle, angle) * torch.where(_has_sign_bit(y), -1.0, 1.0)
    return angle.to(dtype) if dtype.is_floating_point else angle


def _has_sign_bit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    """The exporter takes any one update for their mean. Without `include_self`, its extremes lose infinities."""
    if reduce != "mean" and include_self:
        return NotImplemented
    source = source[tuple(slice(size) for size in index.shape)]
    if not include_self:  # For a minimum or a maximum, any of an element's updates serves as the initial value.
        starts = {"sum": 0, "mean": 0, "prod": 1}
        x = x.scatter(dim, index, torch.full_like(source, starts[reduce]) if reduce in starts else source)
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce)
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, index, torch.ones_like(source)).clamp(min=1)
    return x.scatter_add(dim, index, source).div(counts, rounding_mode=None if x.is_floating_point() else "floor")


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    """The exporter refuses a mask that does not start at the first axis, as in `y[:, mask] = 0`."""
    *skipped, mask = indices
    is_inner = skipped and all(index is None for index in skipped) and mask is not None and mask.dtype == torch.bool
    if not is_inner or mask is None or values.dim() or accumulate:
        return NotImplemented
    return torch.where(mask.reshape(*mask.shape, *[1] * (x.dim() - len(skipped) - mask.dim())), values, x)


def _subtract_from(x: Tensor, number: float, alpha: float = 1) -> Tensor:
    """The exporter fails on `1.0 - mask`, where the number decides the type."""
    return x.to(torch.result_type(x, number)) * -alpha + number


def _inverse_real_fft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    """The exporter cannot pad complex numbers."""
    if n is None or (missing := n // 2 + 1 - x.shape[dim]) <= 0:
        return NotImplemented
    pairs = torch.nn.functional.pad(torch.view_as_real(x).movedim(dim % x.dim(), -1), (0, missing))
    return torch.fft.irfft(torch.view_as_complex(pairs.movedim(-1, dim % x.dim()).contiguous()), n, dim, norm)


_SUBSTITUTES = {
    aten.rsub.Scalar: _subtract_from,
    aten.fft_irfft.default: _inverse_real_fft,
    aten.adaptive_avg_pool3d.default: resizing.adaptive_average_3d,
    aten._upsample_bilinear2d_aa.vec: functools.partial(resizing.antialiased, resizing.triangle),
    aten._upsample_bicubic2d_aa.vec: functools.partial(resizing.antialiased, resizing.cubic),
    aten.sort.stable: _stable_sort,
    aten.argsort.stable: lambda x, **options: _stable_sort(x, **options)[1],
    aten.kthvalue.default: _kthvalue,
    aten.median.dim: _median,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
    aten.atan2.default: _atan2,
    aten.arctan2.default: _atan2,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_put.default: _index_put,
}
_NAMES = {op.overloadpacket.__name__ for op in _SUBSTITUTES}
