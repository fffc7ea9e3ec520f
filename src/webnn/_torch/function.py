"""A converted module as a function, which runs by itself or becomes a part of a larger graph."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from .._builder import inline
from .._contexts import use
from .._errors import ValidationError
from .._graph.conditions import at_most, equal
from .._graph.nodes import Graph, Value
from .._graph.sizes import Dimension, Size, dimensions, substitute
from .._operators.notation import recording
from .._operators.operand import MLOperand, builder_of, value_of
from .._passes.driver import map_operands
from .._passes.specialization import specialize
from .._runtime.context import MLContext
from .._tracing.function import ConcreteFunction, Function
from .._tracing.nests import leaves, mapped
from ..onnx._tensor import ImportBuilder, Unsupported


class Port:
    """Stands for an input or an output of the graph, among the module's arguments or in its result."""

    name = ""


class Converted:
    """A module's graph, and where its inputs and outputs belong. Calling it on operands adds it to their builder."""

    def __init__(self, name: str, graph: Graph, arguments: inspect.BoundArguments, result: object) -> None:
        self.__qualname__, self.__signature__ = name, arguments.signature
        self.graph, self.arguments, self._result = graph, arguments, result

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        operands = [x for _, x in leaves(dict(bound.arguments)) if isinstance(x, MLOperand)]
        builder = builder_of(operands[0]) if operands else recording.get()
        values = dict(zip(self.graph.inputs, map(value_of, operands), strict=True))
        outputs = inline(builder, self.__qualname__, _applied(self.__qualname__, self.graph, values), values)
        return mapped(lambda _, leaf: outputs[leaf.name] if isinstance(leaf, Port) else leaf, self._result)


class _GraphFunction(Function):
    """There is no Python code to step through, so under `run_eagerly` the graph still runs as a whole."""

    def _bypasses_trace(self, values: Sequence[object]) -> bool:
        return recording.get() is not None or MLOperand in map(type, values)


def concrete_function(converted: Converted, context: MLContext) -> ConcreteFunction:
    def describe(_: str, leaf: object) -> object:
        return converted.graph.inputs[leaf.name].descriptor if isinstance(leaf, Port) else leaf

    arguments = converted.arguments
    described = inspect.BoundArguments(arguments.signature, mapped(describe, dict(arguments.arguments)))
    with use(context):
        return _GraphFunction(converted).concrete(*described.args, **described.kwargs)


def _applied(what: str, graph: Graph, given: Mapping[str, Value]) -> Graph:
    """A copy of the graph that reads these values, at their sizes. What cannot be checked now is left to the run."""
    sizes: dict[str, Size] = {}
    for name, value in graph.inputs.items():
        if len(given[name].shape) != len(value.shape):
            raise ValidationError(_misfit(what, name, given[name], value))
        for size, actual in zip(value.shape, given[name].shape, strict=True):
            if isinstance(size, Dimension):
                sizes.setdefault(size.name, actual)
    b, fitted = ImportBuilder(), {}
    b.dimensions.update({x.name: x for value in given.values() for size in value.shape for x in dimensions(size)})
    for name, value in graph.inputs.items():
        complaint = _misfit(what, name, given[name], value)
        shape = [substitute(size, sizes) for size in value.shape]
        b.begin(name)
        try:
            for size, wanted, actual in zip(value.shape, shape, given[name].shape, strict=True):
                b.assume(equal(actual, wanted), complaint)
                if isinstance(size, Dimension):
                    b.assume(at_most(size.min_size, actual), f"{complaint}, with {size} at least {size.min_size}")
                    if size.max_size is not None:
                        b.assume(at_most(actual, size.max_size), f"{complaint}, with {size} at most {size.max_size}")
        except Unsupported as reason:
            raise ValidationError(str(reason)) from None
        fitted[name] = b.value(b.shaped(b.checked(given[name]), shape))
    graph = specialize(graph, sizes)
    copies = {graph.inputs[name]: value for name, value in fitted.items()}
    for node in graph.nodes:  # One builder may get the graph twice, and a value has only one producer.
        copies.update({value: Value(value.shape, value.data_type) for value in node.outputs})
        operands = map_operands(node, lambda value: copies.get(value, value))
        b.entries.append(dataclasses.replace(node, operands=operands, outputs=tuple(copies[x] for x in node.outputs)))
    return Graph(given, graph.constants, b.entries, {name: copies[value] for name, value in graph.outputs.items()})


def _misfit(what: str, name: str, given: Value, wanted: Value) -> str:
    return f"{what}: {name} has shape {list(given.shape)}, but {list(wanted.shape)} is expected"
