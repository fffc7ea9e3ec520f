"""Attention over tensors of any rank, as the composite of four axes that engines have a kernel for."""

from __future__ import annotations

import functools
import math
from typing import Any

from .._errors import NotSupportedError, ValidationError
from .._graph.sizes import Shape, broadcast, product
from .._graph.sizes.public import plain_shape
from .._operators.recorder import padded
from .calling import call, tensors
from .creation import broadcast_number


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`softmax(query @ key.transpose(-2, -1) * scale + mask) @ value`. The scale is `1 / sqrt(size)` by default.

    A float mask is added to the scores, and a boolean one is true for the keys that a query sees. With `is_causal`,
    query `i` sees the keys up to `i`. A query that sees none gives zeros. With `enable_gqa`, each head of the key and
    value serves a run of the query's heads.
    """
    what = "scaled_dot_product_attention"
    if dropout_p:
        raise NotSupportedError(f"{what}: dropout_p={dropout_p} would be random, in PyTorch even at inference; pass 0")
    q, k, v, mask = tensors(query, key, value, attn_mask)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ValidationError(f"{what}: each of {[list(x.shape) for x in (q, k, v)]} must have at least two axes")
    if is_causal and mask is not None:
        raise ValidationError(f"{what}: it takes attn_mask or is_causal=True, but not both")
    rank = max(q.ndim, k.ndim, v.ndim)
    # The composite aligns the last query with the last key, and PyTorch the first with the first.
    is_square = plain_shape(q.shape)[-2] == plain_shape(k.shape)[-2]
    bias = None if mask is None else _bias_of_visible(mask, q)
    if is_causal and not is_square:
        bias = causal_mask(q, k)
    if bias is not None and bias.ndim > rank:
        raise ValidationError(f"{what}: attn_mask has shape {list(bias.shape)}, but the scores have {rank} axes")

    q_heads, k_heads, v_heads = (padded(plain_shape(x.shape), max(rank, 3))[:-2] for x in (q, k, v))
    if enable_gqa:
        k_heads, v_heads = ((*shape[:-1], q_heads[-1]) for shape in (k_heads, v_heads))
    leading = functools.reduce(_broadcast, (q_heads, k_heads, v_heads))
    has_heads = isinstance(leading[-1], int)  # The composite needs a fixed number, so a dynamic axis joins the batch.
    batch, heads = (leading[:-1], leading[-1]) if has_heads else (leading, 1)
    kv_heads = broadcast(*(padded(plain_shape(x.shape), 3)[-3] for x in (k, v))) if enable_gqa else heads

    def by_heads(x: Any, count: Any) -> Any:
        """Broadcast to `count` heads, and merge the axes before those."""
        whole = (*batch, count, *x.shape[-2:]) if has_heads else (*batch, *x.shape[-2:])
        x = x if padded(plain_shape(x.shape), len(whole)) == plain_shape(whole) else x.expand(whole)
        return _shaped(x, (product(batch), count, *x.shape[-2:]))

    options: dict[str, Any] = {"causal": is_causal and is_square, "scale": scale}
    if bias is not None:
        bias = _shaped(bias, padded(plain_shape(bias.shape), max(len(leading) + 2, 4 if has_heads else 3)))
        if has_heads and bias.ndim == 4:
            options["mask"] = bias
        else:
            is_shared = product(plain_shape(bias.shape)[:-2]) == 1
            options["mask"] = bias.reshape(1, 1, *bias.shape[-2:]) if is_shared else by_heads(bias, heads)
        if mask is not None:
            options["blank"] = options["mask"].amax(-1, True) == -math.inf
    result = call("attention", by_heads(q, heads), by_heads(k, kv_heads), by_heads(v, kv_heads), **options)
    return _shaped(result, (*leading, *result.shape[-2:])[-rank:])


def causal_mask(query: Any, key: Any) -> Any:
    """The mask to add to the scores, so that query `i` sees the keys up to `i`. The positions are on axis -2."""
    return broadcast_number(
        "a causal mask", (query.shape[-2], key.shape[-2]), -math.inf, query.data_type, like=query
    ).triu(1)


def _bias_of_visible(mask: Any, query: Any) -> Any:
    return (mask.where(0.0, -math.inf) if mask.data_type == "uint8" else mask).type_as(query)


def _broadcast(a: Shape, b: Shape) -> Shape:
    return tuple(map(broadcast, a, b))


def _shaped(x: Any, shape: Shape) -> Any:
    return x if plain_shape(x.shape) == plain_shape(shape) else x.reshape(shape)
