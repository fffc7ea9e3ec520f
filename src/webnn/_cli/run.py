"""`webnn run`."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import webnn

from .._backends.settings import Precision
from .._conformance.values import json_number
from .._errors import listed
from .._export.dimensions import Dims
from .._formats.atomic import replacing
from .._graph.data_types import Array
from .models import Model
from .options import takes_model, takes_run_options
from .output import UserError, check_output, echo, print_facts, print_json, print_table, working
from .running import Runner

_SHOWN_VALUES = 4


@click.command("run")
@takes_model
@takes_run_options
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Save the outputs by name in a .npz file, or the only one in a .npy file.",
)
def command(
    model: str,
    dims: Dims,
    as_json: bool,
    device: str | None,
    precision: Precision,
    sources: tuple[str, ...],
    output: Path | None,
) -> None:
    """Run a model once, and summarise or save its outputs.

    MODEL is an ONNX file, a .pt2 file, a saved graph or hf://owner/repo/file.
    """
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise UserError(f"--output must end in .npz or .npy, but is {output}")
    found = Model.find(model, dims)
    with working("Building"):
        runner = Runner(found, webnn.create_context(device=device, precision=precision))
        feeds = runner.feeds(sources)
    if output:
        check_output(output, found.path, *feeds.files)
        if output.suffix.lower() == ".npy" and len(runner.outputs) > 1:
            raise UserError(f"a .npy file holds one array, but the outputs are {listed(runner.outputs)}; use .npz")
    with working("Running"):
        results = dict(zip(runner.outputs, runner.run(feeds), strict=True))
        if output:
            _save(output, {name: _storable(name, value) for name, value in results.items()})
        summaries = {name: _summary(value) for name, value in results.items()}
    if as_json:
        print_json({**runner.as_json(), **feeds.as_json(), "outputs": summaries, "saved": output and str(output)})
        return
    print_facts({"device": runner, "inputs": feeds, "saved": output})
    echo()
    print_table(["output", "type", "min", "max", "mean", "values"], (_row(*pair) for pair in summaries.items()))


def _plain(array: Array) -> Array:
    """Widen a type that NumPy's files have no name for, or could hold only as a pickle."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:  # From ml_dtypes.
        return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
    return array


def _storable(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise UserError(f"the output {name!r} is not a tensor, so NumPy's files cannot hold it")
    return _plain(value)


def _save(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing("run", path) as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(stream, "w") as archive:  # `savez` would take an output named "file" for its argument.
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _summary(value: Any) -> dict[str, Any]:
    """The statistics are of the finite values, so that one NaN does not hide the rest."""
    if not isinstance(value, np.ndarray):
        return (
            {"data_type": "optional", "shape": None}
            if value is None
            else {"data_type": "sequence", "shape": [len(value)]}
        )
    array = _plain(value).reshape(-1)
    summary: dict[str, Any] = {
        "data_type": "string" if array.dtype.kind == "U" else value.dtype.name,
        "shape": list(value.shape),
        "first": [_json_value(item) for item in array[:_SHOWN_VALUES].tolist()],
    }
    if array.dtype.kind in "biuf":
        finite = array[np.isfinite(array)]
        summary |= {"nan": int(np.isnan(array).sum()), "infinite": int(np.isinf(array).sum())}
        if finite.size:
            with np.errstate(over="ignore"):
                mean = _json_value(float(finite.mean(dtype=np.float64)))
            summary |= {"min": finite.min().item(), "max": finite.max().item(), "mean": mean}
    return summary


def _json_value(item: object) -> object:
    if isinstance(item, float):
        return json_number(item)
    return str(item) if isinstance(item, complex) else item


def _row(name: str, summary: Mapping[str, Any]) -> list[str]:
    def text(item: object) -> str:
        return f"{item:.5g}" if isinstance(item, float) else str(item)

    values = [text(item) for item in summary.get("first", ())]
    values += ["..."] * (math.prod(summary["shape"] or ()) > len(values) > 0)
    values += [
        f"({summary[key]} {word})" for key, word in (("nan", "NaN"), ("infinite", "infinite")) if summary.get(key)
    ]
    statistics = (text(summary.get(key, "")) for key in ("min", "max", "mean"))
    return [name, summary["data_type"] + str(summary["shape"] or "[]"), *statistics, " ".join(values)]
