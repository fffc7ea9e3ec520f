"""Finding `softmax(q @ k.T * scale + mask) @ v`, however its heads are laid out, and the KV cache before it."""

from __future__ import annotations

from typing import Any

from ..._graph.conditions import equal
from ..._graph.nodes import Graph, Node, Value
from ..._graph.sizes import Shape, Size, product
from ..._operators.composites.attention import SWAP_HEADS
from ..._operators.recorder import padded, replaced
from ..driver import Replacement, Rewriter, Rule, on, sweep
from ..matching import made_by, number, only_made_by, scaled, unreshaped
from ..simplification import transposed
from ..target import Target
from .masks import Mask, additive, hides_nothing, is_causal, makes_subnormal_weights, peel_mask

_TINY_WEIGHT = 2.0**-100


def attention_rule(target: Target) -> Rule:
    return on("matmul")(lambda b, node: _fuse_attention(b, node, target))


def _fuse_attention(b: Rewriter, node: Node, target: Target) -> Replacement:
    guarded = unreshaped(b, node.inputs[0], 1)
    weights, guard = _peel_guard(b, guarded)
    is_engine = target.has("cached_attention")  # Other targets want attention found only so as to rewrite it.
    if guard and not is_engine:
        return None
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
    readers = max(*map(b.readers, (scores, guarded, node.inputs[0])), b.readers(weights) - ("safe" in guard))
    if not first or readers > 1:
        return None
    (query, keys), values = first.inputs, node.inputs[1]
    if keys.shape[-1] not in (values.shape[-2], weights.shape[-1]):  # The mask may be wider than the scores.
        return None
    if is_engine and node.accuracy == "relaxed" and any(makes_subnormal_weights(b, mask) for mask in masks):
        # On Intel's processors, a product of subnormal numbers takes many times as long.
        return b.matmul(b.add(node.inputs[0], b.scalar(_TINY_WEIGHT, "float32")), values)
    frame = _frame(b, query, values, masks)
    counts = {_shared_heads(x, frame[0]) for x in (first, node)} if frame else set()
    if frame is None or len(counts) != 1 or not (kv_heads := counts.pop()):
        return None
    (batch, heads, length), total, sizes = frame, keys.shape[-1], (query.shape[-1], values.shape[-1])
    if not isinstance(heads, int) or heads % kv_heads or not all(isinstance(size, int) for size in sizes):
        return None
    if "blank" in guard and weights.shape[:-1] != frame:
        return None
    if equal(values.shape[-2], total) is False or keys.shape[-2] != sizes[0]:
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
    v = arranged(values, (batch, kv_heads, values.shape[-2], sizes[1]))
    pair = [_unrepeated(b, x) for x in (k, v)]
    pair = pair if pair[0].shape[1] == pair[1].shape[1] else [k, v]
    # An exporter may name the lengths of the keys and the values apart. The product has checked that they are equal.
    pair[1] = b.shaped(pair[1], replaced(pair[1].shape, 2, total))
    result = _attend(b, q, pair, [mask for mask in masks if not hides_nothing(b, mask)], scale, guard, target)
    if len(result.shape) == 3:
        result = transposed(b, b.reshape(result, [batch, length, heads, sizes[1]]), SWAP_HEADS)
    return b.shaped(result, node.output.shape)


def _peel_guard(b: Rewriter, value: Value) -> tuple[Value, dict[str, Any]]:
    """The weights before any `where` that sets rows of them to 0, and the arguments with which `attention` does so."""
    where = made_by(b, value, "where")
    if not where or number(b, where.inputs[1]) != 0 or where.inputs[2].shape != value.shape:
        return value, {}
    condition, _, weights = where.inputs
    if (test := only_made_by(b, condition, "is_nan")) and test.inputs == [weights]:
        return weights, {"safe": True}
    if len(value.shape) == 4 and condition.shape[-1:] == (1,):
        return weights, {"blank": b.shaped(condition, padded(condition.shape, 4))}
    return value, {}


