"""Reading safetensors files."""

from __future__ import annotations

import importlib
import os

from .._errors import NotSupportedError, ValidationError
from .._graph.data_types import Array


def read_weights(path: str | os.PathLike[str]) -> dict[str, Array]:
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
