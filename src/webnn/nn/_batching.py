"""Inputs that may lack their batch axis."""

from __future__ import annotations

from typing import Any

from .._errors import ValidationError


def has_batch(module: object, x: Any, rank: int) -> bool:
    """Whether an input has all of its `rank` axes. It may lack only that of the batch."""
    if x.ndim not in (rank, rank - 1):
        wanted = f"{rank} axes, or {rank - 1} without a batch"
        raise ValidationError(f"{type(module).__name__}: an input has shape {list(x.shape)}, but needs {wanted}")
    return bool(x.ndim == rank)
