"""What resizing with a filter and sampling at a grid have in common."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ..._graph.sizes import Size
from ..arguments import Operand
from ..helpers import Helpers

Filter: TypeAlias = Literal["linear", "cubic"]

# The distance at which each filter has fallen to 0.
SUPPORT: dict[Filter, int] = {"linear": 1, "cubic": 2}


class Interpolation(Helpers[Operand]):
    def _filter_weights(self, offsets: Operand, mode: Filter, a: float) -> Operand:
        """The triangle filter, or Keys' cubic with the parameter `a`, at these offsets from its centre.

        The cubic is in factors, so that it is exactly 0 at whole distances.
        """
        unit, distance = self.like(1, offsets), self.clamp(self.abs(offsets), max_value=SUPPORT[mode])
        if mode == "linear":
            return self.sub(unit, distance)
        near = self.sub(self.mul(self.sub(self.mul(distance, self.like(a + 2, unit)), unit), distance), unit)
        rest = self.sub(distance, self.like(2, unit))
        far = self.mul(self.mul(rest, rest), self.like(a, unit))
        return self.mul(self.sub(distance, unit), self.where(self.lesser(distance, unit), near, far))

    def _clamped(self, x: Operand, low: int, high: Size) -> Operand:
        """`clamp`, for any type and an upper bound that may be dynamic."""
        return self.min(self.max(x, self.like(low, x)), self.size(high, x.data_type))

    def _zeroed_outside(self, weights: Operand, indices: Operand, clamped: Operand) -> Operand:
        """The weights, with 0 for each tap whose index had to be clamped."""
        return self.mul(weights, self.cast(self.equal(indices, clamped), weights.data_type))

    def _redirect_zero_weights(self, indices: Operand, weights: Operand, spare: Size) -> Operand:
        """Send each tap of weight 0 to a `spare` element that holds 0, since 0 times an infinity would be NaN."""
        return self.where(self.equal(weights, self.like(0, weights)), self.size(spare, indices.data_type), indices)
