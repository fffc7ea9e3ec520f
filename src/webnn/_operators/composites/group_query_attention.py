"""The attention of onnxruntime-genai's models, whose KV cache is a buffer with a length for each sequence."""

from __future__ import annotations

import math

import numpy as np

from ..._graph.conditions import at_most
from ..._graph.data_types import FLOATS
from ..._graph.sizes import Size, maximum, minimum
from ..arguments import Extent, Float32, Operand
from ..definition import Result, many, of, operator
from ..recorder import replaced
from .attention import Attention, check_attention, projection_shapes

LOWEST = float(np.finfo(np.float32).min)


class GroupQueryAttention(Attention[Operand]):
    @operator(
        "composite",
        query=of(FLOATS, rank=3),
        last=of(("int32",), rank=1),
        position_ids=of(("int64",), rank=2),
        **dict.fromkeys(("past_key", "past_value", "mask"), of("query", rank=4)),
        **dict.fromkeys(("cos", "sin"), of("query", rank=2)),
    )
    def group_query_attention(
        self,
        query: Operand,
        last: Operand,
        total: Extent,
        *,
        key: Operand | None = None,
        value: Operand | None = None,
        past_key: Operand | None = None,
        past_value: Operand | None = None,
        mask: Operand | None = None,
        cos: Operand | None = None,
        sin: Operand | None = None,
        position_ids: Operand | None = None,
        heads: int,
        kv_heads: int,
        scale: Float32 | None = None,
        softcap: Float32 = 0,
        window: int = 0,
        interleaved: bool = False,
        engine_limits: bool = False,
    ) -> Result[list[Operand]]:
        """A causal `cached_attention` of padded sequences, as com.microsoft's GroupQueryAttention defines it.

        `last` is the position of each sequence's last query, and `total` the length of the longest. The past may have
        room to spare. Scores are limited to `softcap`, and a query sees only the newest `window` keys, unless those
        are 0. The rotary embedding is that of `rotate_by_position`, by default at the queries' own positions.

        With `engine_limits`, the caller accepts the limits of ONNX Runtime's kernel: the query must not be empty, and a
        run may fail if it has a past, several queries and a batch of more than 1.
        """
        q, k = projection_shapes(self, query, key, value, heads, kv_heads)
        batch, _, length, size = q
        total, past_length = self._size("total", total), 0 if past_key is None else past_key.shape[2]
        for side in (batch, length) if engine_limits else ():
            self._require(at_most(1, side), f"its query, of shape {list(query.shape)}, must not be empty")
        complaint = f"its total_sequence_length, {total}, is less than its sequence length, {length}"
        self._require(at_most(length, total), complaint)
        self._require(
            at_most(total, past_length + length),
            f"its past of {past_length} is too short for a total length of {total}",
        )
        self._require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
        self._require((cos is None) == (sin is None), "cos and sin must be given together")
        for name, past in (("past_key", past_key), ("past_value", past_value)):
            self._require_shape(name, past, replaced(k, 2, past_length))
        self._require_shape("last", last, [batch])
        self._require_shape("position_ids", position_ids, [batch, length])
        if cos is not None:
            self._require_shape("sin", sin, cos.shape)
            self._require(at_most(2 * cos.shape[1], size), f"cos, {list(cos.shape)}, covers more than {size} features")
        if mask is not None:
            self._require_shape("mask", mask, (*mask.shape[:2], length, total))
        options = check_attention(self, q, replaced(k, 2, total), replaced(k, 2, total), mask, False, scale)
        capacity = maximum(past_length, total)

        def decompose() -> list[Operand]:
            queries, keys, values = self.projections(query, key, value, heads, kv_heads)
            # A first prompt is as long as the total. It starts at 0, and may be padded beyond its `last`.
            continued = self.size(minimum(total - length, 1), "int64")
            end = self.cast(self.reshape(last, [batch, 1, 1]), "int64")
            start = self.mul(self.sub(end, self.size(length - 1, "int64")), continued)
            steps = self.coordinates(length, 2, 3)
            places = positions = self.add(start, steps)
            if position_ids is not None:
                given = self.reshape(position_ids, [batch, 1, length])
                counted = self.add(self.slice(given, [0] * 3, [1] * 3), steps)  # A first prompt reads only the first.
                positions = self.where(self.cast(continued, "uint8"), given, counted)
            if cos is not None and sin is not None:
                queries, keys = (self.rotate_by_position(x, positions, cos, sin, interleaved) for x in (queries, keys))
            keys = self._updated_cache(past_key, keys, start, capacity)
            values = self._updated_cache(past_value, values, start, capacity)

            scores = self.attention_scores(queries, keys, options["scale"])
            if softcap:
                scores = self.mul(self.tanh(self.div(scores, self.like(softcap, scores))), self.like(softcap, scores))
            if mask is not None:
                scores = self.add(scores, self.pad(self.to(mask, "float32"), [0] * 4, [0, 0, 0, capacity - total]))
            # ONNX Runtime has two kernels, which differ on rows of padding. In the tiled kernel, the window slides on
            # past the end, and a row that sees nothing gives zeros.
            tiled = query.data_type == "float32" and not softcap
            slots, own = self.coordinates(capacity, 3, 4), self.reshape(places, [batch, 1, length, 1])
            newest = self.min(own, self.reshape(end, [batch, 1, 1, 1]))
            visible = self.lesser_or_equal(slots, newest)
            if window:
                expired = self.sub(own if tiled else newest, self.like(window, own))
                visible = self.logical_and(visible, self.greater(slots, expired))
            scores = self.where(visible, scores, self.like(-math.inf, scores))
            result = self.grouped_matmul(self.softmax(scores, 3), values)
            if tiled and (window or mask is not None):
                best = self.reduce_max(scores, axes=[3], keep_dimensions=True)
                sees_nothing = self.lesser_or_equal(best, self.like(LOWEST, scores))
                several = self.greater(self.size(total, "int64"), self.size(1, "int64"))  # One key is never tiled.
                result = self.where(self.logical_and(sees_nothing, several), self.like(0, result), result)
            return [self.to(self.merge_heads(result), query.data_type), keys, values]

        present = replaced(k, 2, capacity)
        return many([(batch, length, heads * size), present, present], decompose, total=total, **options)

    def rotate_by_position(
        self, x: Operand, positions: Operand, cos: Operand, sin: Operand, interleaved: bool
    ) -> Operand:
        """Rotate as many of each head's features as the tables cover. `positions` is [batch or 1, 1, length].

        With `interleaved`, neighbouring features make a pair. A position beyond the tables gives NaN: a graph cannot
        refuse it as ONNX Runtime does, and clamping it would hide the mistake.
        """
        (rows, half), (*outer, size) = cos.shape, x.shape
        column = self.reshape(positions, [*positions.shape, 1])
        inside = self.logical_and(
            self.greater_or_equal(column, self.like(0, column)), self.lesser(column, self.size(rows, "int64"))
        )
        cosine, sine = (self.to(self.gather(table, positions), "float32") for table in (cos, sin))
        cosine = self.where(inside, cosine, self.like(math.nan, cosine))
        covered = self.to(self.narrowed(x, 3, 0, 2 * half), "float32")
        if interleaved:
            pairs = self.split(self.reshape(covered, [*outer, half, 2]), 2, axis=4)
            real, imaginary = (self.reshape(part, [*outer, half]) for part in pairs)
            parts = [self.reshape(part, [*outer, half, 1]) for part in self._rotated(real, imaginary, cosine, sine)]
            rotated = self.reshape(self.concat(parts, 4), covered.shape)
        else:
            real, imaginary = self.split(covered, 2, axis=3)
            rotated = self.concat(self._rotated(real, imaginary, cosine, sine), 3)
        rotated = self.to(rotated, x.data_type)
        return (
            rotated if size == 2 * half else self.concat([rotated, self.narrowed(x, 3, 2 * half, size - 2 * half)], 3)
        )

    def _updated_cache(self, past: Operand | None, new: Operand, start: Operand, capacity: Size) -> Operand:
        """For each sequence: the past up to its `start`, then the new rows, then zeros."""
        batch, heads, length, size = new.shape
        zeros = self.expand(self.like(0, new), [batch, heads, 1, size])
        source = self.concat([new, zeros] if past is None else [past, new, zeros], 2)
        rows, slots = source.shape[2], self.coordinates(capacity, 2, 3)
        later = self.add(self.sub(slots, start), self.size(rows - 1 - length, "int64"))
        chosen = self.where(self.lesser(slots, start), slots, self.min(later, self.size(rows - 1, "int64")))
        head = self.reshape(self.coordinates(batch * heads, 0, 1), [batch, heads, 1])
        flat = self.add(self.mul(head, self.size(rows, "int64")), chosen)
        return self.gather(self.reshape(source, [batch * heads * rows, size]), flat)
