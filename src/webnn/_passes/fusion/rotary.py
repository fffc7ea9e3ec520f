"""Finding rotary position embeddings, which rotate feature `i` of a head together with feature `i + size / 2`."""

from __future__ import annotations

import numpy as np

from ..._graph.nodes import Node, Value
from ..._graph.sizes import product
from ..._operators.composites.attention import SWAP_HEADS
from ..._operators.recorder import padded
from ..driver import Replacement, Rewriter, on
from ..matching import either_way, made_by, never_empty, scaled, unreshaped
from ..simplification import transposed


@on("concat")
def fuse_rotated_halves(b: Rewriter, node: Node) -> Replacement:
    """`concat([x1 * cos - x2 * sin, x1 * sin + x2 * cos])`."""
    if len(node.inputs) != 2 or node.options["axis"] != 3:
        return None
    left, right = _products(b, node.inputs[0], "sub"), _products(b, node.inputs[1], "add")
    for x1, cos in either_way(left[0]) if left and right else ():
        for x2, sin in either_way(left[1]):
            terms = {frozenset(product.inputs) for product in right}
            if terms == {frozenset((x1, sin)), frozenset((x2, cos))} and (x := _whole(b, x1, x2)):
                return _rotate(b, node, x, cos, sin)
    return None


@on("add")
def fuse_rotate_half(b: Rewriter, node: Node) -> Replacement:
    """`x * cos + concat([-x2, x1]) * sin`, where each table is the same half twice."""
    products = _products(b, node.output, "add", node)
    for plain, rotated in (products, products[::-1]) if products else ():
        for other, sin in either_way(rotated):
            concat = made_by(b, other, "concat")
            negated = concat and len(concat.inputs) == 2 and made_by(b, concat.inputs[0], "neg")
            if not concat or not negated or concat.options["axis"] != 3:
                continue
            x = _whole(b, concat.inputs[1], negated.inputs[0])
            cos = next((table for value, table in either_way(plain) if value is x), None)
            if x and cos and all(y.shape[-1:] == x.shape[-1:] and _is_doubled(b, y) for y in (cos, sin)):
                cos, sin = (b.split(y, 2, axis=len(y.shape) - 1)[0] for y in (cos, sin))
                return _rotate(b, node, x, cos, sin)
    return None


def _rotate(b: Rewriter, node: Node, x: Value, cos: Value, sin: Value) -> Replacement:
    if x.data_type != "float32" or x.shape != node.output.shape:
        return None
    _, heads, length, size = x.shape
    table = (length, size // 2)
    is_shared = all(y.shape[-2:] == table and product(y.shape[:-2]) == 1 for y in (cos, sin))
    if is_shared and isinstance(heads * size, int) and never_empty(x.shape):
        return b.rotary_embedding(x, b.shaped(cos, table), b.shaped(sin, table))
    return _rotate_tokens(b, x, cos, sin) if node.accuracy == "relaxed" and cos.shape == sin.shape else None


def _rotate_tokens(b: Rewriter, x: Value, cos: Value, sin: Value) -> Value | None:
    """Where each sequence has its own positions, take the tokens of the whole batch as one sequence."""
    sizes = padded(cos.shape, 4)
    order = next((order for order in (SWAP_HEADS, (0, 1, 2, 3)) if sizes[order[2]] == 1), None)
    if order is None:
        return None
    batch, length, heads, size = shape = [x.shape[axis] for axis in order]
    if not isinstance(heads, int) or not isinstance(size, int) or sizes[3] != size // 2 or not heads * size:
        return None

    def rows(table: Value) -> Value:
        spread = b.expand(b.shaped(table, [sizes[0], sizes[order[1]], sizes[3]]), [batch, length, sizes[3]])
        return b.shaped(spread, [batch * length, sizes[3]])

    tokens = b.shaped(transposed(b, x, order), [1, batch * length, heads * size])
    return transposed(b, b.shaped(b.rotary_embedding(tokens, rows(cos), rows(sin), heads=heads), shape), order)


def _products(b: Rewriter, value: Value, op: str, node: Node | None = None) -> list[Node]:
    """The two `mul` nodes whose sum or difference the value is, or none."""
    node = node or made_by(b, value, op)
    found = [product for x in node.inputs if (product := made_by(b, x, "mul"))] if node else []
    return found if len(found) == 2 else []


def _whole(b: Rewriter, first: Value, second: Value) -> Value | None:
    """The value that was cut along its last axis into these two halves."""
    a, c = b.producer(first), b.producer(second)
    if not a or not c or len(a.inputs) != 1 or a.inputs != c.inputs or len((x := a.inputs[0]).shape) != 4:
        return None
    half = x.shape[3] // 2
    if not first.shape == second.shape == (*x.shape[:3], half) or 2 * half != x.shape[3]:
        return None
    if a.op == "split":
        return x if a.outputs == (first, second) else None
    cuts = [(n.options["starts"], n.options["strides"]) for n in (a, c) if n.op == "slice"]
    return x if cuts == [((0, 0, 0, start), (1, 1, 1, 1)) for start in (0, half)] else None


def _is_doubled(b: Rewriter, value: Value) -> bool:
    """Whether the two halves of the last axis are provably equal."""
    while True:
        value = unreshaped(b, value, 1)
        if (data := b.data(value)) is not None:
            first, second = np.split(data, 2, -1)
            return np.array_equal(first, second)
        node, last = b.producer(value), len(value.shape) - 1
        if node is None or node.op == "concat":
            return bool(node and node.options["axis"] == last and node.inputs == node.inputs[:1] * 2)
        source = step[0] if (step := scaled(b, value)) else node.inputs[0] if node.inputs else None
        rowwise = node.op in ("cos", "sin", "cast", "slice") or step
        if source is None or source.shape[-1:] != value.shape[-1:]:
            return False
        if not rowwise and not (node.op == "gather" and node.options["axis"] < len(source.shape) - 1):
            return False
        value = source
