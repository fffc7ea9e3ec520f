"""Converters for matrix products and Einsum."""

from __future__ import annotations

from collections.abc import Callable

from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor


def as_matrices(b: ImportBuilder, x: Operand, y: Operand, multiply: Callable[[Operand, Operand], Operand]) -> Operand:
    """Apply a matrix product to operands that may be vectors, as `numpy.matmul` does."""
    row, column = len(x.shape) == 1, len(y.shape) == 1
    result = multiply(b.shaped(x, [1, *x.shape]) if row else x, b.shaped(y, [*y.shape, 1]) if column else y)
    *batch, rows, columns = result.shape
    return b.shaped(result, [*batch, *[rows][row:], *[columns][column:]])


@converts("MatMul", note="floats")
def _matmul(b: ImportBuilder, x: Tensor, y: Tensor) -> Operand:
    return as_matrices(b, x, y, b.matmul)


@converts("Gemm", note="floats")
def _gemm(
    b: ImportBuilder,
    x: Tensor,
    y: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    return b.gemm(
        x, y, c=c if beta else None, alpha=alpha, beta=beta, a_transpose=bool(transA), b_transpose=bool(transB)
    )


@converts("Einsum")
def _einsum(b: ImportBuilder, *inputs: Tensor, equation: str) -> Operand:
    given, _, wanted = equation.partition("->")
    letters = {letter for letter in given if letter.isalpha()}
    if len(inputs) == 1 and given == wanted and len(letters) == len(given) == inputs[0].rank:
        # It only copies its input, which may therefore be of a type that WebNN lacks.
        return inputs[0]
    return b.einsum(inputs, equation)
