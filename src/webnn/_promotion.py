"""Type promotion: finding the tensors among an operator's arguments, and giving numbers and arrays a data type."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import ValidationError, brief, subject
from ._graph.data_types import DataType
from ._graph.nodes import Accuracy
from ._operators.definition import OPERATORS
from ._operators.notation import Notation
from ._operators.notation.arguments import count_from_start, renamed
from ._runtime import host_data


class Call:
    """An operator's call, parsed. Each of its `operands` is an operand, a tensor, a weight or `HostData`.

    `roles` has the name of each operand's parameter. Besides `label`, every operator takes the private keyword
    `_relaxed`, which gives its node relaxed accuracy. Unlike the builder's, a call may have negative axes and aliases.
    """

    def __init__(self, name: str, args: Sequence[object], kwargs: Mapping[str, Any]) -> None:
        self.op, options = OPERATORS[name], dict(kwargs)
        self.label = options.pop("label", None) or ""
        self.accuracy: Accuracy = "relaxed" if options.pop("_relaxed", False) else "strict"
        if not isinstance(self.label, str):
            raise ValidationError(f"{name}: label must be a string, not {brief(self.label)}")
        self.what = subject(name, self.label)
        try:
            self.options = self.op.match(args, renamed(options, self.op.parameters) if options else options)
            self._find_operands()
            if self.options and self.operands:
                count_from_start(self.options, len(self.operands[0].shape))
        except ValidationError as error:
            raise self.refusal(error) from None

    def refusal(self, error: ValidationError) -> ValidationError:
        """An error, with the operator and label in front of its message."""
        return ValidationError(f"{self.what}: {error}")

    def _find_operands(self) -> None:
        self.roles: list[str] = []
        self.operands: list[Any] = []
        for name, parameter in self.op.parameters.items():
            if parameter.is_operand and (value := self.options.pop(name, None)) is not None:
                if parameter.is_list and not isinstance(value, list | tuple):
                    raise ValidationError(f"{name} must be a list of tensors")
                for item in value if parameter.is_list else [value]:
                    self.roles.append(name)
                    self.operands.append(item)
        if not all(isinstance(item, Notation) for item in self.operands):
            self.operands = list(self._typed())

    def arguments(self, operands: Sequence[object]) -> dict[str, Any]:
        """The arguments by name, with these operands in place of its own."""
        named = dict(self.options)
        for name, operand in zip(self.roles, operands, strict=True):
            named[name] = [*named.get(name, ()), operand] if self.op.parameters[name].is_list else operand
        return named

    def _typed(self) -> Iterator[Notation | host_data.HostData]:
        """Among operands that must agree, a tensor sets the type, or else an array, or else the numbers do."""
        # An operand's leader is the parameter whose data type it must have, which may be its own.
        leaders = [x if isinstance(x := self.op.limits[name].data_types, str) else name for name in self.roles]
        for name, leader, item in zip(self.roles, leaders, self.operands, strict=True):
            if isinstance(item, Notation):
                yield item
                continue
            group = [other for other, led_by in zip(self.operands, leaders, strict=True) if led_by == leader]
            data_type = next((other.data_type for other in group if isinstance(other, Notation)), None)
            if data_type is None and not _is_array(item):
                data_type = self._type_of_numbers(name, group)
            yield host_data.read(name, item, None, data_type)

    def _type_of_numbers(self, name: str, group: Sequence[object]) -> DataType:
        found = [host_data.read(name, x, None, None).data_type for x in list(filter(_is_array, group)) or group]
        if any(map(_is_array, group)):
            return found[0]
        allowed, data_type = self.op.data_types(name), "float32" if "float32" in found else found[0]
        return data_type if data_type in allowed else allowed[0]


def _is_array(value: object) -> bool:
    return not isinstance(value, np.generic) and (hasattr(value, "dtype") or hasattr(value, "__dlpack__"))
