"""From a module or an exported program to a graph, or to a function."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._contexts import context_or_default
from .._errors import NotSupportedError
from .._graph.nodes import Graph
from .._runtime.context import MLContext
from .._tracing.function import ConcreteFunction
from ..onnx._hub import HUB_PREFIX
from .function import Converted, concrete_function
from .installation import using_torch


def from_torch(
    module: object,
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
    *,
    dynamic_shapes: object = None,
    context: MLContext | None = None,
) -> ConcreteFunction:
    """Convert a PyTorch module, called on example arguments, or an `ExportedProgram` alone. The weights are copied.

    The arguments and `dynamic_shapes` are those of `torch.export.export`. The function takes the module's arguments,
    and returns what the module returns, with `MLTensor`s in place of its tensors.
    """
    context = context_or_default("from_torch", context)
    return concrete_function(_converted(module, args, kwargs, dynamic_shapes, None), context)


def graph_from_torch(
    module: object,
    args: Sequence[object] | None = None,
    kwargs: Mapping[str, object] | None = None,
    *,
    dynamic_shapes: object = None,
    output_names: Sequence[str] | None = None,
) -> Graph:
    """The graph of `from_torch`, not compiled, and with its unused inputs. Inputs and outputs are named by place."""
    return _converted(module, args, kwargs, dynamic_shapes, output_names).graph


def is_pt2(model: object) -> bool:
    """Reading such a file can run code, so the user must ask for it by its suffix. Its contents do not decide."""
    return isinstance(model, str | os.PathLike) and os.fsdecode(model).lower().endswith(".pt2")


def graph_from_pt2(path: str | os.PathLike[str]) -> Graph:
    """The graph of a file that `torch.export.save` wrote, with its unused inputs."""
    if (name := os.fspath(path)).startswith(HUB_PREFIX):
        raise NotSupportedError(f"{name}: reading a .pt2 file can run code from it. If you trust it, download it first")
    with using_torch(name):
        from .archive import read_program
        from .capture import Captured
        from .interface import convert

        return convert(Captured(name, read_program(Path(name)))).graph


def _converted(
    module: object, args: Any, kwargs: Any, dynamic_shapes: object, output_names: Sequence[str] | None
) -> Converted:
    with using_torch("from_torch"):
        from .capture import capture
        from .interface import convert

        return convert(capture(module, args, kwargs, dynamic_shapes), output_names)
