"""The weights of modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._contexts import default_context
from .._eager.operators import apply
from .._errors import ValidationError
from .._graph.blocks import Blocks
from .._graph.data_types import Array, DataType, DataTypeLike, unpack
from .._graph.descriptor import describe, is_static, parse_descriptor
from .._graph.signature import evaluate_shape
from .._runtime import host_data
from .._runtime.weights import Weight, assign, contents_of


class Parameter(Weight):
    """A weight of a module, which serves as a tensor on any context. It has no value until it is given one."""

    __slots__ = ()

    def __init__(self, shape: Sequence[int], data_type: DataTypeLike = "float32", *, value: object = None) -> None:
        sizes, parsed_type = parse_descriptor(shape, data_type)
        if not is_static(sizes):
            raise ValidationError(f"Parameter: shape {list(shape)} is dynamic, which a weight's cannot be")
        super().__init__(evaluate_shape(sizes, {}), parsed_type)
        if value is not None:
            assign(self, host_data.read_constant("Parameter", value, self.data_type, self.shape)[0])

    def numpy(self) -> Array:
        """A copy of the value."""
        return unpack(contents_of("numpy", self).stored, self.shape, self.data_type).copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("reading a Parameter makes a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.shape, self.data_type, self._contents and (self._contents.blocks or self.numpy()))

    def __repr__(self) -> str:
        return f"<Parameter {describe(self.shape, self.data_type)}{'' if self._contents else ', with no value'}>"

    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        return apply(op, args, options, default_context)


def _restored(shape: Sequence[int], data_type: DataType, value: Array | Blocks | None) -> Parameter:
    parameter = Parameter(shape, data_type, value=None if isinstance(value, Blocks) else value)
    if isinstance(value, Blocks):
        assign(parameter, value)
    return parameter
