"""Reading the caller's arrays, lists and bytes as tensors."""

from __future__ import annotations

import math
import numbers
import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._errors import Error, UnknownError, ValidationError, brief
from .._graph.data_types import (
    ALL,
    BITS,
    FLOATS,
    FOUR_BIT,
    Array,
    DataType,
    byte_length,
    cast_number,
    integer_range,
    numpy_type,
    pack,
    parse_data_type,
    view_bytes,
)
from .._graph.descriptor import MLOperandDescriptor, is_static
from .._graph.signature import match_shapes
from .._graph.sizes import Shape
from .._operators.notation import Notation

Raw: TypeAlias = bytes | bytearray | memoryview


@dataclass(slots=True)
class HostData:
    """The caller's data once its shape and type are known, and before anything is copied."""

    what: str
    source: Array | memoryview
    shape: tuple[int, ...]
    data_type: DataType

    def stored(self, *, copy: bool) -> Array:
        """Convert to stored form. Without `copy`, that may be the caller's own memory."""
        try:
            if isinstance(self.source, memoryview):
                flat = (
                    self.source.cast("B") if self.source.c_contiguous and self.source.nbytes else self.source.tobytes()
                )
                array = view_bytes(np.frombuffer(flat, np.uint8), self.shape, self.data_type)
                return array.copy() if copy or not array.flags.aligned else array
            self._check_values(self.source)
            with np.errstate(over="ignore", invalid="ignore"):
                array = self.source.astype(numpy_type(self.data_type), order="C", copy=copy)
            return pack(array.reshape(self.shape), self.data_type)
        except MemoryError:
            raise UnknownError(f"{self.what}: out of memory while copying {self.data_type}{list(self.shape)}") from None

    def _check_values(self, array: Array) -> None:
        if self.data_type in FLOATS or array.dtype.name == self.data_type or not array.size:
            return
        if "float" in array.dtype.name:
            raise ValidationError(
                f"{self.what} holds floats, but the data type is {self.data_type}; round and convert them first"
            )
        low, high = integer_range(self.data_type)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise ValidationError(f"{self.what} holds {brief(extreme)}, which does not fit in {self.data_type}")


def read(what: str, value: object, shape: Shape | None, data_type: DataType | None) -> HostData:
    """Find a value's shape and type. A flat value takes the declared shape; the caller checks any other shape."""
    if isinstance(value, Raw):
        if data_type is None:
            raise ValidationError(f"{what} is raw bytes, so it needs a data_type")
        view = raw_view(what, value, data_type)
        count = view.nbytes * 8 // BITS[data_type]
        fitted = (count,) if shape is None else _unflattened(shape, count)
        if fitted is None:
            raise ValidationError(f"{what} is raw bytes, which cannot tell the sizes in {list(shape or ())}")
        check_byte_length(what, view, fitted, data_type)
        return HostData(what, view, fitted, data_type)
    array = as_array(what, value, data_type)
    actual = array.shape
    if shape is not None and array.ndim <= 1 and len(shape) != array.ndim:
        fitted = _unflattened(shape, array.size)
        actual = fitted if fitted is not None and math.prod(fitted) == array.size else actual
    return HostData(what, array, actual, data_type or _default_type(what, value, array))


def read_constant(what: str, value: object, data_type: object, shape: Any) -> tuple[Array, MLOperandDescriptor]:
    """Capture the data of a constant, as a read-only array in stored form."""
    try:
        declared_type = None if data_type is None else parse_data_type(data_type)
        declared = None if shape is None else MLOperandDescriptor(shape, declared_type or "uint8").shape
        if declared is not None and not is_static(declared):
            raise ValidationError(f"shape {list(declared)} is dynamic, which a constant's cannot be")
        data = read("value", value, declared, declared_type)
        if declared is not None:
            match_shapes([("value", declared, data.shape)])
        descriptor = MLOperandDescriptor(data.shape, data.data_type)
        stored = data.stored(copy=True)
    except (ValidationError, UnknownError) as error:
        raise type(error)(f"{what}: {error}") from None
    stored.flags.writeable = False
    return stored, descriptor


