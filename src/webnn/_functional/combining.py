"""Functions of several tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import ValidationError, brief
from .._graph.descriptor import is_static
from .._operators.notation.arguments import given_once
from . import calling
from .calling import call


def cat(tensors: Sequence[Any], dim: int | None = None, *, axis: int | None = None) -> Any:
    """`concat`, by default along the first axis."""
    return call("concat", tensors, given_once("cat", 0, dim=dim, axis=axis))


def stack(tensors: Sequence[Any], dim: int | None = None, *, axis: int | None = None) -> Any:
    """Join tensors of one shape along a new axis, by default the first."""
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ValidationError(f"stack: tensors must be a list of at least one tensor, not {brief(tensors)}")
    at, parts = given_once("stack", 0, dim=dim, axis=axis), calling.tensors(*tensors)
    if len(shapes := {x.shape for x in parts if is_static(x.shape)}) > 1:
        raise ValidationError(f"stack: the tensors must have one shape, but have {sorted(map(list, shapes))}")
    return call("concat", [x.unsqueeze(at) for x in parts], at)


def einsum(equation: str, *operands: Any) -> Any:
    """Einstein summation, as in NumPy and PyTorch. The operands are multiplied from left to right."""
    is_list = (
        len(operands) == 1 and isinstance(operands[0], list | tuple) and all(hasattr(x, "shape") for x in operands[0])
    )
    return call("einsum", operands[0] if is_list else operands, equation)
