"""`webnn export`."""

from __future__ import annotations

import contextlib
import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import click

from .._export.browser import TIMEOUT, open_chrome
from .._export.compression import WeightsType
from .._export.dimensions import Dims, parse_dims
from .._export.engine_files import find_engine
from .._export.javascript import write_export
from .._export.sources import Part, prepare
from .._export.verification import Verifier
from .._export.weights import parse_shard_size
from .._passes.sizing import Partition
from .._passes.specialization import dynamic_dimensions
from .models import Model
from .options import NumberRange, takes_inputs, takes_model, takes_runtime, takes_target, takes_timeout
from .output import echo, print_json, print_table, working
from .ports import ports
from .sizing import choose_sizes
from .targets import BrowserChoice, Finding, input_ranges, print_findings, print_narrowing, violations, whole_graphs
from .verifying import choose_runs, print_report, verify

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def _parse_bytes(context: click.Context, parameter: click.Parameter, text: str | None) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?((?:[kmg]i?)?)b?", (text or "").strip().lower())
    if text is not None and not found:
        raise click.BadParameter(f"{text!r} must be a number of bytes, such as 25MB or 100MiB.")
    return parse_shard_size(int(float(found[1]) * _UNITS[found[2]]) if found else None)


@click.command("export")
@takes_model
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@takes_target
@click.option("--fallback", is_flag=True, help="Add onnxruntime-web, for browsers without WebNN.")
@takes_runtime("As --fallback, with this installed copy of onnxruntime-web in place of a download.")
@click.option("--weights", type=click.Choice(get_args(WeightsType)), help="Store the weights in this type.")
@click.option(
    "--shard-size", metavar="BYTES", callback=_parse_bytes, help="Cut larger files, as in 25MB.  [default: 1GiB]"
)
@click.option("--verify", "verifies", is_flag=True, help="Run the export in Chrome, and compare with Python's result.")
@takes_inputs
@click.option(
    "--tolerance",
    type=NumberRange(0, 1),
    help="For --verify: a share of each output's greatest magnitude, or of 1.  [default: 0.001; for float16 0.01]",
)
@takes_timeout(TIMEOUT, "For --verify: how long one back end may take to load and run a graph.")
def command(
    model: str,
    directory: Path,
    dims: Dims,
    as_json: bool,
    limits: Path | None,
    browser: bool,
    fallback: bool,
    runtime: Path | None,
    weights: WeightsType | None,
    shard_size: int,
    verifies: bool,
    sources: tuple[str, ...],
    tolerance: float | None,
    timeout: float,
) -> None:
    """Write MODEL to DIR as a JavaScript module of WebNN calls, with its weights and a page that runs it.

    A dimension that --dim does not fix stays dynamic. By default the model is rewritten to the data types and ranks
    that the spec requires of every browser, with a warning for any node that needs more. With --limits or --browser
    such a node is an error. The exit status is 1 if the model cannot be exported, or if the browser's result differs.
    """
    if sources and not verifies:
        raise click.UsageError("--input is for --verify.")
    opened, parts, files, report = Model.find(model, dims), list[Part](), list[Path](), None
    with contextlib.ExitStack() as stack:
        with working(f"Exporting {model}"):
            target = BrowserChoice.choose(limits, browser, stack)
            chrome = (target.chrome or stack.enter_context(open_chrome())) if verifies else None
            graphs, findings = whole_graphs(opened)
            for source in graphs if dims else ():  # This refuses bounds within which the model could never run.
                choose_sizes(ports(source.graph.inputs), [Partition(source.graph)], dims)
            if graphs:
                engine = find_engine(runtime or fallback)
                parts = prepare(graphs, parse_dims(dims), target.limits, weights)
                runs = choose_runs(parts, sources) if verifies else []
                findings = violations(parts)
                if not (findings and target.is_real):
                    files = write_export(parts, directory, engine, shard_size)
        if not as_json:
            _print_export(model, target, parts, findings, files)
        if chrome and files:
            with working("Running it in the browser"):
                verifier = Verifier(chrome, directory, target.limits, engine, tolerance, timeout)
                report = verify(verifier, runs, is_compressed=bool(weights))
    if as_json:
        content: dict[str, Any] = {
            "model": model,
            "limits": target.description,
            "problems": list(map(asdict, findings)),
            "input_ranges": input_ranges(parts),
            "files": {str(path): path.stat().st_size for path in files},
        }
        print_json(content | (report.as_json() if report else {"verified": None, "error": None, "outputs": []}))
    elif report:
        print_report(report)
    if not files or (report and not report.passes):
        raise click.exceptions.Exit(1)


def _print_export(
    model: str, target: BrowserChoice, parts: list[Part], findings: list[Finding], files: list[Path]
) -> None:
    if not files:
        cause = f"these go beyond {target.description}" if parts else "WebNN cannot express these"
        echo(f"{model} cannot be exported, because {cause}:", err=True)
        print_findings(findings, err=True)
        return
    print_table(["file", "bytes"], ([path, f"{path.stat().st_size:,}"] for path in files))
    print_narrowing(parts)
    if findings:
        echo(f"Warning: these go beyond {target.description}, so some browsers will refuse them:", err=True)
        print_findings(findings, err=True)
        if any(dynamic_dimensions(part.prepared.declared) for part in parts):
            echo("\nBounds on the dimensions may be enough to prove that values fit: --dim NAME=MIN:MAX.", err=True)
    echo(f"To see it, run `webnn serve {shlex.quote(str(files[0].parent))}`.")
