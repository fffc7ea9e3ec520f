"""Converters for matrix products and Einsum."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ..._graph import sizes as symbolic
from ..._graph.conditions import equal
from ..._graph.data_types import FLOATS
from ..._graph.sizes import Size, product
from .._registry import converts
from .._tensor import ImportBuilder, Operand, Tensor, Unsupported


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


Term = tuple[Operand, str]  # An operand, and a letter for each of its axes.


@converts("Einsum")
def _einsum(b: ImportBuilder, *inputs: Tensor, equation: str) -> Operand:
    subscripts, target = _parse(equation, [x.rank for x in inputs])
    terms = [_diagonals(b, x, letters) for x, letters in zip(inputs, subscripts, strict=True)]
    result = terms[0]
    for index, term in enumerate(terms[1:], 2):
        result = _contract(b, result, term, target + "".join(letters for _, letters in terms[index:]))
    return _arranged(b, _summed(b, result, target), target)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each input and of the output. Digits stand for the axes of an ellipsis, counted from the right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = []
    for text, rank in zip(left.split(","), ranks, strict=True):
        subscripts.append(text.replace("...", "76543210"[8 - (rank - len(text) + 3) :]))
        if len(subscripts[-1]) != rank:
            raise Unsupported(f"{text!r} does not fit an input of rank {rank}")
    letters = "".join(subscripts)
    batch = "".join(sorted({letter for letter in letters if letter.isdigit()}, reverse=True))
    once = "".join(sorted(letter for letter in letters if letter.isalpha() and letters.count(letter) == 1))
    return subscripts, right.replace("...", batch) if arrow else batch + once


def _arranged(b: ImportBuilder, term: Term, order: str) -> Operand:
    return b.permuted(term[0], [term[1].index(letter) for letter in order])


def _diagonals(b: ImportBuilder, x: Operand, letters: str) -> Term:
    """Take the diagonal wherever a letter repeats."""
    while repeated := next((letter for letter in letters if letters.count(letter) > 1), ""):
        pair = [letters.index(repeated), letters.rindex(repeated)]
        rest = [axis for axis in range(len(letters)) if axis not in pair]
        x = b.permuted(x, pair + rest)
        b.assume(equal(*x.shape[:2]), f"the axes of {repeated!r} have sizes {list(x.shape[:2])}")
        x = b.gather_nd(x, b.expand(b.coordinates(x.shape[0], 0, 2), [x.shape[0], 2]))
        letters = repeated + "".join(letters[axis] for axis in rest)
    return x, letters


def _summed(b: ImportBuilder, term: Term, kept: str) -> Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return b.reduce_sum(x, axes=axes) if axes else x, "".join(letter for letter in letters if letter in kept)


def _contract(b: ImportBuilder, left: Term, right: Term, kept: str) -> Term:
    """Contract two terms with one matrix product, over the letters that they share and no later term needs."""
    left, right = _summed(b, left, kept + right[1]), _summed(b, right, kept + left[1])
    batch, inner = ("".join(c for c in left[1] if c in right[1] and (c in kept) == stays) for stays in (True, False))
    rows, columns = ("".join(c for c in one[1] if c not in other[1]) for one, other in ((left, right), (right, left)))
    first, second = (dict(zip(letters, x.shape, strict=True)) for x, letters in (left, right))
    shared = {letter: symbolic.broadcast(first[letter], second[letter]) for letter in inner}

    def matrices(term: Term, own: Mapping[str, Size], *groups: str) -> Operand:
        order, sizes = batch + "".join(groups), {**own, **shared}
        x, shape = _arranged(b, term, order), tuple(sizes[letter] for letter in order)
        x = x if x.shape == shape else b.expand(x, shape)
        return b.shaped(x, [*shape[: len(batch)], *(product(sizes[letter] for letter in group) for group in groups)])

    x, y = matrices(left, first, rows, inner), matrices(right, second, inner, columns)
    if not inner:
        result = b.mul(x, y)
    elif x.data_type in FLOATS:
        result = b.matmul(x, y)
    else:
        spread = b.mul(b.reshape(x, [*x.shape, 1]), b.reshape(y, [*y.shape[:-2], 1, *y.shape[-2:]]))
        result = b.reduce_sum(spread, axes=[len(batch) + 1])
    shape = [*result.shape[:-2], *(first[letter] for letter in rows), *(second[letter] for letter in columns)]
    return b.shaped(result, shape), batch + rows + columns
