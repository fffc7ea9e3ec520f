"""Running one operator now."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._backends import open_backend
from .._backends.base import EngineError, Plan, cause
from .._backends.devices import CPU, REFERENCE
from .._errors import OperationError, UnknownError, ValidationError, brief, subject, users_line
from .._graph.data_types import FLOATS, Array, DataTypeLike
from .._graph.descriptor import MLOperandDescriptor, describe
from .._graph.nodes import Graph, Value
from .._graph.sizes import DynamicSize
from .._graph.tracing import recording
from .._operators import Operators
from .._operators.definition import Operator
from .._operators.operand import MLOperand, PlainOperand
from . import host_data
from .cache import frozen
from .context import MLContext
from .creation import default_context
from .executable import Executable
from .lifting import Call
from .parameter import Parameter
from .tensor import MLTensor, Storage, contents, live_storage

# Up to this many elements, in and out together, NumPy is done long before the engine has compiled a kernel.
SMALL = 1024

checking: contextvars.ContextVar[bool] = contextvars.ContextVar("webnn.check_numerics", default=False)


def tensor(
    value: object,
    data_type: DataTypeLike | None = None,
    shape: Sequence[int] | None = None,
    *,
    context: MLContext | None = None,
) -> MLTensor:
    """Copy host data into a new readable and writable tensor, on the default context unless one is given."""
    if not isinstance(context, MLContext | None):
        raise ValidationError(f"tensor: context must be an MLContext, not {brief(context)}")
    context = context or default_context()
    stored, descriptor = host_data.read_constant("tensor", value, data_type, shape)
    made = context.create_tensor(descriptor.shape, descriptor.data_type, readable=True, writable=True)
    storage = live_storage("tensor", made, context)
    storage.write(storage.buffer, stored)
    return made


@contextlib.contextmanager
def check_numerics() -> Iterator[None]:
    """Run eagerly, and raise `OperationError` at the first operator that makes a NaN or an infinity."""
    token = checking.set(True)
    try:
        yield
    finally:
        checking.reset(token)


def apply(op: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Add a node if any argument is an operand. Otherwise run the operator, and return tensors."""
    options = dict(kwargs)
    label: Any = options.pop("label", None) or ""
    try:
        if not isinstance(label, str):
            raise ValidationError(f"label must be a string, not {brief(label)}")
        call = Call(op, args, options)
        builder: Any = next((x._builder for x in call.operands if isinstance(x, MLOperand)), None)
        if builder is None and recording.get() and any(map(_is_dynamic, call.options.values())):
            builder = recording.get()
        if builder is None:
            context = context_of(call.operands)
            for item in call.operands:
                if isinstance(item, host_data.HostData):
                    MLOperandDescriptor(item.shape, item.data_type)  # It checks the limits.
            sources = [storage_of(*pair, context) for pair in zip(call.places, call.operands, strict=True)]
            key = op.name, label, frozen(call.options), *call.places, *[(x.shape, x.data_type) for x in call.operands]
        else:
            builder._check_open(subject(op.name, label))
            operands = [builder._capture(*pair) for pair in zip(call.places, call.operands, strict=True)]
    except ValidationError as error:
        raise ValidationError(f"{subject(op.name, label if isinstance(label, str) else '')}: {error}") from None
    if builder is not None:
        return builder._call(op, (), call.arguments(operands), label)
    executable, plan, is_list = context._kernels.get(key, lambda: _compile(context, call, label))
    results = launch(op.name, context, executable, sources, plan)
    if checking.get():
        _check_numbers(subject(op.name, label), call.operands, results)
    return results if is_list else results[0]


def _is_dynamic(option: object) -> bool:
    return any(map(_is_dynamic, option)) if isinstance(option, list | tuple) else isinstance(option, DynamicSize)


def context_of(values: Iterable[object]) -> MLContext:
    return next((x._context for x in values if isinstance(x, MLTensor)), None) or default_context()


def storage_of(what: str, value: MLTensor | Parameter | host_data.HostData, context: MLContext) -> Storage:
    """Where a run can read a value. Host data is copied, since the run may be queued."""
    if isinstance(value, Parameter):
        held = value._read(what)
        if (kept := context._weights.get(held)) is None:
            kept = context._weights[held] = _uploaded(what, held.stored, value, context)
        return kept
    if isinstance(value, MLTensor):
        storage = live_storage(what, value, context)
        if not value._constant:
            return storage
        stored = storage.buffer.read()
    else:
        stored = value.stored(copy=True)
    return _uploaded(what, stored, value, context)


def _uploaded(what: str, stored: Array, value: Any, context: MLContext) -> Storage:
    try:
        return Storage(context._backend.upload(stored, value.shape, value.data_type))
    except (MemoryError, EngineError) as error:
        raise UnknownError(f"{what}: {cause(error)}") from error


def launch(
    what: str, context: MLContext, executable: Executable, sources: Sequence[Storage], plan: Plan
) -> list[MLTensor]:
    """Run into new tensors: on this thread, unless work is queued ahead."""
    context._timeline.check(what)
    outputs = zip(plan.output_shapes, executable.graph.outputs.values(), strict=True)
    try:
        targets = [Storage(context._backend.allocate(shape, value.data_type)) for shape, value in outputs]
    except (MemoryError, EngineError) as error:
        raise UnknownError(f"{what}: {cause(error)} (allocating the result)") from error
    given, filled = [x.buffer for x in sources], [x.buffer for x in targets]
    work = functools.partial(executable.dispatch, sources, given, targets, filled, plan)
    if context._timeline.now(work):
        for target in targets:
            target.check(what)
    else:
        context._timeline.post(work)
    return [
        MLTensor._make(context, describe(x.buffer.shape, x.buffer.data_type), x, readable=True, writable=True)
        for x in targets
    ]


def _compile(context: MLContext, call: Call, label: str) -> tuple[Executable, Plan, bool]:
    recorder, what = Operators(), subject(call.op.name, label)
    inputs = [Value(x.shape, x.data_type) for x in call.operands]
    result = recorder._call(call.op, (), call.arguments([PlainOperand(recorder, x) for x in inputs]), label)
    (node,) = recorder._nodes
    backend, shapes = context._backend, tuple(x.shape for x in call.operands)
    graph = Graph(
        {str(i): x for i, x in enumerate(inputs)}, {}, [node], {str(i): x for i, x in enumerate(node.outputs)}
    )
    sizes: list[Any] = [value.shape for value in (*inputs, *node.outputs)]
    if context.device == CPU and sum(map(math.prod, sizes)) <= SMALL:
        backend = open_backend(REFERENCE, backend.settings)
    executable = Executable(what, graph, backend, chained=True)
    return executable, executable.plan(what, shapes), isinstance(result, list)


def _check_numbers(what: str, operands: Sequence[Any], results: Sequence[MLTensor]) -> None:
    """Values that were not finite before, such as the -inf of a mask, may pass through."""

    def holds(test: np.ufunc, values: Sequence[Any]) -> bool:
        return any(test(numbers(x)).any() for x in values if x.data_type in FLOATS)

    def numbers(x: MLTensor | Parameter | host_data.HostData) -> Array:
        if isinstance(x, host_data.HostData):
            return x.source.astype(float) if isinstance(x.source, np.ndarray) else x.stored(copy=False)  # As written.
        return contents(what, x) if isinstance(x, MLTensor) else x.numpy()

    for name, test in (("a NaN", np.isnan), ("an infinity", np.isinf)):
        if holds(test, results) and not holds(test, operands):
            raise OperationError(f"{what} made {name}, at {users_line()}")
