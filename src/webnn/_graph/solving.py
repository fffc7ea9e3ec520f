"""Finding sizes for dimensions, near preferred ones, at which a graph's conditions hold.

This is a backtracking search. Each step takes a failing condition, and repairs it by moving one of its dimensions, or
several equal dimensions together, such as an image's sides. NumPy tests thousands of candidate sizes at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import ValidationError
from .conditions import Undecided
from .data_types import Array
from .sizes import Size, nested_factors, terms

_GREATEST = 2**22  # No size above this is tried.
_CHUNK = 2**13  # How many candidates are tested at once.
_ALTERNATIVES = 6  # How many sizes are tried for one move, before the search backtracks.
_MAX_OPERATIONS = 50_000  # About a second of array operations. Unlike a timeout, it is the same on every machine.

# In float64 a product cannot wrap around. Rounding does no harm, since a solution is confirmed with integers.
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: np.floor(np.divide(a, b)),
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
}


class Choice(NamedTuple):
    """The sizes that a dimension may be given."""

    preferred: int
    least: int
    most: int


class Unsolved(Exception):
    """No sizes were found. The candidates that were tried failed these `conditions`."""

    def __init__(self, conditions: list[Undecided]) -> None:
        self.conditions = conditions


def solve(conditions: Iterable[Undecided], choices: Mapping[str, Choice]) -> dict[str, int]:
    """Find a size for each dimension in `choices`. Conditions on any other dimension are ignored."""
    search = _Search(conditions, choices)
    found = search.repaired({name: choice.preferred for name, choice in choices.items()}, frozenset())
    if found is None:
        raise Unsolved(list(search.obstacles))
    return found


class _Search:
    def __init__(self, conditions: Iterable[Undecided], choices: Mapping[str, Choice]) -> None:
        named = ((x, frozenset(dimension.name for dimension in x.dimensions())) for x in conditions)
        self._names = dict(sorted((pair for pair in named if pair[1] <= choices.keys()), key=lambda pair: len(pair[1])))
        self._choices = choices
        self._operations = 0
        self.obstacles: dict[Undecided, None] = {}  # The conditions that failed, as an ordered set.

    def repaired(self, sizes: dict[str, int], settled: frozenset[str]) -> dict[str, int] | None:
        """Sizes at which every condition holds. The `settled` dimensions are not changed."""
        while (broken := self._first_broken(sizes)) is not None and len(self._names[broken]) == 1:
            # Every later move respects the conditions on a single dimension, so this step never needs backtracking.
            if not (moves := self._moves(broken, sizes, settled)):
                return None
            sizes = sizes | moves[0]
            self.obstacles.clear()
        if broken is None:
            return sizes
        for move in self._moves(broken, sizes, settled):
            if (found := self.repaired(sizes | move, settled.union(move))) is not None:
                return found
        return None

    def _first_broken(self, sizes: Mapping[str, int]) -> Undecided | None:
        values = dict(sizes)
        self._operations += len(self._names) // 16  # Testing one size is cheaper than testing a chunk.
        for condition in self._names:
            try:
                if not condition.holds(values):
                    return condition
            except ValidationError:  # The condition divides by 0, or overflows.
                return condition
        return None

    def _moves(self, broken: Undecided, sizes: Mapping[str, int], settled: frozenset[str]) -> list[dict[str, int]]:
        """Ways to repair a condition, best first. Most are near the present sizes, and need no long scan."""
        near = _CHUNK + 2 * max(sizes[name] for name in self._names[broken])
        moves = self._moves_up_to(broken, sizes, settled, near)
        # A size of 1 satisfies any broadcast, but is seldom the size that the model is meant for.
        if not moves or (len(broken.zero) > 1 and 1 in moves[0].values()):
            return self._moves_up_to(broken, sizes, settled, _GREATEST) or moves
        return moves

    def _moves_up_to(
        self, broken: Undecided, sizes: Mapping[str, int], settled: frozenset[str], limit: int
    ) -> list[dict[str, int]]:
        """The best size for each group of the condition's dimensions, then the next best, and so on.

        Among moves of equal rank, growing comes before shrinking, and a small change before a large one.
        """
        self.obstacles[broken] = None
        free = [name for name in sizes if name in self._names[broken] and name not in settled]
        groups: dict[tuple[str, ...], None] = {(name,): None for name in free}
        for size in dict.fromkeys(sizes[name] for name in free):
            equal = tuple(name for name in free if sizes[name] == size)
            groups |= dict.fromkeys([*itertools.combinations(equal, 2), equal])
        ranked = []
        for group in itertools.takewhile(lambda _: self._operations <= _MAX_OPERATIONS, groups):
            decided = settled.union(group)
            others = [x for x, names in self._names.items() if names <= decided and not names.isdisjoint(group)]
            for rank, size in enumerate(self._solutions([broken, *others], group, sizes, limit)):
                distance = abs(math.log((size + 1) / (sizes[group[0]] + 1)))
                ranked.append(((rank, size < sizes[group[0]], distance), dict.fromkeys(group, size)))
        return [move for _, move in sorted(ranked, key=lambda pair: pair[0])]

    def _solutions(
        self, conditions: Sequence[Undecided], group: Sequence[str], sizes: Mapping[str, int], limit: int
    ) -> list[int]:
        """A few sizes for a group of dimensions at which the conditions hold, with the other dimensions unchanged."""
        least, most = max(self._choices[x].least for x in group), min(self._choices[x].most for x in group)
        for candidates in _candidates(sizes[group[0]], least, min(most, limit)):
            if self._operations > _MAX_OPERATIONS:
                break
            values: dict[Any, Any] = {**sizes, **dict.fromkeys(group, candidates)}
            good = np.ones(len(candidates), bool)
            with np.errstate(all="ignore"):
                for condition in conditions:
                    good &= self._holds(condition, values)
                    if not good.any():
                        self.obstacles[condition] = None
                        break
                else:
                    return _best(candidates[good])
        return []

    def _holds(self, condition: Undecided, values: dict[Any, Any]) -> Any:
        """A vectorized `Undecided.holds`: some of the values are arrays of candidates."""

        def polynomial(size: Size) -> Any:
            self._operations += len(terms(size))
            return sum(math.prod((values[x] for x in monomial), start=float(k)) for monomial, k in terms(size).items())

        holds = False
        for tested, test in ((condition.zero, np.equal), (condition.not_negative, np.greater_equal)):
            for size in tested:
                for factor in nested_factors(size, values):
                    arguments = map(polynomial, factor.arguments)
                    values[factor] = _FUNCTIONS[factor.name](*arguments) if factor.arguments else values[factor.name]
                holds = holds | test(polynomial(size), 0)
        return holds


def _candidates(size: int, least: int, most: int) -> Iterator[Array]:
    """The greater sizes and then the lesser, nearest first, in chunks."""
    for sizes in (range(size + 1, most + 1), range(min(size - 1, most), least - 1, -1)):
        for start in range(0, len(sizes), _CHUNK):
            chunk = sizes[start : start + _CHUNK]
            yield np.arange(chunk.start, chunk.stop, chunk.step, dtype=np.float64)


def _best(solutions: Array) -> list[int]:
    """The nearest solutions. If they begin with a short run of consecutive sizes, the roundest of those comes first.

    For example, patches of 16 pixels allow 192 to 207, of which 192 is the natural choice.
    """
    run = solutions[abs(solutions - solutions[0]) == np.arange(len(solutions))].astype(int)
    first = run[np.argmax(run & -run)] if len(run) <= run[0] // 8 else run[0]
    return list(dict.fromkeys(map(int, [first, *solutions[: _ALTERNATIVES - 1]])))
