"""Matrix products."""

from __future__ import annotations

from .._graph.conditions import equal
from .._graph.data_types import FLOATS
from .._graph.sizes import Shape
from .arguments import Operand
from .definition import Limits, Result, of, one, operator
from .movement import Movement


class Matrix(Movement[Operand]):
    @operator(a=Limits(FLOATS, 2))
    def matmul(self, a: Operand, b: Operand, *, label: str = "") -> Result[Operand]:
        """The matrix product over the last two axes. The axes before them broadcast."""
        self._require_inner_sizes(a.shape, b.shape)
        batch = self._broadcast(**{"the batch axes of a": a.shape[:-2], "of b": b.shape[:-2]})
        return one([*batch, a.shape[-2], b.shape[-1]])

    @operator(a=of(FLOATS, rank=2), c=Limits("a", 0, 2))
    def gemm(
        self,
        a: Operand,
        b: Operand,
        *,
        c: Operand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        label: str = "",
    ) -> Result[Operand]:
        """`alpha * a @ b + beta * c`, with `a` or `b` transposed first if asked. `c` broadcasts to the result."""
        left, right = a.shape[::-1] if a_transpose else a.shape, b.shape[::-1] if b_transpose else b.shape
        self._require_inner_sizes(left, right, " after transposing" if a_transpose or b_transpose else "")
        shape = left[0], right[1]
        if c is not None:
            self._require_broadcasts_to("c", c.shape, shape)

        def decompose() -> Operand:
            result = self.matmul(self.transpose(a) if a_transpose else a, self.transpose(b) if b_transpose else b)
            result = self.mul(result, self._scalar(alpha, a.data_type))
            return result if c is None else self.add(result, self.mul(c, self._scalar(beta, a.data_type)))

        return one(shape, decompose)

    def _require_inner_sizes(self, a: Shape, b: Shape, note: str = "") -> None:
        """The columns of `a` must be as many as the rows of `b`."""
        if a[-1] != b[-2]:
            self._require(
                equal(a[-1], b[-2]), f"a {list(a)} has {a[-1]} columns, but b {list(b)} has {b[-2]} rows{note}"
            )
