"""WebIDL's argument conversions, chosen by the annotations in an operator's signature."""

from __future__ import annotations

import math
import numbers
import sys
import types
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from .._errors import ValidationError, brief, listed
from .._graph.data_types import DataType, cast_number, parse_data_type
from .._graph.descriptor import SizeLike, parse_sequence
from .._graph.sizes import DynamicSize, Shape, whole_number
from .._graph.sizes.public import plain_size

Converter: TypeAlias = Callable[[Any, str], Any]

_UNSIGNED_LONG = (0, 2**32 - 1)
_LONG = (-(2**31), 2**31 - 1)


class Described(Protocol):
    """All that an operator's definition knows of an operand."""

    @property
    def shape(self) -> Shape: ...

    @property
    def data_type(self) -> DataType: ...


# What a recorder's operators take and return: `MLOperand` for users, and the graph's own `Value` for passes.
Operand = TypeVar("Operand", bound=Described)


def parse_number(value: object, what: str) -> float:
    """An MLNumber. Integers stay integers, so that 64-bit values are exact."""
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        try:
            return float(value)
        except OverflowError:
            return -math.inf if value < 0 else math.inf
    raise ValidationError(f"{what} must be a number, not {brief(value)}")


def parse_boolean(value: object, what: str) -> bool:
    if isinstance(value, np.bool_ | numbers.Integral) and value in (0, 1):
        return bool(value)
    raise ValidationError(f"{what} must be True or False, not {brief(value)}")


def parse_choice(value: object, what: str, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    raise ValidationError(f"{what} is {brief(value)}, which is not one of {listed(choices)}")


def _double(value: object, what: str) -> float:
    number = parse_number(value, what)
    if not abs(number) <= sys.float_info.max:
        raise ValidationError(f"{what} must be a finite number, not {brief(value)}")
    return float(number)


def _single(value: object, what: str) -> float:
    number = cast_number(_double(value, what), "float32")
    if math.isinf(number):
        raise ValidationError(f"{what} is {brief(value)}, beyond the range of float32")
    return number


def _unsigned(value: object, what: str) -> int:
    return whole_number(value, what, *_UNSIGNED_LONG)


def _extent(value: object, what: str) -> SizeLike:
    return plain_size(value) if isinstance(value, str | DynamicSize) else _unsigned(value, what)


def _offset(value: object, what: str) -> SizeLike:
    return plain_size(value) if isinstance(value, str | DynamicSize) else whole_number(value, what, *_LONG)


# A plain `int` is WebIDL's `[EnforceRange] unsigned long`, and a plain `float` its finite `double`.
MLNumber: TypeAlias = Annotated[float, parse_number]
Float32: TypeAlias = Annotated[float, _single]
Extent: TypeAlias = Annotated[SizeLike, _extent]  # An `unsigned long` that may be dynamic.
Offset: TypeAlias = Annotated[SizeLike, _offset]  # A `long` that may be dynamic.
TypeName: TypeAlias = Annotated[str | np.dtype[Any] | type[np.generic], parse_data_type]
Layout: TypeAlias = Literal["nchw", "nhwc"]

_PLAIN: dict[object, Converter] = {int: _unsigned, float: _double, bool: parse_boolean}


def converter(annotation: Any) -> Converter:
    """The function that checks and normalises an argument with this annotation. Sequences become tuples."""
    if annotation is Operand:
        return lambda value, what: value  # The recorder checks operands.
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        declared: Converter = parts[1]
        return declared
    if origin is Literal:
        return lambda value, what: parse_choice(value, what, parts)
    if origin is Sequence:
        item = converter(parts[0])
        return lambda value, what: tuple([item(x, f"{what}[{i}]") for i, x in enumerate(parse_sequence(value, what))])
    if origin in (Union, types.UnionType):
        first, *others = (converter(part) for part in parts if part is not types.NoneType)
        if not others:
            return first
        return lambda value, what: (first if isinstance(value, numbers.Number) else others[0])(value, what)
    return _PLAIN[annotation]
