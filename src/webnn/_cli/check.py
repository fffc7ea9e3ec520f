"""`webnn check`."""

from __future__ import annotations

import contextlib
from dataclasses import asdict
from pathlib import Path

import click

import webnn

from .._export.fitting.dimensions import dynamic_dimensions, fix_dimensions
from .._export.fitting.fit import fit
from .._graph.nodes import Graph
from .models import Dims, Model, takes_model, working
from .output import UserError, print_json
from .targets import Target, fixed_sizes, misfits, print_findings, print_spans, takes_target, whole_graph

_STAND_INS = (8, 1, 32, 256)  # For a dimension with no size and no bound: the first that the graph accepts.


@click.command("check")
@takes_model
@takes_target
def command(model: str, dims: Dims, as_json: bool, limits: Path | None, browser: bool) -> None:
    """Say whether MODEL runs wholly on WebNN in a browser, and if not, why and what would fix it.

    By default it is held to the data types and ranks that the spec requires of every browser. What `webnn export` can
    rewrite to fit counts as running. The exit status is 1 if something does not.
    """
    opened, fitted, assumed = Model.find(model, dims), None, dict[str, int]()
    with working(f"Checking {model}"), contextlib.ExitStack() as stack:
        target = Target.choose(limits, browser, stack)
        graph, findings = whole_graph(opened)
        if graph:
            given = fixed_sizes(dims, graph)
            assumed = _stand_ins(graph, given)
            fitted = fit(graph, given | assumed, target.support)
            findings = misfits(fitted)
    if as_json:
        report = {"model": model, "limits": target.description, "runs": not findings, "assumed_dims": assumed}
        print_json({**report, "input_ranges": fitted.spans if fitted else {}, "problems": list(map(asdict, findings))})
    elif fitted is None:
        click.echo(f"{model} does not run wholly on WebNN. These fall back in Python, and cannot be exported:")
        print_findings(findings)
        click.echo(f"\nOnce they are gone, the rest can be checked against {target.description}.")
    else:
        verdict = "does not run wholly" if findings else "runs wholly"
        click.echo(f"{model} {verdict} on WebNN, within {target.description}.")
        if assumed:
            sizes = ", ".join(f"{name!r} = {size}" for name, size in assumed.items())
            click.echo(f"A browser needs fixed sizes, which --dim NAME=N gives. This check took {sizes}.")
        print_findings(findings) if findings else print_spans(fitted)
        if findings and not (limits or browser):
            click.echo("\nA real browser may take more than the spec requires: try --browser or --limits FILE.")
    if findings:
        raise click.exceptions.Exit(1)


def _stand_ins(graph: Graph, given: dict[str, int]) -> dict[str, int]:
    """A size for each open dimension. Its bound is the worst case, where it has one."""
    unsized = [x for name, x in dynamic_dimensions(graph).items() if name not in given]
    for size in _STAND_INS:
        chosen = {x.name: x.max_size or max(size, x.min_size or 0) for x in unsized}
        try:
            fix_dimensions(graph, given | chosen)
        except webnn.ValidationError as error:
            refusal = error
        else:
            return chosen
    raise UserError(f"{refusal}. Give sizes that the model accepts with --dim NAME=N")
