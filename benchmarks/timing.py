"""Timing two things side by side on a noisy machine."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

HEADER = "work", "webnn", "peer", "ratio: median (quartiles)"


class Row(str):
    """A line of the table, which remembers its numbers for the chart."""

    work: str
    quartiles: list[float]


@dataclass(frozen=True)
class Comparison:
    ours: float
    peer: float
    quartiles: list[float]  # Of the ratio within each round.

    def row(self, work: str, *notes: str) -> Row:
        low, ratio, high = self.quartiles
        times = f"{duration(self.ours)} | {duration(self.peer)}"
        row = Row(f"| {work} | {times} | {ratio:.2f} ({low:.2f}-{high:.2f}) |" + "".join(f" {x} |" for x in notes))
        row.work, row.quartiles = work, self.quartiles
        return row


def unmeasured(work: str, reason: str) -> str:
    return f"| {work} | not measured: {reason} | | |"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def compare(
    ours: Callable[[], object], peer: Callable[[], object], *, rounds: int, calls: int, pause: float = 0
) -> Comparison:
    """Time the two in turns, swapping which goes first. `pause` lets the other's spinning threads go to sleep."""

    def seconds(work: Callable[[], object]) -> float:
        time.sleep(pause)
        work()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    pairs = []
    for index in range(rounds):
        step = 1 if index % 2 else -1
        pairs.append([seconds(work) for work in (ours, peer)[::step]][::step])
    medians = (statistics.median(side) for side in zip(*pairs, strict=True))
    return Comparison(next(medians), next(medians), statistics.quantiles([a / b for a, b in pairs], n=4))
