"""`webnn convert`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from .._export.dimensions import Dims
from .._export.onnx_model import write_onnx
from .._formats.graphs import write_graph
from .._graph.nodes import without_unused_inputs
from .._quantization.batches import read_batches
from .._quantization.calibration import calibrated_graph
from .._quantization.report import CalibrationReport
from .._quantization.weights import quantized_graph
from .feeds import read_arrays
from .models import Model
from .options import takes_model
from .output import UserError, check_output, echo, finite_or_none, print_json, print_table, scaled, working


@click.command("convert")
@takes_model
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--quantize", "bits", type=click.Choice([4, 8]), help="Give the weights of matrix products this many bits."
)
@click.option(
    "--block-size", metavar="N", default=32, show_default=True, help="How many of those weights share a scale."
)
@click.option(
    "--calibration",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Quantize weights and activations to int8, with the ranges that the samples in this .npz or .npy file give.",
)
@click.option(
    "--exclude", metavar="LABEL", multiple=True, help="Keep this node out of the calibration. May be repeated."
)
def command(
    model: str,
    out: Path,
    dims: Dims,
    as_json: bool,
    bits: int | None,
    block_size: int,
    calibration: Path | None,
    exclude: Sequence[str],
) -> None:
    """Write a model as a saved graph, or as standard ONNX.

    MODEL is an ONNX file, a .pt2 file, a saved graph or hf://owner/repo/file, and WebNN must be able to express all of
    it. OUT ends in .safetensors for a saved graph, and in .onnx for ONNX.
    """
    if (kind := out.suffix.lower()[1:]) not in ("safetensors", "onnx"):
        raise UserError(f"OUT must end in .safetensors for a saved graph, or in .onnx, but is {out}")
    has_blocks = click.get_current_context().get_parameter_source("block_size") != ParameterSource.DEFAULT
    if calibration and (has_blocks or bits == 4):
        other = "--block-size" if has_blocks else "--quantize 4"
        raise UserError(f"--calibration gives 8 bits with a scale for each channel, so it cannot go with {other}")
    if has_blocks and not bits:
        raise UserError("--block-size needs --quantize")
    if exclude and not calibration:
        raise UserError("--exclude needs --calibration")
    found, reports = Model.find(model, dims), list[CalibrationReport]()
    check_output(out, found.path, *filter(None, [calibration]))
    with working("Reading"):
        graph = found.graph(keep_unused=bool(calibration))
    if calibration:
        with working("Calibrating"):
            batches = read_batches(graph, read_arrays(calibration))
            graph = without_unused_inputs(calibrated_graph(graph, batches, exclude, reports.append))
    elif bits:
        with working("Quantizing"):
            graph = quantized_graph(graph, bits, block_size)
    with working("Writing"):
        if kind == "onnx":
            files = write_onnx("convert", out, graph)
        else:
            write_graph("convert", out, graph)
            files = [out]
    sizes = {str(file): file.stat().st_size for file in files}
    if as_json:
        print_json({"format": kind, "files": sizes} | ({"calibration": _as_json(reports[0])} if reports else {}))
    else:
        print_table(["written", "size"], ([file, scaled(size, "B")] for file, size in sizes.items()))
        for report in reports:
            echo(f"\n{report}")


def _as_json(report: CalibrationReport) -> dict[str, object]:
    def finite(errors: Mapping[str, float]) -> dict[str, float | None]:
        return {name: finite_or_none(error) for name, error in errors.items()}

    return {"batches": report.batches, "outputs": finite(report.outputs), "nodes": finite(report.nodes)}
