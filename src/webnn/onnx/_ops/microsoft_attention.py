"""Converters for attention in the domain com.microsoft. Heads are laid out as [batch, head, position, feature]."""

from __future__ import annotations

from typing import Any

from ..._graph.conditions import either, equal
from ..._graph.sizes import Shape, Size
from ..._operators.composites.group_query_attention import LOWEST
from .._registry import MICROSOFT, converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported
from .microsoft import assume_shape, wide_sum


def _head_size(hidden: Size, heads: int) -> int:
    if not isinstance(hidden, int) or hidden % heads:
        raise Unsupported(f"a hidden size of {hidden} does not make {heads} heads of a fixed size")
    return hidden // heads


def _split_heads(b: ImportBuilder, x: Operand, heads: int) -> Operand:
    _head_size(x.shape[2], heads)
    return b.split_heads(x, heads)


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
    assume_shape(b, "sin_cache", sin, cos.shape)
    result = b.rotate_by_position(heads, positions, cos, sin, bool(interleaved))
    return result if x.rank == 4 else b.merge_heads(result)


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
    if do_rotary == 1 and (cos is None or sin is None):
        raise Unsupported("it has do_rotary without cos_cache and sin_cache")
    rotary: dict[str, Any] = {"cos": cos, "sin": sin, "position_ids": position_ids} if do_rotary == 1 else {}
    return b.group_query_attention(
        query,
        b.to(b.shaped(seqlens_k, query.shape[:1]), "int32"),
        total,
        key=key,
        value=value,
        past_key=_unless_empty(past_key),
        past_value=_unless_empty(past_value),
        mask=attention_bias,
        heads=num_heads,
        kv_heads=kv_num_heads,
        scale=scale or None,
        softcap=max(softcap, 0),
        window=max(local_window_size, 0),
        interleaved=rotary_interleaved == 1,
        engine_limits=b.engine_limits and query.data_type == "float32",
        **rotary,
    )


def _unless_empty(past: Tensor | None) -> Tensor | None:
    return None if past is None or past.shape[2] == 0 else past


def _kept_keys(b: ImportBuilder, mask: Tensor, batch: Size, length: Size, total: Size) -> Operand:
    """Read a key padding mask, which is the number of keys in each sequence, or a flag for each key."""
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
        """Keys and values that are already split into heads come from an earlier step, which added their bias."""
        return x if x.rank == 4 else _split_heads(b, b.to(wide_sum(b, x, shift), x.data_type), num_heads)

    q, k, v = map(heads, (query, key, value), biases)
    assume_shape(b, "key", k, (batch, num_heads, k.shape[2], q.shape[3]))
    assume_shape(b, "value", v, (batch, num_heads, k.shape[2], v.shape[3]))
    held = _past(b, past_key, past_value, [k, v])
    total = held + k.shape[2]
    keys, values = (
        b.concat([past, x] if past and held != 0 else [x], 2) for past, x in ((past_key, k), (past_value, v))
    )

    # The masks are added, not selected, so a row whose keys are all masked still attends to them.
    scores = b.attention_scores(q, keys, scale or _head_size(q.shape[3], 1) ** -0.5)
    penalty, zero = None, b.like(0, scores)
    if mask is not None:
        penalty = b.where(_kept_keys(b, mask, batch, length, total), zero, b.like(mask_filter_value, scores))
    if unidirectional == 1:
        rows = b.coordinates(length, 2, 4)
        future = b.greater(b.coordinates(total, 3, 4), b.add(rows, b.size(held, "int64")))
        # The last query sees every key, even where there are more new keys than queries.
        future = b.logical_and(future, b.lesser(rows, b.size(length - 1, "int64")))
        penalty = b.where(future, b.like(LOWEST, scores), zero if penalty is None else penalty)
    if attention_bias is not None:
        penalty = wide_sum(b, _attention_bias(b, attention_bias, (batch, num_heads, length, total)), penalty)
    result = b.grouped_matmul(b.softmax(wide_sum(b, scores, penalty), 3), values)
    return [b.to(b.merge_heads(result), query.data_type), keys, values]
