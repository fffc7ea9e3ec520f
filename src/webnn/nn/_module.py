"""Modules: trees of parameters."""

from __future__ import annotations

import importlib
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from .._contexts import context_of
from .._creation import as_tensor
from .._errors import NotSupportedError, ValidationError, brief, listed
from .._graph.data_types import Array
from .._operators.notation import Notation
from .._runtime import host_data
from .._runtime.tensor import MLTensor
from .._runtime.weights import assign, assign_from
from .._tracing.nests import is_tensor, leaves, mapped
from .._tracing.watching import Watched, attributes, outdate_traces
from ._parameter import Parameter

_TRAINING_ONLY = "num_batches_tracked"


class Module(Watched):
    """Configure it in `__init__`, and compute in `forward`.

    Parameters and submodules are found among its attributes, including inside lists and dicts.
    """

    forward: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise ValidationError(f"{type(self).__name__} has no forward method")
        if args and type(args[0]) is list and type(self).__module__.startswith("webnn."):  # Our layers take a tensor.
            args = as_tensor(args[0], context_of(args)), *args[1:]
        if not all(type(x) is MLTensor for x in (*args, *kwargs.values())):
            context = context_of(leaf for _, leaf in leaves((args, kwargs)))
            args, kwargs = mapped(
                lambda _, x: as_tensor(x, context) if is_tensor(x) and not isinstance(x, Notation) else x,
                (args, kwargs),
            )
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(attributes(self).get(name), Parameter) and is_tensor(value) and not isinstance(value, Parameter):
            raise ValidationError(f"{name} is a Parameter; assign another, or give it a value with load_state_dict()")
        super().__setattr__(name, value)

    def _note_replaced(self, value: object) -> None:
        """Outdate the traces that read the old value's parameters, as they may have reached those through an alias."""
        for _, parameter in _parameters(value):
            assign_from(parameter, parameter)  # The same value, as a new version.

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter, with its dotted name."""
        return ((name[1:], parameter) for name, parameter in _parameters(self))

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter's value."""
        return {name: parameter.numpy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, weights: Mapping[str, Any] | str | os.PathLike[str], *, strict: bool = True) -> Self:
        """Take values from a mapping or a safetensors file: all of them or, if there is an error, none.

        With `strict=False`, names may be missing or unexpected.
        """
        if isinstance(weights, str | os.PathLike):
            weights = _read_weights(weights)
        if not isinstance(weights, Mapping):
            raise ValidationError(f"load_state_dict: weights must be a mapping or a path, not {brief(weights)}")
        own = dict(self.named_parameters())
        found = {name: own[name] for name in weights if name in own}
        given = set(map(id, found.values()))  # A tied weight is stored under only one of its names.
        missing = [name for name, parameter in own.items() if id(parameter) not in given]
        unexpected = [name for name in weights if name not in own and not str(name).endswith(_TRAINING_ONLY)]
        problems = [
            f"{kind}: {listed(names)}"
            for kind, names in (("missing", missing), ("unexpected", unexpected))
            if names and strict
        ]
        shapes = {
            name: host_data.read(f"load_state_dict: {name!r}", weights[name], None, x.data_type).shape
            for name, x in found.items()
        }
        problems += [
            f"{name!r} has shape {list(shapes[name])}, but must have {list(parameter.shape)}"
            for name, parameter in found.items()
            if shapes[name] != parameter.shape
        ]
        if problems:
            raise ValidationError("load_state_dict: " + "; ".join(problems))
        values = [
            host_data.read_constant(f"load_state_dict: {name!r}", weights[name], x.data_type, x.shape)[0]
            for name, x in found.items()
        ]
        for parameter, stored in zip(found.values(), values, strict=True):
            assign(parameter, stored)
        for _, member in named_members("", self):
            if isinstance(member, Module):
                outdate_traces(member, f"the weights of {type(self).__name__}")
        return self

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = [f"{name}={value!r}," for name, value in self._members().items() if not name.startswith("_")]
        if not any(isinstance(x, Module) for _, x in leaves(self._members())):
            return f"{type(self).__name__}({' '.join(lines).removesuffix(',')})"
        return "\n".join([f"{type(self).__name__}(", *lines]).replace("\n", "\n    ") + "\n)"

    def _members(self) -> dict[str, Any]:
        return self.__dict__


class Sequential(Module):
    """Applies its layers in turn. Their parameters are named by position, as in "0.weight"."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for index, layer in enumerate(layers):
            if not callable(layer):
                raise ValidationError(f"Sequential: layer {index} must be callable, not {brief(layer)}")
        self._layers = layers

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def _members(self) -> dict[str, Any]:
        others = {name: value for name, value in self.__dict__.items() if name != "_layers"}
        return {str(index): layer for index, layer in enumerate(self._layers)} | others


def named_members(name: str, value: object, outer: tuple[int, ...] = ()) -> Iterator[tuple[str, object]]:
    """A value and everything nested in it, by dotted name. A reference back to a parent is not followed."""
    if id(value) in outer:
        return
    yield name, value
    inner = value._members() if isinstance(value, Module) else value
    if isinstance(inner, list | tuple | dict):
        for key, item in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from named_members(f"{name}.{key}", item, (*outer, id(value)))


def _parameters(value: object) -> Iterator[tuple[str, Parameter]]:
    return ((path, member) for path, member in named_members("", value) if isinstance(member, Parameter))


def filled(shape: tuple[int, ...], number: float) -> Parameter:
    return Parameter(shape, value=np.full(shape, number, np.float32))


def _read_weights(path: str | os.PathLike[str]) -> dict[str, Array]:
    try:
        import safetensors.numpy
    except ImportError:
        raise NotSupportedError("load_state_dict: reading a file needs the extra `nn` (safetensors)") from None
    importlib.import_module("ml_dtypes")  # Importing it registers bfloat16 with NumPy.
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise ValidationError(f"load_state_dict: {path} cannot be read as safetensors: {error}") from None
    except (AttributeError, TypeError) as error:
        raise NotSupportedError(f"load_state_dict: {path} holds a type that WebNN lacks: {error}") from None
