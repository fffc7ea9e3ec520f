"""Looking back from a value, for the rules that match patterns."""

from __future__ import annotations

from collections.abc import Iterator

from .._graph.nodes import Node, Value
from .._graph.sizes import Shape, bounds
from .driver import Rewriter


def made_by(b: Rewriter, value: Value, *ops: str) -> Node | None:
    node = b.producer(value)
    return node if node and node.op in ops else None


def number(b: Rewriter, value: Value) -> float | None:
    """A constant of one element."""
    data = b.data(value)
    return data.item() if data is not None and data.size == 1 else None


def either_way(node: Node) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative operator."""
    a, b = node.inputs
    yield from ((a, b), (b, a))


def unreshaped(b: Rewriter, value: Value, kept: int = 0) -> Value:
    """What it is before the reshapes that leave its last `kept` sizes alone."""
    while (node := made_by(b, value, "reshape")) and last(node.inputs[0].shape, kept) == last(value.shape, kept):
        value = node.inputs[0]
    return value


def scaled(b: Rewriter, value: Value) -> tuple[Value, float] | None:
    """As another value of its shape, times a number that is neither tiny nor huge."""
    if node := made_by(b, value, "mul", "div"):
        for x, other in either_way(node) if node.op == "mul" else [node.inputs]:
            if x.shape == value.shape and 1e-6 < (factor := number(b, other) or 0) < 1e6:
                return x, factor if node.op == "mul" else 1 / factor
    return None


def last(shape: Shape, count: int) -> Shape:
    return shape[max(len(shape) - count, 0) :]


def never_empty(*shapes: Shape) -> bool:
    return all(bounds(size)[0] >= 1 for shape in shapes for size in shape)
