"""The ten data types, and how their numbers are rounded and stored."""

from __future__ import annotations

import functools
import math
import string
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np

from .._errors import ValidationError, brief

DataType: TypeAlias = Literal[
    "float32", "float16", "int32", "uint32", "int64", "uint64", "int8", "uint8", "int4", "uint4"
]
DataTypeLike: TypeAlias = "str | np.dtype[Any] | type[np.generic]"
Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

ALL: tuple[DataType, ...] = get_args(DataType)
FLOATS: tuple[DataType, ...] = ("float32", "float16")
FOUR_BIT: tuple[DataType, ...] = ("int4", "uint4")
STANDARD: tuple[DataType, ...] = tuple(name for name in ALL if name not in FOUR_BIT)
BITS: dict[DataType, int] = {name: int(name.lstrip(string.ascii_lowercase)) for name in ALL}
_NAMES = {np.dtype(name): name for name in STANDARD}  # NumPy takes microseconds to work out `dtype.name`.


def parse_data_type(value: object, what: str = "data_type") -> DataType:
    """Read one of the spec's strings, or a NumPy dtype or scalar type."""
    name = value
    if isinstance(value, np.dtype):
        name = _NAMES.get(value) or value.name
    elif isinstance(value, type) and issubclass(value, np.generic):
        name = {"longlong": "int64", "ulonglong": "uint64"}.get(value.__name__, value.__name__)
    if isinstance(name, str) and name in ALL:
        return cast(DataType, str(name))
    raise ValidationError(f"{what} is {brief(value)}, which is not one of {', '.join(ALL)}")


@functools.cache
def numpy_type(data_type: DataType) -> np.dtype[Any]:
    """The dtype of the arrays that users see."""
    if data_type in FOUR_BIT:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, data_type)
        return np.dtype(scalar)
    return np.dtype(data_type)


def integer_range(data_type: DataType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    bits = BITS[data_type]
    if data_type.startswith("u"):
        return 0, (1 << bits) - 1
    return -(1 << (bits - 1)), (1 << (bits - 1)) - 1


def byte_length(count: int, data_type: DataType) -> int:
    return (count * BITS[data_type] + 7) // 8


def cast_number(value: float, data_type: DataType) -> float:
    """Cast an MLNumber. A float type rounds to nearest even; an integer type truncates, saturates and maps NaN to 0.

    The spec's text rounds for integer types too, but WPT's mlNumber tests truncate.
    """
    if isinstance(value, np.generic):  # A NumPy scalar would do the comparisons below in its own type.
        value = value.item()
    if data_type in FLOATS:
        if abs(value) >= 2**128:
            return math.inf if value > 0 else -math.inf
        if isinstance(value, int) and (spare := value.bit_length() - 53) > 0 and value % (1 << spare):
            value = (value >> spare | 1) << spare  # Round to odd, so that passing through a double rounds once.
        with np.errstate(over="ignore"):
            return float(numpy_type(data_type).type(float(value)))
    low, high = integer_range(data_type)
    return 0 if value != value else math.trunc(min(max(value, low), high))


def pack(values: Array, data_type: DataType) -> Array:
    """Put values in their *stored form*, which constants, tensors and back ends share.

    That is the array itself, except for 4-bit types: flat bytes, with the first of two elements in the low bits.
    """
    if data_type not in FOUR_BIT:
        return values
    nibbles = np.zeros(values.size + values.size % 2, np.uint8)
    nibbles[: values.size] = values.reshape(-1).view(np.uint8) & 15
    return nibbles[0::2] | nibbles[1::2] << 4


def unpack(stored: Array, shape: tuple[int, ...], data_type: DataType) -> Array:
    """The inverse of `pack`."""
    if data_type not in FOUR_BIT:
        return stored
    nibbles = np.stack([stored & 15, stored >> 4], axis=-1).reshape(-1)
    return nibbles[: math.prod(shape)].view(numpy_type(data_type)).reshape(shape)


def memory_key(array: Array) -> tuple[object, ...]:
    """A key that is equal for identical views of the same memory, such as tied weights, as long as they are alive."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def view_bytes(memory: Array, shape: tuple[int, ...], data_type: DataType) -> Array:
    """View the first bytes of a flat uint8 array as a tensor in stored form, without copying."""
    used = memory[: byte_length(math.prod(shape), data_type)]
    return used if data_type in FOUR_BIT else used.view(numpy_type(data_type)).reshape(shape)
