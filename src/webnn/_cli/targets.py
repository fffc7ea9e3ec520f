"""What `check` and `export` share: the browser that they aim at, and the account of what it would refuse."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from .._errors import NotSupportedError, abridged, listed, printable
from .._export.browser import Chrome, open_chrome
from .._export.limits import read_target, required_target
from .._export.sources import Part, Source
from .._passes.ranges import Range
from .._passes.target import Target, ViolationKind
from ..onnx._branches import branches_of
from ..onnx._foreign import Foreign, Scope
from .models import Model
from .output import echo

_SHOWN_NODES = 5
_VIOLATION_FIXES: dict[ViolationKind, str] = {
    "operator": "Compute it with other operators, or aim at a browser that has it.",
    "data type": "Use a supported type here. A narrower one is taken only where the values provably fit it.",
    "rank": "Merge or drop axes before it, or aim at a browser with higher ranks.",
    "size": "Choose smaller dimensions, or cut the tensor into parts.",
}
# The importer's reasons are prose. The first of these phrases that a reason contains chooses the advice.
_FALLBACK_FIXES = {
    "control flow": "Let a bool input choose each If, or export one model for each branch. Write loops in JavaScript.",
    "nothing that computes": "Compute it with other operators, or cut the model there and do that step in JavaScript.",
    "dynamic": "Fix the model's dimensions with --dim NAME=N.",
    "uncertain a length": "Fix the model's dimensions with --dim NAME=N, or export it with float weights.",
    "constant": "Make that input a constant of the model. WebNN's shapes and options never depend on data.",
    "rank of an input": "Declare the shapes of the model's inputs, and mend the nodes before this one.",
    "training mode": "Export the model for inference.",
    " type": "Export the model with a data type that WebNN has, such as float32 or int32.",
    "": "Export the model without what the reason names, or cut the model there and do that step in JavaScript.",
}


@dataclass(frozen=True)
class BrowserChoice:
    description: str
    limits: Target
    chrome: Chrome | None = None
    is_real: bool = True  # False for the least that the spec requires, which a real browser may exceed.

    @classmethod
    def choose(cls, limits: Path | None, browser: bool, stack: contextlib.ExitStack) -> BrowserChoice:
        if limits and browser:
            raise click.UsageError("Give --limits or --browser, not both.")
        if limits:
            return cls(f"the limits in {limits}", read_target(limits))
        if not browser:
            return cls("the spec's required limits", required_target(), is_real=False)
        chrome = stack.enter_context(open_chrome())
        return cls(f"the limits of the browser, version {chrome.version}", read_target(chrome.limits()), chrome)


@dataclass(frozen=True)
class Finding:
    node: str
    kind: str
    reason: str
    fix: str


def whole_graphs(model: Model) -> tuple[list[Source], list[Finding]]:
    """The model as one WebNN graph, or one for each branch of an If. If that fails: no graphs, and the reasons."""
    if model.is_graph:
        return [Source(None, {}, model.graph(keep_unused=True))], []
    branches = branches_of(model.imported_for_graph())
    if findings := [finding for _, imported in branches for finding in _fallbacks(imported.scope)]:
        return [], list(dict.fromkeys(findings))
    try:
        return [Source(None, flags, model.graph(imported, keep_unused=True)) for flags, imported in branches], []
    except NotSupportedError as error:
        reason = str(error).removeprefix("load: ")
        return [], [Finding("an input or output", "data type", reason, _FALLBACK_FIXES[" type"])]


def _fallbacks(main: Scope) -> list[Finding]:
    """The nodes that WebNN cannot express, which an `InferenceSession` would leave to ONNX Runtime."""
    scopes, found = [main], []
    for scope in scopes:
        for entry in scope.entries:
            if isinstance(entry, Foreign):
                scopes += entry.branches or ()
                head, name, reason = entry.reason.partition(f"{entry.name!r}: ")
                fix = next(fix for phrase, fix in _FALLBACK_FIXES.items() if phrase in reason)
                found.append(Finding(head + name.removesuffix(": "), "fallback", reason, fix))
    return found


def violations(parts: Iterable[Part]) -> list[Finding]:
    problems = (problem for part in parts for problem in part.prepared.problems)
    return list(dict.fromkeys(Finding(x.subject, x.kind, x.reason, _VIOLATION_FIXES[x.kind]) for x in problems))


def print_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    """Nodes with the same reason are listed together."""
    groups: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        groups.setdefault((finding.reason, finding.fix), []).append(printable(finding.node))
    for (reason, fix), nodes in groups.items():
        echo(f"\n{', '.join(abridged(nodes, _SHOWN_NODES))}\n  why: {printable(reason)}\n  fix: {fix}", err=err)


def input_ranges(parts: Iterable[Part]) -> dict[str, Range]:
    """The values that `run` takes for each narrowed input. Where branches differ, this is the narrowest range."""
    found = (item for part in parts for item in part.prepared.input_ranges.items())
    return dict(sorted(found, key=lambda item: -item[1][1]))


def print_narrowing(parts: Sequence[Part]) -> None:
    """Say which values and sizes `run` will refuse, because the export computes them in a narrower type."""
    groups: dict[tuple[str, Range], list[str]] = {}
    for name, ends in input_ranges(parts).items():
        narrow = next(x.prepared.graph.inputs[name].data_type for x in parts if name in x.prepared.input_ranges)
        groups.setdefault((narrow, ends), []).append(repr(name))
    for (data_type, (low, high)), names in groups.items():
        which = f"input {names[0]} is" if len(names) == 1 else f"inputs {', '.join(abridged(names, _SHOWN_NODES))} are"
        echo(f"The {which} computed as {data_type}, so run() takes values from {low} to {high}.")
    if limits := {name: most for part in parts for name, most in part.prepared.size_limits.items()}:
        echo(f"Sizes are computed in 32 bits, so run() takes {listed(limits)} up to {min(limits.values())}.")
