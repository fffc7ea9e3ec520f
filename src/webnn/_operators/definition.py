"""`@operator`, which makes one method the whole definition of an operator.

The signature gives its arguments and their conversions, the decorator its data types and ranks, and the body its
validation, its shape rule and, where it can be composed from other operators, its decomposition. The builder,
`op_support_limits()` and the rewrites all read this one definition.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, TypeAlias, TypeVar

from .._errors import ValidationError, brief, listed, suggestion
from .._graph.data_types import DataType, cast_number
from .._graph.descriptor import MAX_RANK
from .._graph.nodes import Value
from .._graph.sizes import Shape, Size
from .arguments import Converter, Described, Operand, converter
from .operand import MLOperand

P = ParamSpec("P")
T = TypeVar("T")

# What a pass may assume of an operator.
# - "elementwise": each element of the result depends only on the broadcast operands' elements at the same place.
# - "moves": each element of the result is an element of a data operand, and nothing is computed.
# - "composite": the spec lacks it, and it is defined by its decomposition. Saved graphs hold that
#   decomposition, and `MLGraphBuilder` has no method for it.
# - "extension": the spec lacks it, but it is a primitive that graphs with dynamic dimensions need.
Trait: TypeAlias = Literal["elementwise", "moves", "composite", "extension"]


@dataclass(frozen=True, slots=True)
class Limits:
    """The data types and ranks that an operand or output may have."""

    data_types: tuple[DataType, ...] | str  # A string names the operand whose data type this one shares.
    min_rank: int = 0
    max_rank: int = MAX_RANK


def of(data_types: tuple[DataType, ...] | str, *, rank: int) -> Limits:
    """Limits with exactly one rank."""
    return Limits(data_types, rank, rank)


@dataclass(frozen=True, slots=True)
class Result(Generic[T]):
    """What an operator's body returns. Make it with `one` or `many`."""

    shapes: Sequence[Shape]
    is_list: bool
    data_types: Sequence[DataType]  # Empty where the limits decide them.
    decompose: Callable[[], T] | None
    resolved: Mapping[str, object]


def one(
    shape: Sequence[Size],
    decompose: Callable[[], Operand] | None = None,
    output_type: DataType | None = None,
    **resolved: object,
) -> Result[Operand]:
    """Describe a single output.

    `decompose` computes it with simpler operators; it runs only for a back end that has no rule for the node.
    `output_type` is needed only where the limits leave a choice. `resolved` replaces options in the node, so that a
    default which depends on the operands is worked out here and nowhere else.
    """
    return Result([tuple(shape)], False, (output_type,) if output_type else (), decompose, resolved)


def many(
    shapes: Sequence[Shape],
    decompose: Callable[[], list[Operand]] | None = None,
    output_types: Sequence[DataType] = (),
    **resolved: object,
) -> Result[list[Operand]]:
    """Describe a list of outputs, as `one` does a single one."""
    return Result(shapes, True, output_types, decompose, resolved)


@dataclass(frozen=True, slots=True)
class Parameter:
    """One parameter of an operator, as its signature declares it."""

    convert: Converter
    default: object
    positional: bool
    is_operand: bool
    is_list: bool
    is_double: bool


