"""Recognising a plain call that was seen before, without binding and flattening its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._graph.data_types import STANDARD
from .._runtime.cache import PLAIN
from .._runtime.context import MLContext
from .._runtime.creation import default_context
from .._runtime.tensor import MLTensor

_STORED = frozenset(map(np.dtype, STANDARD))


def shortcut(
    args: Sequence[Any], kwargs: Mapping[str, Any], context: MLContext | None = None
) -> tuple[Hashable, list[Any]]:
    """A key, and the tensors. The key is None unless all is tensors by position, arrays that need no conversion,
    and plain values.
    """
    key: Any = ()
    tensors = []
    for x in args:
        kind = type(x)
        if kind is MLTensor:
            key += ((x._shape, x._data_type),)
            context = context or x._context
            tensors.append(x)
        elif kind is np.ndarray and x.dtype in _STORED:
            key += ((x.shape, x.dtype),)
            tensors.append(x)
        elif kind in PLAIN:
            key += (repr(x),)
        else:
            return None, []
    for name, x in kwargs.items():
        if type(x) not in PLAIN:
            return None, []
        key += ((name, repr(x)),)
    return (context or default_context(), key), tensors


def has_plain_defaults(signature: inspect.Signature) -> bool:
    """A key leaves out the defaults, so they must be such as cannot change."""
    return all(x.default is x.empty or type(x.default) in PLAIN for x in signature.parameters.values())
