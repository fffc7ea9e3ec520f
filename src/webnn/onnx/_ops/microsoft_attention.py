"""Converters for attention in the domain com.microsoft. Heads are laid out as [batch, head, position, feature]."""

from __future__ import annotations

import math

import numpy as np

from ..._graph.conditions import at_most, either, equal
from ..._graph.sizes import Shape, Size, maximum, minimum
from .._registry import MICROSOFT, converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported
from .microsoft import assume_shape, wide_sum

_LOWEST = float(np.finfo(np.float32).min)
_SWAP = (0, 2, 1, 3)


def _head_size(hidden: Size, heads: int) -> int:
    if not isinstance(hidden, int) or hidden % heads:
        raise Unsupported(f"a hidden size of {hidden} does not make {heads} heads of a fixed size")
    return hidden // heads


def _split_heads(b: ImportBuilder, x: Operand, heads: int) -> Operand:
    batch, length, hidden = x.shape
    return b.permuted(b.reshape(x, [batch, length, heads, _head_size(hidden, heads)]), _SWAP)


def _merge_heads(b: ImportBuilder, x: Operand) -> Operand:
    batch, heads, length, size = x.shape
    return b.reshape(b.permuted(x, _SWAP), [batch, length, heads * size])


def _grouped_matmul(b: ImportBuilder, x: Operand, y: Operand) -> Operand:
    """Heads of `x` that share a head of `y` become more rows, so that the cache is not repeated."""
    batch, heads, length, inner = x.shape
    rows = b.shaped(x, [batch, y.shape[1], heads // y.shape[1] * length, inner])
    return b.shaped(b.matmul(rows, b.to(y, "float32")), [batch, heads, length, y.shape[3]])


def _scores(b: ImportBuilder, query: Operand, key: Operand, scale: float) -> Operand:
    scores = _grouped_matmul(b, b.to(query, "float32"), b.permuted(key, [0, 1, 3, 2]))
    return b.mul(scores, b.like(scale or _head_size(query.shape[3], 1) ** -0.5, scores))


def _attention_bias(b: ImportBuilder, bias: Tensor, shape: Shape) -> Operand:
    assume_shape(b, "attention_bias", bias, (*bias.shape[:2], *shape[2:]))
    for size, whole in zip(bias.shape[:2], shape[:2], strict=True):
        b.assume(either(equal(size, 1), equal(size, whole)), f"its attention_bias does not fit {list(shape)}")
    return b.to(bias, "float32")


def _past(b: ImportBuilder, key: Tensor | None, value: Tensor | None, new: list[Operand]) -> Size:
    """The length of the past, which must fit the new keys and values."""
    if key is None and value is None:
        return 0
    if key is None or value is None:
        raise Unsupported("it has only one of past_key and past_value")
    for name, past, (batch, heads, _, size) in zip(("key", "value"), (key, value), (x.shape for x in new), strict=True):
        assume_shape(b, f"past_{name}", past, (batch, heads, key.shape[2], size))
    return key.shape[2]


def _after(b: ImportBuilder, past: Tensor | None, *parts: Operand) -> Operand:
    return b.concat(parts if past is None or past.shape[2] == 0 else [past, *parts], 2)


def _rotated(b: ImportBuilder, x: Operand, positions: Operand, cos: Tensor, sin: Tensor, interleaved: int) -> Operand:
    """Rotate as many of each head's features as the tables cover. `positions` is [batch or 1, 1, position]."""
    assume_shape(b, "sin_cache", sin, cos.shape)
    (rows, half), (*outer, size) = cos.shape, x.shape
    # ONNX Runtime refuses a position beyond the tables. A graph cannot, and NaN shows where a clamped one would not.
    column = b.reshape(positions, [*positions.shape, 1])
    inside = b.logical_and(b.greater_or_equal(column, b.like(0, column)), b.lesser(column, b.size(rows, "int64")))
    cosine, sine = (b.to(b.gather(table, positions), "float32") for table in (cos, sin))
    cosine = b.where(inside, cosine, b.like(math.nan, cosine))
    turning = b.to(b.narrowed(x, 3, 0, 2 * half), "float32")
    if interleaved:
        pairs = b.split(b.reshape(turning, [*outer, half, 2]), 2, axis=4)
        real, imaginary = (b.reshape(part, [*outer, half]) for part in pairs)
    else:
        real, imaginary = b.split(turning, 2, axis=3)
    parts = [b.sub(b.mul(real, cosine), b.mul(imaginary, sine)), b.add(b.mul(real, sine), b.mul(imaginary, cosine))]
    if interleaved:
        turned = b.reshape(b.concat([b.reshape(part, [*outer, half, 1]) for part in parts], 4), turning.shape)
    else:
        turned = b.concat(parts, 3)
    turned = b.to(turned, x.data_type)
    return turned if size == 2 * half else b.concat([turned, b.narrowed(x, 3, 2 * half, size - 2 * half)], 3)


@converts("RotaryEmbedding", domain=MICROSOFT, note="no packed batching")
def _rotary_embedding(
    b: ImportBuilder,
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,  # ONNX Runtime ignores it.
) -> Operand:
    if is_packed_batching:
        raise Unsupported("its batches are packed")
    if rotary_embedding_dim and not num_heads:
        raise Unsupported("it has rotary_embedding_dim without num_heads")
    width = 2 * _head_size(cos.shape[1], 1)
    heads = x if x.rank == 4 else _split_heads(b, x, num_heads or _head_size(x.shape[2], width))
    batch, _, length, size = heads.shape
    b.assume(equal(rotary_embedding_dim or size, width), f"its tables cover {width} features, not those it rotates")
    if position_ids.rank <= 1:
        positions = b.add(b.shaped(position_ids, [1, 1, 1]), b.coordinates(length, 2, 3))
    else:
        assume_shape(b, "position_ids", position_ids, (batch, length))
        positions = b.shaped(position_ids, [batch, 1, length])
    result = _rotated(b, heads, positions, cos, sin, interleaved)
    return result if x.rank == 4 else _merge_heads(b, result)


def _cache(b: ImportBuilder, past: Tensor | None, new: Operand, start: Operand, capacity: Size) -> Operand:
    """For each batch: the past up to its `start`, then the new rows, then zeros."""
    batch, heads, length, size = new.shape
    source = _after(b, past, new, b.expand(b.like(0, new), [batch, heads, 1, size]))
    rows, slots = source.shape[2], b.coordinates(capacity, 2, 3)
    later = b.min(b.add(b.sub(slots, start), b.size(rows - 1 - length, "int64")), b.size(rows - 1, "int64"))
    firsts = b.mul(b.reshape(b.coordinates(batch * heads, 0, 1), [batch, heads, 1]), b.size(rows, "int64"))
    chosen = b.add(firsts, b.where(b.lesser(slots, start), slots, later))
    return b.gather(b.reshape(source, [batch * heads * rows, size]), chosen)


@converts(
    "GroupQueryAttention",
    domain=MICROSOFT,
    note="a total length from shapes and constants; causal; no head sink, smooth softmax, norms or quantized cache",
)
def _group_query_attention(
    b: ImportBuilder,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
) -> list[Operand]:
    if others:
        raise Unsupported("it has a head sink, cache scales, norm weights or query lengths")
    if smooth_softmax == 1 or causal != 1:
        raise Unsupported("its softmax is smooth" if causal == 1 else "it is not causal")
    if local_window_size == 0:
        raise Unsupported("its local window is empty")
    if seqlens_k is None or total_sequence_length is None:
        raise Unsupported("its sequence lengths are missing")
    (total,) = total_sequence_length.sizes("total_sequence_length")  # It decides the shape of the present.
    batch, length, _ = query.shape
    b.assume(num_heads % kv_num_heads == 0, f"{num_heads} heads do not make {kv_num_heads} groups")
    b.assume(at_most(length, total), f"its total_sequence_length, {total}, is less than its sequence length, {length}")
    if key is None and value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = b.split(_split_heads(b, query, sum(counts)), counts, axis=1)
    elif key is None or value is None:
        raise Unsupported("it has only one of key and value")
    else:
        q = _split_heads(b, query, num_heads)
        for name, x in (("key", key), ("value", value)):
            assume_shape(b, name, x, (batch, length, kv_num_heads * q.shape[3]))
        k, v = (_split_heads(b, x, kv_num_heads) for x in (key, value))
    held = _past(b, past_key, past_value, [k, v])
    b.assume(at_most(total, held + length), f"its past of {held} is too short for a total length of {total}")
    capacity = maximum(held, total)

    # A first prompt is as long as the total. It starts at 0, and may be padded beyond its `last`.
    continued = b.size(minimum(total - length, 1), "int64")
    last = b.to(b.shaped(seqlens_k, [batch, 1, 1]), "int64")
    start = b.mul(b.sub(last, b.size(length - 1, "int64")), continued)
    steps = b.coordinates(length, 2, 3)
    places = positions = b.add(start, steps)
    if do_rotary == 1:
        if cos is None or sin is None:
            raise Unsupported("it has do_rotary without cos_cache and sin_cache")
        if position_ids is not None:
            assume_shape(b, "position_ids", position_ids, (batch, length))
            given = b.shaped(position_ids, [batch, 1, length])
            counted = b.add(b.slice(given, [0, 0, 0], [1, 1, 1]), steps)  # A first prompt reads only the first.
            positions = b.where(b.cast(continued, "uint8"), given, counted)
        q, k = (_rotated(b, x, positions, cos, sin, rotary_interleaved == 1) for x in (q, k))
    keys, values = _cache(b, past_key, k, start, capacity), _cache(b, past_value, v, start, capacity)

    scores = _scores(b, q, keys, scale)
    if softcap > 0:
        scores = b.mul(b.tanh(b.div(scores, b.like(softcap, scores))), b.like(softcap, scores))
    if attention_bias is not None:
        bias = _attention_bias(b, attention_bias, (batch, num_heads, length, total))
        scores = b.add(scores, b.pad(bias, [0] * 4, [0, 0, 0, capacity - total]))
    # ONNX Runtime has two kernels, which differ on rows of padding. In the tiled one, the window slides on past the
    # end, and a row that sees nothing gives zeros.
    tiled = query.data_type == "float32" and not softcap
    slots, own = b.coordinates(capacity, 3, 4), b.reshape(places, [batch, 1, length, 1])
    newest = b.min(own, b.reshape(last, [batch, 1, 1, 1]))
    visible = b.lesser_or_equal(slots, newest)
    if local_window_size > 0:
        expired = b.sub(own if tiled else newest, b.like(local_window_size, own))
        visible = b.logical_and(visible, b.greater(slots, expired))
    scores = b.where(visible, scores, b.like(-math.inf, scores))
    result = _grouped_matmul(b, b.softmax(scores, 3), values)
    if tiled and (local_window_size > 0 or attention_bias is not None):
        blind = b.lesser_or_equal(b.reduce_max(scores, axes=[3], keep_dimensions=True), b.like(_LOWEST, scores))
        several = b.greater(b.size(total, "int64"), b.size(1, "int64"))  # A lone key goes to the other kernel.
        result = b.where(b.logical_and(blind, several), b.like(0, result), result)
    return [b.to(_merge_heads(b, result), query.data_type), keys, values]


def _kept_keys(b: ImportBuilder, mask: Tensor, batch: Size, length: Size, total: Size) -> Operand:
    """A key padding mask, which is the count of keys for each batch or has a flag for each key."""
    assume_shape(b, "key_padding_mask", mask, {1: (batch,), 2: (batch, total)}.get(mask.rank, (batch, length, total)))
    if mask.rank == 1:
        return b.lesser(b.coordinates(total, 3, 4, mask.data_type), b.shaped(mask, [batch, 1, 1, 1]))
    return b.greater(b.shaped(mask, [batch, 1, length if mask.rank == 3 else 1, total]), b.like(0, mask))


@converts("MultiHeadAttention", domain=MICROSOFT, note="no packed inputs, shared cache buffer or qk output")
def _multi_head_attention(
    b: ImportBuilder,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
    output_count: int,
) -> list[Operand]:
    if others:
        raise Unsupported("its past and present share a buffer")
    if key is None or value is None:
        raise Unsupported("its query, key and value are packed")
    if past_key is not None and (key.rank == 4 or output_count < 3):
        raise Unsupported("it has a past, with keys that are split into heads or without a present")
    batch, length, hidden = query.shape
    biases: list[Operand | None] = [None] * 3
    if bias is not None:
        biases = [*b.split(bias, [hidden, hidden, value.shape[2] if value.rank == 3 else bias.shape[0] - 2 * hidden])]

    def heads(x: Tensor, shift: Operand | None) -> Operand:
        """Keys and values that come in heads are from an earlier step, which added their bias."""
        return x if x.rank == 4 else _split_heads(b, b.to(wide_sum(b, x, shift), x.data_type), num_heads)

    q, k, v = map(heads, (query, key, value), biases)
    assume_shape(b, "key", k, (batch, num_heads, k.shape[2], q.shape[3]))
    assume_shape(b, "value", v, (batch, num_heads, k.shape[2], v.shape[3]))
    held = _past(b, past_key, past_value, [k, v])
    keys, values, total = _after(b, past_key, k), _after(b, past_value, v), held + k.shape[2]

    # The masks are added, not selected: with every key masked, a row still weighs them.
    scores = _scores(b, q, keys, scale)
    penalty, zero = None, b.like(0, scores)
    if mask is not None:
        penalty = b.where(_kept_keys(b, mask, batch, length, total), zero, b.like(mask_filter_value, scores))
    if unidirectional == 1:
        rows = b.coordinates(length, 2, 4)
        future = b.greater(b.coordinates(total, 3, 4), b.add(rows, b.size(held, "int64")))
        # The last query sees every key, even where there are more new keys than queries.
        future = b.logical_and(future, b.lesser(rows, b.size(length - 1, "int64")))
        penalty = b.where(future, b.like(_LOWEST, scores), zero if penalty is None else penalty)
    if attention_bias is not None:
        penalty = wide_sum(b, _attention_bias(b, attention_bias, (batch, num_heads, length, total)), penalty)
    result = _grouped_matmul(b, b.softmax(wide_sum(b, scores, penalty), 3), values)
    return [b.to(_merge_heads(b, result), query.data_type), keys, values]
