"""Nests: lists, tuples, dicts and dataclasses, with anything else as their leaves."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._graph.descriptor import MLOperandDescriptor
from .._runtime.cache import frozen
from .._runtime.results import Results


def is_tensor(value: object) -> bool:
    """Operands and arrays count. NumPy's scalars are numbers, and so do not."""
    kind = type(value)
    return (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")) and not isinstance(value, np.generic)


def _children(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, Results):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | MLOperandDescriptor):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def mapped(function: Callable[[str, Any], Any], nest: Any, path: str = "") -> Any:
    """A like nest, with `function(path, leaf)` for each leaf. A path is such as "batch.images.0"."""
    children = _children(nest)
    if children is None:
        return function(path, nest)
    new = {key: mapped(function, child, f"{path}.{key}" if path else str(key)) for key, child in children.items()}
    if isinstance(nest, Results):
        return new
    if isinstance(nest, list | tuple):
        return getattr(type(nest), "_make", type(nest))(new.values())
    made = copy.copy(nest)  # Not by its constructor, whose checks may want values that an operand lacks.
    for key, child in new.items():
        made.__setitem__(key, child) if isinstance(made, dict) else object.__setattr__(made, key, child)
    return made


def flattened(nest: Any, tensors: list[Any]) -> Hashable:
    """Collect the tensors and descriptors in the order of `mapped`, and return a key for all the rest."""
    if is_tensor(nest) or type(nest) is MLOperandDescriptor:
        tensors.append(nest)
        return None
    children = _children(nest)
    if children is None:
        return frozen(nest)
    return type(nest), *[(frozen(key), flattened(child, tensors)) for key, child in children.items()]


def leaves(nest: Any) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    mapped(lambda *pair: found.append(pair), nest)
    return found
