"""Modules: trees of parameters."""

from __future__ import annotations

import importlib
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from .._contexts import context_of, default_context, inputs_context
from .._creation import as_tensor
from .._errors import NotSupportedError, ValidationError, brief
from .._graph.data_types import Array
from .._graph.descriptor import describe
from .._operators.notation import Notation
from .._operators.notation.conversions import check_device, is_device
from .._operators.operand import MLOperand
from .._runtime import host_data
from .._runtime.tensor import MLTensor
from .._runtime.weights import assign_from
from .._tracing.nests import is_tensor, leaves, mapped
from .._tracing.watching import Watched, attributes, outdate_traces
from ._loading import load_weights
from ._parameter import Buffer, Parameter


class Module(Watched):
    """Configure it in `__init__`, and compute in `forward`.

    Parameters and submodules are found among its attributes, including inside lists and dicts.
    """

    forward: Callable[..., Any]
    training = False
    __buffers: Mapping[str, bool] = MappingProxyType({})  # Whether each registered buffer is in the state dict.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "forward"):
            raise ValidationError(f"{type(self).__name__} has no forward method")
        if args and type(args[0]) is list and type(self).__module__.startswith("webnn."):  # Our layers take a tensor.
            args = as_tensor(args[0], context_of(args)), *args[1:]
        given = (*args, *kwargs.values())
        if given and all(type(x) is MLTensor for x in given):
            context = context_of(given)
        else:
            context = context_of(leaf for _, leaf in leaves((args, kwargs)))
            args, kwargs = mapped(
                lambda _, x: as_tensor(x, context) if is_tensor(x) and not isinstance(x, Notation) else x,
                (args, kwargs),
            )
        token = inputs_context.set(context)  # What `forward` makes from weights alone must be where its input is.
        try:
            return self.forward(*args, **kwargs)
        finally:
            inputs_context.reset(token)

    def __setattr__(self, name: str, value: object) -> None:
        if is_tensor(value) and not isinstance(value, Parameter):
            if name in attributes(self).get("_Module__buffers", ()):
                value = _as_buffer(name, value)
            elif isinstance(attributes(self).get(name), Parameter):
                raise ValidationError(
                    f"{name} is a Parameter; assign another, or give it a value with load_state_dict()"
                )
        super().__setattr__(name, value)

    def _note_replaced(self, value: object) -> None:
        """Outdate the traces that read the old value's parameters, as they may have reached those through an alias."""
        for _, parameter in _parameters(value):
            assign_from(parameter, parameter)  # The same value, as a new version.

    def register_buffer(self, name: str, tensor: object, persistent: bool = True) -> None:
        """Keep a copy of a tensor as a `Parameter`. Unless it is `persistent`, the state dict leaves it out."""
        buffer = None if tensor is None else _as_buffer(name, tensor)
        setattr(self, name, buffer)
        self.__buffers = {**self.__buffers, name: persistent}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Assign an attribute."""
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        """Assign an attribute."""
        setattr(self, name, module)

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each entry of the state dict, with its dotted name. Persistent buffers are among them."""
        members = list(named_members("", self))
        transient = {
            f"{path}.{name}"
            for path, module in members
            if isinstance(module, Module)
            for name, persistent in module.__buffers.items()
            if not persistent
        }
        return ((path[1:], x) for path, x in members if isinstance(x, Parameter) and path not in transient)

    def parameters(self) -> Iterator[Parameter]:
        """Those of `named_parameters`, with a tied one only once."""
        return iter({id(x): x for _, x in self.named_parameters()}.values())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """The module and all those inside it, each once, with its dotted name."""
        found: dict[int, tuple[str, Module]] = {}
        for path, member in named_members("", self):
            if isinstance(member, Module):
                found.setdefault(id(member), (path[1:], member))
        return iter(found.values())

    def modules(self) -> Iterator[Module]:
        """Those of `named_modules`."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """The modules directly inside it, each once."""
        return iter({id(child): child for _, child in _children(self)}.values())

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter's value."""
        return {name: parameter.numpy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, weights: Mapping[str, Any] | str | os.PathLike[str], *, strict: bool = True) -> Self:
        """Take values from a mapping or a safetensors file: all of them or, if there is an error, none.

        With `strict=False`, names may be missing or unexpected.
        """
        load_weights(dict(self.named_parameters()), weights, strict)
        for _, member in named_members("", self):
            if isinstance(member, Module):
                outdate_traces(member, f"the weights of {type(self).__name__}")
        return self

    def eval(self) -> Self:
        """The module itself, which is always in inference mode."""
        return self

    def train(self, mode: bool = True) -> Self:
        """Only `train(False)`, which is `eval()`, is supported."""
        if mode:
            raise NotSupportedError(
                f"{type(self).__name__}: there is no training mode; train in PyTorch, and load the weights"
            )
        return self

    def to(self, device: object) -> Self:
        """The module itself, if `device` is that of the default context. A module runs where its input is."""
        if not is_device(device):
            raise NotSupportedError(
                f"to: a module's weights cannot be converted to {brief(device)}; see webnn.quantize"
            )
        check_device("to", device, default_context().device)
        return self

    def extra_repr(self) -> str:
        """The settings that `repr` shows: the attributes that hold plain values, and the parameters' shapes."""
        shown = {
            name: describe(value.shape, value.data_type) if isinstance(value, Parameter) else repr(value)
            for name, value in self._members().items()
            if not name.startswith("_") and _is_setting(value)
        }
        return ", ".join(f"{name}={text}" for name, text in shown.items())

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in _children(self)]
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = [f"{type(self).__name__}(", *filter(None, [self.extra_repr()]), *children]
        return "\n".join(lines).replace("\n", "\n  ") + "\n)"

    def _members(self) -> dict[str, Any]:
        return self.__dict__


def named_members(
    name: str, value: object, outer: tuple[int, ...] = (), *, deep: bool = True
) -> Iterator[tuple[str, object]]:
    """A value and everything nested in it, by dotted name. A reference back to a parent is not followed.

    Only if `deep` does it look inside a module.
    """
    if id(value) in outer:
        return
    yield name, value
    inner = value._members() if deep and isinstance(value, Module) else value
    if isinstance(inner, list | tuple | dict):
        for key, item in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from named_members(f"{name}.{key}", item, (*outer, id(value)), deep=deep)


def _parameters(value: object) -> Iterator[tuple[str, Parameter]]:
    return ((path, member) for path, member in named_members("", value) if isinstance(member, Parameter))


def _children(module: Module) -> list[tuple[str, Module]]:
    """The modules among the attributes and in their plain containers, by dotted name."""
    members = named_members("", module._members(), deep=False)
    return [(path[1:], member) for path, member in members if isinstance(member, Module)]


def _is_setting(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, int | float | None) for item in value)
    return isinstance(value, Parameter | int | float | str)


def _as_buffer(name: str, value: Any) -> Parameter:
    if isinstance(value, MLOperand):
        raise ValidationError(f"the buffer {name} cannot hold an operand, which has no data; return it instead")
    data = host_data.read(f"the buffer {name}", value, None, None)
    return Buffer(data.shape, data.data_type, value=data.source)


def filled(shape: tuple[int, ...], number: float) -> Parameter:
    return Parameter(shape, value=np.full(shape, number, np.float32))


def __getattr__(name: str) -> object:
    """The pickles of earlier releases look for `Sequential` here."""
    if name == "Sequential":
        return importlib.import_module("webnn.nn").Sequential
    raise AttributeError(name)
