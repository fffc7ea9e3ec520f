"""Other data types, and Python's and NumPy's values."""

from __future__ import annotations

import abc
import builtins
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from ..._errors import ValidationError, brief
from ..._graph.data_types import ALL, Array, numpy_type
from ..._graph.sizes import product
from .arguments import is_bool, parse_dtype
from .base import Base

# NumPy's functions that need no values, and those that write into their first argument, which must not be a copy.
_NOT_READING = {"shape", "ndim", "squeeze", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}


class Conversions(Base):
    __slots__ = ()

    @property
    @abc.abstractmethod
    def device(self) -> Any: ...

    @abc.abstractmethod
    def numpy(self) -> Array: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements, as NumPy's. It equals the string `data_type`."""
        return numpy_type(self.data_type)

    def astype(self, dtype: Any) -> Self:
        """`cast`, to a type of WebNN, NumPy, PyTorch or Python. A boolean type gives uint8 zeros and ones."""
        return self.bool() if is_bool(dtype) else self.cast(parse_dtype("astype", dtype))

    def to(self, *targets: Any, dtype: Any = None, device: Any = None) -> Self:
        """Convert to a data type, or to that of another tensor. A device must be the one that it is on already."""
        devices = [x for x in (*filter(is_device, targets), device) if x is not None]
        types = [x for x in (*(x for x in targets if not is_device(x)), dtype) if x is not None]
        if len(devices) > 1 or len(types) > 1:
            raise ValidationError(f"to: it takes at most a device and a data type, not {brief([*devices, *types])}")
        for wanted in devices:
            check_device("to", wanted, self.device)
        if not types:
            return self
        dtype = types[0].dtype if isinstance(types[0], Conversions | np.ndarray) else types[0]
        return self.bool() if is_bool(dtype) else self._as(parse_dtype("to", dtype))

    def type_as(self, other: Any) -> Self:
        """Convert to the data type of `other`."""
        return self.to(other.dtype)

    def float(self) -> Self:
        """Convert to float32."""
        return self._as("float32")

    def half(self) -> Self:
        """Convert to float16."""
        return self._as("float16")

    def int(self) -> Self:
        """Convert to int32."""
        return self._as("int32")

    def long(self) -> Self:
        """Convert to int64."""
        return self._as("int64")

    def bool(self) -> Self:
        """1 where an element is not 0, else 0, as uint8."""
        return self.not_equal(0)

    def detach(self) -> Self:
        """The tensor itself, since tensors keep no history."""
        return self

    def cpu(self) -> Self:
        """The tensor itself, since `numpy`, `item` and `tolist` read from any device."""
        return self

    def clone(self) -> Self:
        """A copy."""
        return self.identity()

    def item(self) -> Any:
        """Wait, and return the only element as a Python number."""
        return self._item("a number")

    def tolist(self) -> Any:
        """Wait, and return the elements as nested lists."""
        return self.numpy().tolist()

    def __float__(self) -> builtins.float:
        return float(self._item("a number"))

    def __int__(self) -> builtins.int:
        return int(self._item("a number"))

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...], options: Mapping[str, Any]
    ) -> Any:
        """Make NumPy's functions read the values. `numpy.var(x)` would otherwise call `x.var`, which is PyTorch's."""
        if function.__name__ not in _NOT_READING:
            args = tuple(np.asarray(x) if isinstance(x, Base) else x for x in args[:1]) + args[1:]
            options = {k: np.asarray(x) if isinstance(x, Base) and k != "out" else x for k, x in options.items()}
        return np.empty(0).__array_function__(function, (np.ndarray,), args, options)

    def _item(self, use: str) -> Any:
        if product(self.shape) != 1:
            raise ValidationError(f"a tensor of shape {list(self.shape)} is not {use}; reduce it to one element first")
        return self.numpy().item()


def is_device(value: object) -> builtins.bool:
    """Whether an argument of `to` names a device rather than a data type."""
    if isinstance(value, str):
        return value not in ALL and not value.startswith(("bool", "float", "bfloat", "int", "uint"))
    return type(value).__name__ in ("Device", "device")


def check_device(what: str, wanted: object, actual: Any) -> None:
    """Code written for PyTorch names a device wherever it makes a tensor. Here a context decides that."""
    if wanted != actual and str(wanted) not in (actual.name, actual.kind):
        raise ValidationError(
            f"{what}: the device is {actual.name!r}, not {brief(getattr(wanted, 'name', wanted))}; "
            "choose one with webnn.use(webnn.create_context(device=...))"
        )
