"""Checking the feeds of a session's call against the model's inputs, and converting them."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .._errors import ValidationError, brief
from .._graph.data_types import unpack
from .._graph.signature import match_shapes
from .._runtime import host_data
from .._runtime.context import MLContext
from .._runtime.tensor import MLTensor, Storage, run_storage
from ._tensor import BOOL, DATA_TYPES, NUMERIC, Tensor, element_name


class Feeds:
    """The `values` by key, the `sizes` of the dimensions, and the storages of the feeds that are tensors."""

    def __init__(
        self, context: MLContext, inputs: Mapping[str, Tensor], feeds: Mapping[str, object], capture: bool
    ) -> None:
        """With `capture`, host data is copied."""
        self._context = context
        self.sources: dict[str, Storage] = {}
        given = {name: self._read(name, tensor, feeds.get(name), capture) for name, tensor in inputs.items()}
        self.sizes = match_shapes(
            (f"run: input {name!r}", x.shape, given[name].shape) for name, x in inputs.items() if x.ranked
        )
        self.values: dict[Hashable, Any] = {}
        for name, item in given.items():
            if isinstance(item, host_data.HostData):
                item = unpack(item.stored(copy=capture), item.shape, item.data_type)
                item = np.asarray(item != 0) if inputs[name].element == BOOL else item
            self.values[inputs[name].key] = item

    def _read(self, name: str, tensor: Tensor, value: Any, capture: bool) -> Any:
        what = f"run: input {name!r}"
        if isinstance(value, MLTensor):
            storage = self.sources[what] = storage_for(what, value, tensor, self._context)
            return storage.buffer
        if not tensor.element:
            if tensor.type and tensor.type.HasField("sequence_type") and not isinstance(value, list):
                raise ValidationError(f"{what} is a sequence, so it must be a list, not {brief(value)}")
            return copy.deepcopy(value) if capture else value
        if tensor.element in DATA_TYPES:
            plain = type(value) is np.ndarray and value.dtype == helper.tensor_dtype_to_np_dtype(tensor.element)
            if plain and not capture and (not tensor.ranked or value.ndim == tensor.rank):
                return value
            return host_data.read(what, value, tensor.shape if tensor.ranked else None, tensor.data_type)
        try:
            array = np.array(value, copy=capture or None)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.element)
            if array.dtype == dtype or tensor.element not in (*NUMERIC, TensorProto.STRING):
                return array
            converted = array.astype(dtype, casting="unsafe" if array.dtype.kind in "iu" else "same_kind")
            if dtype.kind not in "iu" or np.array_equal(converted, array):
                return converted
        except (TypeError, ValueError):
            pass
        raise ValidationError(f"{what} must hold values of type {element_name(tensor.element)}, and is {brief(value)}")


def storage_for(what: str, given: MLTensor, declared: Tensor, context: MLContext) -> Storage:
    """The storage of a tensor that the caller gave for an input or an output."""
    storage = run_storage(what, given, context)
    if given.data_type != DATA_TYPES.get(declared.element):
        expected = DATA_TYPES.get(declared.element) or element_name(declared.element)
        raise ValidationError(f"{what} is a tensor of {given.data_type}, but the model's is {expected}")
    return storage
