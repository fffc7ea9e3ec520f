"""Arrays as the engine's `OrtValue`s and back, with the types that its own conversions lack."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import OrtValue

from ..._graph.data_types import Array

# The element types that the engine exchanges with NumPy as they are.
NATIVE_ELEMENTS = frozenset(
    TensorProto.DataType.Value(name)
    for name in "BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 FLOAT16 FLOAT DOUBLE".split()
)


def to_ort_value(array: Array) -> Any:
    """It shares the array's memory if it can. Strings are refused.

    With `ortvalue_from_numpy`, the result of `numpy()` would point at freed memory once the value itself is gone.
    """
    is_shared = array.size and array.dtype != np.bool_  # The engine would read DLPack's booleans as bytes.
    if is_shared and helper.np_dtype_to_tensor_dtype(array.dtype) in NATIVE_ELEMENTS:
        return OrtValue.from_dlpack(np.require(array, requirements=["C", "W"]))
    proto = numpy_helper.from_array(array)
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), proto.data_type)
    if proto.data_type == TensorProto.STRING or len(data := proto.raw_data) != value.tensor_size_in_bytes():
        raise TypeError(f"{array.dtype} cannot be passed beside a type that NumPy lacks")
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def from_ort_value(value: Any) -> Array:
    """It shares the value's memory if it can."""
    if (element := value.element_type()) in NATIVE_ELEMENTS or element == TensorProto.STRING:
        return np.asarray(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=element, dims=value.shape(), raw_data=data)).copy()
