"""Finding `softmax(q @ k.T * scale + mask) @ v`, however its heads are laid out.

The `_attention` node takes a query, key and value, each [batch, heads, length, size] or [batch, length, heads * size],
and gives the latter form. It may have a mask, and the past keys and values; then it returns the present ones too.
"""

from __future__ import annotations

from typing import Any

from ..._graph.nodes import Node, Value
from ..._graph.sizes import Shape, Size, product
from ..._operators.recorder import padded
from ..driver import Replacement, Rewriter, on
from ..matching import made_by, never_empty, scaled, unreshaped
from ..simplification import transposed
from .masks import Mask, additive, is_causal, peel_mask

_SWAP = (0, 2, 1, 3)


@on("matmul")
def fuse_attention(b: Rewriter, node: Node) -> Replacement:
    weights = unreshaped(b, node.inputs[0], 1)
    softmax = made_by(b, weights, "softmax")
    if not softmax or softmax.options["axis"] != len(weights.shape) - 1 or weights.data_type != "float32":
        return None
    scores, masks, scale = unreshaped(b, softmax.inputs[0], 1), list[Mask](), 1.0
    while mask := peel_mask(b, scores):
        masks.insert(0, mask)
        scores = unreshaped(b, mask.scores, 1)
    while step := scaled(b, scores):
        scores, scale = unreshaped(b, step[0], 1), scale * step[1]
    first = made_by(b, scores, "matmul")
    if not first or max(map(b.readers, (scores, weights, node.inputs[0]))) > 1:
        return None
    (query, keys), values = first.inputs, node.inputs[1]
    frame = _frame(b, query, values, masks)
    counts = {_shared_heads(x, frame[0]) for x in (first, node)} if frame else set()
    if frame is None or len(counts) != 1 or not (kv_heads := counts.pop()):
        return None
    (batch, heads, length), total, sizes = frame, keys.shape[-1], (query.shape[-1], values.shape[-1])
    if not isinstance(heads, int) or heads % kv_heads or not all(isinstance(size, int) for size in sizes):
        return None
    if values.shape[-2] != total or keys.shape[-2] != sizes[0]:
        return None

    def arranged(value: Value, shape: Shape) -> Value:
        return b.shaped(unreshaped(b, value), shape)

    while step := scaled(b, query):
        query, scale = step[0], scale * step[1]
    while step := scaled(b, keys):
        keys, scale = step[0], scale * step[1]
    if not 1e-30 < scale < 1e30:  # In float32 it would be infinite, or 0, which a kernel takes for its default.
        return None
    rank = len(keys.shape)
    q = arranged(query, (batch, heads, length, sizes[0]))
    k = arranged(transposed(b, keys, [*range(rank - 2), rank - 1, rank - 2]), (batch, kv_heads, total, sizes[0]))
    v = arranged(values, (batch, kv_heads, total, sizes[1]))
    pair = [_unrepeated(b, x) for x in (k, v)]
    pair = pair if pair[0].shape[1] == pair[1].shape[1] else [k, v]
    result = _attend(b, q, pair, masks, scale)
    return b.shaped(transposed(b, b.reshape(result, [batch, length, heads, sizes[1]]), _SWAP), node.output.shape)


def _attend(b: Rewriter, q: Value, pair: list[Value], masks: list[Mask], scale: float) -> Value:
    (batch, heads, length, _), (_, kv_heads, total, value_size) = q.shape, pair[1].shape
    appends = _appends(b, pair, q.shape)
    causal = len(masks) == 1 and bool(appends or total == length) and is_causal(b, masks[0], length, total)
    operands = {"query": q, "key": pair[0], "value": pair[1]}
    for name, append in zip(("key", "value"), appends, strict=False):
        operands[f"past_{name}"], operands[name] = append.inputs
    for name in ("query", "key", "value"):
        operands[name] = _with_heads_merged(b, operands[name]) or operands[name]
    if masks and not causal:
        operands["mask"] = additive(b, masks)
    options = {"heads": heads, "kv_heads": kv_heads, "scale": scale, "causal": causal, "lengths": (length, total)}
    output = Value((batch, length, heads * value_size), "float32")
    result, *presents = b.fused("_attention", operands, options, output, *(x.output for x in appends))
    for append, present in zip(appends, presents, strict=True):
        b.prefer(append.output, present)
    return result