def raw_view(what: str, value: Raw, data_type: DataType) -> memoryview:
    """The spec's rule for buffers: they are plain bytes, or typed as the tensor is (uint16 counts for float16)."""
    try:
        view = memoryview(value)
        kind = "uint8" if view.format in ("B", "c") else np.asarray(view).dtype
    except (ValueError, NotImplementedError) as error:
        raise ValidationError(f"{what} cannot be read: {error}") from None
    if kind not in ("uint8", numpy_type(data_type)) and not (kind == "uint16" and data_type == "float16"):
        raise ValidationError(
            f"{what} is a buffer of {kind}, but the data type is {data_type}; pass an array to convert"
        )
    return view


def check_byte_length(what: str, view: memoryview, shape: tuple[int, ...], data_type: DataType) -> None:
    if view.nbytes != (expected := byte_length(math.prod(shape), data_type)):
        raise ValidationError(f"{what} has {view.nbytes} bytes, but {data_type}{list(shape)} takes {expected}")


def _unflattened(shape: Shape, count: int) -> tuple[int, ...] | None:
    """The declared shape, where a single dynamic size is inferred from `count`. None if there are several."""
    fixed = [size for size in shape if isinstance(size, int)]
    if len(shape) - len(fixed) > 1:
        return None
    return tuple(size if isinstance(size, int) else count // math.prod(fixed) for size in shape)


def as_array(what: str, value: Any, data_type: DataType | None) -> Array:
    if type(value) is not np.ndarray and hasattr(value, "filled") and np.ma.is_masked(value):
        raise ValidationError(f"{what} has masked elements; give them a value with .filled()")
    try:
        array = value if type(value) is np.ndarray else _to_numpy(value)
    except Error:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ValidationError(f"{what} cannot be read as an array: {error}") from None
    kind = array.dtype.kind
    if not hasattr(value, "dtype") and (kind == "O" or (kind == "f" and data_type not in (*FLOATS, None))):
        # NumPy turns to floats or objects for Python integers that no single integer type holds.
        exact = np.array(value, object)
        if data_type not in FLOATS and all(isinstance(item, numbers.Integral) for item in exact.flat):
            return exact
        if kind == "O" and all(isinstance(item, numbers.Real) for item in exact.flat):
            return np.array([cast_number(item, "float32") for item in exact.flat]).reshape(exact.shape)
    if array.dtype.name in FOUR_BIT and data_type not in (array.dtype.name, None):
        return array.astype(np.int8)
    if not array.dtype.name.startswith(("bool", "int", "uint", "float", "bfloat")):
        found = f"an array of {array.dtype}" if hasattr(value, "dtype") else brief(value)
        raise ValidationError(f"{what} must be real numbers, as an array, a nested list or raw bytes, not {found}")
    return array


def _to_numpy(value: Any) -> Array:
    if isinstance(value, getattr(torch := sys.modules.get("torch"), "Tensor", ())):
        return _from_torch(value, torch)
    dlpack_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array: Array = np.from_dlpack(value) if dlpack_only else np.asarray(value)
    return array


def _from_torch(tensor: Any, torch: Any) -> Array:
    """PyTorch's `__array__` refuses a tensor that requires gradients, is on a GPU, or holds bfloat16 or a float8."""
    import ml_dtypes

    if tensor.is_floating_point() and (dtype := getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None)):
        bits = tensor.resolve_neg().view(torch.int8 if tensor.element_size() == 1 else torch.int16)
        return np.asarray(bits.numpy(force=True).view(dtype))
    return np.asarray(tensor.numpy(force=True))


def _default_type(what: str, value: object, array: Array) -> DataType:
    if array.dtype.kind in "iuO" and isinstance(value, int | list | tuple | range) and not _holds_arrays(value):
        return "int32"
    name = {"float64": "float32", "bool": "uint8"}.get(array.dtype.name, array.dtype.name)
    if name not in ALL:
        raise ValidationError(f"{what} is an array of {name}, which WebNN lacks; give a data_type to convert it to")
    return parse_data_type(name)


def _holds_arrays(value: object) -> bool:
    """Whether a nested list is of NumPy's values, which carry a type of their own."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "dtype") and not isinstance(value, Notation)
