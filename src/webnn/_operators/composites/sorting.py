"""Selecting and sorting. WebNN has no loops, so these are algorithms whose steps do not depend on an axis's length."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ..._graph.conditions import at_most
from ..._graph.data_types import FLOATS, STANDARD
from ..._graph.sizes import MAX_DIMENSION, Size, product
from ..arguments import Extent, Operand
from ..definition import Limits, Result, many, operator
from ..helpers import Helpers
from ..recorder import check_axis, replaced

# A part of a sort key: int32 numbers from 0 up to, but without, a limit.
Word: TypeAlias = tuple[Operand, int]

MOST_ROUNDS = 64  # Picking this many elements one at a time takes about as long as sorting.
_RADIX = 16
MOST_SORTED = MAX_DIMENSION // _RADIX  # The sort has a tensor with an element for each digit that each key may have.
_INT32_LIMIT = 2**31  # One more than the greatest int32.


class Sorting(Helpers[Operand]):
    @operator("composite", input=Limits(STANDARD, 1), output0=Limits("input", 1), output1=Limits(("int64",), 1))
    def top_k(self, input: Operand, k: Extent, *, axis: int = 0, largest: bool = True) -> Result[list[Operand]]:
        """The `k` largest or smallest elements along `axis`, from the most extreme on, and their indices.

        Equal elements keep their order. NaN is greater than any number, and the two zeros are equal.
        """
        check_axis(axis, input)
        (count,), length = self._sizes("k", [k]), input.shape[axis]
        self._require(at_most(count, length), f"k={count}, but axis {axis} has size {length}")
        shape = replaced(input.shape, axis, count)
        is_few = isinstance(count, int) and 1 <= count <= MOST_ROUNDS
        if not is_few:
            complaint = f"the input has shape {list(input.shape)}, but at most {MOST_SORTED} elements can be sorted"
            self._require(at_most(product(input.shape), MOST_SORTED), complaint)

        def decompose() -> list[Operand]:
            rows = self._as_rows(input, axis)
            keys = self._comparable(rows)
            if is_few and isinstance(count, int):
                indices = self._selected_indices(keys, count, largest)
            else:
                words = [(self.sub(self.like(n - 1, x), x) if largest else x, n) for x, n in self._words(keys)]
                indices = self.sub(self.narrowed(self._sorted_order(words), 1, 0, count), self._row_starts(rows))
            # The clamp changes nothing, but it tells range analysis what later arithmetic in int64 needs to know.
            indices = self.min(self.max(indices, self.like(0, indices)), self.size(length - 1, "int32"))
            values = self._flat_gather(rows, self.add(indices, self._row_starts(rows)))
            return [self._from_rows(values, shape, axis), self.cast(self._from_rows(indices, shape, axis), "int64")]

        return many([shape, shape], decompose, [input.data_type, "int64"], k=count)

    # Treating the axis to sort as the rows of a matrix.

    def _as_rows(self, x: Operand, axis: int) -> Operand:
        """A matrix whose rows lie along the axis."""
        others = [other for other in range(len(x.shape)) if other != axis]
        return self.shaped(self.permuted(x, [*others, axis]), [product(replaced(x.shape, axis)), x.shape[axis]])

    def _from_rows(self, rows: Operand, shape: Sequence[Size], axis: int) -> Operand:
        last = len(shape) - 1
        moved = self.shaped(rows, [*replaced(tuple(shape), axis), shape[axis]])
        return self.permuted(moved, [*range(axis), last, *range(axis, last)])

    def _row_starts(self, rows: Operand) -> Operand:
        """The flat position of each row's first element, as a column."""
        return self.mul(self.coordinates(rows.shape[0], 0, 2, "int32"), self.size(rows.shape[1], "int32"))

    def _flat_gather(self, x: Operand, positions: Operand) -> Operand:
        return self.gather(self.shaped(x, [product(x.shape)]), positions)

    # Turning elements into sort keys.

    def _comparable(self, x: Operand) -> Operand:
        """The elements in float32, int32 or int64, in the same order."""
        if x.data_type == "uint64":
            return self.add(self.cast(x, "int64"), self.scalar(-(2**63), "int64"))
        if x.data_type == "uint32":
            return self.add(self.cast(x, "int32"), self.scalar(-_INT32_LIMIT, "int32"))
        return x if x.data_type == "int64" else self.to(x, "float32" if x.data_type in FLOATS else "int32")

    def _words(self, keys: Operand) -> list[Word[Operand]]:
        """Words that compare as the keys do, the least significant first."""
        if keys.data_type == "int64":
            # Browsers cannot divide int64. The nearest float32 has the first 24 bits, and the rest is within 2^40.
            nearest = self.cast(keys, "float32")
            rest = self.sub(keys, self.cast(nearest, "int64"))
            low = self.cast(rest, "int32")
            carried = self.sub(self.cast(rest, "float32"), self.cast(low, "float32"))
            high = self.round_even(self.add(self.mul(carried, self.like(2.0**-32, carried)), self.like(256, carried)))
            return [*self._words(low), (self.cast(high, "int32"), 513), *self._words(nearest)]
        if keys.data_type == "float32":
            keys = self._ordered_bits(keys)
        is_negative = self.lesser(keys, self.like(0, keys))
        low = self.sub(keys, self.where(is_negative, self.like(-_INT32_LIMIT, keys), self.like(0, keys)))
        return [(low, _INT32_LIMIT), (self.cast(self.logical_not(is_negative), "int32"), 2)]

    def _ordered_bits(self, x: Operand) -> Operand:
        """The bits of each float's magnitude, with its sign. WebNN has no bit cast, so a binary search finds them."""
        magnitude, zero = self.abs(x), self.scalar(0, "int32")
        is_small = self.lesser(magnitude, self.like(2, x))
        scaled = self.mul(magnitude, self.where(is_small, self.like(2.0**126, x), self.like(0.5, x)))
        exponent = self.where(is_small, zero, self.like(127 << 23, zero))
        for step in (64, 32, 16, 8, 4, 2, 1):
            reaches = self.greater_or_equal(scaled, self.like(2.0**step, x))
            scaled = self.where(reaches, self.mul(scaled, self.like(2.0**-step, x)), scaled)
            exponent = self.add(exponent, self.where(reaches, self.like(step << 23, zero), zero))
        # The leading 1 of a normal number carries into the exponent. An infinity counts as 2^128.
        significand = self.where(self.lesser(magnitude, self.like(math.inf, x)), scaled, self.like(1, x))
        bits = self.add(exponent, self.cast(self.mul(significand, self.like(2.0**23, x)), "int32"))
        signed = self.where(self.lesser(x, self.like(0, x)), self.neg(bits), bits)
        return self.where(self.is_nan(x), self.like(_INT32_LIMIT - 1, zero), signed)

    # The two algorithms: selection for a few elements, and a radix sort for more.

    def _selected_indices(self, keys: Operand, count: int, largest: bool) -> Operand:
        """The indices of the `count` most extreme keys in each row. Each round finds one, and takes it out."""
        length = self.size(keys.shape[1], "int32")
        # The least rank wins a tie.
        ranks, taken = self.range(0, keys.shape[1]), self.scalar(_INT32_LIMIT - 1, "int32")
        best, worst = (self.reduce_max, self.reduce_min) if largest else (self.reduce_min, self.reduce_max)
        is_float = keys.data_type == "float32"
        if is_float:  # NaN becomes an infinity, with a rank beyond those of the true ones.
            is_nan = self.is_nan(keys)
            ranks = self.where(is_nan, self.sub(ranks, length) if largest else self.add(ranks, length), ranks)
            keys = self.where(is_nan, self.like(math.inf, keys), keys)
            spent = self.like(-math.inf if largest else math.inf, keys)
        else:
            spent = worst(keys, axes=[1], keep_dimensions=True)
        found: list[Operand] = []
        for _ in range(count):
            if found:
                is_found = self.equal(ranks, found[-1])
                keys, ranks = self.where(is_found, spent, keys), self.where(is_found, taken, ranks)
            tied = self.where(self.equal(keys, best(keys, axes=[1], keep_dimensions=True)), ranks, taken)
            found.append(self.reduce_min(tied, axes=[1], keep_dimensions=True))
        chosen = self.concat(found, 1) if count > 1 else found[0]
        if not is_float:
            return chosen
        if largest:
            return self.where(self.lesser(chosen, self.like(0, chosen)), self.add(chosen, length), chosen)
        return self.where(self.lesser(chosen, length), chosen, self.sub(chosen, length))

    def _sorted_order(self, words: Sequence[Word[Operand]]) -> Operand:
        """The flat positions of each row's elements, in ascending order of their keys, by a stable radix sort."""
        rows, length = shape = words[0][0].shape
        flat = self.range(0, rows * length)
        order = self.reshape(flat, shape)
        for digits, radix in self._digits(words):
            arranged = self.reshape(self._flat_gather(digits, order), [rows, 1, length])
            marks = self.cast(self.equal(arranged, self.coordinates(radix, 1, 3, "int32")), "int32")
            # An element goes after those of earlier rows, those with a lesser digit, and the earlier with the same.
            before = self.cumulative_sum(self.reshape(marks, [rows * radix * length]), 0, exclusive=True)
            places = self.reduce_sum(self.mul(self.reshape(before, marks.shape), marks), axes=[1])
            moved = self.scatter_nd(flat, self.reshape(places, [*flat.shape, 1]), self.reshape(order, flat.shape))
            order = self.reshape(moved, shape)
        return order

    def _digits(self, words: Sequence[Word[Operand]]) -> Iterator[Word[Operand]]:
        for word, limit in words:
            while limit > _RADIX:
                radix = self.like(_RADIX, word)
                quotient = self.div(word, radix)
                yield self.sub(word, self.mul(quotient, radix)), _RADIX
                word, limit = quotient, -(-limit // _RADIX)
            if limit > 1:
                yield word, limit
