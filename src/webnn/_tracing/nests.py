"""Nests, which JAX calls pytrees: lists, tuples, dicts and dataclasses, with anything else as their leaves."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._errors import ValidationError, listed
from .._graph.descriptor import MLOperandDescriptor
from .._runtime.cache import frozen
from .._runtime.resource import Resource
from .._runtime.results import Results
from .._runtime.tensor import MLTensor


def is_tensor(value: object) -> bool:
    """True for tensors, operands and arrays. NumPy's scalars count as numbers instead."""
    kind = type(value)
    return (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")) and not isinstance(value, np.generic)


def _children(value: Any) -> dict[Any, Any] | None:
    attributes = getattr(value, "__dict__", {}) if isinstance(value, dict | list | tuple) else {}
    if attributes and dataclasses.is_dataclass(value):  # The ModelOutput of transformers has no item for a None.
        attributes = {name: held for name, held in attributes.items() if held is not None}
    if hidden := [name for name in attributes if not (isinstance(value, dict) and name in value)]:
        raise ValidationError(f"a {type(value).__name__} has {listed(hidden)} beside its items; use a dataclass")
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, Results):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | MLOperandDescriptor):
        names = [field.name for field in dataclasses.fields(value)] + list(getattr(value, "__dict__", ()))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def mapped(function: Callable[[str, Any], Any], nest: Any, path: str = "") -> Any:
    """Copy a nest, replacing each leaf with `function(path, leaf)`. A path looks like "batch.images.0"."""
    if (kind := type(nest)) is list or kind is tuple:
        return kind([mapped(function, child, f"{path}.{at}" if path else str(at)) for at, child in enumerate(nest)])
    if kind is MLTensor or kind is object or (children := _children(nest)) is None:
        return function(path, nest)
    new = {key: mapped(function, child, f"{path}.{key}" if path else str(key)) for key, child in children.items()}
    if isinstance(nest, Results):
        return new
    if isinstance(nest, list | tuple):
        return getattr(type(nest), "_make", type(nest))(new.values())
    made = _copied(nest)
    for key, child in new.items():
        if isinstance(made, dict):
            made[key] = child
        if not isinstance(made, dict) or key in getattr(made, "__dict__", ()):
            object.__setattr__(made, key, child)
    return made


def _copied(nest: Any) -> Any:
    """The constructor is bypassed, since its checks may need data that an operand lacks."""
    if not (isinstance(nest, dict) and dataclasses.is_dataclass(nest)):
        return copy.copy(nest)
    made = dict.__new__(type(nest))  # `copy` would call the constructor of a ModelOutput.
    vars(made).update(vars(nest))
    return made


def flattened(nest: Any, tensors: list[Any]) -> Hashable:
    """Collect the tensors and descriptors in the order of `mapped`, and return a cache key for everything else."""
    if (kind := type(nest)) is MLTensor or is_tensor(nest) or kind is MLOperandDescriptor:
        tensors.append(nest)
        return None
    if kind is list or kind is tuple:
        return kind, *[flattened(child, tensors) for child in nest]
    children = _children(nest)
    if children is None:
        if _may_change_unseen(nest):
            raise ValidationError(f"a change to a {type(nest).__name__} would go unnoticed; pass a dataclass or a dict")
        return frozen(nest)
    return type(nest), *[(frozen(key), flattened(child, tensors)) for key, child in children.items()]


def _may_change_unseen(value: object) -> bool:
    """Whether an object holds data but hashes by identity, so that a cache key would miss changes to it."""
    kind: Any = type(value)
    is_opaque = value is None or kind in (object, types.ModuleType, type(...)) or callable(value)
    return kind.__hash__ is object.__hash__ and not is_opaque and not isinstance(value, Resource)


def leaves(nest: Any) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    mapped(lambda *pair: found.append(pair), nest)
    return found
