"""The shape and data type of a tensor, and the limits on them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._errors import ValidationError, brief
from .conditions import Condition, at_most
from .data_types import BITS, DataType, DataTypeLike, parse_data_type
from .sizes import (
    MAX_DIMENSION,
    Dimension,
    DynamicSize,
    Shape,
    Size,
    bounds,
    dimensions,
    greatest_sample,
    product,
    whole_number,
)
from .sizes.public import plain_shape, plain_size, public_shape

MAX_RANK = 8
MAX_BYTE_LENGTH = 2**33  # Room for every float32 tensor that the spec's element limit allows.
MAX_TENSOR_COUNT = 8192

SizeLike: TypeAlias = int | str | DynamicSize


@dataclass(frozen=True, slots=True, init=False)
class MLOperandDescriptor:
    """A shape and a data type. A dimension is a whole number, a name or an `MLDynamicDimension`."""

    shape: Shape
    data_type: DataType

    def __init__(self, shape: Sequence[SizeLike], data_type: DataTypeLike = "float32") -> None:
        sizes, parsed_type = parse_descriptor(shape, data_type)
        object.__setattr__(self, "shape", public_shape(sizes))
        object.__setattr__(self, "data_type", parsed_type)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MLOperandDescriptor):
            return NotImplemented
        return self.data_type == other.data_type and plain_shape(self.shape) == plain_shape(other.shape)

    def __str__(self) -> str:
        return f"{self.data_type}{list(self.shape)}"


def describe(shape: Shape, data_type: DataType) -> MLOperandDescriptor:
    """Make a descriptor from parts that were already checked, and may have a size of 0."""
    descriptor = object.__new__(MLOperandDescriptor)
    object.__setattr__(descriptor, "shape", public_shape(shape))
    object.__setattr__(descriptor, "data_type", data_type)
    return descriptor


def parse_sequence(value: object, what: str) -> Sequence[Any]:
    """Read an ordered collection, as WebIDL reads a `sequence`."""
    if isinstance(value, (list, tuple)):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return list(value)
    if not isinstance(value, Sequence) or isinstance(value, str | bytes | bytearray | memoryview):
        raise ValidationError(f"{what} must be a list or tuple, not {brief(value)}")
    return value


def parse_descriptor(shape: object, data_type: object) -> tuple[Shape, DataType]:
    """Check the shape and the data type of a tensor, and return them as internal code uses them."""
    sizes, parsed_type = _parse_shape(shape), parse_data_type(data_type)
    for condition, message in limit_conditions(sizes, parsed_type, "the tensor"):
        if condition is False:
            raise ValidationError(message)
    return sizes, parsed_type


def _parse_shape(value: object) -> Shape:
    sizes = parse_sequence(value, "shape")
    if len(sizes) > MAX_RANK:
        raise ValidationError(f"shape has rank {len(sizes)}, but the limit is {MAX_RANK}")
    declared = {d.name: d for size in sizes if isinstance(size, DynamicSize) for d in dimensions(size)}

    def parse(axis: int, size: object) -> Size:
        if type(size) is int and 1 <= size <= MAX_DIMENSION:  # This skips wording the error below, which is slow.
            return size
        if isinstance(size, str):
            return declared.get(size) or Dimension(size)
        if isinstance(size, DynamicSize):
            return plain_size(size)
        return whole_number(size, f"dimension {axis} of shape {brief(list(sizes))}", 1, MAX_DIMENSION)

    return tuple(parse(axis, size) for axis, size in enumerate(sizes))


def is_static(shape: Shape) -> bool:
    return all(isinstance(size, int) for size in shape)


def least_size(size: Size, *, lenient: bool = False) -> int:
    """The least valid value: 0 if the size depends on a dimension that may be 0 (any, if `lenient`), otherwise 1."""
    return 0 if any(lenient or dimension.min_size == 0 for dimension in dimensions(size)) else 1


def limit_conditions(
    shape: Shape, data_type: DataType, what: str, *, lenient: bool = False
) -> Iterator[tuple[Condition, str]]:
    """The spec's "check dimensions": each condition that is not known to hold, with its error message."""
    if len(shape) > MAX_RANK:
        yield False, f"{what} would have rank {len(shape)}, but the limit is {MAX_RANK}"
    for size in shape:
        if bounds(size)[0] < 1 and (condition := at_most(least := least_size(size, lenient=lenient), size)) is not True:
            yield condition, f"{what} would have shape {list(shape)}, in which {size} is less than {least}"
    count = product(shape)
    max_count = min(MAX_DIMENSION, MAX_BYTE_LENGTH * 8 // BITS[data_type])
    most = bounds(count)[1]
    if most == math.inf:
        most = max(bounds(count)[0], 0)
    elif most > max_count:  # The bound may be loose, so refuse now only a count that can really occur.
        most = greatest_sample(count)
    if most > MAX_DIMENSION:
        yield False, f"{what} of shape {list(shape)} would have {most} elements, but the limit is {MAX_DIMENSION}"
    if most > max_count:
        yield False, f"{what}, {data_type}{list(shape)}, would exceed maxTensorByteLength ({MAX_BYTE_LENGTH} bytes)"
    if (condition := at_most(count, max_count)) is not True:
        yield condition, f"{what} of shape {list(shape)} would have more than the limit of {max_count} elements"
