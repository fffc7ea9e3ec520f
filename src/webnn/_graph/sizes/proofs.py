"""Proving that a polynomial over sizes is never negative, in a bounded number of steps.

A proof replaces one quotient, minimum or maximum at a time with a bound on it, until interval arithmetic decides.
That search is exponential, so two things cut it short. A goal that is negative at a sample point is false, so it is
dropped at once. And the search has a budget of goals rather than of time, so every machine finds the same proofs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from .polynomials import Factor

Monomial: TypeAlias = "tuple[Factor, ...]"
Polynomial: TypeAlias = Mapping[Monomial, int]
Bounds: TypeAlias = tuple[float, float]  # Exact integers, or infinite.

_MAX_DEPTH = 3
_SAMPLE_COUNT = 6


def proves_not_negative(claim: Polynomial, budget: int) -> bool:
    """Look for a proof among at most `budget` goals."""
    goals_left = budget

    def proves(goal: Polynomial, depth: int) -> bool:
        nonlocal goals_left
        if not goals_left:
            return False
        goals_left -= 1
        if interval(goal)[0] >= 0:
            return True
        if not depth or min(samples(goal)) < 0:
            return False
        ways = _sufficient_goals(goal)
        return any(all(proves(part, depth - 1) for part in parts) for parts in ways if goals_left)

    return proves(claim, _MAX_DEPTH)


def interval(polynomial: Polynomial) -> Bounds:
    """Bound a polynomial by interval arithmetic on its factors' bounds."""
    low: float = 0
    high: float = 0
    for monomial, coefficient in polynomial.items():
        term: Bounds = (coefficient, coefficient)
        for factor in monomial:
            corners = [a * b if a and b else 0 for a in term for b in factor.bounds]
            term = min(corners), max(corners)
        low, high = low + term[0], high + term[1]
    return low, high


def samples(polynomial: Polynomial) -> list[int]:
    """A polynomial's value at each sample point."""
    sums = [0] * _SAMPLE_COUNT
    for monomial, coefficient in polynomial.items():
        for point, values in enumerate(zip([coefficient] * _SAMPLE_COUNT, *(x.samples for x in monomial), strict=True)):
            sums[point] += math.prod(values)
    return sums


def dimension_samples(name: str, low: int, high: float) -> tuple[int, ...]:
    """A dimension's size at each sample point: both bounds, and values between them seeded by its name."""
    seed = sum(place * ord(letter) for place, letter in enumerate(name, 1))
    offsets = 0, 1, 2 + seed % 5, 100 + seed * 37 % 101, 4000 + seed * 59 % 211, 2**64
    return tuple(int(min(low + offset, high)) for offset in offsets)


def _sufficient_goals(goal: Polynomial) -> Iterator[list[Polynomial]]:
    """Lists of goals, each with one factor fewer at the top level. Proving all of any one list proves `goal`."""
    for monomial, coefficient in goal.items():
        if len(monomial) != 1 or not monomial[0].arguments:
            continue
        name, (a, b) = monomial[0].name, monomial[0].polynomials
        rest = {other: k for other, k in goal.items() if other is not monomial}
        if name in ("min", "max"):
            cases = [weighted_sum((1, rest), (coefficient, x)) for x in ([a] if a == b else [a, b])]
            yield from ([case] for case in cases) if (name == "max") == (coefficient > 0) else [cases]
        elif name == "//" and b.keys() == {()}:
            # d * (a // d) lies from a - (d - 1) to a, and a multiple of d that exceeds -d is not negative.
            slack = (b[()] - 1) * (1 - max(coefficient, 0))
            yield [weighted_sum((b[()], rest), (coefficient, a), (slack, {(): 1}))]


def weighted_sum(*parts: tuple[int, Polynomial]) -> Polynomial:
    result: dict[Monomial, int] = {}
    for weight, polynomial in parts:
        for monomial, coefficient in polynomial.items():
            result[monomial] = result.get(monomial, 0) + weight * coefficient
    return {monomial: coefficient for monomial, coefficient in result.items() if coefficient}
