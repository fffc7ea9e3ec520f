"""`webnn convert`."""

from __future__ import annotations

from pathlib import Path

import click
from click.core import ParameterSource

from .._export.onnx_model import write_onnx
from .._formats.graphs import write_graph
from .._quantization import quantized_graph
from .models import Dims, Model, takes_model, working
from .output import UserError, check_output, print_json, print_table, scaled


@click.command("convert")
@takes_model
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--quantize", "bits", type=click.Choice([4, 8]), help="Give the weights of matrix products this many bits."
)
@click.option(
    "--block-size", metavar="N", default=32, show_default=True, help="How many of those weights share a scale."
)
def command(model: str, out: Path, dims: Dims, as_json: bool, bits: int | None, block_size: int) -> None:
    """Write a model as a saved graph, or as standard ONNX.

    MODEL is an ONNX file, a .pt2 file, a saved graph or hf://owner/repo/file, and WebNN must be able to express all of
    it. OUT ends in .safetensors for a saved graph, and in .onnx for ONNX.
    """
    if (kind := out.suffix.lower()[1:]) not in ("safetensors", "onnx"):
        raise UserError(f"OUT must end in .safetensors for a saved graph, or in .onnx, but is {out}")
    if not bits and click.get_current_context().get_parameter_source("block_size") != ParameterSource.DEFAULT:
        raise UserError("--block-size needs --quantize")
    found = Model.find(model, dims)
    check_output(out, found.path)
    with working("Reading"):
        graph = found.graph()
    if bits:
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
        print_json({"format": kind, "files": sizes})
    else:
        print_table(["written", "size"], ([file, scaled(size, "B")] for file, size in sizes.items()))
