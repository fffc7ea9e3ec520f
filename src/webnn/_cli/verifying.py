"""`webnn export --verify`: the inputs that it tries, and its report."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .._errors import printable
from .._export.browser import BACKENDS
from .._export.dimensions import sample_sizes
from .._export.sources import Part
from .._export.verification import Agreement, Arrays, Check, Verifier, agreement, in_python
from .._passes.sizing import Partition
from .feeds import random_feeds, read_feeds
from .output import UserError, assignments, echo, print_table
from .ports import Port, ports

_LACKS_A_FEATURE = "NotSupportedError: WebGPU is not available"
_FLAG = Port("bool", np.dtype(bool), (1,))


@dataclass
class Report:
    checks: list[Check]
    unavailable: list[str]  # The export's back ends that the browser lacks.
    weights_cost: list[Agreement]  # How far `--weights` moves Python's own results.

    @property
    def passes(self) -> bool:
        return all(check.passes for check in self.checks) and all(x.difference is not None for x in self.weights_cost)

    def as_json(self) -> dict[str, Any]:
        return {
            "verified": self.passes,
            "error": next((check.error for check in self.checks if check.error), None),
            "outputs": list(map(asdict, _worst([x for check in self.checks for x in check.outputs]))),
            "checks": list(map(asdict, self.checks)),
            "unverified_backends": self.unavailable,
            "weights_differences": {x.output: x.difference for x in self.weights_cost},
        }


def choose_runs(parts: Sequence[Part], sources: Sequence[str]) -> list[tuple[Part, list[Arrays]]]:
    """The inputs in the files that `--input` names, for the graph that they choose. Or random ones, for every graph."""
    if not sources:
        return [(part, _random_runs(part)) for part in parts]
    flags = parts[0].flags
    arrays = read_feeds(ports(parts[0].prepared.inputs) | dict.fromkeys(flags, _FLAG), sources).arrays
    for name in flags:
        if (size := arrays[name].size) != 1:
            raise UserError(f"the input {name!r} chooses a branch, so it must have one element, not {size}")
    return [(part, [arrays]) for part in parts if part.flags == {name: bool(arrays[name].item()) for name in flags}]


def _random_runs(part: Part) -> list[Arrays]:
    graph = part.prepared.declared
    # Smaller sizes, and larger ones: a batch of several, a KV cache that is not empty, and an image that is not square.
    extras = itertools.cycle((2, 3, 4))
    variations = (lambda size: size // 3, lambda size: size + size // 4 + next(extras))
    usual = random_feeds(inputs := ports(graph.inputs), {}, [Partition(graph)])
    others = {str(sizes): sizes for vary in variations if (sizes := sample_sizes(graph, vary)) not in ({}, usual.sizes)}
    return [usual.arrays, *(random_feeds(inputs, sizes).arrays for sizes in others.values())]


def verify(verifier: Verifier, runs: Sequence[tuple[Part, list[Arrays]]], *, is_compressed: bool) -> Report:
    """Python runs the graph as it was before any rewrite, except that it has the weights as they are stored."""
    if not verifier.engine:
        verifier.chrome.limits()  # This raises for a browser without WebNN, which is no fault of the export.
    offered = verifier.chrome.backends() if verifier.engine else ["webnn"]
    report = Report([], [name for name in BACKENDS if verifier.engine and name not in offered], [])
    for part, feeds in runs:
        declared, common = part.prepared.declared, part.prepared.common
        oracle = dataclasses.replace(common, inputs=declared.inputs) if is_compressed else declared
        if is_compressed:
            for exact, rounded in zip(in_python(declared, feeds), in_python(oracle, feeds), strict=True):
                report.weights_cost += [agreement(name, rounded[name], x, 1) for name, x in exact.items()]
        for check in verifier.check(part, oracle, feeds, offered):
            if _LACKS_A_FEATURE not in (check.error or ""):
                report.checks.append(check)
            elif check.backend not in report.unavailable:
                report.unavailable.append(check.backend)
    report.weights_cost = _worst(report.weights_cost)
    return report


def _severity(x: Agreement) -> float:
    return np.inf if x.difference is None else x.difference / max(x.allowed, 1e-30)


def _worst(agreements: Sequence[Agreement]) -> list[Agreement]:
    """For each output, the comparison that agrees least."""
    names = dict.fromkeys(x.output for x in agreements)
    return [max((x for x in agreements if x.output == name), key=_severity) for name in names]


def _difference(x: Agreement) -> str:
    return "NaN or infinite" if x.difference is None else f"{x.difference:.3g}"


def print_report(report: Report) -> None:
    """Print a row for each check, with the output that agrees least."""
    rows, has_graphs = [], any(check.graph for check in report.checks)
    for check in (check for check in report.checks if check.outputs):
        x = max(check.outputs, key=_severity)
        cells = [check.backend, assignments(check.dims) or "fixed", repr(x.output), _difference(x), f"{x.allowed:.3g}"]
        rows.append([check.graph] * has_graphs + cells)
    if rows:
        print_table(["graph"] * has_graphs + ["back end", "sizes", "output", "difference", "allowed"], rows)
    if report.weights_cost:
        x = max(report.weights_cost, key=_severity)
        change = "to NaN or an infinity" if x.difference is None else f"by up to {x.difference:.3g}"
        echo(f"Python ran with the stored weights too. They change {x.output!r} {change}.")
    for note in dict.fromkeys(_notes(report)):
        echo(note)
    for check in (check for check in report.checks if check.error):
        echo(f"The export failed {check.error} ({', '.join(filter(None, [check.backend, check.graph]))})", err=True)
    if not any(check.error for check in report.checks):
        echo(f"The browser's result {'matches' if report.passes else 'DIFFERS from'} Python's.")


def _notes(report: Report) -> list[str]:
    notes = [
        f"The back end {name} was not verified, since this browser lacks it or a feature of it."
        for name in report.unavailable
    ]
    for check in report.checks:
        if check.is_rounding:
            notes.append(
                f"On {check.backend} the difference is rounding: some quantized values are one step from Python's. "
                "Given the browser's values there, every operator agrees."
            )
        elif check.first_difference:
            notes.append(f"On {check.backend} the results first differ at {printable(check.first_difference)}.")
    return notes
