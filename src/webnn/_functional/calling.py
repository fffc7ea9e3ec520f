"""Calling operators on arguments that may be arrays."""

from __future__ import annotations

from typing import Any

from .._contexts import working_context
from .._creation import as_tensor
from .._eager.operators import apply
from .._operators.notation import Notation
from .._runtime.tensor import context_among


def call(op: str, /, *args: object, **options: object) -> Any:
    return apply(op, args, options, working_context)


def tensors(*values: Any) -> list[Any]:
    """Give each array or list the methods of a tensor, on the context of the others. None stays as it is."""
    if all(isinstance(x, Notation | None) for x in values):
        return list(values)
    context = context_among(values) or working_context()
    return [x if isinstance(x, Notation | None) else as_tensor(x, context) for x in values]
