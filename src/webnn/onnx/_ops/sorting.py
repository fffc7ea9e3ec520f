"""The converter for TopK, which is also how PyTorch exports a sort."""

from __future__ import annotations

from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, axis_of


@converts("TopK", note="k from shapes and constants; [cost](onnx.md#operators-that-webnn-lacks)")
def _top_k(
    b: ImportBuilder,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> list[Operand]:
    """Without `sorted` any order will do, so the results are always sorted."""
    (count,) = [k] if given is None else given.sizes("k")
    return b.top_k(x, count, axis=axis_of(axis, x.rank), largest=bool(largest))
