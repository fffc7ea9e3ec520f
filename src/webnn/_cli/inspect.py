"""`webnn inspect`."""

from __future__ import annotations

import collections
from pathlib import Path

import click

from .._export.dimensions import Dims
from .._formats.atomic import replacing
from . import drawing
from .models import Model
from .options import takes_model
from .outline import Outline
from .output import assignments, check_output, echo, print_facts, print_json, print_table, scaled, working


@click.command("inspect")
@takes_model
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Also draw the graph, with its partitions coloured, on one self-contained page.",
)
def command(model: str, dims: Dims, as_json: bool, html: Path | None) -> None:
    """List a model's inputs, outputs, operators, parameters and FLOPs.

    MODEL is an ONNX file, a .pt2 file, a saved graph or hf://owner/repo/file.
    """
    found = Model.find(model, dims)
    if html:
        check_output(html, found.path)
    with working("Reading"):
        outline = Outline(found)
    if outline.sizing_error:
        echo(f"Warning: {outline.sizing_error}", err=True)
    if html:
        with working("Drawing"), replacing("inspect", html) as stream:
            stream.write(drawing.render(found.path.name, outline, _facts(outline)).encode())
    if as_json:
        print_json(_as_json(outline))
        return
    for heading, ports in (("input", outline.inputs), ("output", outline.outputs)):
        print_table([heading, "type"], ([name, port] for name, port in ports.items()))
        echo()
    fallback = ((f"{op} (fallback)", count) for op, count in _counts(outline, "fallback").items())
    print_table(["operator", "count"], [*_counts(outline, "webnn").items(), *fallback])
    echo()
    print_facts(_facts(outline))


def _counts(outline: Outline, kind: str) -> dict[str, int]:
    ops = (call.op for call in outline.calls if outline.partitions[call.partition] == kind)
    return dict(collections.Counter(ops).most_common())


def _facts(outline: Outline) -> dict[str, str]:
    flops = scaled(outline.flops) + (f" with {assignments(outline.sizes)}" if outline.sizes else "")
    if outline.uncounted:
        flops += f", without {outline.uncounted} of the nodes, which fall back or have unknown sizes"
    return {
        "nodes": f"{len(outline.calls):,}",
        "partitions": f"{outline.partitions.count('webnn')} WebNN, {outline.partitions.count('fallback')} fallback",
        "parameters": f"{outline.parameters:,} in {scaled(outline.parameter_bytes, 'B')}",
        "FLOPs": flops,
    }


def _as_json(outline: Outline) -> dict[str, object]:
    sizes = collections.Counter(call.partition for call in outline.calls)
    return {
        "inputs": {name: port.as_json() for name, port in outline.inputs.items()},
        "outputs": {name: port.as_json() for name, port in outline.outputs.items()},
        "operators": _counts(outline, "webnn"),
        "fallback_operators": _counts(outline, "fallback"),
        "partitions": [{"kind": kind, "nodes": sizes[index]} for index, kind in enumerate(outline.partitions)],
        "parameters": outline.parameters,
        "parameter_bytes": outline.parameter_bytes,
        "flops": outline.flops,
        "uncounted_nodes": outline.uncounted,
        "dims": outline.sizes,
    }
