"""Quantizing functions and modules, which have arguments and results where a graph has names."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._errors import ValidationError
from .._graph.descriptor import MLOperandDescriptor
from .._graph.nodes import Graph, Value
from .._graph.sizes.public import MLDynamicDimension, plain_shape
from .._runtime import host_data
from .._runtime.context import MLContext
from .._runtime.graph import executable_of
from .._torch.function import Converted, Port, concrete_function
from .._tracing.function import ConcreteFunction, Function, interface_of, signature_of
from .._tracing.nests import is_tensor, leaves, mapped
from ..nn import Module
from .batches import Batch, Spool, is_stacked, spooled


def transformed_function(
    function: ConcreteFunction, transform: Callable[[Graph, MLContext], Graph]
) -> ConcreteFunction:
    """A function with the same arguments and results, for another graph."""
    name, arguments, trace = interface_of(function)
    graph = executable_of("quantize", trace.graph).graph
    inputs = {key: graph.inputs.get(key) or Value(plain_shape(x.shape), x.data_type) for key, x in trace.inputs.items()}
    input_ports, output_ports = map(_port, inputs), map(_port, graph.outputs)
    ports = mapped(
        lambda _, x: next(input_ports) if isinstance(x, MLOperandDescriptor) else x, dict(arguments.arguments)
    )
    graph = transform(dataclasses.replace(graph, inputs=inputs), trace.context)
    converted = Converted(
        name, graph, inspect.BoundArguments(arguments.signature, ports), trace.result_of(output_ports)
    )
    return concrete_function(converted, trace.context)


def _port(name: str) -> Port:
    port = Port()
    port.name = name
    return port


@contextlib.contextmanager
def traced_for(model: Module | Function, calibration: Any) -> Iterator[tuple[ConcreteFunction, Spool | Batch]]:
    """Trace for a signature that fits all the batches, and give the batches again, by the names of its inputs.

    A size that differs between batches is dynamic. So is the first axis, if the model can be traced that way.
    """
    function = model if isinstance(model, Function) else Function(model)
    stacked, calls = is_stacked(calibration), list[inspect.BoundArguments]()
    shapes: dict[str, list[tuple[int, ...]]] = {}

    def read(number: int, item: object) -> Batch:
        what = f"quantize: calibration batch {number}"
        call = _bound(what, signature_of(function), item)
        given = {
            path: host_data.read(f"{what}: {path}", x, None, None)
            for path, x in leaves(dict(call.arguments))
            if is_tensor(x)
        }
        batch = {path: x.stored(copy=False) for path, x in given.items()}
        if not calls:
            described = iter([MLOperandDescriptor((), x.data_type) for x in given.values()])
            call.arguments = mapped(lambda _, x: next(described) if is_tensor(x) else x, dict(call.arguments))
            calls.append(call)
            shapes.update({path: [] for path in batch})
        ranks = {path: x.ndim for path, x in batch.items()}
        if number and ranks != (first := {path: len(seen[0]) for path, seen in shapes.items()}):
            raise ValidationError(f"{what}: its arrays have the ranks {ranks}, but those of batch 0 have {first}")
        for path, array in batch.items():
            shapes[path].append(array.shape)
        return batch

    def traced(is_batched: bool) -> ConcreteFunction:
        names: dict[tuple[int, ...], MLDynamicDimension] = {}  # Axes that always have equal sizes share a dimension.

        def size(path: str, axis: int, seen: tuple[int, ...]) -> int | MLDynamicDimension:
            if len(set(seen)) == 1 and (axis or not is_batched):
                return seen[0]
            return names.setdefault(seen, MLDynamicDimension(f"{path}_{axis}", min(1, *seen)))

        def describe(path: str, leaf: object) -> object:
            if not isinstance(leaf, MLOperandDescriptor):
                return leaf
            axes = enumerate(zip(*shapes[path], strict=True))
            return MLOperandDescriptor([size(path, *axis) for axis in axes], leaf.data_type)

        call = inspect.BoundArguments(calls[0].signature, mapped(describe, dict(calls[0].arguments)))
        return function.concrete(*call.args, **call.kwargs)

    with spooled(read(*pair) for pair in enumerate([calibration] if stacked else calibration)) as batches:
        try:
            concrete = traced(True)
        except (TypeError, ValueError):  # The model needs to know the size. Any other error will come again.
            concrete = traced(False)
        yield concrete, batches[0] if stacked else batches


def _bound(what: str, signature: inspect.Signature, item: object) -> inspect.BoundArguments:
    """A dict holds arguments by name, and a tuple or a list by position."""
    try:
        if isinstance(item, Mapping):
            call = signature.bind(**item)
        else:
            call = signature.bind(*item) if isinstance(item, tuple | list) else signature.bind(item)
    except TypeError as error:
        raise ValidationError(f"{what} does not fit the arguments {signature}: {error}") from None
    call.apply_defaults()
    return call
