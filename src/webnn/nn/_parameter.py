"""The weights of modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends.devices import Device
from .._contexts import working_context
from .._eager.operators import apply
from .._errors import ValidationError
from .._graph.blocks import Blocks
from .._graph.data_types import Array, DataType, DataTypeLike, parse_data_type, unpack
from .._graph.descriptor import describe, is_static, parse_descriptor
from .._graph.signature import evaluate_shape
from .._runtime import host_data
from .._runtime.weights import Weight, assign, contents_of
from .._tracing.nests import is_tensor


class Parameter(Weight):
    """A weight of a module, which serves as a tensor on any context. It has no value until it is given one.

    As in PyTorch, a tensor or an array of floats may stand in place of the shape, and is then its first value.
    """

    __slots__ = ()

    def __init__(
        self,
        shape: Any,
        data_type: DataTypeLike | bool | None = None,
        *,
        value: object = None,
        requires_grad: bool = False,
    ) -> None:
        if is_tensor(shape) and isinstance(data_type, bool):  # It is PyTorch's second argument, `requires_grad`.
            data_type = None
        if is_tensor(shape) and not (isinstance(shape, np.ndarray) and shape.ndim == 1 and shape.dtype.kind in "iu"):
            if value is not None:
                raise ValidationError(
                    "Parameter: a tensor in place of the shape is the value, so there can be no other"
                )
            data = host_data.read("Parameter", shape, None, None if data_type is None else parse_data_type(data_type))
            shape, data_type, value = data.shape, data.data_type, data.source
        sizes, parsed_type = parse_descriptor(shape, "float32" if data_type is None else data_type)
        if not is_static(sizes):
            raise ValidationError(f"Parameter: shape {list(shape)} is dynamic, which a weight's cannot be")
        super().__init__(evaluate_shape(sizes, {}), parsed_type)
        if value is not None:
            assign(self, host_data.read_constant("Parameter", value, self.data_type, self.shape)[0])

    @property
    def device(self) -> Device:
        """Where an operator runs that is given only parameters: with a module's input, or on the default context."""
        return working_context().device

    def __bool__(self) -> bool:
        return True  # `if self.bias:` asks whether there is one.

    def numpy(self) -> Array:
        """A copy of the value."""
        return unpack(contents_of("numpy", self).stored, self.shape, self.data_type).copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("reading a Parameter makes a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        value = self._contents and (self._contents.blocks or self.numpy())
        return _restored, (self.shape, self.data_type, value, Buffer if isinstance(self, Buffer) else Parameter)

    def __repr__(self) -> str:
        return f"<Parameter {describe(self.shape, self.data_type)}{'' if self._contents else ', with no value'}>"

    def _apply(self, op: str, args: tuple[object, ...], options: dict[str, object]) -> Any:
        return apply(op, args, options, working_context)


class Buffer(Parameter):
    """What `register_buffer` keeps. It may be a flag, so its truth is that of its value."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return bool(self._item("a truth value"))


def _restored(
    shape: Sequence[int], data_type: DataType, value: Array | Blocks | None, kind: type[Parameter] = Parameter
) -> Parameter:
    parameter = kind(shape, data_type, value=None if isinstance(value, Blocks) else value)
    if isinstance(value, Blocks):
        assign(parameter, value)
    return parameter
