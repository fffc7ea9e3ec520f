"""The arguments and options that several commands share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from .._backends.settings import Precision
from .._export.dimensions import Dims

F = TypeVar("F", bound=Callable[..., Any])


class NumberRange(click.FloatRange):
    """Click's own range lets NaN through, since no comparison with it is true."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def _parse_dims(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> Dims:
    dims: dict[str, int | tuple[int, int]] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        numbers = value.split(":")
        if not name or len(numbers) > 2 or not all(x.isascii() and x.isdigit() and len(x) < 11 for x in numbers):
            raise click.BadParameter(f"{text!r} must be NAME=N or NAME=MIN:MAX.")
        if name in dims:
            raise click.BadParameter(f"{name!r} is given twice.")
        if int(numbers[0]) > int(numbers[-1]):
            raise click.BadParameter(f"in {text!r}, MIN is greater than MAX.")
        dims[name] = int(value) if len(numbers) == 1 else (int(numbers[0]), int(numbers[1]))
    return dims


def _combined(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several of click's decorators as one."""
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


takes_model = _combined(
    click.argument("model"),
    click.option(
        "--dim",
        "dims",
        metavar="NAME=N|MIN:MAX",
        multiple=True,
        callback=_parse_dims,
        help="Fix a dynamic dimension, or bound it. May be repeated.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)
takes_inputs = click.option(
    "--input",
    "sources",
    metavar="[NAME=]FILE",
    multiple=True,
    help="A .npy file for one input, or a .npz file of inputs by name. May be repeated. By default, random inputs.",
)
takes_run_options = _combined(
    click.option("--device", metavar="NAME", help="One that `webnn devices` lists."),
    click.option(
        "--precision",
        type=click.Choice(get_args(Precision)),
        default="full",
        help="As for create_context. A device that cannot keep float32, such as an NPU, needs 'reduced'.",
    ),
    takes_inputs,
)
takes_target = _combined(
    click.option(
        "--limits",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Aim at a browser's opSupportLimits(), saved as JSON.",
    ),
    click.option("--browser", is_flag=True, help="Aim at the limits of the Chrome on this computer."),
)


def takes_runtime(help: str) -> Callable[[F], F]:
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    return click.option("--runtime", metavar="DIR", type=folder, help=help)


def takes_timeout(default: float, help: str, *, longest: float = 10**6) -> Callable[[F], F]:
    seconds = NumberRange(0, longest, min_open=True)
    return click.option("--timeout", metavar="SECONDS", type=seconds, default=default, show_default=True, help=help)
