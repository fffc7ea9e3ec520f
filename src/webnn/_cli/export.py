"""`webnn export`."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

import webnn

from .._errors import listed
from .._export.browser import Chrome, open_chrome
from .._export.browser_graph import BrowserGraph, for_browser
from .._export.javascript import write_export
from .._graph.data_types import FLOATS, Array
from .._graph.nodes import Graph
from .._runtime.graph import compile_graph
from .feeds import random_feeds
from .models import Dims, Model, takes_model, working
from .output import UserError, assignments, echo, print_json, print_table
from .ports import ports
from .sizing import Partition, choose_sizes, dim_options
from .targets import BrowserChoice, Finding, print_findings, print_input_ranges, takes_target, violations, whole_graph

_TOLERANCES = {"float32": 1e-3, "float16": 1e-2}


@dataclass(frozen=True)
class Agreement:
    output: str
    difference: float | None  # The greatest. None where NaN or an infinity is on one side only.
    allowed: float

    @property
    def holds(self) -> bool:
        return self.difference is not None and self.difference <= self.allowed


@click.command("export")
@takes_model
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@takes_target
@click.option("--verify", is_flag=True, help="Run the export in Chrome, and compare with Python's result.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    help="For --verify: a share of each output's greatest magnitude, or of 1.  [default: 0.001; for float16 0.01]",
)
def command(
    model: str,
    directory: Path,
    dims: Dims,
    as_json: bool,
    limits: Path | None,
    browser: bool,
    verify: bool,
    tolerance: float | None,
) -> None:
    """Write MODEL to DIR as a JavaScript module of WebNN calls, with its weights and a page that runs it.

    By default it is rewritten to the data types and ranks that the spec requires of every browser, with a warning for
    any node that needs more. With --limits or --browser such a node is an error. The exit status is 1 if the model
    cannot be exported, or if the browser's result differs.
    """
    opened, prepared, files = Model.find(model, dims), None, list[Path]()
    with contextlib.ExitStack() as stack:
        with working(f"Exporting {model}"):
            target = BrowserChoice.choose(limits, browser, stack)
            chrome = (target.chrome or stack.enter_context(open_chrome())) if verify else None
            graph, findings = whole_graph(opened)
            if graph:
                prepared = for_browser(graph, _sizes(graph, dims), target.limits)
                if not (findings := violations(prepared)) or not (limits or browser):
                    files = write_export(prepared, directory)
        if not as_json:
            _print_export(model, target, prepared, findings, files)
        agreements, failure = list[Agreement](), None
        if chrome and graph and prepared and files:
            with working("Running it in the browser"):
                agreements, failure = _verify(chrome, directory, graph, prepared, tolerance)
    verified = not failure and all(x.holds for x in agreements) if verify and files else None
    if as_json:
        report: dict[str, Any] = {"model": model, "limits": target.description, "problems": list(map(asdict, findings))}
        report["input_ranges"] = prepared.input_ranges if prepared else {}
        report["files"] = {str(path): path.stat().st_size for path in files}
        print_json({**report, "verified": verified, "error": failure, "outputs": list(map(asdict, agreements))})
    elif verified is not None:
        _print_verdict(agreements, failure)
    if not files or verified is False:
        raise click.exceptions.Exit(1)


def _sizes(graph: Graph, dims: Dims) -> dict[str, int]:
    """Opening the model applied the sizes that the user gave, except those of 0. We never choose the others."""
    sizes = choose_sizes(ports(graph.inputs), [Partition(graph)], dims)
    if missing := {name: size for name, size in sizes.items() if not isinstance(dims.get(name), int)}:
        raise UserError(
            f"a browser needs a fixed size for {listed(missing)}; give {dim_options(dict.fromkeys(missing, 'N'))}\n"
            f"For example, the model accepts {assignments(missing)}."
        )
    return sizes


def _verify(
    chrome: Chrome, directory: Path, graph: Graph, prepared: BrowserGraph, tolerance: float | None
) -> tuple[list[Agreement], str | None]:
    """Python runs the graph as it was before any rewrite. Also returns the browser's error, if it has one."""
    chrome.limits()  # A browser without WebNN is no fault of the export.
    feeds = random_feeds(ports(prepared.inputs), {}).arrays
    with webnn.create_context(device="cpu") as context:
        expected = context.compute(compile_graph("build", context, graph), feeds)
    try:
        with chrome.tab(directory) as tab:
            actual = tab.run(feeds)
    except webnn.OperationError as error:
        return [], str(error)
    return [_agreement(name, actual[name], array, tolerance) for name, array in expected.items()], None


def _agreement(name: str, actual: Array, expected: Array, tolerance: float | None) -> Agreement:
    if expected.dtype.name not in FLOATS:
        unequal = actual != expected
        pairs = zip(actual[unequal].tolist(), expected[unequal].tolist(), strict=True)
        return Agreement(name, max((abs(int(a) - int(b)) for a, b in pairs), default=0), 0)
    finite = np.isfinite(expected) & np.isfinite(actual)
    ours, theirs = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    share = _TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    comparable = np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    difference = float(np.abs(ours - theirs).max(initial=0)) if comparable else None
    return Agreement(name, difference, share * float(np.abs(theirs).max(initial=1)))


def _print_export(
    model: str, target: BrowserChoice, prepared: BrowserGraph | None, findings: list[Finding], files: list[Path]
) -> None:
    if prepared is None or not files:
        cause = "WebNN cannot express these" if prepared is None else f"these go beyond {target.description}"
        echo(f"{model} cannot be exported, because {cause}:", err=True)
        print_findings(findings, err=True)
        return
    print_table(["file", "bytes"], ([path, f"{path.stat().st_size:,}"] for path in files))
    print_input_ranges(prepared)
    if findings:
        echo(f"Warning: these go beyond {target.description}, so some browsers will refuse them:", err=True)
        print_findings(findings, err=True)
    server = f"python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(files[0].parent))}"
    echo(f"To see it, run `{server}` and open http://localhost:8000.")


def _print_verdict(agreements: list[Agreement], failure: str | None) -> None:
    if failure:
        echo(f"The export failed {failure}", err=True)
        return
    rows = (
        [repr(x.output), "NaN or infinite" if x.difference is None else f"{x.difference:.3g}", f"{x.allowed:.3g}"]
        for x in agreements
    )
    print_table(["output", "difference", "allowed"], rows)
    echo(f"The browser's result {'matches' if all(x.holds for x in agreements) else 'DIFFERS from'} Python's.")
