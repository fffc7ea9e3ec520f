"""Conversions from and to the JSON form of a case's names, numbers and tensors."""

from __future__ import annotations

import math
import re
from typing import Any, TypeAlias

import numpy as np

from .._graph.data_types import Array, numpy_type

Json: TypeAlias = dict[str, Any]


def snake_case(name: str) -> str:
    return re.sub("[A-Z]+", lambda match: "_" + match[0].lower(), name.replace("NaN", "Nan"))


def number(item: Any) -> Any:
    """Read the strings that stand for numbers which JSON lacks. Anything else is returned as it is."""
    if isinstance(item, str) and re.fullmatch(r"-?\d+", item):
        return int(item)
    return float(item) if item in ("NaN", "Infinity", "-Infinity") else item


def json_number(value: float) -> float | str:
    """The inverse of `number`."""
    if isinstance(value, int):
        return value if abs(value) <= 2**53 else str(value)
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def array(tensor: Json, data_type: str | None = None) -> Array:
    """A case's tensor, in its own data type or in the NumPy type named."""
    shape, data = tensor["descriptor"]["shape"], tensor["data"]
    element = np.dtype(data_type) if data_type else numpy_type(tensor["descriptor"]["dataType"])
    with np.errstate(over="ignore"):
        if not isinstance(data, list):
            return np.full(shape, number(data), element)
        return np.array([number(item) for item in data], element).reshape(shape)
