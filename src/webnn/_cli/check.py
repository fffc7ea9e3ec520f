"""`webnn check`."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import click

from .._export.dimensions import Dims, parse_dims
from .._export.sources import Part, prepare
from .._passes.sizing import Partition
from .models import Model
from .options import takes_model, takes_target
from .output import echo, print_json, working
from .ports import ports
from .sizing import choose_sizes
from .targets import BrowserChoice, Finding, input_ranges, print_findings, print_narrowing, violations, whole_graphs


@click.command("check")
@takes_model
@takes_target
def command(model: str, dims: Dims, as_json: bool, limits: Path | None, browser: bool) -> None:
    """Say whether MODEL runs wholly on WebNN in a browser, and if not, why and what would fix it.

    By default it is held to the data types and ranks that the spec requires of every browser. What `webnn export` can
    rewrite to fit counts as running. The exit status is 1 if something does not.
    """
    opened = Model.find(model, dims)
    with working(f"Checking {model}"), contextlib.ExitStack() as stack:
        target = BrowserChoice.choose(limits, browser, stack)
        verdict = _check(opened, target)
    if as_json:
        print_json(
            {
                "model": model,
                "limits": target.description,
                "runs": not verdict.problems,
                "assumed_dims": verdict.assumed_dims,
                "dynamic_problems": list(map(asdict, verdict.dynamic_problems)),
                "input_ranges": input_ranges(verdict.exported),
                "problems": list(map(asdict, verdict.problems)),
            }
        )
    else:
        _print_verdict(model, target, verdict)
    if verdict.problems:
        raise click.exceptions.Exit(1)


class _Verdict(NamedTuple):
    problems: list[Finding]
    assumed_dims: dict[str, int]  # The sizes at which the open dimensions were checked.
    dynamic_problems: list[Finding]  # These arise only while those dimensions stay open.
    exported: list[Part]  # The graphs that `webnn export` would write. There are none if a node falls back.


def _check(model: Model, target: BrowserChoice) -> _Verdict:
    """A model with open dimensions is legalized twice, since each form shows what the other cannot.

    Only at fixed sizes is a tensor seen to be too large. Only with open ones is it seen what the export must narrow.
    """
    sources, problems = whole_graphs(model)
    fixed: list[Part] = []
    assumed: dict[str, int] = {}
    for source in sources:
        sizes = choose_sizes(ports(source.graph.inputs), [Partition(source.graph)], model.dims, worst_case=True)
        assumed |= {name: size for name, size in sizes.items() if not isinstance(model.dims.get(name), int)}
        fixed += prepare([source], sizes, target.limits)
    exported = prepare(sources, parse_dims(model.dims), target.limits) if assumed else fixed
    problems += violations(fixed)
    return _Verdict(problems, assumed, [] if problems else violations(exported), exported)


def _print_verdict(model: str, target: BrowserChoice, verdict: _Verdict) -> None:
    if not verdict.exported:
        echo(f"{model} does not run wholly on WebNN. These fall back in Python, and cannot be exported:")
        print_findings(verdict.problems)
        echo(f"\nOnce they are gone, the rest can be checked against {target.description}.")
        return
    echo(f"{model} {'does not run' if verdict.problems else 'runs'} wholly on WebNN, within {target.description}.")
    if verdict.assumed_dims:
        taken = ", ".join(f"{name!r} = {size}" for name, size in verdict.assumed_dims.items())
        echo(f"Its dimensions stay dynamic unless --dim fixes them. The sizes of tensors were checked at {taken}.")
    if verdict.problems:
        print_findings(verdict.problems)
        if not target.is_real:
            echo("\nA real browser may take more than the spec requires: try --browser or --limits FILE.")
        return
    print_narrowing(verdict.exported)
    if verdict.dynamic_problems:
        echo("Warning: these stay within the limits only if --dim fixes or bounds the dimensions:")
        print_findings(verdict.dynamic_problems)
