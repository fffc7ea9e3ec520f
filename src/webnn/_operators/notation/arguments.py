"""Axes, sizes and data types as the users of PyTorch and NumPy give them."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._errors import ValidationError, brief
from ..._graph.data_types import DataType, parse_data_type
from ..._graph.descriptor import parse_sequence
from ..._graph.sizes import DynamicSize, whole_number

Axes: TypeAlias = int | Sequence[int]

# The other names of the operators' parameters.
ALIASES = {"axis": ("dim",), "axes": ("axis", "dim", "dims"), "keep_dimensions": ("keepdim", "keepdims")}
_PYTHON_TYPES: dict[object, str] = {float: "float32", int: "int64"}


def given_once(what: str, default: Any = None, /, **spellings: Any) -> Any:
    """The value of an argument that has several names, of which at most one may be given."""
    given = [name for name, value in spellings.items() if value is not None]
    if len(given) > 1:
        raise ValidationError(f"{what}: {' and '.join(given)} are the same argument; give one of them")
    return spellings[given[0]] if given else default


def parse_axis(what: str, axis: object, rank: int) -> int:
    """Read an axis, which counts from the end if it is negative."""
    number = whole_number(axis, f"{what}: the axis", -(2**63), 2**63)
    if not -rank <= number < rank:
        raise ValidationError(f"{what}: the axis {number} is out of range for {rank} axes")
    return number % rank


def parse_axes(what: str, axes: object, rank: int) -> list[int]:
    """Read one axis or several."""
    items = [axes] if isinstance(axes, numbers.Integral) else parse_sequence(axes, f"{what}: the axes")
    found = [parse_axis(what, axis, rank) for axis in items]
    if len(set(found)) < len(found):
        raise ValidationError(f"{what}: {brief(axes)} names an axis twice")
    return found


def renamed(options: Mapping[str, Any], parameters: Mapping[str, object]) -> dict[str, Any]:
    """An operator's keyword arguments, with the spec's name in place of each alias."""
    result = dict(options)
    for name in ALIASES.keys() & parameters.keys():
        for alias in ALIASES[name]:
            if (value := result.pop(alias, None)) is not None:
                if result.get(name) is not None:
                    raise ValidationError(f"{alias} is another name for {name}, which was given already")
                result[name] = value
    return result


def count_from_start(options: dict[str, Any], rank: int) -> None:
    """Replace the negative axes among an operator's options. Any other fault is left for the operator to report."""

    def counted(axis: object) -> object:
        if not isinstance(axis, numbers.Integral) or int(axis) >= 0:
            return axis
        if int(axis) < -rank:
            raise ValidationError(f"the axis {brief(axis)} is out of range for {rank} axes")
        return int(axis) + rank

    if isinstance(options.get("axes"), numbers.Integral):
        options["axes"] = [options["axes"]]
    if "axis" in options:
        options["axis"] = counted(options["axis"])
    for name in ("axes", "permutation"):
        if options.get(name) is not None:
            options[name] = [counted(axis) for axis in parse_sequence(options[name], name)]


def spread(what: str, first: object, more: Sequence[object]) -> list[Any]:
    """Read numbers that are given either as separate arguments or as one list."""
    are_separate = more or isinstance(first, numbers.Integral | DynamicSize)
    return [first, *more] if are_separate else list(parse_sequence(first, what))


def is_minus_one(size: object) -> bool:
    return isinstance(size, numbers.Integral) and size == -1


def _type_name(value: object) -> object:
    """The name of a type of PyTorch or Python, or "bool" for any boolean type. Other values stay as they are."""
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    if value is bool or value is np.bool_ or (isinstance(value, np.dtype) and value.kind == "b"):
        return "bool"
    return _PYTHON_TYPES.get(value, value) if isinstance(value, type) else value


def is_bool(dtype: object) -> bool:
    """Whether it is the boolean type of NumPy, PyTorch or Python."""
    return isinstance(name := _type_name(dtype), str) and name == "bool"


def parse_dtype(what: str, value: object) -> DataType:
    """Read a data type of WebNN, NumPy, PyTorch or Python. Truth values are stored as uint8."""
    return "uint8" if is_bool(value) else parse_data_type(_type_name(value), f"{what}: the data type")
