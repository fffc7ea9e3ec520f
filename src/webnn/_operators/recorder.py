"""The state that operator calls build up, and the checks that all of them share."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic

import numpy as np

from .._errors import ValidationError, brief, listed, subject, suggestion
from .._forking import new_lock
from .._graph import sizes
from .._graph.conditions import Condition, Undecided, at_most, either, equal
from .._graph.data_types import Array, DataType, cast_number, numpy_type
from .._graph.descriptor import SizeLike, least_size, limit_conditions
from .._graph.nodes import Accuracy, Node, Value
from .._graph.sizes import Dimension, Shape, Size
from .arguments import Described, Operand
from .definition import Operator, Result


class Recorder(abc.ABC, Generic[Operand]):
    """The base of every operator family. It turns calls into nodes.

    `MLGraphBuilder` inherits from it, so every member meant for subclasses has a leading underscore. Other internal
    code uses `Builder`.
    """

    # Passes turn this off, since their intermediate values may exceed the public API's ranks, sizes and data types.
    _enforces_limits = True
    # Imported models may compute an empty tensor from dimensions that are never 0 themselves.
    _lenient_about_empty = False

    def __init__(self) -> None:
        self._lock = new_lock()
        self._nodes: list[Node] = []
        self._constants: dict[Value, Array] = {}
        self._dimensions: dict[str, Dimension] = {}
        self._undecided: list[tuple[Undecided, str]] = []
        self._limit_conditions: dict[tuple[Shape, DataType], list[tuple[Condition, str]]] = {}

    @abc.abstractmethod
    def _wrap(self, value: Value) -> Operand:
        """The handle that callers get for a value."""

    @abc.abstractmethod
    def _unwrap(self, operand: Operand, what: str) -> Value:
        """The value behind a handle. It raises `ValidationError` for anything that is not one of this recorder's."""

    def _check_open(self, what: str) -> None:
        """Raise if nothing more may be recorded."""

    def _node(
        self, op: str, operands: Mapping[str, Any], options: Mapping[str, Any], outputs: tuple[Value, ...], label: str
    ) -> Node:
        return Node(op, operands, options, outputs, label, tuple(self._undecided))

    def _record(self, node: Node) -> None:
        self._nodes.append(node)

    def _invoke(self, op: str, args: Sequence[object], options: Mapping[str, object]) -> Any:
        """Call an operator for an operand's `Notation`."""
        return getattr(self, op)(*args, **options)

    def _call(
        self,
        op: Operator,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        label: object,
        accuracy: Accuracy = "strict",
    ) -> Any:
        if label is not None and not isinstance(label, str):
            raise ValidationError(f"{op.name}: label must be a string, not {brief(label)}")
        label = label or ""
        with self._lock:
            self._check_open(subject(op.name, label))
            try:
                return self._apply(op, op.bind(args, kwargs), label, accuracy)
            except ValidationError as error:
                raise ValidationError(f"{subject(op.name, label)}: {error}") from None

    def _apply(self, op: Operator, arguments: dict[str, Any], label: str, accuracy: Accuracy) -> Any:
        operands: dict[str, Any] = {}
        for name, item in arguments.items():
            if (parameter := op.parameters[name]).is_list:
                operands[name] = tuple(self._accept(op, name, x, operands, f"{name}[{i}]") for i, x in enumerate(item))
            elif parameter.is_operand and item is not None:
                operands[name] = self._accept(op, name, item, operands, name)
        arguments.update(operands)  # A definition sees values, never the caller's handles.
        op.round_doubles(arguments)
        self._undecided = []
        result: Result[Any] = op.rule(self, **arguments)
        outputs = op.outputs(result, arguments)
        if self._enforces_limits:
            for value in outputs:
                shape, data_type = value.shape, value.data_type
                if (shape, data_type) not in self._limit_conditions:
                    found = limit_conditions(shape, data_type, "the output", lenient=self._lenient_about_empty)
                    self._limit_conditions[shape, data_type] = list(found)
                for condition, message in self._limit_conditions[shape, data_type]:
                    self._require(condition, message)
        options = {name: item for name, item in arguments.items() if not op.parameters[name].is_operand}
        node = self._node(op.name, operands, {**options, **result.resolved}, outputs, label)
        self._record(dataclasses.replace(node, accuracy=accuracy) if accuracy == "relaxed" else node)
        handles = [self._wrap(value) for value in outputs]
        return handles if result.is_list else handles[0]

    def _accept(self, op: Operator, name: str, operand: Operand, earlier: Mapping[str, Any], what: str) -> Value:
        value = self._unwrap(operand, what)
        if self._enforces_limits:
            op.check_limits(name, value, earlier, what)
        return value

    # Constants, for decompositions.

    def _stored_constant(self, stored: Array, shape: Shape, data_type: DataType) -> Operand:
        value = Value(shape, data_type)
        stored.flags.writeable = False
        self._constants[value] = stored
        return self._wrap(value)

    def _scalar(self, number: float, data_type: DataType) -> Operand:
        return self._stored_constant(np.array(cast_number(number, data_type), numpy_type(data_type)), (), data_type)

    # Validation, for the bodies of operators.

    def _require(self, condition: Condition, complaint: str) -> None:
        """Raise now if the condition is false. If it is undecided, store it to be checked at run time."""
        if isinstance(condition, Undecided):
            self._undecided.append((condition, complaint))
        elif not condition:
            raise ValidationError(complaint)

    def _require_at_build(self, condition: Condition, complaint: str) -> None:
        """Like `_require`, for a call that WPT expects to succeed although its node cannot run.

        `MLGraphBuilder` raises at `build`, if an output depends on the node. Other recorders raise at once.
        """
        self._require(condition, complaint)

    def _size(self, what: str, size: SizeLike) -> Size:
        """Look up a dimension that is given by name, or check that a dynamic size uses only declared dimensions."""
        if isinstance(size, int):
            return size
        if not self._enforces_limits and not isinstance(size, str):
            return size
        for name in [size] if isinstance(size, str) else [dimension.name for dimension in sizes.dimensions(size)]:
            if name not in self._dimensions:
                raise ValidationError(
                    f"{what} uses the dimension {name!r}{suggestion(name, self._dimensions)}, which no input has; "
                    f"the inputs have {listed(self._dimensions)}"
                )
        if isinstance(size, str):
            return self._dimensions[size]
        self._check_bounds(sizes.dimensions(size))
        return size

    def _check_bounds(self, used: Iterable[Dimension]) -> None:
        seen: dict[str, Dimension] = {}
        for dimension in used:
            known = self._dimensions.get(dimension.name) or seen.setdefault(dimension.name, dimension)
            if known != dimension:
                raise ValidationError(
                    f"the dimension {dimension.name!r} has min_size={dimension.min_size} and "
                    f"max_size={dimension.max_size} here, but {known.min_size} and {known.max_size} elsewhere"
                )

    def _sizes(self, what: str, items: Sequence[SizeLike], length: int | None = None, *, zero: bool = False) -> Shape:
        """Read a list of sizes, each at least 1. They may be 0 with `zero`, or through `min_size=0`."""
        resolved = tuple([self._size(what, item) for item in items])
        if length is not None and len(resolved) != length:
            raise ValidationError(f"{what}={list(resolved)} must have {length} items")
        for size in resolved:
            if isinstance(size, int) and size > 0:
                continue
            least = 0 if zero or not self._enforces_limits else least_size(size, lenient=self._lenient_about_empty)
            if (condition := at_most(least, size)) is not True:
                self._require(condition, f"each of {what}={list(resolved)} must be at least {least}")
        return resolved

    def _require_shape(self, what: str, operand: Described | None, expected: Sequence[Size]) -> None:
        if operand is None or operand.shape == tuple(expected):
            return
        complaint = f"{what} has shape {list(operand.shape)}, but must have {list(expected)}"
        self._require(len(operand.shape) == len(expected), complaint)
        for actual, size in zip(operand.shape, expected, strict=True):
            self._require(equal(actual, size), complaint)

    def _require_nonempty(self, operand: Described, axes: Iterable[int]) -> None:
        """Refuse an empty axis, for an operator that has no result there."""
        for axis in axes:
            if (condition := at_most(1, operand.shape[axis])) is not True:
                self._require(condition, f"axis {axis} of the input, of shape {list(operand.shape)}, must not be empty")

    def _broadcast(self, **shapes: Shape) -> Shape:
        """The spec's bidirectional broadcasting. Each keyword names an operand, for the error message."""
        result, *others = shapes.values()
        for shape in others:
            if shape == result or not shape:
                continue
            rank = max(len(result), len(shape))
            pairs = list(zip(padded(result, rank), padded(shape, rank), strict=True))
            for a, b in pairs:
                if b != 1 and a != b and a != 1:
                    shown = " and ".join(f"{name} {list(x)}" for name, x in shapes.items())
                    self._require(either(equal(a, b), equal(a, 1), equal(b, 1)), f"{shown} do not broadcast together")
            result = tuple([sizes.broadcast(a, b) for a, b in pairs])
        return result

    def _require_broadcasts_to(self, what: str, shape: Shape, target: Shape) -> None:
        """The spec's unidirectional broadcasting."""
        complaint = f"{what} has shape {list(shape)}, which does not broadcast to {list(target)}"
        self._require(len(shape) <= len(target), complaint)
        for size, wanted in zip(reversed(shape), reversed(target), strict=False):
            if size != wanted and size != 1:
                self._require(either(equal(size, wanted), equal(size, 1)), complaint)


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def replaced(shape: Shape, axis: int, *new: Size) -> Shape:
    """A shape with the size on one axis replaced by any number of sizes."""
    return (*shape[:axis], *new, *shape[axis + 1 :])


def check_axis(axis: int, operand: Described) -> None:
    if axis >= len(operand.shape):
        raise ValidationError(f"axis={axis} is out of range for an input of shape {list(operand.shape)}")


def check_axes(what: str, axes: Sequence[int] | None, operand: Described, default: Iterable[int]) -> tuple[int, ...]:
    if axes is None:
        return tuple(default)
    if any(axis >= len(operand.shape) for axis in axes):
        raise ValidationError(f"{what}={list(axes)} is out of range for an input of shape {list(operand.shape)}")
    if len(set(axes)) != len(axes):
        raise ValidationError(f"{what}={list(axes)} names an axis twice")
    return tuple(axes)


def check_list(what: str, items: Sequence[int] | None, length: int, *, least: int) -> tuple[int, ...]:
    """Check a list of fixed numbers. By default, each is `least`."""
    if items is None:
        return (least,) * length
    if len(items) != length:
        raise ValidationError(f"{what}={list(items)} must have {length} items")
    if any(item < least for item in items):
        raise ValidationError(f"each of {what}={list(items)} must be at least {least}")
    return tuple(items)
