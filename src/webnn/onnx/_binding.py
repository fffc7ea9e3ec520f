"""One call of a session: its feeds on the way in, and its results on the way out."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .._backends.base import Buffer, EngineError, cause
from .._errors import OperationError, ValidationError, brief
from .._graph.data_types import unpack
from .._graph.descriptor import is_static
from .._graph.signature import evaluate_shape, match_shapes
from .._graph.sizes import dimensions
from .._runtime import host_data
from .._runtime.context import MLContext
from .._runtime.tensor import MLTensor, Storage, live_storage, new_tensor
from ._steps import Program, Run, needs_of, on_host, stored
from ._tensor import BOOL, DATA_TYPES, NUMERIC, Tensor, element_name


class Destination:
    """The tensor that an output goes into: the caller's, or a new one."""

    def __init__(self, what: str, context: MLContext, result: Tensor, tensor: MLTensor | None) -> None:
        self._what, self._context, self._data_type = what, context, result.data_type
        self.tensor = tensor
        self.storage = None if tensor is None else _storage(what, tensor, result, context)
        self.buffer: Buffer | None = None

    def __call__(self, shape: tuple[int, ...]) -> Buffer:
        if self.buffer is None or self.buffer.shape != shape:
            if self.tensor is None or self.storage is None:
                self.buffer = self._context._backend.allocate_growing(shape, self._data_type)
            else:
                self.check(shape)
                self.buffer = self.tensor._resize(self.storage, shape)
        return self.buffer

    def check(self, shape: tuple[int, ...]) -> None:
        if self.tensor is not None:
            self.tensor._check_fits(f"{self._what} does not fit its tensor: the result", shape)

    def finish(self, value: Any, fresh: bool) -> MLTensor:
        if value is not self.buffer:
            if isinstance(value, Buffer):
                self(value.shape).copy_from(value)
            elif fresh and self.tensor is None:
                self.buffer = self._context._backend.upload(
                    stored(value, self._data_type), value.shape, self._data_type
                )
            else:
                self(value.shape).write(stored(value, self._data_type))
        if self.tensor is not None:
            return self.tensor
        return new_tensor(self._context, Storage(self(value.shape)))


class Call:
    """Checks the arguments when it is made, and runs when it is called."""

    def __init__(
        self,
        context: MLContext,
        program: Program,
        inputs: Mapping[str, Tensor],
        feeds: Mapping[str, object],
        wanted: Mapping[str, tuple[Tensor, Destination | None]],
        returned: Sequence[str],
        *,
        capture: bool,
    ) -> None:
        self._context, self._program, self._wanted, self._returned = context, program, wanted, returned
        self._sources: dict[str, Storage] = {}
        given = {name: self._read(name, tensor, feeds.get(name), capture) for name, tensor in inputs.items()}
        self.sizes = match_shapes(
            (f"run: input {name!r}", x.shape, given[name].shape) for name, x in inputs.items() if x.ranked
        )
        self._values: dict[Hashable, Any] = {}
        for name, item in given.items():
            if isinstance(item, host_data.HostData):
                item = unpack(item.stored(copy=capture), item.shape, item.data_type)
                item = np.asarray(item != 0) if inputs[name].element == BOOL else item
            self._values[inputs[name].key] = item
        self._destinations = [place for _, place in wanted.values() if place]
        self._storages = [place.storage for place in self._destinations if place.storage]
        if len(set(self._storages)) < len(self._storages) or not set(self._storages).isdisjoint(self._sources.values()):
            raise ValidationError("run: a tensor in outputs is also another output, or a feed; each needs its own")
        foreseen = [
            (place, evaluate_shape(result.shape, self.sizes))
            for result, place in wanted.values()
            if place and place.storage and result.ranked
            if all(dimension.name in self.sizes for size in result.shape for dimension in dimensions(size))
        ]
        for place, shape in foreseen:
            place.check(shape)
        self._foreseen = foreseen

    @property
    def uses_tensors(self) -> bool:
        return bool(self._sources or self._destinations)

    @property
    def host_bytes(self) -> int:
        return sum(value.nbytes for value in self._values.values() if isinstance(value, np.ndarray))

    @property
    def reshapes_blindly(self) -> bool:
        """Whether it gives one of the caller's bounded tensors a shape that only running it can tell."""
        foreseen = [place for place, _ in self._foreseen]
        return any(
            p.tensor is not None and not is_static(p.tensor._declared) and p not in foreseen for p in self._destinations
        )

    def reserve(self) -> None:
        """Give the caller's bounded tensors their new shapes now, for the calls that it makes before this one runs."""
        for place, shape in self._foreseen:
            place(shape)

    def __call__(self) -> list[Any]:
        run = Run(self._values, self.sizes, self._context._pool if self.uses_tensors else None)
        failure: str | None = "a run that was interrupted"
        try:
            for name, storage in self._sources.items():
                storage.check(f"run: input {name!r}")
            targets = {result.key: place for result, place in self._wanted.values() if place}
            self._program.run(run, targets, needs_of(result for result, _ in self._wanted.values()))
            results = {name: self._deliver(run, *pair) for name, pair in self._wanted.items()}
            failure = None
        except Exception as error:
            failure = f"a run that failed: {str(error) or cause(error)}"
            if isinstance(error, EngineError | MemoryError):
                raise OperationError(f"run: {cause(error)}") from error
            raise
        finally:
            for place in self._destinations:
                if place.storage and (place.buffer or failure is None):
                    place.storage.failure = failure
            if run.pool is not None:
                run.pool.give_back(run.borrowed)
        return [results[name] for name in self._returned]

    def _deliver(self, run: Run, result: Tensor, place: Destination | None) -> Any:
        value = run.get(result)
        fresh = run.fresh.pop(id(value), None) is not None
        if place is not None:
            return place.finish(value, fresh)
        fresh = fresh or (isinstance(value, Buffer) and not value.on_host)
        value = on_host(result, value)
        return value if fresh else copy.deepcopy(value)

    def _read(self, name: str, tensor: Tensor, value: Any, capture: bool) -> Any:
        what = f"run: input {name!r}"
        if isinstance(value, MLTensor):
            storage = self._sources[name] = _storage(what, value, tensor, self._context)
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


def _storage(what: str, given: MLTensor, declared: Tensor, context: MLContext) -> Storage:
    storage = live_storage(what, given, context)
    if given.constant:
        raise ValidationError(f"{what} is a constant tensor, which only a builder can use")
    if given.data_type != DATA_TYPES.get(declared.element):
        expected = DATA_TYPES.get(declared.element) or element_name(declared.element)
        raise ValidationError(f"{what} is a tensor of {given.data_type}, but the model's is {expected}")
    return storage
