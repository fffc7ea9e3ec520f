"""What `check` and `export` share: the browser that they aim at, and the account of what it would refuse."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import click

from .._errors import NotSupportedError, abridged, printable
from .._export.browser import Chrome, open_chrome
from .._export.browser_graph import BrowserGraph
from .._export.limits import read_target, required_target
from .._graph.nodes import Graph
from .._passes.target import Target, ViolationKind
from ..onnx._foreign import Foreign, Scope
from .models import Model, parameters
from .output import echo

_SHOWN_NODES = 5
_VIOLATION_FIXES: dict[ViolationKind, str] = {
    "operator": "Compute it with other operators, or aim at a browser that has it.",
    "data type": "Use a supported type here. A narrower one is taken only where the values provably fit it.",
    "rank": "Merge or drop axes before it, or aim at a browser with higher ranks.",
    "size": "Choose smaller dimensions, or cut the tensor into parts.",
}
# The importer's reasons are prose. The first of these phrases that one holds chooses the advice.
_FALLBACK_FIXES = {
    "control flow": "Export the model without If, Loop or Scan: one model for each branch, and loops in JavaScript.",
    "nothing that computes": "Compute it with other operators, or cut the model there and do that step in JavaScript.",
    "dynamic": "Fix the model's dimensions with --dim NAME=N.",
    "uncertain a length": "Fix the model's dimensions with --dim NAME=N, or export it with float weights.",
    "constant": "Make that input a constant of the model. WebNN's shapes and options never depend on data.",
    "rank of an input": "Declare the shapes of the model's inputs, and mend the nodes before this one.",
    "training mode": "Export the model for inference.",
    " type": "Export the model with a data type that WebNN has, such as float32 or int32.",
    "": "Export the model without what the reason names, or cut the model there and do that step in JavaScript.",
}

takes_target = parameters(
    click.option(
        "--limits",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Aim at a browser's opSupportLimits(), saved as JSON.",
    ),
    click.option("--browser", is_flag=True, help="Aim at the limits of the Chrome on this computer."),
)


@dataclass(frozen=True)
class BrowserChoice:
    description: str
    limits: Target
    chrome: Chrome | None = None

    @classmethod
    def choose(cls, limits: Path | None, browser: bool, stack: contextlib.ExitStack) -> BrowserChoice:
        if limits and browser:
            raise click.UsageError("Give --limits or --browser, not both.")
        if limits:
            return cls(f"the limits in {limits}", read_target(limits))
        if not browser:
            return cls("the spec's required limits", required_target())
        chrome = stack.enter_context(open_chrome())
        return cls(f"the limits of the browser, version {chrome.version}", read_target(chrome.limits()), chrome)


@dataclass(frozen=True)
class Finding:
    node: str
    kind: str
    reason: str
    fix: str


def whole_graph(model: Model) -> tuple[Graph | None, list[Finding]]:
    """The model as one WebNN graph, or else what stands in the way."""
    if model.is_saved_graph:
        return model.graph(), []
    imported = model.imported_for_graph()
    if findings := _fallbacks(imported.scope):
        return None, findings
    try:
        return model.graph(imported), []
    except NotSupportedError as error:
        reason = str(error).removeprefix("load: ")
        return None, [Finding("an input or output", "data type", reason, _FALLBACK_FIXES[" type"])]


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


def violations(prepared: BrowserGraph) -> list[Finding]:
    return [Finding(x.subject, x.kind, x.reason, _VIOLATION_FIXES[x.kind]) for x in prepared.problems]


def print_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    """Nodes with the same reason are listed together."""
    groups: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        groups.setdefault((finding.reason, finding.fix), []).append(printable(finding.node))
    for (reason, fix), nodes in groups.items():
        echo(f"\n{', '.join(abridged(nodes, _SHOWN_NODES))}\n  why: {printable(reason)}\n  fix: {fix}", err=err)


def print_input_ranges(prepared: BrowserGraph) -> None:
    for name, (low, high) in prepared.input_ranges.items():
        narrow = prepared.graph.inputs[name].data_type
        echo(f"The input {name!r} is computed as {narrow}, so run() takes values from {low} to {high}.")
