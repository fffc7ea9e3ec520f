"""Giving parameters the values in a state dict."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import Any

from .._errors import NotSupportedError, ValidationError, brief, listed
from .._graph.data_types import Array
from .._runtime import host_data
from .._runtime.weights import assign
from ._parameter import Parameter

_TRAINING_ONLY = "num_batches_tracked"


def load_weights(
    own: Mapping[str, Parameter], weights: Mapping[str, Any] | str | os.PathLike[str], strict: bool
) -> None:
    """Everything is checked and converted before the first parameter changes."""
    if isinstance(weights, str | os.PathLike):
        weights = _read_weights(weights)
    if not isinstance(weights, Mapping):
        raise ValidationError(f"load_state_dict: weights must be a mapping or a path, not {brief(weights)}")
    found = {name: own[name] for name in weights if name in own}
    given = set(map(id, found.values()))  # A tied weight is stored under only one of its names.
    missing = [name for name, parameter in own.items() if id(parameter) not in given]
    unexpected = [name for name in weights if name not in own and not str(name).endswith(_TRAINING_ONLY)]
    problems = [
        f"{kind}: {listed(names)}"
        for kind, names in (("missing", missing), ("unexpected", unexpected))
        if names and strict
    ]
    shapes = {
        name: host_data.read(f"load_state_dict: {name!r}", weights[name], None, x.data_type).shape
        for name, x in found.items()
    }
    problems += [
        f"{name!r} has shape {list(shapes[name])}, but must have {list(parameter.shape)}"
        for name, parameter in found.items()
        if shapes[name] != parameter.shape
    ]
    if problems:
        raise ValidationError("load_state_dict: " + "; ".join(problems))
    values = [
        host_data.read_constant(f"load_state_dict: {name!r}", weights[name], x.data_type, x.shape)[0]
        for name, x in found.items()
    ]
    for parameter, stored in zip(found.values(), values, strict=True):
        assign(parameter, stored)


def _read_weights(path: str | os.PathLike[str]) -> dict[str, Array]:
    try:
        import safetensors.numpy
    except ImportError:
        raise NotSupportedError("load_state_dict: reading a file needs the extra `nn` (safetensors)") from None
    importlib.import_module("ml_dtypes")  # Importing it registers bfloat16 with NumPy.
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ValidationError(f"load_state_dict: {path} cannot be read as safetensors: {error}") from None
    except (AttributeError, TypeError) as error:
        raise NotSupportedError(f"load_state_dict: {path} holds a type that WebNN lacks: {error}") from None
