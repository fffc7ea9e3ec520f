"""Running work on tensors: where its outputs go, how a failure spreads, and running a graph into new tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backends.base import Buffer, EngineError, HostBuffer, Plan, cause
from .._errors import Error, OperationError, UnknownError, ValidationError
from .._graph.data_types import Array, DataType, pack
from .._graph.descriptor import is_static
from . import host_data
from .executable import Executable
from .tensor import MLTensor, Storage, live_storage, new_tensor
from .weights import Weight, contents_of

if TYPE_CHECKING:
    from .context import MLContext

# Up to this many elements, the arrays that a run returns become the tensors. They are the engine's memory, which it
# keeps for reuse; larger results get memory of their own, which is freed with them.
_ADOPTED_ELEMENTS = 1 << 14


def run_on_tensors(
    kind: str, sources: Iterable[Storage], targets: Iterable[Storage], work: Callable[..., object], *args: object
) -> Exception | None:
    """Do work on the timeline that reads `sources` and overwrites `targets`, and return its error if it has one.

    A failure stays in the targets until they are overwritten. If a source holds a failure, the work is skipped and the
    targets inherit that failure. `targets` is not iterated until the work has ended.
    """
    failure = None
    for source in sources:
        failure = failure or source.failure
    try:
        if failure is None:
            failure = f"a {kind} that was interrupted"
            work(*args)
            failure = None
    except Exception as error:
        failure = f"a {kind} that failed: {error if isinstance(error, Error) else cause(error)}"
        return error
    finally:
        for target in targets:
            target.failure = failure
            target.writes += 1
    return None


class Destination:
    """The tensor that one output goes into: the caller's `tensor`, or else a new one."""

    __slots__ = ("_context", "_data_type", "_tensor", "_what", "buffer", "storage")

    def __init__(self, what: str, context: MLContext, data_type: DataType, tensor: MLTensor | None = None) -> None:
        self._what, self._context, self._data_type, self._tensor = what, context, data_type, tensor
        self.storage = None if tensor is None else live_storage(what, tensor, context)
        self.buffer: Buffer | None = None

    @property
    def resizable(self) -> bool:
        """Whether it is a tensor of the caller's whose shape a run can change."""
        return self._tensor is not None and not is_static(self._tensor._declared)

    def check(self, shape: tuple[int, ...]) -> None:
        if self._tensor is not None:
            self._tensor._check_fits(f"{self._what} does not fit its tensor: the result", shape)

    def place(self, shape: tuple[int, ...]) -> Buffer:
        """The buffer for a result of this shape. The caller's tensor has that shape from now on."""
        if self.buffer is None or self.buffer.shape != shape:
            if self._tensor is None or self.storage is None:
                self.buffer = self._context._backend.allocate(shape, self._data_type, growable=True)
            else:
                self.check(shape)
                self.buffer = self._tensor._resize(self.storage, shape)
        return self.buffer

    def deliver(self, value: Array | Buffer, adopt: bool) -> MLTensor:
        """The tensor, with the result in it wherever that was computed. A new tensor may `adopt` an array's memory."""
        if isinstance(value, Buffer):
            if value is not self.buffer:
                self.place(value.shape).copy_from(value)
        elif adopt and self._tensor is None:
            self.buffer = self._context._backend.upload(stored(value, self._data_type), value.shape, self._data_type)
        else:
            self.place(value.shape).write(stored(value, self._data_type))
        return new_tensor(self._context, Storage(self.place(value.shape))) if self._tensor is None else self._tensor


def place_all(outputs: Sequence[tuple[Destination, tuple[int, ...]]]) -> list[Buffer]:
    """Place outputs of known shapes. If any does not fit, no tensor is changed."""
    for destination, shape in outputs:
        destination.check(shape)
    return [destination.place(shape) for destination, shape in outputs]


def stored(array: Array, data_type: DataType) -> Array:
    """An unpacked array in stored form. Booleans count as uint8."""
    return pack(array.view(np.uint8) if array.dtype == np.bool_ else array, data_type)


def launch(
    what: str, context: MLContext, executable: Executable, values: Sequence[Any], names: Sequence[str], plan: Plan
) -> list[MLTensor]:
    """Run a graph on tensors, weights or host data into new tensors: on this thread, unless work is queued ahead."""
    timeline = context._timeline
    if plan.output_elements > _ADOPTED_ELEMENTS or not executable.adoptable or not timeline.claim():
        return _launch_on_buffers(what, context, executable, _storages(what, context, values, names), plan)
    try:
        arrays = []
        for x in values:
            if type(x) is MLTensor and x._context is context and (held := x._storage) and held.failure is None:
                arrays.append(held.buffer.read())
            elif type(x) is np.ndarray:
                arrays.append(x)
            else:
                arrays = _arrays(what, context, values, names)
                break
        try:
            results = executable.compute(what, arrays, plan)
        except OperationError:
            timeline.check(what)
            raise
    finally:
        timeline.release()
    tensors = []
    for position, data_type in enumerate(executable.output_types):
        array = results[position]
        tensors.append(new_tensor(context, Storage(HostBuffer(array, array.shape, data_type))))
    return tensors


def _arrays(what: str, context: MLContext, values: Sequence[Any], names: Sequence[str]) -> list[Array]:
    storages = _storages(what, context, values, names)
    for storage in storages:
        storage.check(what)
    return [storage.buffer.read() for storage in storages]


def _launch_on_buffers(
    what: str, context: MLContext, executable: Executable, sources: Sequence[Storage], plan: Plan
) -> list[MLTensor]:
    context._timeline.check(what)
    outputs = enumerate(zip(plan.output_shapes, executable.output_types, strict=True))
    backend, caches = context._backend, executable.program.kv_caches
    try:
        filled = [backend.allocate(shape, data_type, growable=at in caches) for at, (shape, data_type) in outputs]
    except (MemoryError, EngineError) as error:
        raise UnknownError(f"{what}: {cause(error)} (allocating the result)") from error
    given, targets = [source.buffer for source in sources], list(map(Storage, filled))
    work = functools.partial(run_on_tensors, "dispatch", sources, targets, executable.dispatch, given, filled, plan)
    if context._timeline.now(work):
        context._timeline.check(what)
        for target in targets:
            target.check(what)
    else:
        context._timeline.post(work, sum(buffer.nbytes for buffer in (*given, *filled)))
    return [new_tensor(context, target) for target in targets]


def _storages(what: str, context: MLContext, values: Sequence[Any], names: Sequence[str]) -> list[Storage]:
    try:
        return [_storage(name, value, context) for name, value in zip(names, values, strict=True)]
    except (ValidationError, UnknownError) as error:
        raise type(error)(f"{what}: {error}") from error.__cause__


def _storage(what: str, value: Any, context: MLContext) -> Storage:
    """Where a run can read a value. Host data is copied, since the run may be queued."""
    if isinstance(value, MLTensor):
        storage = live_storage(what, value, context)
        return _uploaded(what, storage.buffer.read(), value, context) if value._constant else storage
    if isinstance(value, Weight):
        held = contents_of(what, value)
        if (kept := context._weights.get(held)) is None:
            kept = context._weights[held] = _uploaded(what, held.stored, value, context)
        return kept
    data = host_data.read(what, value, None, None) if type(value) is np.ndarray else value
    return _uploaded(what, data.stored(copy=True), data, context)


def _uploaded(what: str, stored: Array, value: Any, context: MLContext) -> Storage:
    try:
        return Storage(context._backend.upload(stored, value.shape, value.data_type))
    except (MemoryError, EngineError) as error:
        raise UnknownError(f"{what}: {cause(error)}") from error
