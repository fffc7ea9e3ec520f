"""Finding the fastest variant within a budget of time.

The search is greedy. It times each engine, and then adds that engine's options one at a time, keeping those that help.
Each variant takes turns with the best so far, so that a change in the machine's load affects both.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TypeAlias

from ..._graph.data_types import Array
from ..base import Program, cause
from .agreement import relative_error
from .variants import Variant, Variants

Run: TypeAlias = Callable[[Program], list[Array]]

_LEAST_GAIN = 0.98  # A variant must take less than this share of the time, or the difference may be noise.
_CLEAR_RATIO = 1.15  # If each of the first rounds shows this much of a difference, no more are needed.
_LEAST_ROUNDS = 3
_SIGNIFICANT_DEVIATIONS = 3  # For the sign test that ends a closer comparison.
_COMPARISON_SECONDS = 2  # No round beyond the first few starts after this.
_TURN_SECONDS, _MOST_CALLS = 0.01, 100  # A turn is this long, unless that takes more calls.
_WARM_SECONDS = 0.05  # A longer run gains little from the caches that the one before it left, so it needs no warm-up.


@dataclass(frozen=True)
class Measurement:
    """One variant's time over the default's, and its error against the default's results. NaN means not measured."""

    variant: Variant
    ratio: float = math.nan
    error: float = math.nan
    refusal: str = ""  # Why it cannot be chosen.


@dataclass(frozen=True)
class Report:
    measurements: Sequence[Measurement]
    winner: Measurement
    default_seconds: float


class Search:
    """Making one runs the default, for its `expected` results and its `seconds`. `program` is the best so far."""

    def __init__(self, variants: Variants, default: Program, run: Run, tolerance: float, budget: float) -> None:
        self._variants, self._run, self._tolerance = variants, run, tolerance
        self._deadline, self._slowest_compile = perf_counter() + budget, 0.0
        self._winner, self.program = Measurement(variants.default, 1.0, 0.0), default
        self._measurements = [self._winner]
        self.expected = run(default)
        self._default_times = [self._time(default, 1)]

    @property
    def seconds(self) -> float:
        return statistics.median(self._default_times)

    def run(self) -> Report:
        default = self._winner
        starts = [default if x == default.variant else self._measure(x) for x in self._variants.starting_points()]
        for best in sorted((x for x in starts if not x.refusal), key=lambda x: x.ratio):
            for option in self._variants.options(best.variant.engine):
                found = self._measure(best.variant.plus(option))
                if not found.refusal and found.ratio < _LEAST_GAIN * best.ratio:
                    best = found
        return Report(self._measurements, self._winner, self.seconds)

    def _measure(self, variant: Variant) -> Measurement:
        self._measurements.append(found := self._challenge(variant))
        return found

    def _challenge(self, variant: Variant) -> Measurement:
        start = perf_counter()
        if start + self._slowest_compile + (2 * _LEAST_ROUNDS + 1) * self.seconds > self._deadline:
            return Measurement(variant, refusal="the budget ran out")
        try:
            program = self._variants.compile(variant)
            self._slowest_compile = max(self._slowest_compile, perf_counter() - start)
            error = relative_error(self._run(program), self.expected)
            ratio = self._time_over_winner(program)
        except Exception as failure:
            return Measurement(variant, refusal=f"it failed: {cause(failure)}")
        refusal = "" if error <= self._tolerance else f"its results differ by more than {self._tolerance:g}"
        found = Measurement(variant, ratio * self._winner.ratio, error, refusal)
        if not refusal and ratio < _LEAST_GAIN:
            self._winner, self.program = found, program
        return found

    def _time_over_winner(self, program: Program) -> float:
        end, ratios = min(perf_counter() + _COMPARISON_SECONDS, self._deadline), list[float]()
        while not _are_enough(ratios, is_late=perf_counter() > end):
            if len(ratios) % 2:  # Each goes first in every other round.
                winner, challenger = self._turn(self.program), self._turn(program)
            else:
                challenger, winner = self._turn(program), self._turn(self.program)
            ratios.append(challenger / winner)
            self._default_times.append(winner / self._winner.ratio)
        return statistics.median(ratios)

    def _turn(self, program: Program) -> float:
        if (seconds := self.seconds) < _WARM_SECONDS:
            self._run(program)
        return self._time(program, min(math.ceil(_TURN_SECONDS / seconds), _MOST_CALLS))

    def _time(self, program: Program, calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            self._run(program)
        return (perf_counter() - start) / calls


def _are_enough(ratios: Sequence[float], is_late: bool) -> bool:
    if len(ratios) < _LEAST_ROUNDS:
        return bool(ratios) and is_late and min(ratios) > _CLEAR_RATIO  # A slow loser must not overrun the budget.
    lead = abs(sum(1 if ratio < _LEAST_GAIN else -1 for ratio in ratios))
    is_significant = lead >= _SIGNIFICANT_DEVIATIONS * math.sqrt(len(ratios))
    return is_late or is_significant or min(ratios) > _CLEAR_RATIO or max(ratios) < 1 / _CLEAR_RATIO
