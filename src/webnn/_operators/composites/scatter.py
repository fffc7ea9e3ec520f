"""Scatters that combine the updates of one element, where WebNN's keep any one of them."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from ..._graph.conditions import at_most
from ..._graph.data_types import FLOATS, STANDARD
from ..._graph.sizes import MAX_DIMENSION, Size, bounds, product
from ..arguments import Operand
from ..definition import Limits, Result, one, operator
from ..indexing import INDICES
from ..recorder import replaced
from .sorting import MOST_SORTED, Sorting

Combination: TypeAlias = Literal["add", "mul", "max", "min"]

# The identity element of each combination. That of a sum is -0, since adding +0 would turn -0 into +0.
_IDENTITIES = {"add": -0.0, "mul": 1, "max": -math.inf, "min": math.inf}


class Scatter(Sorting[Operand]):
    @operator("composite", input=Limits(STANDARD, 1), indices=Limits(INDICES, 1))
    def scatter_reduce(
        self, input: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: Combination = "add"
    ) -> Result[Operand]:
        """As `scatter_elements`, but each element is combined with all of its updates, in any order. NaN propagates.

        On axis 0, `indices` may also be a vector, with one index for each slice of `updates`.
        """
        by_slices = len(indices.shape) == 1 and axis == 0
        if by_slices:
            self._require_indexable(input, indices, [0])
        else:
            self._check_element_indices(input, indices, axis)
        self._require_shape(
            "updates", updates, replaced(input.shape, 0, *indices.shape) if by_slices else indices.shape
        )
        complaint = f"indices has shape {list(indices.shape)}, but may have at most {MOST_SORTED} elements"
        self._require(at_most(product(indices.shape), MOST_SORTED), complaint)

        def decompose() -> Operand:
            length, lead = input.shape[axis], 1 if by_slices else len(input.shape)
            places = self._as_rows(self.positions(indices, length), axis)
            data_type = "float32" if input.data_type in FLOATS else input.data_type
            old, new = (self.to(x if by_slices else self._as_rows(x, axis), data_type) for x in (input, updates))
            width = product(input.shape[lead:])
            targets = self.shaped(old, [places.shape[0] * length, width])
            result = self._combined(
                targets, places, length, self.shaped(new, [product(places.shape), width]), reduction
            )
            result = self.to(result, input.data_type)
            return self.shaped(result, input.shape) if by_slices else self._from_rows(result, input.shape, axis)

        return one(input.shape, decompose)

    def positions(self, indices: Operand, length: Size) -> Operand:
        """Indices as a gather reads them, in int32 and counted from the start."""
        wide = self.to(indices, "int64" if indices.data_type == "uint32" else indices.data_type)
        first, last = (self.size(end, wide.data_type) for end in (-length, length - 1))
        x = self.to(self.min(self.max(wide, first), last), "int32")
        return self.add(x, self.where(self.lesser(x, self.like(0, x)), self.size(length, "int32"), self.like(0, x)))

    def _combined(
        self, targets: Operand, places: Operand, length: Size, updates: Operand, reduction: Combination
    ) -> Operand:
        """Sort the updates by their target, and combine each run of one target with a segmented Hillis-Steele scan.

        Each row of `places` addresses `length` rows of `targets` of its own. Only updates of one target ever meet, so
        an infinity or a NaN reaches no other.
        """
        combine, (rows, per_row), (count, width) = getattr(self, reduction), places.shape, updates.shape
        order = self.shaped(self._sorted_order([(places, _upper_bound(length))]), [count])
        starts = self.mul(self.coordinates(rows, 0, 2, "int32"), self.size(length, "int32"))
        keys = self._flat_gather(self.add(places, starts), order)
        # Row 0 holds the identity, for whatever has nothing to be combined with. No other row has its key.
        zero, none = self.scalar(0, "int32"), self.expand(self.scalar(-1, "int32"), [1])
        identity = self.expand(self.like(_IDENTITIES[reduction], updates), [1, width])
        totals, all_keys = self.concat([identity, self.gather(updates, order)], 0), self.concat([none, keys], 0)
        for step in range((_upper_bound(per_row) - 1).bit_length()):
            earlier = self.max(self.sub(self.range(0, count + 1), self.like(2**step, zero)), zero)
            partners = self.where(self.equal(self.gather(all_keys, earlier), all_keys), earlier, zero)
            totals = combine(totals, self.gather(totals, partners))
        # The last update of a run has the total. The others go to spare slots, as a scatter must not repeat an index.
        size, numbers = targets.shape[0], self.range(1, count + 1)
        is_last = self.not_equal(keys, self.narrowed(self.concat([keys, none], 0), 0, 1, count))
        slots = self.where(is_last, keys, self.range(size, size + count))
        sources = self.scatter_nd(self.expand(zero, [size + count]), self.reshape(slots, [count, 1]), numbers)
        result: Operand = combine(targets, self.gather(totals, self.narrowed(sources, 0, 0, size)))
        return result


def _upper_bound(size: Size) -> int:
    return int(max(min(bounds(size)[1], MAX_DIMENSION), 1))