def _frame(b: Rewriter, query: Value, values: Value, masks: list[Mask]) -> Shape | None:
    """The batch size, the number of heads and the number of queries."""
    shapes = {mask.scores.shape[:-1] for mask in masks}
    if len(shapes) > 1:
        return None
    shape = shapes.pop() if shapes else query.shape[:-1]
    if not masks and len(source := unreshaped(b, query, 1).shape) == 4:
        shape = source[:-1]
    if len(shape) == 4 and not masks:
        shape = shape[0], shape[1] * shape[2], shape[3]
    if not masks and (append := made_by(b, unreshaped(b, values, 2), "concat")) and len(append.output.shape) == 4:
        batch, _, length, _ = append.inputs[-1].shape  # A cache tells the layout, where heads may be rows or batches.
        if isinstance(count := product(shape) // (batch * length), int) and count * batch * length == product(shape):
            shape = batch, count, length
    if len(shape) == 2:
        shape = shape[0], 1, shape[1]
    return padded(shape, 3) if len(shape) <= 3 and product(shape) == product(query.shape[:-1]) else None


def _shared_heads(matmul: Node, batch: Size) -> int | None:
    """How many matrices the right side has for each of the batch, if each serves a run of rows of the left side."""
    rank = len(matmul.output.shape)
    left, right = (padded(value.shape, rank)[:-2] for value in matmul.inputs)
    while right and right[-1] == 1:
        right = right[:-1]
    count = product(right) // batch
    fits = left == matmul.output.shape[:-2] and left[: len(right)] == right and count * batch == product(right)
    return count if fits and isinstance(count, int) else None


def _unrepeated(b: Rewriter, value: Value) -> Value:
    """Undo the repetition of each head for its group of queries."""
    batch, _, *rest = value.shape
    expand = made_by(b, unreshaped(b, value, 2), "expand")
    if expand and len(shape := expand.output.shape) == 5 and shape[0] == batch and isinstance(shape[1], int):
        source = expand.inputs[0]
        if source.shape == (batch, shape[1], 1, *rest):
            return b.shaped(unreshaped(b, source), (batch, shape[1], *rest))
    return value


def _appends(b: Rewriter, pair: list[Value], query: Shape) -> list[Node]:
    """The two concatenations of a KV cache, if the engine's kernel for that can take them."""
    batch, _, length, size = query
    found: Any = [made_by(b, value, "concat") for value in pair]
    if not all(x and x.options["axis"] == 2 and len(x.inputs) == 2 for x in found) or found[0] is found[1]:
        return []
    new = (batch, pair[0].shape[1], length, size)
    fits = all(x.inputs[1].shape == new and x.inputs[0].shape == found[0].inputs[0].shape for x in found)
    return found if fits and 1 in (batch, length) and size // 8 * 8 == size and never_empty(query) else []


def _with_heads_merged(b: Rewriter, value: Value) -> Value | None:
    """[batch, length, heads * size], if that takes no transposing."""
    batch, heads, length, size = value.shape
    merged, node = (batch, length, heads * size), b.producer(value)
    if node and node.op == "_rotary":
        inner = _with_heads_merged(b, node.inputs[0])
        return inner and b.fused(node.op, {**node.operands, "input": inner}, node.options, inner)[0]
    if node and node.op == "transpose" and node.options["permutation"] == _SWAP:
        value = node.inputs[0]
    elif 1 not in (heads, length):
        return None
    return b.shaped(unreshaped(b, value), merged)
