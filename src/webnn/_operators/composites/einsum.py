"""Einstein summation, as matrix products from left to right."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, TypeAlias

from ..._errors import ValidationError, brief
from ..._graph.conditions import equal
from ..._graph.data_types import FLOATS, STANDARD
from ..._graph.sizes import Size, broadcast, product
from ..arguments import Operand
from ..definition import Result, one, operator
from ..helpers import Helpers
from ..reduction import SUMMABLE

Term: TypeAlias = tuple[Operand, str]  # An operand, and a letter for each of its axes.

_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_ELLIPSIS = "76543210"  # Digits stand for the axes of an ellipsis, counted from the right.


def _parse_equation(value: object, what: str) -> str:
    text = value.replace(" ", "") if isinstance(value, str) else "?"
    if not re.fullmatch(f"{_SUBSCRIPTS}(?:,{_SUBSCRIPTS})*(?:->{_SUBSCRIPTS})?", text):
        raise ValidationError(f"{what} must be like 'ij,jk->ik', in letters and '...', not {brief(value)}")
    return text


Equation: TypeAlias = Annotated[str, _parse_equation]


class Einsum(Helpers[Operand]):
    @operator("composite", inputs=STANDARD)
    def einsum(self, inputs: Sequence[Operand], equation: Equation) -> Result[Operand]:
        """As `numpy.einsum`. Axes of different inputs that have the same letter broadcast."""
        subscripts, target = _subscripts(equation, [len(x.shape) for x in inputs])
        data_type, sizes = inputs[0].data_type, dict[str, Size]()
        for index, (x, letters) in enumerate(zip(inputs, subscripts, strict=True)):
            self._require(x.data_type == data_type, f"inputs[{index}] is {x.data_type}, but the first is {data_type}")
            for letter, size in zip(letters, x.shape, strict=True):
                complaint = f"inputs[{index}] has shape {list(x.shape)}, but its axes {letter!r} must be of one size"
                self._require(equal(size, x.shape[letters.index(letter)]), complaint)
                named = {f"the earlier axes {letter!r}": (sizes.get(letter, 1),), f"that of inputs[{index}]": (size,)}
                (sizes[letter],) = self._broadcast(**named)
        self._require(data_type in SUMMABLE or len(sizes) == len(target), f"{data_type} cannot be summed")

        def decompose() -> Operand:
            terms = list(map(self._diagonals, inputs, subscripts))
            result = terms[0]
            for index, term in enumerate(terms[1:], 2):
                result = self._contracted(result, term, target + "".join(letters for _, letters in terms[index:]))
            return self._arranged(self._summed(result, target), target)

        return one([sizes[letter] for letter in target], decompose)

    def _arranged(self, term: Term[Operand], order: str) -> Operand:
        return self.permuted(term[0], [term[1].index(letter) for letter in order])

    def _diagonals(self, x: Operand, letters: str) -> Term[Operand]:
        """Take the diagonal wherever a letter repeats."""
        while repeated := next((letter for letter in letters if letters.count(letter) > 1), ""):
            pair = [letters.index(repeated), letters.rindex(repeated)]
            rest = [axis for axis in range(len(letters)) if axis not in pair]
            x = self.permuted(x, pair + rest)
            x = self.gather_nd(x, self.expand(self.coordinates(x.shape[0], 0, 2), [x.shape[0], 2]))
            letters = repeated + "".join(letters[axis] for axis in rest)
        return x, letters

    def _summed(self, term: Term[Operand], kept: str) -> Term[Operand]:
        x, letters = term
        axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
        return self.reduce_sum(x, axes=axes) if axes else x, "".join(letter for letter in letters if letter in kept)

    def _contracted(self, left: Term[Operand], right: Term[Operand], kept: str) -> Term[Operand]:
        """Contract two terms with one matrix product, over the letters that they share and no later term needs."""
        left, right = self._summed(left, kept + right[1]), self._summed(right, kept + left[1])
        batch, inner = (
            "".join(c for c in left[1] if c in right[1] and (c in kept) == stays) for stays in (True, False)
        )
        rows, columns = ("".join(c for c in a[1] if c not in b[1]) for a, b in ((left, right), (right, left)))
        first, second = (dict(zip(letters, x.shape, strict=True)) for x, letters in (left, right))
        shared = {letter: broadcast(first[letter], second[letter]) for letter in inner}

        def matrices(term: Term[Operand], own: Mapping[str, Size], *groups: str) -> Operand:
            order, sizes = batch + "".join(groups), {**own, **shared}
            x, shape = self._arranged(term, order), tuple(sizes[letter] for letter in order)
            x = x if x.shape == shape else self.expand(x, shape)
            return self.shaped(x, [*shape[: len(batch)], *(product(map(sizes.__getitem__, group)) for group in groups)])

        x, y = matrices(left, first, rows, inner), matrices(right, second, inner, columns)
        if not inner:
            result = self.mul(x, y)
        elif x.data_type in FLOATS:
            result = self.matmul(x, y)
        else:
            spread = self.mul(self.reshape(x, [*x.shape, 1]), self.reshape(y, [*y.shape[:-2], 1, *y.shape[-2:]]))
            result = self.reduce_sum(spread, axes=[len(batch) + 1])
        shape = [*result.shape[:-2], *(first[letter] for letter in rows), *(second[letter] for letter in columns)]
        return self.shaped(result, shape), batch + rows + columns


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each input and of the output."""
    left, arrow, right = equation.partition("->")
    if len(texts := left.split(",")) != len(ranks):
        raise ValidationError(f"{equation!r} is for {len(texts)} inputs, but there are {len(ranks)}")
    subscripts = []
    for text, rank in zip(texts, ranks, strict=True):
        subscripts.append(text.replace("...", _ELLIPSIS[len(_ELLIPSIS) - (rank - len(text) + 3) :]))
        if len(subscripts[-1]) != rank:
            raise ValidationError(f"{text!r} does not fit an input of rank {rank}")
    letters = "".join(subscripts)
    batch = "".join(sorted({letter for letter in letters if letter.isdigit()}, reverse=True))
    once = "".join(sorted(letter for letter in letters if letter.isalpha() and letters.count(letter) == 1))
    target = right.replace("...", batch) if arrow else batch + once
    if not set(target) <= set(letters) or len(set(target)) < len(target):
        raise ValidationError(f"each letter of the output, {right!r}, must be there once, and in an input")
    return subscripts, target
