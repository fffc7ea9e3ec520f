"""Capturing a module with `torch.export`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.fx.experimental._config as shape_config
from torch.export import AdditionalInputs, Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from .._errors import ValidationError, brief
from .._runtime.tensor import MLTensor
from .failures import capture_failure
from .guards import keeping_stacks


class Captured(NamedTuple):
    name: str  # For messages.
    program: ExportedProgram
    signature: inspect.Signature | None = None  # The signature of `forward`, of which a program knows only a part.
    least_sizes: Mapping[str, int] = {}  # The `min` of each named `Dim`, which tracing may have raised to 2.


def capture(module: object, args: Any, kwargs: Any, dynamic_shapes: Any, name: str = "") -> Captured:
    if isinstance(module, ExportedProgram):
        if args is not None or kwargs is not None or dynamic_shapes is not None:
            raise ValidationError("from_torch: an ExportedProgram has its arguments and shapes already; pass it alone")
        return Captured("the exported program", module)
    if not isinstance(module, torch.nn.Module):
        raise ValidationError(
            f"from_torch: module must be a torch.nn.Module or an ExportedProgram, not {brief(module)}"
        )
    if not isinstance(args, tuple | list) and (args is not None or kwargs is None):
        raise ValidationError(f"from_torch: args must be a tuple of example arguments, such as (x,), not {brief(args)}")
    if not isinstance(kwargs, Mapping | None):
        raise ValidationError(f"from_torch: kwargs must map names to example arguments, not be {brief(kwargs)}")
    name, signature = name or type(module).__name__, inspect.signature(module.forward)
    args, kwargs = tuple(args or ()), dict(kwargs or {})
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ValidationError(f"from_torch: the arguments do not fit {name}.forward: {error}") from None
    try:
        if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        dynamic_shapes = pytree.tree_map_only(str, Dim, dynamic_shapes)
        args, kwargs = pytree.tree_map(_example, (args, kwargs))
        # These are the settings of PyTorch's ONNX exporter. An example of size 1 then fixes no dimension, and what
        # tracing assumes about a size becomes a guard instead of an error.
        with shape_config.patch(backed_size_oblivious=True), keeping_stacks():
            program = torch.export.export(
                module,
                args,
                kwargs,
                dynamic_shapes=dynamic_shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
    except Exception as error:
        raise capture_failure(name, error) from error
    dims = [dim for dim in pytree.tree_leaves(dynamic_shapes) if isinstance(dim, Dim)]
    return Captured(name, program, signature, {dim.__name__: dim.min for dim in dims})


def _example(value: object) -> object:
    """A fresh tensor to trace on. Tracing reads no values, and would merge a tensor that is passed twice."""
    if isinstance(value, MLTensor | np.ndarray):
        array = np.asarray(value)
        return torch.from_numpy(array.astype(np.float32 if array.dtype == np.float64 else array.dtype, order="C"))
    return torch.empty_like(value, memory_format=torch.contiguous_format) if isinstance(value, torch.Tensor) else value
