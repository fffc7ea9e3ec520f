"""The spec's graph builder."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ._errors import InvalidStateError, ValidationError, brief, subject
from ._graph.conditions import Condition, Undecided
from ._graph.data_types import Array, DataTypeLike, cast_number, parse_data_type
from ._graph.descriptor import MLOperandDescriptor, SizeLike, parse_descriptor, parse_sequence
from ._graph.nodes import Graph, Value, live_inputs, live_nodes
from ._graph.sizes import Dimension, dimensions
from ._operators import Operators
from ._operators.arguments import parse_number
from ._operators.operand import MLOperand, builder_of, value_of
from ._operators.quantization import dequantized
from ._promotion import Call
from ._runtime import host_data
from ._runtime.context import MLContext, timeline_of
from ._runtime.graph import MLGraph, compile_graph
from ._runtime.promise import Promise, promising
from ._runtime.resource import Resource
from ._runtime.tensor import MLTensor, contents, live_storage
from ._runtime.weights import Weight, contents_of

_NEVER = Undecided()  # A condition with no alternatives, so it cannot hold.


class MLGraphBuilder(Operators[MLOperand]):
    """Builds one graph for a context: declare inputs and constants, call operators on them, then `build`.

    Every operator checks its arguments at once, and takes a `label` that error messages repeat.
    """

    def __init__(self, context: MLContext) -> None:
        if not isinstance(context, MLContext):
            raise ValidationError(f"MLGraphBuilder: context must be an MLContext, not {brief(context)}")
        super().__init__()
        self._context, self._timeline = context, timeline_of(context)
        self._built = False
        self._inputs: dict[str, Value] = {}
        self._tensors: dict[Value, MLTensor] = {}
        # For each constant that a tensor or a weight holds too, the function that tells it where its data has moved.
        self._owners: dict[Value, Callable[[Array], None]] = {}
        self._held = self._timeline.adopt("MLGraphBuilder", _HeldConstants(self._lock, self._constants, self._owners))

    def input(self, name: str, shape: Sequence[SizeLike], data_type: DataTypeLike = "float32") -> MLOperand:
        """Declare an input. A dimension is a whole number, a name or an `MLDynamicDimension`."""
        with self._lock:
            self._check_open("input")
            _check_name("input", name)
            try:
                if name in self._inputs:
                    raise ValidationError("the builder already has an input of this name")
                sizes = [
                    self._dimensions.get(x, x) if isinstance(x, str) else x for x in parse_sequence(shape, "shape")
                ]
                value = Value(*parse_descriptor(sizes, data_type))
                used = [dimension for size in value.shape for dimension in sorted(dimensions(size), key=str)]
                self._check_bounds(used)
            except ValidationError as error:
                raise ValidationError(f"input {name!r}: {error}") from None
            self._dimensions.update({dimension.name: dimension for dimension in used})
            self._inputs[name] = value
            return MLOperand(self, value)

    def constant(
        self, value: object, data_type: DataTypeLike | None = None, shape: Sequence[int] | None = None
    ) -> MLOperand:
        """Declare a constant, from an array, a nested list, a number, raw bytes or a constant tensor.

        The data is copied now, except that of a tensor, which is shared. A lone number is cast to `data_type`: a float
        type rounds it to the nearest value, and an integer type truncates it toward zero and saturates.
        """
        with self._lock:
            self._check_open("constant")
            if isinstance(value, MLTensor):
                return self._tensor_constant(value, data_type, shape)
            if data_type is not None and isinstance(value, numbers.Real | np.bool_):
                number = parse_number(value.item() if isinstance(value, np.generic) else value, "constant: value")
                value = cast_number(number, parse_data_type(data_type, "constant: data_type"))
            stored, descriptor = host_data.read_constant("constant", value, data_type, shape)
            return self._stored_constant(stored, descriptor.shape, descriptor.data_type)

    def build(self, outputs: Mapping[str, MLOperand]) -> MLGraph:
        """Compile the graph that computes `outputs`. After that the builder is spent; a refusal leaves it usable."""
        return self._timeline.wait(self._start_build(outputs))

    @promising
    def build_async(self, outputs: Mapping[str, MLOperand]) -> Promise[MLGraph]:
        """Start `build`."""
        return self._start_build(outputs)

    def __repr__(self) -> str:
        state = "built" if self._built else f"{len(self._nodes)} nodes"
        return f"<MLGraphBuilder for {self._context.device.name}, {state}>"

    def _wrap(self, value: Value) -> MLOperand:
        return MLOperand(self, value)

    def _unwrap(self, operand: object, what: str) -> Value:
        if not isinstance(operand, MLOperand):
            is_data = isinstance(operand, np.ndarray | numbers.Number | list)
            hint = "; wrap data in builder.constant()" * is_data
            raise ValidationError(f"{what} must be an MLOperand, not {brief(operand)}{hint}")
        if builder_of(operand) is not self:
            raise ValidationError(f"{what} belongs to another builder")
        return value_of(operand)

    def _check_open(self, what: str) -> None:
        self._timeline.check(what)
        if self._built:
            raise InvalidStateError(f"{what}: this builder has already built its graph; make a new one")

    def _require_at_build(self, condition: Condition, complaint: str) -> None:
        self._require(_NEVER if condition is False else condition, complaint)

    def _invoke(self, op: str, args: Sequence[object], options: Mapping[str, object]) -> Any:
        return self._record_call(Call(op, args, options))

    def _record_call(self, call: Call) -> Any:
        """Add the node of a call, whose operands become constants if they are data."""
        try:
            self._check_open(call.what)
            operands = list(map(self._capture, call.roles, call.operands))
        except ValidationError as error:
            raise call.refusal(error) from None
        return self._call(call.op, (), call.arguments(operands), call.label, call.accuracy)

    def _capture(self, what: str, value: object) -> MLOperand:
        """An operand of this builder as it is, and anything else as a constant with the contents that it has now."""
        if isinstance(value, MLOperand):
            builder_of(value)._check_open(what)
            return value
        with self._lock:
            if isinstance(value, Weight):
                if (held := contents_of(what, value)).blocks:
                    return dequantized(self, held.blocks)
                operand = self._stored_constant(held.stored, value.shape, value.data_type)
                self._owners[value_of(operand)] = held.move
                return operand
            if isinstance(value, host_data.HostData):
                descriptor = MLOperandDescriptor(value.shape, value.data_type)
                return self._stored_constant(value.stored(copy=True), descriptor.shape, descriptor.data_type)
            if isinstance(value, MLTensor) and not value.constant:
                return self.constant(contents(what, value), value.data_type)
            return self.constant(value)

    def _constant_data(self, operand: MLOperand) -> Array | None:
        """The stored form of a constant. None for other operands, and for a tensor, which may yet be destroyed."""
        return None if value_of(operand) in self._tensors else self._constants.get(value_of(operand))

    def _declared_dimensions(self, what: str) -> dict[str, Dimension]:
        """The dimensions of the inputs so far, by name. Raises if nothing more may be recorded."""
        with self._lock:
            self._check_open(what)
            return dict(self._dimensions)

    def _inline(self, what: str, graph: Graph, given: Container[str]) -> dict[str, MLOperand]:
        """Take over a graph's nodes and constants, and return its outputs. After an error the builder is unchanged.

        The inputs whose names are `given` are values of this builder already. The others become its inputs.
        """
        with self._lock:
            self._check_open(what)
            new = {name: value for name, value in graph.inputs.items() if name not in given}
            for name in new.keys() & self._inputs.keys():
                raise ValidationError(f"{what}: the builder already has an input {name!r}; pass its operand in inputs")
            used = [dimension for value in new.values() for size in value.shape for dimension in dimensions(size)]
            self._check_bounds(used)
            self._inputs.update(new)
            self._dimensions.update({dimension.name: dimension for dimension in used})
            self._constants.update(graph.constants)
            self._nodes += graph.nodes
            return {name: self._wrap(value) for name, value in graph.outputs.items()}

    def _tensor_constant(self, tensor: MLTensor, data_type: object, shape: object) -> MLOperand:
        storage = live_storage("constant: the tensor", tensor, self._context)
        if not tensor.constant:
            raise ValidationError("constant: the tensor is not constant; make one with create_constant_tensor()")
        if data_type is not None and parse_data_type(data_type, "constant: data_type") != tensor.data_type:
            raise ValidationError(f"constant: the tensor is {tensor.data_type}, not {brief(data_type)}")
        if shape is not None and tuple(parse_sequence(shape, "constant: shape")) != tensor.shape:
            raise ValidationError(f"constant: the tensor has shape {list(tensor.shape)}, not {brief(shape)}")
        operand = self._stored_constant(storage.buffer.read(), tensor.shape, tensor.data_type)
        self._tensors[value_of(operand)], self._owners[value_of(operand)] = tensor, storage.move
        return operand

    def _start_build(self, outputs: Mapping[str, MLOperand]) -> Promise[MLGraph]:
        with self._lock:
            self._check_open("build")
            graph = self._recorded_graph(outputs)
            self._built = True
            owners = dict(self._owners)
            self._held.destroy()
            self._nodes, self._tensors, self._limit_conditions = [], {}, {}
        return self._timeline.start("build", functools.partial(compile_graph, "build", self._context, graph, owners))

    def _recorded_graph(self, outputs: Mapping[str, MLOperand]) -> Graph:
        """Check the outputs, and return the graph that computes them."""
        if not isinstance(outputs, Mapping) or not outputs:
            raise ValidationError(f"build: outputs must map at least one name to an operand, not be {brief(outputs)}")
        declared = set(self._inputs.values())
        for name, operand in outputs.items():
            _check_name("build", name)
            what = f"build: output {name!r}"
            if (value := self._unwrap(operand, what)) in declared or value in self._constants:
                kind = "an input" if value in declared else "a constant"
                raise ValidationError(f"{what} is {kind}; pass it through identity() to return it")
        results = {name: value_of(operand) for name, operand in outputs.items()}
        nodes, used = live_nodes(self._nodes, results.values())
        for node in nodes:
            for condition, complaint in node.conditions:
                if condition is _NEVER:
                    raise ValidationError(f"build: {subject(node.op, node.label)}: {complaint}")
        for value, tensor in self._tensors.items():
            if value in used and tensor.destroyed:
                raise ValidationError(f"build: the constant tensor {value.descriptor} was destroyed before the build")
        inputs = live_inputs(self._inputs, nodes, used)
        return Graph(inputs, {value: data for value, data in self._constants.items() if value in used}, nodes, results)


# Other front ends call these on a user's builder. They are private there, since it shows only the spec's methods.
record_call = MLGraphBuilder._record_call
capture = MLGraphBuilder._capture
constant_data = MLGraphBuilder._constant_data
declared_dimensions = MLGraphBuilder._declared_dimensions
inline = MLGraphBuilder._inline


def context_of_builder(builder: MLGraphBuilder) -> MLContext:
    return builder._context


class _HeldConstants(Resource):
    """Drops a builder's constants: after the build, or when its context is lost and it can never build."""

    def __init__(self, lock: AbstractContextManager[object], *held: dict[Value, Any]) -> None:
        self._lock, self._held = lock, held

    def destroy(self) -> None:
        with self._lock:
            for held in self._held:
                held.clear()


def _check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not name:
        raise ValidationError(f"{what}: a name must be a non-empty string, not {brief(name)}")
