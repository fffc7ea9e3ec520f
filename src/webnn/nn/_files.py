"""Reading safetensors files."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from .._errors import NotSupportedError, ValidationError
from .._graph.data_types import Array

_TYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "FIU" for n in (1, 2, 4, 8)
}


def read_weights(path: str | os.PathLike[str]) -> dict[str, Array]:
    """bfloat16 becomes float32, which holds it exactly."""
    try:
        import safetensors
    except ImportError:
        raise NotSupportedError("load_state_dict: reading a file needs the extra `nn` (safetensors)") from None
    try:
        entries = safetensors.deserialize(Path(path).read_bytes())  # type: ignore[no-untyped-call]
    except (OSError, safetensors.SafetensorError) as error:
        raise ValidationError(f"load_state_dict: {path} cannot be read as safetensors: {error}") from None
    arrays = {}
    for name, entry in entries:
        if entry["dtype"] not in _TYPES:
            raise NotSupportedError(f"load_state_dict: {name!r} in {path} is {entry['dtype']}, which WebNN lacks")
        array = np.frombuffer(entry["data"], _TYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":
            array = (array.astype(np.uint32) << 16).view(np.float32)
        arrays[name] = array.reshape(entry["shape"])
    return arrays
