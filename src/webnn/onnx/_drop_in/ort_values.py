"""`OrtValue`s as the feeds and the results of a session."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import OrtDevice, OrtValue, SessionIOBinding

from ..._backends.ort.engine import explained
from ..._backends.ort.values import from_ort_value, to_ort_value
from ..._errors import NotSupportedError, ValidationError, brief
from ..._graph.data_types import Array
from ..._runtime.context import MLContext
from ..._runtime.tensor import MLTensor, context_among
from .._tensor import BOOL, element_name
from .errors import running_error
from .nodeless import nodeless_session


class TensorValue(OrtValue):  # type: ignore[misc]
    """A result that stays in an `MLTensor`, and so passes to the next run without leaving its device.

    Whatever needs a real `OrtValue`, such as `data_ptr()` or onnxruntime itself, gets a copy in the tensor's place.
    """

    _session = None

    def __init__(self, tensor: MLTensor, element: int, device_type: str) -> None:
        self.tensor: MLTensor | None = tensor
        self._element, self._device_type, self._shape = element, device_type, tensor.shape

    @functools.cached_property
    def _ortvalue(self) -> Any:
        array, is_cuda = self.numpy(), self._device_type == "cuda"
        self._copy = OrtValue.ortvalue_from_numpy(array, "cuda") if is_cuda else to_ort_value(array)
        self.tensor = None
        return self._copy._ortvalue

    def numpy(self) -> Array:
        if self.tensor is None:
            return from_ort_value(self._copy)
        return self.tensor.numpy().view(np.bool_) if self._element == BOOL else self.tensor.numpy()

    def device_name(self) -> str:
        return self._device_type if self.tensor is not None else str(self._copy.device_name())

    def shape(self) -> list[int]:
        return list(self._shape)

    def element_type(self) -> int:
        return self._element

    def data_type(self) -> str:
        return f"tensor({element_name(self._element)})"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True


def as_feed(what: str, value: object, context: MLContext) -> Any:
    """What `run` takes for a value: its tensor, or an array that shares its memory if that is the host's."""
    if isinstance(value, MLTensor):
        return value
    if not isinstance(value, OrtValue):
        raise ValidationError(f"{what} must be an OrtValue or an MLTensor, not {brief(value)}")
    if isinstance(value, TensorValue) and value.tensor is not None:
        return value.tensor if context_among([value.tensor]) is context else value.numpy()
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise NotSupportedError(f"{what} is an OrtValue that is not a tensor; pass it to run() as a list")
    return from_ort_value(value)


def as_ort_value(what: str, result: object, element: int) -> Any:
    """One of the results of `run`. It shares an array's memory."""
    if isinstance(result, MLTensor):
        return TensorValue(result, element, "cpu" if result.device.kind == "cpu" else result.device.name)
    if not isinstance(result, np.ndarray):
        raise NotSupportedError(f"{what} is a sequence, a map or an empty optional, which only run() can return")
    return _strings(result) if element == TensorProto.STRING else to_ort_value(result)


def write_into(value: Any, result: Array | MLTensor, context: MLContext) -> None:
    """Copy a result into the `OrtValue` or the tensor that the program holds."""
    if isinstance(value, TensorValue) and value.tensor is not None:
        if isinstance(result, MLTensor):
            value.tensor = result
            return
        value = value.tensor
    array = np.asarray(result)
    if isinstance(value, MLTensor):
        context.write_tensor(value, array)
    elif array.size and value.element_type() == TensorProto.STRING:
        value._ortvalue = (strings := _strings(array))._ortvalue
        value._numpy_obj = strings
    elif array.size and value.device_name() == "cpu":
        source = to_ort_value(array)
        ctypes.memmove(value.data_ptr(), source.data_ptr(), value.tensor_size_in_bytes())
    elif array.size:
        value.update_inplace(array.view(helper.tensor_dtype_to_np_dtype(value.element_type())))


def value_at(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> Any:
    """An `OrtValue` around memory that it does not own. Only a binding of the engine's can make one."""
    binding = SessionIOBinding(_viewer())
    try:
        binding.bind_output("x", OrtDevice.make(device_type, 0)._get_c_device(), element_type, shape, address)
    except Exception as error:
        memory = f"{brief(element_type)} of shape {brief(shape)} at {brief(address)}"
        raise running_error(ValidationError(f"IOBinding: {memory} cannot be bound: {explained(error, {})}")) from None
    return OrtValue(binding.get_outputs()[0], binding)


def as_vector(values: Sequence[Any]) -> Any:
    """An `OrtValueVector`, which again only a binding can fill."""
    binding = SessionIOBinding(_viewer())
    for position, value in enumerate(values):
        binding.bind_ortvalue_output(str(position), value._ortvalue)
    return binding.get_outputs()


@functools.cache
def _viewer() -> Any:
    return nodeless_session([helper.make_tensor_value_info("x", TensorProto.FLOAT, None)], [])._sess


def _strings(array: Array) -> Any:
    """Python can get an `OrtValue` of strings only as the output of a model."""
    session = nodeless_session([], [numpy_helper.from_array(array, "y")])
    return OrtValue(session.run_with_ort_values(None, {})[0]._ortvalue, session)  # The session owns the memory.
