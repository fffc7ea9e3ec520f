"""Converters for reductions, and for Softmax and its variants."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._formats.onnx.names import onnx_name
from ..._graph.sizes import product
from ..._operators.definition import OPERATORS
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, axis_of


def _reduction(method: str) -> Callable[..., Operand]:
    def convert(
        b: ImportBuilder,
        x: Tensor,
        given: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Operand:
        empty = given is not None and given.ranked and 0 in given.shape
        chosen = sorted({axis_of(axis, x.rank) for axis in (axes if given is None or empty else given.numbers("axes"))})
        result: Operand = getattr(b, method)(
            x, axes=chosen if chosen or noop_with_empty_axes else None, keep_dimensions=bool(keepdims)
        )
        return result

    return convert


for _op in OPERATORS:
    if _op.startswith("reduce_"):
        converts(onnx_name(_op), note="constant axes")(_reduction(_op))


def _position(method: str) -> Callable[..., Operand]:
    def convert(
        b: ImportBuilder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Operand:
        axis = axis_of(axis, x.rank)
        source = b.reverse(x, axes=[axis]) if select_last_index else x
        result: Operand = getattr(b, method)(source, axis, keep_dimensions=bool(keepdims), output_data_type="int64")
        return b.sub(b.size(x.shape[axis] - 1, "int64"), result) if select_last_index else result

    return convert


converts("ArgMax")(_position("arg_max"))
converts("ArgMin")(_position("arg_min"))


@converts("CumSum", note="a constant axis")
def _cumulative_sum(b: ImportBuilder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Operand:
    chosen = axis_of(axis.numbers("axis")[0], x.rank)
    return b.cumulative_sum(x, chosen, exclusive=bool(exclusive), reversed=bool(reverse))


def _along_one_axis(function: Callable[[ImportBuilder, Operand, int], Operand]) -> Callable[..., Operand]:
    def convert(b: ImportBuilder, x: Tensor, *, axis: int | None = None, version: int) -> Operand:
        if version >= 13:
            return function(b, x, axis_of(-1 if axis is None else axis, x.rank))
        first = axis_of(1 if axis is None else axis, x.rank)  # Before opset 13, it means all axes from this one on.
        return b.shaped(function(b, b.shaped(x, [*x.shape[:first], product(x.shape[first:])]), first), x.shape)

    return convert


def _hardmax(b: ImportBuilder, x: Operand, axis: int) -> Operand:
    positions = b.coordinates(x.shape[axis], axis, len(x.shape), "int32")
    return b.cast(b.equal(b.arg_max(x, axis, keep_dimensions=True), positions), x.data_type)


converts("Softmax")(_along_one_axis(lambda b, x, axis: b.softmax(x, axis)))
converts("LogSoftmax")(_along_one_axis(lambda b, x, axis: b.log_softmax(x, axis)))
converts("Hardmax")(_along_one_axis(_hardmax))
