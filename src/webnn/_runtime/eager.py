"""Running one operator now."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from .._backends.base import Plan
from .._backends.devices import CPU
from .._errors import ValidationError, brief, subject
from .._graph.data_types import FOUR_BIT, DataTypeLike
from .._graph.descriptor import MAX_RANK, MLOperandDescriptor, is_static
from .._graph.nodes import Accuracy, Graph, Value
from .._graph.sizes import Dimension, DynamicSize
from .._operators.builder import Builder
from .._operators.definition import OPERATORS
from .._operators.operand import MLOperand
from .._operators.tracing import recording
from . import host_data
from .cache import PLAIN, frozen
from .context import MLContext
from .creation import default_context
from .executable import Executable
from .launching import launch
from .numerics import check_numbers, checking
from .parameter import Parameter
from .promotion import Call
from .tensor import MLTensor, Storage, live_storage

# Up to this many elements, in and out together, NumPy is done long before the engine has compiled a kernel.
SMALL = 1024

_EMPTY = Dimension("empty", 0, 1)  # WebNN has no fixed size of 0.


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


def lifted(value: object, context: MLContext) -> MLTensor:
    """An argument as a tensor. Unlike `tensor`, it takes an empty array, as for a cache that has nothing yet."""
    data = value if isinstance(value, host_data.HostData) else host_data.read("an argument", value, None, None)
    if 0 not in data.shape:
        return tensor(data.source, data.data_type, data.shape, context=context)
    return MLTensor._make(context, Storage(context._backend.allocate(data.shape, data.data_type)))


def apply(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Add a node if any argument is an operand. Otherwise run the operator, and return tensors.

    Besides `label`, every operator takes the private keyword `_relaxed`, which gives its node relaxed accuracy.
    """
    # A call that was seen before finds its kernel without being parsed again.
    shortcut: Any = (name, *kwargs) if kwargs else (name,)
    given, context = (*args, *kwargs.values()) if kwargs else args, None
    for x in given:
        if (kind := type(x)) is MLTensor:
            shortcut += x._shape, x._data_type
            context = context or x._context
        elif kind is Parameter:
            shortcut += x.shape, x.data_type
        elif kind in PLAIN or (kind in (tuple, list) and len(x) <= MAX_RANK and PLAIN.issuperset(map(type, x))):
            try:
                shortcut += (repr(x) if kind is not int else x,)
            except ValueError:  # It holds an integer that is too long to write out.
                shortcut = None
                break
        else:
            shortcut = None
            break
    if context and (known := context._kernels.shortcuts.get(shortcut)) and not checking.get():
        what, executable, sources, places, plan = known
        values = given if sources is None else [given[x] if type(x) is int else x for x in sources]
        return launch(what, context, executable, values, places, plan)[0]
    return _parse_and_apply(name, args, kwargs, shortcut)


def _parse_and_apply(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], shortcut: Hashable) -> Any:
    op, options = OPERATORS[name], dict(kwargs)
    label: Any = options.pop("label", None) or ""
    accuracy: Accuracy = "relaxed" if options.pop("_relaxed", False) else "strict"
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
                    MLOperandDescriptor([size or 1 for size in item.shape], item.data_type)  # It checks the limits.
            descriptors = [(x.shape, x.data_type) for x in call.operands]
            key = name, label, accuracy, frozen(call.options), *call.places, *descriptors
        else:
            builder._check_open(subject(name, label))
            operands = [builder._capture(*pair) for pair in zip(call.places, call.operands, strict=True)]
    except ValidationError as error:
        raise ValidationError(f"{subject(name, label if isinstance(label, str) else '')}: {error}") from None
    if builder is not None:
        return builder._call(op, (), call.arguments(operands), label, accuracy)
    executable, plan, is_list = context._kernels.get(key, lambda: _compile(context, call, label, accuracy))
    results = launch(subject(name, label), context, executable, call.operands, call.places, plan)
    if shortcut and not is_list and (sources := _sources(call, [*list(op.parameters)[: len(args)], *kwargs])):
        as_given = all(type(x) is int for x in sources) and sources == [*range(len(args) + len(kwargs))]
        known = subject(name, label), executable, None if as_given else sources, call.places, plan
        context._kernels.remember(shortcut, known)
    if checking.get():
        check_numbers(subject(name, label), op, call.operands, results)
    return results if is_list else results[0]


def _sources(call: Call, names: list[str]) -> list[Any]:
    """For each operand, its position among the arguments, or the array that its numbers became."""
    if any(x.data_type in FOUR_BIT for x in call.operands):
        return []
    pairs = zip(call.places, call.operands, strict=True)
    return [x.stored(copy=True) if isinstance(x, host_data.HostData) else names.index(place) for place, x in pairs]


def _is_dynamic(option: object) -> bool:
    return any(map(_is_dynamic, option)) if isinstance(option, list | tuple) else isinstance(option, DynamicSize)


def context_of(values: Iterable[object]) -> MLContext:
    return next((x._context for x in values if isinstance(x, MLTensor)), None) or default_context()


def _compile(context: MLContext, call: Call, label: str, accuracy: Accuracy) -> tuple[Executable, Plan, bool]:
    from .._backends.reference import LoneOperator  # A back end loads on first use.

    recorder, what = Builder[Value](), subject(call.op.name, label)
    inputs = [Value(tuple(size or _EMPTY for size in x.shape), x.data_type) for x in call.operands]
    recorder.dimensions[_EMPTY.name] = _EMPTY
    result = recorder.call(call.op.name, call.arguments(inputs), label, accuracy)
    (node,) = recorder.nodes
    graph = Graph(
        {str(i): x for i, x in enumerate(inputs)}, {}, [node], {str(i): x for i, x in enumerate(node.outputs)}
    )
    values: list[Any] = [*inputs, *node.outputs]
    plain = all(is_static(x.shape) and x.data_type not in FOUR_BIT for x in values)
    small = plain and sum(math.prod(x.shape) for x in values) <= SMALL
    program = LoneOperator(node) if small and context.device == CPU else None
    executable = Executable(what, graph, context._backend, part=True, program=program)
    return executable, executable.plan(what, tuple(x.shape for x in call.operands)), isinstance(result, list)
