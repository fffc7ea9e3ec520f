"""Running one operator now."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._backends.base import Plan
from .._backends.devices import CPU
from .._builder import record_call
from .._errors import ValidationError
from .._graph.data_types import FOUR_BIT
from .._graph.descriptor import MLOperandDescriptor, is_static
from .._graph.nodes import Graph, Value
from .._graph.sizes import Dimension, DynamicSize
from .._operators.builder import Builder
from .._operators.notation import recording
from .._operators.operand import MLOperand, builder_of
from .._promotion import Call
from .._runtime import host_data
from .._runtime.cache import call_key, frozen
from .._runtime.context import MLContext, backend_of, kernels_of
from .._runtime.executable import Executable
from .._runtime.executor import launch
from .._runtime.tensor import context_among
from .numerics import check_numbers, checking

# Up to this many elements, in and out together, NumPy is done long before the engine has compiled a kernel.
SMALL = 1024

GetContext: TypeAlias = Callable[[], MLContext]

_EMPTY = Dimension("empty", 0, 1)  # WebNN has no fixed size of 0.


def apply(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], default_context: GetContext | None = None) -> Any:
    """Add a node if any argument is an operand. Otherwise run the operator, and return tensors.

    `default_context` serves a call that has no tensor or operand, so a tensor's own operators leave it out.
    """
    shortcut, context, tensors = call_key(name, args, kwargs)
    if context and (known := kernels_of(context).shortcuts.get(shortcut)) and not checking.get():
        what, executable, sources, roles, plan = known
        if sources is not None:
            given, tensors = (*args, *kwargs.values()) if kwargs else args, []
            for x in sources:
                tensors.append(given[x] if type(x) is int else x)
        return launch(what, context, executable, tensors, roles, plan)[0]
    # A key does not hold an array's values, on which the call's options or the array's conversion may depend.
    shortcut = None if np.ndarray in map(type, tensors) else shortcut
    return _parse_and_apply(default_context, name, args, kwargs, shortcut)


def _parse_and_apply(
    default_context: GetContext | None,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    shortcut: Hashable,
) -> Any:
    call = Call(name, args, kwargs)
    builder = next((builder_of(x) for x in call.operands if isinstance(x, MLOperand)), None)
    if builder is None and any(map(_is_dynamic, call.options.values())):
        builder = recording.get()
    if builder is not None:
        return record_call(builder, call)
    try:
        if (context := context_among(call.operands)) is None:
            assert default_context is not None
            context = default_context()
        for item in call.operands:
            if isinstance(item, host_data.HostData):
                MLOperandDescriptor([size or 1 for size in item.shape], item.data_type)  # It checks the limits.
        descriptors = [(x.shape, x.data_type) for x in call.operands]
        key = name, call.label, call.accuracy, frozen(call.options), *call.roles, *descriptors
    except ValidationError as error:
        raise call.refusal(error) from None
    kernels = kernels_of(context)
    executable, plan, is_list = kernels.get(key, functools.partial(_compile, context, call))
    results = launch(call.what, context, executable, call.operands, call.roles, plan)
    if shortcut and not is_list and (sources := _sources(call, [*list(call.op.parameters)[: len(args)], *kwargs])):
        in_order = all(type(x) is int for x in sources) and sources == sorted(sources)  # As `call_key` collects them.
        kernels.remember(shortcut, (call.what, executable, None if in_order else sources, call.roles, plan))
    if checking.get():
        check_numbers(call.what, call.op, call.operands, results)
    return results if is_list else results[0]


def _sources(call: Call, names: list[str]) -> list[Any]:
    """For each operand, its position among the arguments, or the array that its numbers became."""
    if any(x.data_type in FOUR_BIT for x in call.operands):
        return []
    pairs = zip(call.roles, call.operands, strict=True)
    return [x.stored(copy=True) if isinstance(x, host_data.HostData) else names.index(role) for role, x in pairs]


def _is_dynamic(option: object) -> bool:
    return any(map(_is_dynamic, option)) if isinstance(option, list | tuple) else isinstance(option, DynamicSize)


def _compile(context: MLContext, call: Call) -> tuple[Executable, Plan, bool]:
    from .._backends.reference import LoneOperator  # A back end loads on first use.

    recorder, what = Builder[Value](), call.what
    inputs = [Value(tuple(size or _EMPTY for size in x.shape), x.data_type) for x in call.operands]
    recorder.dimensions[_EMPTY.name] = _EMPTY
    result = recorder.call(call.op.name, call.arguments(inputs), call.label, call.accuracy)
    (node,) = recorder.nodes
    graph = Graph(
        {str(i): x for i, x in enumerate(inputs)}, {}, [node], {str(i): x for i, x in enumerate(node.outputs)}
    )
    values: list[Any] = [*inputs, *node.outputs]
    plain = all(is_static(x.shape) and x.data_type not in FOUR_BIT for x in values)
    small = plain and not call.op.composite and sum(math.prod(x.shape) for x in values) <= SMALL
    program = LoneOperator(node) if small and context.device == CPU else None
    executable = Executable(what, graph, backend_of(context), program=program)
    return executable, executable.plan(what, tuple(x.shape for x in call.operands)), isinstance(result, list)
