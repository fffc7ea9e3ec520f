"""`webnn bench`."""

from __future__ import annotations

import collections
import re
import sys
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import webnn

from .._backends.devices import REFERENCE
from .._backends.ort import profiling
from .._backends.ort.backend import OrtBackend
from .._backends.settings import Precision
from .._export.dimensions import Dims
from .._runtime.context import backend_of
from .comparison import compare_variants, print_comparison
from .feeds import Feeds
from .models import Model
from .options import takes_model, takes_run_options
from .output import UserError, duration, echo, print_facts, print_json, print_table, scaled, working
from .running import Runner

_SECONDS, _LEAST_RUNS = 3, 10
_PROFILED_RUNS = 20  # At most, since the engine keeps every event in memory.
_SHOWN_OPERATORS = 25
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@click.command("bench")
@takes_model
@takes_run_options
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(1),
    help=f"How many runs to time. By default as many as take {_SECONDS} seconds, and at least {_LEAST_RUNS}.",
)
@click.option("--profile", is_flag=True, help="Also give the time of each operator, by label.")
@click.option("--compare", is_flag=True, help="Also time each engine and variant, as high-performance does.")
def command(
    model: str,
    dims: Dims,
    as_json: bool,
    device: str | None,
    precision: Precision,
    sources: tuple[str, ...],
    runs: int | None,
    profile: bool,
    compare: bool,
) -> None:
    """Measure a model's build time, latency and peak memory.

    MODEL is an ONNX file, a .pt2 file, a saved graph or hf://owner/repo/file.
    """
    found = Model.find(model, dims)
    with working("Building"):
        context = webnn.create_context(device=device, precision=precision)
        if profile and not isinstance(backend_of(context), OrtBackend):
            raise UserError(
                f"--profile reads ONNX Runtime's timers, which the {context.device.name} device does not use"
            )
        if compare and context.device == REFERENCE:
            raise UserError("--compare times engines and variants, and the reference device has none")
        start = time.perf_counter()
        runner = Runner(found, context)
        build = time.perf_counter() - start
        feeds = runner.feeds(sources)
    with working("Warming up"):
        first = _timed(runner, feeds)
    times = _latencies(runner, feeds, runs)
    latency = dict(zip(_PERCENTILES, np.percentile(times, list(_PERCENTILES.values())).tolist(), strict=True))
    memory, operators = _peak_memory(), []
    if profile:
        with working("Profiling"):
            operators = _profile(found, context.device, precision, feeds, min(len(times), _PROFILED_RUNS))
    comparison = []
    if compare:
        with working("Comparing"):
            comparison = compare_variants(found, device, precision, feeds)
    if as_json:
        figures = {"build_seconds": build, "first_run_seconds": first, "runs": len(times), "latency_seconds": latency}
        extra = ({"profile": operators} if profile else {}) | ({"comparison": comparison} if compare else {})
        print_json({**runner.as_json(), **feeds.as_json(), **figures, "peak_memory_bytes": memory, **extra})
        return
    print_facts(
        {
            "device": runner,
            "inputs": feeds,
            "build": duration(build),
            "first run": duration(first),
            "runs": len(times),
            "latency": ", ".join(f"{name} {duration(seconds)}" for name, seconds in latency.items()),
            "peak memory": f"{scaled(memory, 'B')} for the whole process" if memory else "unknown on this system",
        }
    )
    if profile:
        _print_profile(operators)
    if compare:
        print_comparison(comparison)


def _timed(runner: Runner, feeds: Feeds) -> float:
    start = time.perf_counter()
    runner.run(feeds)
    return time.perf_counter() - start


def _latencies(runner: Runner, feeds: Feeds, runs: int | None) -> list[float]:
    times: list[float] = []
    start, done = time.perf_counter(), 0.0
    with working("Timing", measured=True) as show:
        while done < 1:
            times.append(_timed(runner, feeds))
            elapsed = time.perf_counter() - start
            show(done := len(times) / runs if runs else min(len(times) / _LEAST_RUNS, elapsed / _SECONDS))
    return times


def _peak_memory() -> int | None:
    """The most bytes that this process has had resident."""
    if sys.platform == "linux":  # There `getrusage` counts the memory of the parent at the fork.
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _profile(model: Model, device: webnn.Device, precision: Precision, feeds: Feeds, runs: int) -> list[dict[str, Any]]:
    """Time each operator in a second build, so that the timers do not slow the runs whose latency is reported."""
    times: dict[str, dict[str, float]] = collections.defaultdict(lambda: collections.defaultdict(float))
    with profiling.recording() as profiler, webnn.create_context(device=device.name, precision=precision) as context:
        runner = Runner(model, context)
        for _ in range(1 + runs):
            runner.run(feeds)
        parts = [(profiling.session_of(program), "") for program in runner.programs]
        parts += [(profiling.session_of(foreign.fallback), " (fallback)") for foreign in runner.fallbacks]
        for (session, origins), suffix in parts:
            for (origin, kernel), seconds in profiler.times(session, origins).items():
                times[origin + suffix if origin else f"({kernel}, made by the engine)"][kernel] += seconds
    rows: list[dict[str, Any]] = [
        {"operator": name, "kernels": list(kernels), "seconds": sum(kernels.values())}
        for name, kernels in times.items()
    ]
    return sorted(rows, key=lambda row: -row["seconds"])


def _print_profile(operators: list[dict[str, Any]]) -> None:
    total = sum(row["seconds"] for row in operators)
    rows = [(row["seconds"], row["operator"], " ".join(row["kernels"])) for row in operators[:_SHOWN_OPERATORS]]
    if rest := operators[_SHOWN_OPERATORS:]:
        rows.append((sum(row["seconds"] for row in rest), f"{len(rest)} more, which --json lists", ""))
    echo()
    print_table(
        ["time", "share", "operator", "kernels"],
        ([duration(seconds), f"{seconds / total if total else 0:.1%}", *words] for seconds, *words in rows),
    )