def _attend(
    b: Rewriter, q: Value, pair: list[Value], masks: list[Mask], scale: float, guard: dict[str, Any], target: Target
) -> Value:
    """Record `cached_attention` if the target has a kernel for that call, and otherwise `attention`."""
    length, total = q.shape[2], pair[0].shape[2]
    causal = len(masks) == 1 and is_causal(b, masks[0], length, total)
    options: dict[str, Any] = {"heads": q.shape[1], "kv_heads": pair[0].shape[1], "scale": scale}

    def merged(value: Value) -> Value:
        return _with_heads_merged(b, value) or value

    if not guard and (appends := _appends(b, pair, q.shape)):
        (past_key, key), (past_value, value) = (append.inputs for append in appends)
        mask = additive(b, masks) if masks and not causal else None
        result, *presents = b.cached_attention(
            merged(q), past_key, past_value, key=merged(key), value=merged(value), mask=mask, causal=causal, **options
        )
        if target.accepts(b.nodes[-1]):
            for append, present in zip(appends, presents, strict=True):
                b.prefer(append.output, present)
            return result
    causal = causal and length == total  # Otherwise engines disagree on where the diagonal is, so the mask stays.
    mask = additive(b, masks) if masks and not causal else None
    return b.attention(merged(q), merged(pair[0]), merged(pair[1]), mask=mask, causal=causal, **guard, **options)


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
        batch, _, length, _ = append.inputs[-1].shape  # Heads may be folded into rows or batches, but not in a cache.
        if isinstance(count := product(shape) // (batch * length), int) and count * batch * length == product(shape):
            shape = batch, count, length
    if len(shape) == 2:
        shape = shape[0], 1, shape[1]
    return padded(shape, 3) if len(shape) <= 3 and product(shape) == product(query.shape[:-1]) else None


def _shared_heads(matmul: Node, batch: Size) -> int | None:
    """The number of key or value heads: the right side's matrices per batch item, if each serves a run of rows."""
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
    """The two concatenations that append a key and a value for each query to a KV cache, or none."""
    batch, _, length, size = query
    found = [node for value in pair if (node := made_by(b, value, "concat"))]
    shapes = [[value.shape for value in node.inputs] for node in found if node.options["axis"] == 2]
    fits = len(shapes) == 2 and shapes[0] == shapes[1] and shapes[0][1:] == [(batch, pair[0].shape[1], length, size)]
    return found if fits and found[0] is not found[1] else []


def _with_heads_merged(b: Rewriter, value: Value) -> Value | None:
    """The value as [batch, length, heads * size], if that takes no transposing."""
    batch, heads, length, size = value.shape
    merged, node = (batch, length, heads * size), b.producer(value)
    if node and node.op == "rotary_embedding":
        inner = _with_heads_merged(b, node.inputs[0])
        return inner and b.repeat(node, input=inner)[0]
    if node and node.op == "transpose" and node.options["permutation"] == SWAP_HEADS:
        value = node.inputs[0]
    elif 1 not in (heads, length):
        return None
    return b.shaped(unreshaped(b, value), merged)


def absorb_into_cached_attention(graph: Graph, target: Target) -> Graph:
    """Let `cached_attention` do the rotary embedding before it, and the split of a merged projection before that."""

    @on("cached_attention")
    def absorb(b: Rewriter, node: Node) -> Replacement:
        replacement = None
        for find in (_rotation, _packing):
            if changes := find(b, node):
                results = b.repeat(node, **changes)
                if target.accepts(b.nodes[-1]):
                    node, replacement = b.nodes[-1], results
        return replacement

    return sweep(graph, absorb)


def _rotation(b: Rewriter, node: Node) -> dict[str, Value | None]:
    """The new operands, if the query and the key are rotated by rows of two tables that start after the past."""
    q, k = (made_by(b, node.operands.get(name, node.output), "rotary_embedding") for name in ("query", "key"))
    if not q or not k or q.inputs[1:] != k.inputs[1:] or "cos" in node.operands:
        return {}
    cos, sin = (_table_of(b, rows, node.operands["past_key"].shape[2]) for rows in q.inputs[1:])
    fits = cos and sin and cos.shape == sin.shape
    return {"query": q.inputs[0], "key": k.inputs[0], "cos": cos, "sin": sin} if fits else {}


def _table_of(b: Rewriter, rows: Value, first: Size) -> Value | None:
    node = made_by(b, rows, "slice")
    if node and (node.options["starts"], node.options["strides"]) == ((first, 0), (1, 1)):
        return node.inputs[0] if node.inputs[0].shape[1] == rows.shape[1] else None
    return None


def _packing(b: Rewriter, node: Node) -> dict[str, Value | None]:
    """The new operands, if the query, key and value are the three parts of one tensor."""
    query, key, value = (node.operands.get(name) for name in ("query", "key", "value"))
    split = made_by(b, node.inputs[0], "split")
    fits = (
        split and split.outputs == (query, key, value) and split.options["axis"] == 2 and len(split.output.shape) == 3
    )
    return {"query": split.inputs[0], "key": None, "value": None} if split and fits else {}
