"""New tensors. One of fixed size is made on the working context, and one of dynamic size is recorded in the trace."""

from __future__ import annotations

import math
import numbers
from typing import Any, cast

import numpy as np

from .. import _creation
from .._contexts import working_context
from .._errors import ValidationError, brief
from .._graph.data_types import FLOATS, DataType, numpy_type
from .._graph.descriptor import MLOperandDescriptor
from .._graph.sizes import MAX_DIMENSION, DynamicSize, Size
from .._operators.arguments import parse_number
from .._operators.notation.arguments import is_bool, parse_dtype, spread
from .._operators.notation.base import builder_for, size_as_scalar
from .._operators.notation.conversions import check_device
from .._operators.operand import MLOperand, builder_of
from .._runtime import host_data
from .._runtime.tensor import context_among
from .calling import tensors


def tensor(data: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """A copy of host data. Unlike `webnn.tensor`, it makes Python's integers int64, and truncates floats."""
    _check_device("tensor", device, None)
    values = host_data.as_array("tensor: data", data, None)
    if dtype is not None:
        values = values.astype(bool if is_bool(dtype) else numpy_type(parse_dtype("tensor", dtype)))
    return _creation.tensor(values, context=working_context())


def zeros(size: Any, *more: Size, dtype: Any = None, device: Any = None) -> Any:
    """Zeros, by default in float32. The sizes are separate arguments or one list."""
    return broadcast_number(
        "zeros", spread("zeros: size", size, more), 0, "float32" if dtype is None else dtype, device
    )


def ones(size: Any, *more: Size, dtype: Any = None, device: Any = None) -> Any:
    """Ones, by default in float32. The sizes are separate arguments or one list."""
    return broadcast_number("ones", spread("ones: size", size, more), 1, "float32" if dtype is None else dtype, device)


def full(size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Copies of one number. By default a float gives float32, an integer int64, and a truth value uint8."""
    dtype = _default_type(fill_value) if dtype is None else dtype
    return broadcast_number("full", spread("full: size", size, ()), fill_value, dtype, device)


def zeros_like(input: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Zeros in the shape, and by default the type, of `input`."""
    return full_like(input, 0, dtype=dtype, device=device)


def ones_like(input: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Ones in the shape, and by default the type, of `input`."""
    return full_like(input, 1, dtype=dtype, device=device)


def full_like(input: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Copies of one number in the shape, and by default the type, of `input`."""
    (x,) = tensors(input)
    return broadcast_number("full_like", x.shape, fill_value, x.data_type if dtype is None else dtype, device, x)


def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Any:
    """The numbers from `start` up to, but without, `end`; with one argument, from 0 up to that.

    They are int64 unless an argument is a float. Either end may be a dynamic size, if the others are whole numbers.
    """
    start, end = (0, start) if end is None else (start, end)
    given = [x if isinstance(x, DynamicSize) else parse_number(x, "arange: an argument") for x in (start, end, step)]
    is_whole = not any(isinstance(x, float) for x in given)
    data_type = parse_dtype("arange", ("int64" if is_whole else "float32") if dtype is None else dtype)
    _check_device("arange", device, None)
    if dynamic := [x for x in given if isinstance(x, DynamicSize)]:
        whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in given]
        return builder_for(dynamic[0]).range(*whole, data_type)
    first, last, delta = cast(list[float], given)
    span = (last - first) / delta if delta else math.nan
    if not 0 < span <= MAX_DIMENSION:
        raise ValidationError(f"arange: from {first} to {last} in steps of {delta} is not 1 to {MAX_DIMENSION} numbers")
    count = len(range(start, end, step)) if is_whole else math.ceil(span)
    values = np.arange(count) * delta + first
    return _creation.tensor(
        values if data_type in FLOATS else values.astype(np.int64), data_type, context=working_context()
    )


def _default_type(number: object) -> DataType:
    if isinstance(number, bool | np.bool_):
        return "uint8"
    return "int64" if isinstance(number, numbers.Integral | DynamicSize) else "float32"


def broadcast_number(what: str, shape: Any, number: Any, dtype: Any, device: Any = None, like: Any = None) -> Any:
    """Copies of a number, in the graph or on the context of `like` if that is given."""
    data_type = parse_dtype(what, dtype)
    _check_device(what, device, like)
    try:
        MLOperandDescriptor(shape, data_type)  # It checks the limits before any memory is taken.
    except ValidationError as error:
        raise ValidationError(f"{what}: {error}") from None
    if isinstance(number, DynamicSize):
        return size_as_scalar(builder_for(number, like), number, data_type).expand(shape)
    if not isinstance(number, numbers.Real | np.bool_):
        raise ValidationError(f"{what}: the value must be a number, not {brief(number)}")
    if is_bool(dtype):
        number = bool(number)
    elif data_type not in FLOATS and isinstance(number, float) and number.is_integer():
        number = int(number)
    value = host_data.read(f"{what}: the value", number, None, data_type).stored(copy=False)
    if isinstance(like, MLOperand):
        return builder_of(like).constant(value).expand(shape)
    if dynamic := [size for size in shape if isinstance(size, DynamicSize)]:
        return builder_for(dynamic[0]).constant(value).expand(shape)
    return _creation.tensor(
        np.broadcast_to(value, shape), data_type, context=context_among([like]) or working_context()
    )


def _check_device(what: str, device: object, like: Any) -> None:
    if device is not None:
        check_device(what, device, (working_context() if like is None else like).device)