class Operator:
    """The definition of one operator."""

    def __init__(self, rule: Callable[..., Result[Any]], limits: Mapping[str, Limits], traits: Sequence[Trait]) -> None:
        self.name = rule.__name__
        self.rule = rule
        self.composite = "composite" in traits
        self.in_spec = not self.composite and "extension" not in traits
        self.elementwise = "elementwise" in traits
        self.moves = "moves" in traits
        self._declared = limits

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Every parameter but `self` and `label`. Worked out on first use, which keeps `import webnn` quick."""
        hints = typing.get_type_hints(self.rule, include_extras=True)
        return {
            name: Parameter(
                converter(hints[name]),
                parameter.default,
                parameter.kind is not parameter.KEYWORD_ONLY,
                Operand in (hints[name], *typing.get_args(hints[name])),
                typing.get_origin(hints[name]) is Sequence and typing.get_args(hints[name]) == (Operand,),
                hints[name] is float,
            )
            for name, parameter in inspect.signature(self.rule).parameters.items()
            if name not in ("self", "label")
        }

    @functools.cached_property
    def limits(self) -> dict[str, Limits]:
        """The limits of each operand, then of each output. One that was not declared follows the first operand."""
        operands = [name for name, parameter in self.parameters.items() if parameter.is_operand]
        outputs = [name for name in self._declared if name.startswith("output")] or ["output"]
        leader, lead = next(iter(self._declared.items()))
        follower = Limits(leader, lead.min_rank, lead.max_rank)
        return {name: self._declared.get(name, follower) for name in operands + outputs}

    @functools.cached_property
    def _doubles(self) -> list[str]:
        return [name for name, parameter in self.parameters.items() if parameter.is_double]

    def data_types(self, name: str) -> tuple[DataType, ...]:
        data_types = self.limits[name].data_types
        return self.data_types(data_types) if isinstance(data_types, str) else data_types

    def match(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """A call's arguments, by the name of their parameter."""
        parameters = self.parameters
        given = dict(kwargs)
        for value, (name, parameter) in zip(args, parameters.items(), strict=False):
            if not parameter.positional:
                raise ValidationError(f"too many positional arguments; options such as {name}= go by keyword")
            if name in given:
                raise ValidationError(f"{name} was given twice")
            given[name] = value
        if len(args) > len(parameters):
            raise ValidationError(f"too many positional arguments; it takes {listed(parameters)}")
        for name in given.keys() - parameters.keys():
            known = [*parameters, "label"]
            raise ValidationError(
                f"there is no argument {brief(name)}{suggestion(name, known)}; it takes {listed(known)}"
            )
        return given

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """Match a call's arguments and convert them. None stands for an option's default."""
        given, bound = self.match(args, kwargs), {}
        for name, parameter in self.parameters.items():
            value = given.get(name)
            if value is not None:
                bound[name] = parameter.convert(value, name)
            elif parameter.default is inspect.Parameter.empty:
                raise ValidationError(f"the argument {name} is missing")
            else:
                bound[name] = parameter.default
        return bound

    def round_doubles(self, arguments: dict[str, Any]) -> None:
        """The spec casts every `double` option to the data type of the first operand."""
        for name in self._doubles:
            arguments[name] = cast_number(arguments[name], next(iter(arguments.values())).data_type)

    def restated(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """A node's options as valid arguments. A `double` that was rounded to infinity becomes finite again."""
        overflowed = [name for name in self._doubles if options.get(name) in (math.inf, -math.inf)]
        return {**options, **{name: math.copysign(sys.float_info.max, options[name]) for name in overflowed}}

    def check_limits(self, name: str, operand: Described, arguments: Mapping[str, Any], what: str) -> None:
        """Refuse an operand of the wrong data type or rank. `arguments` holds the operands that come before it."""
        limits = self.limits[name]
        if isinstance(limits.data_types, str):
            if operand.data_type != (expected := arguments[limits.data_types].data_type):
                raise ValidationError(f"{what} is {operand.data_type}, but {limits.data_types} is {expected}")
        elif operand.data_type not in limits.data_types:
            raise ValidationError(f"{what} is {operand.data_type}, but must be one of {', '.join(limits.data_types)}")
        if not limits.min_rank <= len(operand.shape) <= limits.max_rank:
            ranks = " to ".join(map(str, sorted({limits.min_rank, limits.max_rank})))
            raise ValidationError(f"{what} has shape {list(operand.shape)}, but its rank must be {ranks}")

    def outputs(self, result: Result[Any], arguments: Mapping[str, Any]) -> tuple[Value, ...]:
        """New values for the results of a call."""
        return tuple(map(Value, result.shapes, result.data_types or itertools.repeat(self._output_type(arguments))))

    def _output_type(self, arguments: Mapping[str, Any]) -> DataType:
        data_types = next(reversed(self.limits.values())).data_types
        if not isinstance(data_types, str):
            return data_types[0]
        leader = arguments[data_types]
        first: Described = leader[0] if isinstance(leader, tuple) else leader
        return first.data_type


OPERATORS: dict[str, Operator] = {}

# What `typing.get_type_hints` shows on the methods of `MLGraphBuilder`.
_FOR_USERS = {
    "Operand": MLOperand,
    "Operand | None": MLOperand | None,
    "Sequence[Operand]": Sequence[MLOperand],
    "list[Operand]": list[MLOperand],
}


def operator(
    *traits: Trait, **limits: Limits | tuple[DataType, ...]
) -> Callable[[Callable[P, Result[T]]], Callable[P, T]]:
    """Define an operator, given its traits and the limits of its operands by name. Bare data types allow any rank."""

    def define(rule: Callable[P, Result[T]]) -> Callable[P, T]:
        declared = {name: item if isinstance(item, Limits) else Limits(item) for name, item in limits.items()}
        definition = OPERATORS[rule.__name__] = Operator(rule, declared, traits)

        @functools.wraps(rule)
        def method(self: Any, /, *args: object, label: object = "", **kwargs: object) -> Any:
            return self._call(definition, args, kwargs, label)

        # `help()` and `inspect` show the rule's signature. They should name what the caller gets.
        rule.__annotations__["return"] = rule.__annotations__["return"].removeprefix("Result[").removesuffix("]")
        method.__annotations__ = {name: _FOR_USERS.get(text, text) for name, text in rule.__annotations__.items()}
        return typing.cast(Callable[P, T], method)

    return define
