"""`webnn bench --compare`: the table from which a high-performance context chooses."""

from __future__ import annotations

import dataclasses
from typing import Any

import webnn

from .._backends.settings import Precision
from .._backends.tuning.backend import TunedBackend
from .._backends.tuning.program import TunedProgram
from .._backends.tuning.search import Report
from .._runtime.context import backend_of
from .feeds import Feeds
from .models import Model
from .output import duration, echo, finite_or_none, print_table
from .running import Runner


def compare_variants(model: Model, device: str | None, precision: Precision, feeds: Feeds) -> list[dict[str, Any]]:
    """A row for each variant of each graph that runs. There is no budget, and the cache is not read or written."""
    with webnn.create_context("high-performance", device=device, precision=precision) as context:
        backend = backend_of(context)
        assert isinstance(backend, TunedBackend)
        backend.tuning = dataclasses.replace(backend.tuning, folder=None, exhaustive=True)
        runner = Runner(model, context)
        runner.run(feeds)
    reports = [program.report for program in runner.programs if isinstance(program, TunedProgram)]
    return [row for number, report in enumerate(reports, 1) if report for row in _rows(number, report)]


def _rows(partition: int, report: Report) -> list[dict[str, Any]]:
    return [
        {
            "partition": partition,
            "engine": x.variant.engine,
            "options": list(x.variant.options),
            "seconds": finite_or_none(x.ratio * report.default_seconds),
            "ratio": finite_or_none(x.ratio),
            "error": finite_or_none(x.error),
            "chosen": x is report.winner,
            "refusal": x.refusal or None,
        }
        for x in report.measurements
    ]


def print_comparison(rows: list[dict[str, Any]]) -> None:
    echo()
    if not rows:
        echo("No WebNN graph runs for these inputs, so there is nothing to compare.")
        return
    first = 0 if rows[-1]["partition"] > 1 else 1  # A lone partition needs no number.
    print_table(["partition", "variant", "time", "ratio", "error", ""][first:], (_cells(row)[first:] for row in rows))


def _cells(row: dict[str, Any]) -> list[object]:
    timing = ["", ""] if row["ratio"] is None else [duration(row["seconds"]), f"{row['ratio']:.2f}"]
    error = "" if row["error"] is None else f"{row['error']:.1e}" if row["error"] else "0"
    verdict = "chosen" if row["chosen"] else row["refusal"] or ""
    return [row["partition"], ", ".join([row["engine"], *row["options"]]), *timing, error, verdict]
