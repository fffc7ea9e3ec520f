"""Statements about sizes: true, false, or undecided until the graph runs."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TypeAlias

from .sizes import QUICK, Dimension, Size, dimensions, evaluate, never_negative, terms


@dataclass(frozen=True, slots=True)
class Undecided:
    """Holds if one of `zero` is 0, or one of `not_negative` is at least 0."""

    zero: tuple[Size, ...] = ()
    not_negative: tuple[Size, ...] = ()

    def holds(self, values: dict[str, int]) -> bool:
        return any(evaluate(size, values) == 0 for size in self.zero) or any(
            evaluate(size, values) >= 0 for size in self.not_negative
        )

    def dimensions(self) -> frozenset[Dimension]:
        return frozenset[Dimension]().union(*map(dimensions, self.zero + self.not_negative))

    def __bool__(self) -> bool:
        raise AssertionError("an undecided condition has no truth value; compare it with `is True`")


Condition: TypeAlias = bool | Undecided


@functools.lru_cache(maxsize=4096)
def equal(a: Size, b: Size) -> Condition:
    if a == b:
        return True
    difference = a - b
    if isinstance(difference, int) or any(never_negative(x - 1, QUICK) for x in (difference, -difference)):
        return False
    step = math.gcd(*(coefficient for monomial, coefficient in terms(difference).items() if monomial))
    return terms(difference).get((), 0) % step == 0 and Undecided(zero=(difference,))


@functools.lru_cache(maxsize=4096)
def at_most(a: Size, b: Size) -> Condition:
    margin = b - a
    if isinstance(margin, int):
        return margin >= 0
    if never_negative(margin, QUICK):
        return True
    return not never_negative(-margin - 1, QUICK) and Undecided(not_negative=(margin,))


def divides(divisor: Size, size: Size) -> Condition:
    return equal(size // divisor * divisor, size)


def either(*conditions: Condition) -> Condition:
    if any(condition is True for condition in conditions):
        return True
    undecided = [condition for condition in conditions if isinstance(condition, Undecided)]
    return bool(undecided) and Undecided(
        tuple(size for condition in undecided for size in condition.zero),
        tuple(size for condition in undecided for size in condition.not_negative),
    )
