"""Pattern matching helpers, which follow a value back to the nodes that make it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from .._graph.descriptor import is_static
from .._graph.nodes import Node, Value
from .._graph.sizes import Shape, Size, bounds
from .._operators.windows import Window, windows
from .driver import Rewriter

_CONSTANT_DEPTH = 10


def made_by(b: Rewriter, value: Value, *ops: str) -> Node | None:
    """The node that makes the value, if it is one of these operators."""
    node = b.producer(value)
    return node if node and node.op in ops else None


def number(b: Rewriter, value: Value) -> float | None:
    """The value of a constant that has one element."""
    data = b.data(value)
    return data.item() if data is not None and data.size == 1 else None


def is_constant(b: Rewriter, value: Value, depth: int = _CONSTANT_DEPTH) -> bool:
    """Whether it is a constant, or the result of a few operators on constants, which an engine folds as it compiles.

    Dequantizing is not among them, since weights are quantized so as to stay small.
    """
    if b.data(value) is not None:
        return True
    node = b.producer(value)
    if not node or not depth or node.op == "dequantize_linear" or any(node.dynamic_sizes()):
        return False
    return all(is_constant(b, x, depth - 1) for x in node.inputs)


def only_made_by(b: Rewriter, value: Value, *ops: str) -> Node | None:
    """As `made_by`, for a value that has no other reader, so that a rewrite of its node repeats no work."""
    return made_by(b, value, *ops) if b.readers(value) <= 1 else None


def either_way(node: Node) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative operator, in both orders."""
    a, b = node.inputs
    yield from ((a, b), (b, a))


def unreshaped(b: Rewriter, value: Value, kept: int = 0) -> Value:
    """The value before any chain of reshapes that leave its last `kept` axes unchanged."""
    while (node := made_by(b, value, "reshape")) and _last(node.inputs[0].shape, kept) == _last(value.shape, kept):
        value = node.inputs[0]
    return value


def scaled(b: Rewriter, value: Value) -> tuple[Value, float] | None:
    """Match `x * factor`, with `x` of the same shape and a constant factor that is neither tiny nor huge."""
    if node := made_by(b, value, "mul", "div"):
        for x, other in either_way(node) if node.op == "mul" else [node.inputs]:
            if x.shape == value.shape and 1e-6 < (factor := number(b, other) or 0) < 1e6:
                return x, factor if node.op == "mul" else 1 / factor
    return None


def zero_padding(pad: Node, reader: Node, window: Shape) -> list[int] | None:
    """Match a `pad` of zeros around an image or a signal with its channels first, before a sliding window.

    Returns the reader's padding with those zeros, if that is less than the window spans, so the input is not empty.
    """
    before, after = pad.options["beginning_padding"], pad.options["ending_padding"]
    if (pad.options["mode"], pad.options["value"]) != ("constant", 0) or len(before) not in (3, 4):
        return None
    amounts = [0, 0] * (4 - len(before)) + [x for pair in zip(before[2:], after[2:], strict=True) for x in pair]
    if not is_static((*amounts, *window)) or (*before[:2], *after[:2]) != (0, 0, 0, 0):
        return None
    padding = [old + new for old, new in zip(reader.options["padding"], amounts, strict=True)]
    sliding = windows(window, padding, reader.options["strides"], reader.options["dilations"])
    return padding if all(each.before + each.after < bounds(each.span)[0] for each in sliding) else None


def windows_of(node: Node, sizes: Sequence[Size]) -> list[Window]:
    """The sliding window on each spatial axis of a convolution or a pooling, given its size on each."""
    return windows(sizes, node.options["padding"], node.options["strides"], node.options["dilations"])


def is_pointwise(convolution: Node) -> bool:
    """Whether the filter is 1 by 1."""
    shape, layout = convolution.operands["filter"].shape, convolution.options["filter_layout"]
    return all(shape[layout.index(axis)] == 1 for axis in "hw")


def is_plain_product(node: Node) -> bool:
    """False for a `gemm` that transposes its left side or scales a term."""
    options = node.options
    return node.op != "gemm" or (not options["a_transpose"] and options["alpha"] == options["beta"] == 1)


def keeps_rows(node: Node) -> bool:
    """Whether it is a reshape that leaves the last axis as it is."""
    return node.op == "reshape" and node.output.shape[-1:] == node.inputs[0].shape[-1:]


def clamp_bounds(node: Node) -> tuple[float, float]:
    """The range that a `relu` or a `clamp` keeps."""
    return (0, math.inf) if node.op == "relu" else (node.options["min_value"], node.options["max_value"])


def may_overhang(pool: Node) -> bool:
    """Whether the last window of a pooling may reach beyond the padded input."""
    return pool.options["output_shape_rounding"] == "ceil" or pool.options["output_sizes"] is not None


def never_empty(*shapes: Shape) -> bool:
    return all(bounds(size)[0] >= 1 for shape in shapes for size in shape)


def _last(shape: Shape, count: int) -> Shape:
    return shape[max(len(shape) - count, 0) :]
