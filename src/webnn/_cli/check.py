"""`webnn check`."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from pathlib import Path

import click

from .._export.browser_graph import for_browser
from .models import Dims, Model, takes_model, working
from .output import echo, print_json
from .ports import ports
from .sizing import Partition, choose_sizes
from .targets import BrowserChoice, print_findings, print_input_ranges, takes_target, violations, whole_graph


@click.command("check")
@takes_model
@takes_target
def command(model: str, dims: Dims, as_json: bool, limits: Path | None, browser: bool) -> None:
    """Say whether MODEL runs wholly on WebNN in a browser, and if not, why and what would fix it.

    By default it is held to the data types and ranks that the spec requires of every browser. What `webnn export` can
    rewrite to fit counts as running. The exit status is 1 if something does not.
    """
    opened, prepared, assumed = Model.find(model, dims), None, dict[str, int]()
    with working(f"Checking {model}"), contextlib.ExitStack() as stack:
        target = BrowserChoice.choose(limits, browser, stack)
        graph, findings = whole_graph(opened)
        if graph:
            sizes = choose_sizes(ports(graph.inputs), [Partition(graph)], dims, worst_case=True)
            assumed = {name: size for name, size in sizes.items() if not isinstance(dims.get(name), int)}
            prepared = for_browser(graph, sizes, target.limits)
            findings = violations(prepared)
    if as_json:
        report = {"model": model, "limits": target.description, "runs": not findings, "assumed_dims": assumed}
        print_json(
            {
                **report,
                "input_ranges": prepared.input_ranges if prepared else {},
                "problems": list(map(asdict, findings)),
            }
        )
    elif prepared is None:
        echo(f"{model} does not run wholly on WebNN. These fall back in Python, and cannot be exported:")
        print_findings(findings)
        echo(f"\nOnce they are gone, the rest can be checked against {target.description}.")
    else:
        verdict = "does not run wholly" if findings else "runs wholly"
        echo(f"{model} {verdict} on WebNN, within {target.description}.")
        if assumed:
            taken = ", ".join(f"{name!r} = {size}" for name, size in assumed.items())
            echo(f"A browser needs fixed sizes, which --dim NAME=N gives. This check took {taken}.")
        print_findings(findings) if findings else print_input_ranges(prepared)
        if findings and not (limits or browser):
            echo("\nA real browser may take more than the spec requires: try --browser or --limits FILE.")
    if findings:
        raise click.exceptions.Exit(1)
