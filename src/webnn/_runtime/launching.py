"""Running a graph into new tensors, for eager operators and traced functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.base import EngineError, HostBuffer, Plan, cause
from .._errors import OperationError, UnknownError, ValidationError
from .._graph.data_types import Array
from . import host_data
from .context import MLContext
from .executable import Executable
from .parameter import Parameter
from .tensor import MLTensor, Storage, live_storage

# Up to this many elements, the arrays that a run returns become the tensors. They are the engine's memory, which it
# keeps for reuse; larger results get memory of their own, which is freed with them.
_ADOPTED_ELEMENTS = 1 << 14


def launch(
    what: str, context: MLContext, executable: Executable, values: Sequence[Any], names: Sequence[str], plan: Plan
) -> list[MLTensor]:
    """Run on this thread, unless work is queued ahead. A value is a tensor, a parameter or host data."""
    timeline = context._timeline
    if (
        plan.output_elements > _ADOPTED_ELEMENTS
        or executable.unpacks
        or executable.program.growing
        or not context._backend.adopts_arrays
        or not timeline.claim()
    ):
        return _dispatch(what, context, executable, _storages(what, context, values, names), plan)
    try:
        arrays = []
        for x in values:
            if type(x) is np.ndarray:
                arrays.append(x)
            elif type(x) is MLTensor and x._context is context and (held := x._storage) and held.failure is None:
                arrays.append(held.buffer.read())
            else:
                arrays = _arrays(what, context, values, names)
                break
        try:
            results = executable.program.compute(arrays, plan)
        except Exception as error:
            timeline.check(what)
            raise OperationError(f"{what}: {cause(error)}") from error
    finally:
        timeline.release()
    tensors = []
    for position, data_type in enumerate(executable.output_types):
        array = results[position]
        tensors.append(MLTensor._make(context, Storage(HostBuffer(array, array.shape, data_type))))
    return tensors


def _arrays(what: str, context: MLContext, values: Sequence[Any], names: Sequence[str]) -> list[Array]:
    storages = _storages(what, context, values, names)
    for storage in storages:
        storage.check(what)
    return [storage.buffer.read() for storage in storages]


def _dispatch(
    what: str, context: MLContext, executable: Executable, sources: Sequence[Storage], plan: Plan
) -> list[MLTensor]:
    context._timeline.check(what)
    outputs = enumerate(zip(plan.output_shapes, executable.output_types, strict=True))
    backend, growing = context._backend, executable.program.growing
    try:
        targets = [Storage((backend.allocate_growing if at in growing else backend.allocate)(*x)) for at, x in outputs]
    except (MemoryError, EngineError) as error:
        raise UnknownError(f"{what}: {cause(error)} (allocating the result)") from error
    given, filled = [x.buffer for x in sources], [x.buffer for x in targets]
    work = functools.partial(executable.dispatch, sources, given, targets, filled, plan)
    if context._timeline.now(work):
        context._timeline.check(what)
        for target in targets:
            target.check(what)
    else:
        context._timeline.post(work, sum(buffer.nbytes for buffer in (*given, *filled)))
    return [MLTensor._make(context, target) for target in targets]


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
    if isinstance(value, Parameter):
        held = value._read(what)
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
