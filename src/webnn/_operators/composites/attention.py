"""Attention and rotary position embedding.

A query, key or value is either [batch, heads, length, size], or has its heads *merged*, as [batch, length,
heads * size]. The number of heads must be given for the merged layout. A result has the layout of its query.
"""

from __future__ import annotations

import math
from typing import Any

from ..._errors import ValidationError
from ..._graph.conditions import at_most, divides
from ..._graph.data_types import FLOATS
from ..._graph.nodes import Value
from ..._graph.sizes import Shape, Size, bounds
from ..arguments import Described, Float32, Operand
from ..definition import Limits, Result, many, of, one, operator
from ..helpers import Helpers
from ..recorder import Recorder, replaced

SWAP_HEADS = (0, 2, 1, 3)  # The permutation between [batch, heads, length, size] and [batch, length, heads, size].
_HEADS = Limits(FLOATS, 3, 4)
_MATRIX, _BY_HEAD = of("query", rank=2), of("query", rank=4)


class Attention(Helpers[Operand]):
    @operator("composite", query=_HEADS, mask=_BY_HEAD, blank=of(("uint8",), rank=4))
    def attention(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        *,
        mask: Operand | None = None,
        blank: Operand | None = None,
        causal: bool = False,
        scale: Float32 | None = None,
        heads: int | None = None,
        kv_heads: int | None = None,
        safe: bool = False,
    ) -> Result[Operand]:
        """`softmax(query @ key.T * scale + mask) @ value`. The scale is `1 / sqrt(size)` by default.

        Consecutive query heads may share a key and value head (grouped-query attention). `causal`, in place of a mask,
        hides the keys after each query, where the last query is at the last key.

        A query that may see no key has weights of NaN, and models guard against that in two ways. The weights are 0 for
        each query that `blank` marks, or with `safe` wherever they would be NaN.
        """
        q = head_shape("query", query, heads)
        k, v = head_shape("key", key, kv_heads or heads), head_shape("value", value, kv_heads or heads)
        options = check_attention(self, q, k, v, mask, causal, scale)
        if blank is not None:
            self._require(not safe, "it takes blank or safe=True, but not both")
            self._require_broadcasts_to("blank", blank.shape, replaced(q, 3, 1))

        def decompose() -> Operand:
            queries, keys = self.split_heads(query, q[1]), self.split_heads(key, k[1])
            scores = self.attention_scores(queries, keys, options["scale"])
            if causal:
                newest = self.add(self.coordinates(q[2], 2, 4), self.size(k[2] - q[2], "int64"))
                visible = self.lesser_or_equal(self.coordinates(k[2], 3, 4), newest)
                scores = self.where(visible, scores, self.like(-math.inf, scores))
            elif mask is not None:
                scores = self.add(scores, self.to(mask, "float32"))
            weights = self.softmax(scores, 3)
            if safe or blank is not None:
                weights = self.where(self.is_nan(weights) if blank is None else blank, self.like(0, weights), weights)
            result = self.grouped_matmul(weights, self.split_heads(value, k[1]))
            return self.to(result if len(query.shape) == 4 else self.merge_heads(result), query.data_type)

        return one(_layout_like(query, replaced(q, 3, v[3])), decompose, **options)

    @operator(
        "composite", query=_HEADS, past_key=_BY_HEAD, past_value=_BY_HEAD, mask=_BY_HEAD, cos=_MATRIX, sin=_MATRIX
    )
    def cached_attention(
        self,
        query: Operand,
        past_key: Operand,
        past_value: Operand,
        *,
        key: Operand | None = None,
        value: Operand | None = None,
        mask: Operand | None = None,
        cos: Operand | None = None,
        sin: Operand | None = None,
        causal: bool = False,
        scale: Float32 | None = None,
        heads: int | None = None,
        kv_heads: int | None = None,
    ) -> Result[list[Operand]]:
        """Append a key and a value for each query to a KV cache, and attend to it all. Returns the new cache too.

        Without `key` and `value`, `query` is *packed*: it holds the merged heads of all three, side by side. `cos` and
        `sin` are the tables of a rotary embedding of the query and the new key, with a row for every position.
        """
        q, k = projection_shapes(self, query, key, value, heads, kv_heads or heads)
        past = past_key.shape[2]
        present = replaced(k, 2, past + k[2])
        self._require_shape("past_key", past_key, replaced(k, 2, past))
        self._require_shape("past_value", past_value, past_key.shape)
        self._require((cos is None) == (sin is None), "cos and sin must be given together")
        if cos is not None:
            _check_tables(self, cos, sin, cos.shape[0], q[3])
            self._require(at_most(present[2], cos.shape[0]), f"cos has {cos.shape[0]} rows for {present[2]} positions")
        options = check_attention(self, q, present, present, mask, causal, scale)

        def decompose() -> list[Operand]:
            queries, keys, values = self.projections(query, key, value, q[1], k[1])
            if cos is not None and sin is not None:
                rows = self.narrowed(cos, 0, past, q[2]), self.narrowed(sin, 0, past, q[2])
                queries, keys = self.rotary_embedding(queries, *rows), self.rotary_embedding(keys, *rows)
            keys, values = self.concat([past_key, keys], 2), self.concat([past_value, values], 2)
            result = self.attention(queries, keys, values, mask=mask, causal=causal, scale=scale)
            return [result if len(query.shape) == 4 else self.merge_heads(result), keys, values]

        return many([_layout_like(query, q), present, present], decompose, **options)

    @operator("composite", input=_HEADS, cos=of("input", rank=2), sin=of("input", rank=2))
    def rotary_embedding(
        self, input: Operand, cos: Operand, sin: Operand, *, heads: int | None = None
    ) -> Result[Operand]:
        """Rotate features `i` and `i + size / 2` of each head as a pair. The tables are [length, size / 2]."""
        _, count, length, size = head_shape("input", input, heads)
        _check_tables(self, cos, sin, length, size)

        def decompose() -> Operand:
            first, second = self.split(self.split_heads(input, count), 2, axis=3)
            result = self.concat(self._rotated(first, second, cos, sin), 3)
            return result if len(input.shape) == 4 else self.merge_heads(result)

        return one(input.shape, decompose, heads=count)

    # The steps of these decompositions. Front ends use them too, for other forms of attention.

    def split_heads(self, x: Operand, heads: Size) -> Operand:
        if len(x.shape) == 4:
            return x
        batch, length, hidden = x.shape
        return self.permuted(self.reshape(x, [batch, length, heads, hidden // heads]), SWAP_HEADS)

    def merge_heads(self, x: Operand) -> Operand:
        batch, heads, length, size = x.shape
        return self.reshape(self.permuted(x, SWAP_HEADS), [batch, length, heads * size])

    def grouped_matmul(self, x: Operand, y: Operand) -> Operand:
        """`x @ y` in float32. Heads of `x` that share a head of `y` become more rows, so that `y` is not repeated."""
        batch, heads, length, inner = x.shape
        rows = self.shaped(self.to(x, "float32"), [batch, y.shape[1], heads // y.shape[1] * length, inner])
        return self.shaped(self.matmul(rows, self.to(y, "float32")), [batch, heads, length, y.shape[3]])

    def attention_scores(self, query: Operand, key: Operand, scale: float) -> Operand:
        scores = self.grouped_matmul(query, self.permuted(key, [0, 1, 3, 2]))
        return self.mul(scores, self.like(scale, scores))

    def projections(
        self, query: Operand, key: Operand | None, value: Operand | None, heads: Size, kv_heads: Size
    ) -> list[Operand]:
        """The query, key and value, unpacked and split into heads."""
        if key is None or value is None:
            return self.split(self.split_heads(query, heads + 2 * kv_heads), [heads, kv_heads, kv_heads], axis=1)
        return [self.split_heads(query, heads), self.split_heads(key, kv_heads), self.split_heads(value, kv_heads)]

    def _rotated(self, x: Operand, y: Operand, cos: Operand, sin: Operand) -> list[Operand]:
        return [self.sub(self.mul(x, cos), self.mul(y, sin)), self.add(self.mul(x, sin), self.mul(y, cos))]


def head_shape(what: str, operand: Described, heads: int | None) -> Shape:
    """The operand's shape as [batch, heads, length, size], of which the heads and the size are fixed."""
    shape = operand.shape
    if len(shape) == 3 and heads and shape[2] // heads * heads == shape[2]:
        shape = shape[0], heads, shape[1], shape[2] // heads
    if (
        len(shape) != 4
        or not isinstance(shape[1], int)
        or not isinstance(shape[3], int)
        or heads not in (None, shape[1])
    ):
        raise ValidationError(f"{what} has shape {list(shape)}, which is not {heads or 'known'} heads of a fixed size")
    return shape


def projection_shapes(
    b: Recorder[Operand],
    query: Operand,
    key: Operand | None,
    value: Operand | None,
    heads: int | None,
    kv_heads: int | None,
) -> tuple[Shape, Shape]:
    """The `head_shape` of a query that may be packed, and that of both its key and its value."""
    if key is not None and value is not None:
        q = head_shape("query", query, heads)
        k = replaced(q, 1, head_shape("key", key, kv_heads)[1])
        b._require_shape("key", key, _layout_like(key, k))
        b._require_shape("value", value, _layout_like(value, k))
        return q, k
    if key is not None or value is not None or len(query.shape) != 3 or not heads or not kv_heads:
        raise ValidationError("it needs both a key and a value, or else a packed query and its number of heads")
    packed = head_shape("query", query, heads + 2 * kv_heads)
    return replaced(packed, 1, heads), replaced(packed, 1, kv_heads)


def check_attention(
    b: Recorder[Operand], q: Shape, k: Shape, v: Shape, mask: Operand | None, causal: bool, scale: float | None
) -> dict[str, Any]:
    """Check operands with these `head_shape`s. Returns the options, with their defaults resolved."""
    batch, heads, length, size = q
    _, kv_heads, total, _ = k
    b._require(divides(kv_heads, heads), f"{heads} heads do not make {kv_heads} groups")
    b._require_shape("key, split into heads,", Value(k, "float32"), (batch, kv_heads, total, size))
    b._require_shape("value, split into heads,", Value(v, "float32"), (batch, kv_heads, total, v[3]))
    if mask is not None:
        b._require(not causal, "it takes a mask or causal=True, but not both")
        b._require_broadcasts_to("mask", mask.shape, (batch, heads, length, total))
    if causal:
        b._require(at_most(length, total), f"it is causal, but has {length} queries for {total} keys")
    return {"scale": bounds(size)[0] ** -0.5 if scale is None else scale, "heads": heads, "kv_heads": kv_heads}


def _check_tables(b: Recorder[Operand], cos: Operand, sin: Operand | None, rows: Size, size: Size) -> None:
    b._require(divides(2, size), f"a head of {size} features does not make pairs")
    b._require_shape("cos", cos, (rows, size // 2))
    b._require_shape("sin", sin, cos.shape)


def _layout_like(operand: Described, shape: Shape) -> Shape:
    batch, heads, length, size = shape
    return shape if len(operand.shape) == 4 else (batch, length, heads * size)
