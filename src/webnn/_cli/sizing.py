"""Choosing a size for each dimension that the user left open, or saying why none was found."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from .._errors import listed
from .._export.dimensions import Dims
from .._graph.signature import run_time_checks
from .._graph.solving import Unsolved
from .._passes.sizing import Partition, find_sizes
from .output import UserError
from .ports import Port

_SHOWN_CONDITIONS = 3


def choose_sizes(
    inputs: Mapping[str, Port], partitions: Sequence[Partition], dims: Dims, *, worst_case: bool = False
) -> dict[str, int]:
    shapes = {name: port.shape or () for name, port in inputs.items()}
    try:
        return find_sizes(shapes, partitions, dims, worst_case=worst_case)
    except Unsolved as error:
        needed = run_time_checks(node for x in partitions if not x.in_branch for node in x.graph.nodes)
        obstacles = error.conditions[:_SHOWN_CONDITIONS]
        names = sorted({dimension.name for condition in obstacles for dimension in condition.dimensions()})
        given = f", with {_as_options(dims)}" if dims else ""
        lines = [
            f"no sizes were found for {listed(names)} that the model accepts{given}. Those that were tried fail here:",
            *(f"  {needed[condition]}" for condition in obstacles),
            f"{'Give others' if dims else 'If you know of any, give them'} with --dim NAME=N.",
        ]
        raise UserError("\n".join(lines)) from None


def _as_options(dims: Dims) -> str:
    """Sizes as they are typed on a command line."""
    texts = (f"{name}={x[0]}:{x[1]}" if isinstance(x, tuple) else f"{name}={x}" for name, x in dims.items())
    return " ".join(f"--dim {shlex.quote(text)}" for text in texts)
