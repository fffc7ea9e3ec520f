"""`webnn.load`."""

from __future__ import annotations

import os

from .._errors import ValidationError, brief
from .._formats.atomic import parse_path
from .._formats.graphs import read_graph
from .context import MLContext
from .creation import default_context
from .graph import MLGraph


def load(path: str | os.PathLike[str], context: MLContext | None = None) -> MLGraph:
    """Compile a graph that `MLGraph.save` wrote, on the default context unless one is given.

    The weights are mapped, except on Windows. While the graph lives, replace or delete the file, but do not write
    into it.
    """
    if not isinstance(context, MLContext | None):
        raise ValidationError(f"load: context must be an MLContext, not {brief(context)}")
    context = context or default_context()
    context._timeline.check("load")
    return MLGraph._compile(context, read_graph(parse_path("load: path", path))[0], "load")
