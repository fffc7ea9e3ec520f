"""Timing two things side by side on a noisy machine."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Work = Callable[[], Any]
HEADER = "work", "webnn", "peer", "ratio: median (quartiles)"


class Row(str):
    """A line of the table, which remembers its numbers for the chart."""

    work: str
    quartiles: list[float]


@dataclass(frozen=True)
class Comparison:
    ours: float
    peer: float
    quartiles: list[float]  # The quartiles of the ratio within each round.

    @classmethod
    def of(cls, ours: Sequence[float], peer: Sequence[float]) -> Comparison:
        """Summarize the seconds that each side took in each round."""
        ratios = [a / b for a, b in zip(ours, peer, strict=True)]
        return cls(statistics.median(ours), statistics.median(peer), statistics.quantiles(ratios, n=4))

    @property
    def ratio(self) -> float:
        return self.quartiles[1]

    def row(self, work: str, *notes: str) -> Row:
        low, ratio, high = self.quartiles
        times = f"{duration(self.ours)} | {duration(self.peer)}"
        row = Row(f"| {work} | {times} | {ratio:.2f} ({low:.2f}-{high:.2f}) |" + "".join(f" {x} |" for x in notes))
        row.work, row.quartiles = work, self.quartiles
        return row


def heading(columns: Sequence[str]) -> str:
    """The first two lines of a table in Markdown."""
    return f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}"


def with_mean(rows: Iterable[Row], columns: Sequence[str] = HEADER) -> Iterator[str]:
    """The rows, and then one with the geometric mean of their ratios."""
    ratios = []
    for row in rows:
        ratios.append(row.quartiles[1])
        yield row
    empty_cells = " |" * (len(columns) - len(HEADER))
    yield f"| the geometric mean of those {len(ratios)} | | | {statistics.geometric_mean(ratios):.2f} |{empty_cells}"


def unmeasured(work: str, reason: str) -> str:
    return f"| {work} | not measured: {reason} | | |"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def calls_within(seconds: float, work: Work) -> int:
    """How many calls take about so long, judged by one."""
    start = time.perf_counter()
    work()
    return math.ceil(seconds / (time.perf_counter() - start))


def compare(ours: Work, peer: Work, *, rounds: int, calls: int, pause: float = 0) -> Comparison:
    """Time `calls` calls of each side in every round. `pause` lets the other's spinning threads go to sleep."""

    def seconds(work: Work) -> float:
        time.sleep(pause)
        work()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    return take_turns(lambda: seconds(ours), lambda: seconds(peer), rounds)


def take_turns(ours: Callable[[], float], peer: Callable[[], float], rounds: int) -> Comparison:
    """Each function times one round of its side. The peer goes first in every other round."""
    our_times, peer_times = list[float](), list[float]()
    turns = [(ours, our_times), (peer, peer_times)]
    for _ in range(rounds):
        turns.reverse()
        for measure, times in turns:
            times.append(measure())
    return Comparison.of(our_times, peer_times)
