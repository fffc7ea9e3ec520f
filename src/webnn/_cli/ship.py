"""`webnn ship`."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click

from .._errors import NotSupportedError, OperationError, abridged, listed, printable
from .._export.browser import ENABLE_WEBNN, TIMEOUT, Chrome, open_chrome
from .._export.compression import WeightsType, parse_weights_type
from .._export.engine_files import find_engine
from .._export.folder import check_folder
from .._ship.task import Sample, Task
from .._ship.verification import visit
from .options import takes_runtime, takes_timeout
from .output import UserError, echo, print_facts, print_table, scaled, working

TASKS = (
    "text-classification feature-extraction image-classification text-generation automatic-speech-recognition"
).split()

_PACKAGES = ("transformers", "huggingface_hub", "PIL", "jinja2", "soundfile", "soxr")
# The difference from Python at which a model fails. With integer weights, whether it is too great is the user's choice.
_TOLERANCES = {"float32": 1e-3, "float16": 0.05, "int8": float("inf"), "int4": float("inf")}
_LABEL_WIDTH = 44


@click.command("ship")
@click.argument("model")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--task", "task_name", type=click.Choice(TASKS), help="By default, the one that config.json implies.")
@click.option(
    "--weights",
    type=click.Choice(["float32", *get_args(WeightsType)]),
    default="float16",
    show_default=True,
    help="Store the weights in this type.",
)
@click.option(
    "--context",
    metavar="TOKENS",
    type=click.IntRange(1, 2**20),
    help="For text generation, the most tokens in a prompt and its reply. By default the model's limit, up to 2048.",
)
@takes_runtime("An installed copy of onnxruntime-web, in place of a download.")
@click.option(
    "--verify/--no-verify", "verifies", default=True, help="Run the result in Chrome, and compare with Python."
)
@click.option(
    "--input",
    "inputs",
    metavar="TEXT|FILE",
    multiple=True,
    help="Verify with this text, picture or recording, in place of the samples. It may be repeated.",
)
@takes_timeout(TIMEOUT, "How long one back end may take to load the model and run the samples.")
def command(
    model: str,
    directory: Path,
    task_name: str | None,
    weights: str,
    context: int | None,
    runtime: Path | None,
    verifies: bool,
    inputs: tuple[str, ...],
    timeout: float,
) -> None:
    """Write a page that runs MODEL in any browser to DIR, with pipeline.mjs for pages of your own.

    MODEL is a transformers model: hf://owner/repo, or a folder that save_pretrained wrote. The exit status is 1 if
    the model fails in the browser, or if its results with float weights differ from Python's.
    """
    if inputs and not verifies:
        raise click.UsageError("--input is for verifying, which --no-verify turns off.")
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        raise UserError(f"`webnn ship` needs the extra `ship`. These packages are missing: {listed(missing)}")
    check_folder(directory)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would advise installing PyTorch.
    with working(f"Converting {model}"):
        from .._ship.pretrained import ignored_code
        from .._ship.repository import open_repository
        from .._ship.site import write_site
        from .._ship.tasks import open_task

        task = open_task(open_repository(model), task_name)
        if context:
            task.set_context(context)
        samples, engine = task.samples(inputs), find_engine(runtime or True)
        assert engine
        notes, conversion = ignored_code(task.repository), task.convert()
        stored = None if weights == "float32" else parse_weights_type(weights)
        files, problems = write_site(task, conversion, directory, stored, engine)
    size = scaled(sum(path.stat().st_size for path in files), "B")
    print_facts(
        {
            "task": task.name,
            "weights": f"{conversion.origin}, stored as {weights}",
            "folder": f"{directory}, {len(files)} files, {size}",
        }
    )
    for note in (*notes, *conversion.notes):
        echo(f"Note: {note}")
    if problems:
        echo("Warning: a browser whose WebNN lacks any of these will use the slower fallback:", err=True)
        echo("\n".join(f"  {line}" for line in abridged(problems, 5)), err=True)
    del conversion  # The browser needs the memory.
    if not verifies:
        echo("Nothing was verified, because of --no-verify.")
    elif not _verify(task, samples, directory, _TOLERANCES[weights], timeout):
        raise click.exceptions.Exit(1)
    echo(f"To see it, run `webnn serve {shlex.quote(str(directory))}`.")


def _verify(task: Task, samples: Sequence[Sample], directory: Path, tolerance: float, timeout: float) -> bool:
    with contextlib.ExitStack() as stack:
        try:  # With only this switch, the browser has WebGPU only where a visitor would.
            chrome = stack.enter_context(open_chrome(switches=[ENABLE_WEBNN]))
        except (NotSupportedError, OperationError) as error:
            echo(f"Nothing was verified: {error}.")
            return True
        backends = chrome.backends()
        passes = [_verify_on(chrome, name, task, samples, directory, tolerance, timeout) for name in backends]
    echo(f"\nThe difference is from the original model in Python: {task.difference_is}.")
    if "webnn" not in backends:
        echo(f"WebNN was not verified, because the browser, version {chrome.version}, lacks it.")
    return all(passes)


def _verify_on(
    chrome: Chrome,
    backend: str,
    task: Task,
    samples: Sequence[Sample],
    directory: Path,
    tolerance: float,
    timeout: float,
) -> bool:
    with working(f"Running it on {backend}"):
        try:
            with chrome.tab(directory) as tab:
                found = visit(tab, samples, {"backend": backend}, timeout=timeout)
        except OperationError as error:
            echo(f"\nOn {backend} it failed {printable(str(error))}", err=True)
            return False
        comparisons = [task.compare(*pair) for pair in zip(samples, found.results, strict=True)]
    echo(f"\nOn {backend}: a download of {scaled(found.download_bytes, 'B')}, ready in {found.load_seconds:.2f} s")
    print_table(
        ["input", "result", "time", "difference"],
        (
            [_shortened(sample.label), _shortened(x.result), f"{seconds:.2f} s", f"{x.difference:.2g}"]
            for sample, x, seconds in zip(samples, comparisons, found.seconds, strict=True)
        ),
    )
    if not (passes := all(x.difference <= tolerance for x in comparisons)):  # A NaN fails too.
        echo(f"On {backend} the results differ from Python's by more than the weights' type explains.", err=True)
    return passes


def _shortened(text: str) -> str:
    return text if len(text) <= _LABEL_WIDTH else f"{text[: _LABEL_WIDTH - 3]}..."
