"""`webnn check`."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from pathlib import Path

import click

from .._export.dimensions import Dims, parse_dims
from .._export.sources import Part, prepare
from .._passes.sizing import Partition
from .models import Model
from .options import takes_model, takes_target
from .output import echo, print_json, working
from .ports import ports
from .sizing import choose_sizes
from .targets import BrowserChoice, input_ranges, print_findings, print_narrowing, violations, whole_graphs


@click.command("check")
@takes_model
@takes_target
def command(model: str, dims: Dims, as_json: bool, limits: Path | None, browser: bool) -> None:
    """Say whether MODEL runs wholly on WebNN in a browser, and if not, why and what would fix it.

    By default it is held to the data types and ranks that the spec requires of every browser. What `webnn export` can
    rewrite to fit counts as running. The exit status is 1 if something does not.
    """
    opened, parts, assumed = Model.find(model, dims), list[Part](), dict[str, int]()
    with working(f"Checking {model}"), contextlib.ExitStack() as stack:
        target = BrowserChoice.choose(limits, browser, stack)
        sources, findings = whole_graphs(opened)
        for source in sources:  # Only at fixed sizes can a tensor be seen to be too large.
            sizes = choose_sizes(ports(source.graph.inputs), [Partition(source.graph)], dims, worst_case=True)
            assumed |= {name: size for name, size in sizes.items() if not isinstance(dims.get(name), int)}
            parts += prepare([source], sizes, target.limits)
        exported = prepare(sources, parse_dims(dims), target.limits) if assumed else parts
        findings += violations(parts)
        unbounded = [] if findings else violations(exported)
    if as_json:
        report = {"model": model, "limits": target.description, "runs": not findings, "assumed_dims": assumed}
        report["dynamic_problems"] = list(map(asdict, unbounded))
        print_json({**report, "input_ranges": input_ranges(exported), "problems": list(map(asdict, findings))})
    elif not sources:
        echo(f"{model} does not run wholly on WebNN. These fall back in Python, and cannot be exported:")
        print_findings(findings)
        echo(f"\nOnce they are gone, the rest can be checked against {target.description}.")
    else:
        verdict = "does not run wholly" if findings else "runs wholly"
        echo(f"{model} {verdict} on WebNN, within {target.description}.")
        if assumed:
            taken = ", ".join(f"{name!r} = {size}" for name, size in assumed.items())
            echo(f"Its dimensions stay dynamic unless --dim fixes them. The sizes of tensors were checked at {taken}.")
        print_findings(findings) if findings else print_narrowing(exported)
        if unbounded:
            echo("Warning: these stay within the limits only if --dim fixes or bounds the dimensions:")
            print_findings(unbounded)
        if findings and not (limits or browser):
            echo("\nA real browser may take more than the spec requires: try --browser or --limits FILE.")
    if findings:
        raise click.exceptions.Exit(1)
