"""One run of a Python function on operands, and the graph that it records."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

from .._backends.base import Plan
from .._builder import MLGraphBuilder
from .._contexts import use
from .._errors import InvalidStateError, ValidationError
from .._graph.descriptor import MLOperandDescriptor
from .._graph.signature import evaluate_shape
from .._graph.sizes import DynamicSize
from .._graph.sizes.public import in_trace
from .._operators.notation import recording
from .._operators.operand import MLOperand, value_of
from .._operators.quantization import copied
from .._runtime.context import MLContext, timeline_of
from .._runtime.executor import launch
from .._runtime.graph import executable_of, is_destroyed
from .._runtime.weights import Contents, dependencies
from .nests import is_tensor, leaves, mapped
from .watching import Reads


class TraceBuilder(MLGraphBuilder):
    def __init__(self, context: MLContext, name: str) -> None:
        super().__init__(context)
        self._name = name
        self.open = True

    def output(self, what: str, value: object) -> MLOperand:
        """A result of the function as an output. A graph cannot return an input or a constant, so those are copied."""
        operand = self._capture(what, value)
        is_leaf = value_of(operand) in self._constants or value_of(operand) in self._inputs.values()
        return copied(self, operand) if is_leaf else operand

    def _check_open(self, what: str) -> None:
        if not self.open:
            raise InvalidStateError(
                f"{what}: an operand has escaped from the trace of {self._name}, which is over; return it instead"
            )
        super()._check_open(what)


_TENSOR = object()  # Stands for a tensor in the function's result.
_OWNER = object()  # Stands for a method's `self` in that method's result.


class Trace:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        bound: inspect.BoundArguments,
        descriptors: Sequence[MLOperandDescriptor],
        context: MLContext,
    ) -> None:
        self._name, self.context = name, context
        self.inputs: dict[str, MLOperandDescriptor] = {}
        builder, outputs = TraceBuilder(context, name), dict[str, MLOperand]()

        def declare(path: str, leaf: object) -> object:
            if not is_tensor(leaf) and not isinstance(leaf, MLOperandDescriptor):
                return leaf
            key, descriptor = unused_name(path, self.inputs), descriptors[len(self.inputs)]
            self.inputs[key] = descriptor
            return builder.input(key, descriptor.shape, descriptor.data_type)

        def collect(path: str, leaf: object) -> object:
            self.reads.note_names(set(path.split(".")))  # Returning a dataclass reads its fields.
            if not is_tensor(leaf):
                if any(isinstance(x, MLOperand) for x in getattr(leaf, "__dict__", {}).values()):
                    raise ValidationError(
                        f"{name}: the result has operands in a {type(leaf).__name__}; use a dataclass"
                    )
                # A trace that held its method's `self` would keep that object alive forever.
                return _OWNER if leaf is not None and leaf is getattr(function, "__self__", None) else leaf
            outputs[unused_name(path or "output", outputs)] = builder.output(f"{name}: the result", leaf)
            return _TENSOR

        self._weights: set[Contents] = set()
        self.reads = Reads(function)
        self._owner: Callable[[], object] = lambda: None
        token, reading, comparing = recording.set(builder), dependencies.set(self._weights), in_trace.set(True)
        try:
            symbolic = inspect.BoundArguments(bound.signature, mapped(declare, dict(bound.arguments)))
            given = [getattr(function, "__self__", None), *(leaf for _, leaf in leaves(dict(bound.arguments)))]
            with use(context), self.reads.recording(given):
                self._result = mapped(collect, function(*symbolic.args, **symbolic.kwargs))
            if any(leaf is _OWNER for _, leaf in leaves(self._result)):
                self._owner = weakref.ref(getattr(function, "__self__", None))
            if not outputs:
                raise ValidationError(f"{name} returns no tensor, so there is nothing to compute")
            self.graph = builder.build(outputs)
        finally:
            builder.open = False
            recording.reset(token)
            dependencies.reset(reading)
            in_trace.reset(comparing)
        self._names = list(self.graph.inputs)
        self._used = [position for position, key in enumerate(self.inputs) if key in self._names]
        self._checked: object = None

    @property
    def outdated(self) -> bool:
        """Whether a parameter or attribute that it read has changed, or its graph was destroyed in a live context."""
        if is_destroyed(self.graph):
            return timeline_of(self.context).loss is None
        if (version := Contents.version) is not self._checked:
            if any(contents.outdated for contents in self._weights):
                return True
            self._checked = version
        return self.reads.changed()

    def plan(self, values: Sequence[Any]) -> Plan:
        return executable_of(self._name, self.graph).plan(self._name, tuple([values[at].shape for at in self._used]))

    def result_of(self, outputs: Iterator[object]) -> Any:
        """What the function returned, with these in the places of the graph's outputs."""
        return mapped(lambda _, x: next(outputs) if x is _TENSOR else self._owner() if x is _OWNER else x, self._result)

    def run(self, values: Sequence[Any], sizes: dict[str, int], plan: Plan) -> Any:
        """`values` has a tensor or host data for each of `inputs`, and `sizes` the dimensions that they give."""
        if len(values) > len(self._used):
            values = [values[position] for position in self._used]
        tensors = launch(self._name, self.context, executable_of(self._name, self.graph), values, self._names, plan)
        if self._result is _TENSOR:
            return tensors[0]
        remaining = iter(tensors)

        def fill(_: str, leaf: object) -> object:
            if isinstance(leaf, DynamicSize):
                return evaluate_shape((leaf,), sizes)[0]
            return next(remaining) if leaf is _TENSOR else self._owner() if leaf is _OWNER else leaf

        return mapped(fill, self._result)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
