"""Finding `softmax(q @ k.T * scale + mask) @ v`, however its heads are laid out, and the KV cache before it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._graph.conditions import equal
from ..._graph.descriptor import is_static
from ..._graph.nodes import Node, Value
from ..._graph.sizes import Shape, Size, product
from ..._operators.composites.attention import SWAP_HEADS
from ..._operators.recorder import padded, replaced
from ..driver import Replacement, Rewriter, Rule, on
from ..matching import made_by, number, only_made_by, scaled, unreshaped
from ..simplification import transposed
from ..target import Target
from .masks import Mask, additive, hides_nothing, is_causal, makes_subnormal_weights, peel_mask

_TINY_WEIGHT = 2.0**-100


class _Weights(NamedTuple):
    """The left side of attention's second product: `softmax(scores * scale + masks)`."""

    scores: Node  # The product of the queries and the keys.
    scale: float
    masks: list[Mask]  # Innermost first.
    softmax: Value
    guard: dict[str, Any]  # As `_peel_guard` gives it.


class _HeadLayout(NamedTuple):
    batch: Size
    query_heads: int
    kv_heads: int
    length: Size  # The number of queries.


def attention_rule(target: Target) -> Rule:
    is_engine = target.has("cached_attention")  # Other targets want attention found only so as to rewrite it.

    @on("matmul")
    def fuse_attention(b: Rewriter, node: Node) -> Replacement:
        weights = _match_weights(b, node)
        if not weights or (weights.guard and not is_engine):
            return None
        if is_engine and node.accuracy == "relaxed" and any(makes_subnormal_weights(b, x) for x in weights.masks):
            # On Intel's processors, a product of subnormal numbers takes many times as long.
            return b.matmul(b.add(node.inputs[0], b.scalar(_TINY_WEIGHT, "float32")), node.inputs[1])
        layout = _match_heads(b, node, weights)
        return _fused(b, node, weights, layout, target) if layout else None

    return fuse_attention


def _match_weights(b: Rewriter, node: Node) -> _Weights | None:
    """Follow the left side of a product back through a softmax to another product, if nothing else reads the steps."""
    guarded = unreshaped(b, node.inputs[0], 1)
    weights, guard = _peel_guard(b, guarded)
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
    nan_tests = int("safe" in guard)  # That guard reads the weights twice.
    if not first or max(*map(b.readers, (scores, guarded, node.inputs[0])), b.readers(weights) - nan_tests) > 1:
        return None
    if first.inputs[1].shape[-1] not in (node.inputs[1].shape[-2], weights.shape[-1]):
        return None  # The mask is wider than the scores.
    return _Weights(first, scale, masks, weights, guard)


def _match_heads(b: Rewriter, node: Node, weights: _Weights) -> _HeadLayout | None:
    """How the two products divide into heads, if they agree on that and the heads have fixed sizes."""
    (query, keys), values = weights.scores.inputs, node.inputs[1]
    if (shape := _query_rows(b, query, values, weights.masks)) is None:
        return None
    batch, heads, length = shape
    kv_heads = _shared_heads(node, batch)
    if not kv_heads or _shared_heads(weights.scores, batch) != kv_heads:
        return None
    if not isinstance(heads, int) or heads % kv_heads or not is_static((query.shape[-1], values.shape[-1])):
        return None
    if "blank" in weights.guard and weights.softmax.shape[:-1] != shape:
        return None
    if equal(values.shape[-2], keys.shape[-1]) is False or keys.shape[-2] != query.shape[-1]:
        return None
    return _HeadLayout(batch, heads, kv_heads, length)


def _fused(b: Rewriter, node: Node, weights: _Weights, layout: _HeadLayout, target: Target) -> Replacement:
    """Bring the query, keys and values to [batch, heads, length, size], and attend."""
    (query, keys), values, scale = weights.scores.inputs, node.inputs[1], weights.scale
    while step := scaled(b, query):
        query, scale = step[0], scale * step[1]
    while step := scaled(b, keys):
        keys, scale = step[0], scale * step[1]
    if not 1e-30 < scale < 1e30:  # In float32 it would be infinite, or 0, which a kernel takes for its default.
        return None

    def by_head(value: Value, heads: int, length: Size) -> Value:
        return b.shaped(unreshaped(b, value), (layout.batch, heads, length, value.shape[-1]))

    rank, total = len(keys.shape), keys.shape[-1]
    q = by_head(query, layout.query_heads, layout.length)
    k = by_head(transposed(b, keys, [*range(rank - 2), rank - 1, rank - 2]), layout.kv_heads, total)
    v = by_head(values, layout.kv_heads, values.shape[-2])
    pair = [_unrepeated(b, x) for x in (k, v)]
    pair = pair if pair[0].shape[1] == pair[1].shape[1] else [k, v]
    # An exporter may name the lengths of the keys and the values apart. The product has checked that they are equal.
    pair[1] = b.shaped(pair[1], replaced(pair[1].shape, 2, total))
    masks = [mask for mask in weights.masks if not hides_nothing(b, mask)]
    result = _attend(b, q, pair, masks, scale, weights.guard, target)
    if len(result.shape) == 3:
        result = b.reshape(result, [layout.batch, layout.length, layout.query_heads, values.shape[-1]])
        result = transposed(b, result, SWAP_HEADS)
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


def _query_rows(b: Rewriter, query: Value, values: Value, masks: list[Mask]) -> Shape | None:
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
