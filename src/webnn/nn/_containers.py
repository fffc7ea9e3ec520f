"""Modules that hold others."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from .._cpython import warn_user
from .._errors import ValidationError, brief
from ._module import Module


class _Layers(Module):
    """Modules in order. Each is an attribute too, named by its position unless it was given a name."""

    _layers: tuple[Any, ...] = ()
    __names: tuple[str, ...] | None = None  # It is None while the names are the positions.

    def add_module(self, name: str, module: Any) -> None:
        """Add a module at the end, or replace the one of this name."""
        self._arrange(self._by_name() | {name: module})

    def append(self, module: Any) -> Self:
        """Add a module at the end, named by its position."""
        taken = self._by_name()
        self.add_module(next(name for name in map(str, itertools.count(len(self))) if name not in taken), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        """Append each of the modules."""
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Any) -> Self:
        """Insert a module before this position. All are then named by their positions."""
        self._arrange(_by_position([*self._layers[:index], module, *self._layers[index:]]))
        return self

    def pop(self, index: int = -1) -> Any:
        """Remove a module and return it. The others are then named by their positions."""
        module = self[index]
        del self[index]
        return module

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._layers[index]
        part = Sequential() if isinstance(self, Sequential) else ModuleList()
        part._arrange(dict(list(self._by_name().items())[index]) if self.__names else _by_position(self._layers[index]))
        return part

    def __setitem__(self, index: int, module: Any) -> None:
        self.add_module(list(self._by_name())[index], module)

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self._layers)
        del layers[index]
        self._arrange(_by_position(layers))

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._by_name():
            self.add_module(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in (layers := self._by_name()):
            self._arrange({key: layer for key, layer in layers.items() if key != name})
        else:
            super().__delattr__(name)

    def _by_name(self) -> dict[str, Any]:
        return dict(zip(self.__names, self._layers, strict=True)) if self.__names else _by_position(self._layers)

    def _arrange(self, layers: Mapping[str, Any]) -> None:
        for name, layer in layers.items():
            _check_entry(self, name, layer)
        for name in self._by_name():
            vars(self).pop(name, None)
        # The old names are cleared directly, since `__setattr__` pairs the names with the layers, which now change.
        vars(self).update(layers, _Layers__names=None)
        super().__setattr__("_layers", tuple(layers.values()))
        if list(layers) != list(_by_position(self._layers)):
            self.__names = tuple(layers)

    def _members(self) -> dict[str, Any]:
        return self._by_name() | {name: value for name, value in vars(self).items() if name != "_layers"}


class ModuleList(_Layers):
    """A list of modules. Their parameters are named by position, as in "0.weight"."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        self._arrange(_by_position(modules or ()))

    def __add__(self, other: Iterable[Any]) -> ModuleList:
        return ModuleList([*self, *other])


class Sequential(_Layers):
    """Applies its layers in turn. They are named by position, as in "0.weight", or by the keys of one dict."""

    def __init__(self, *layers: Any) -> None:
        is_named = len(layers) == 1 and isinstance(layers[0], Mapping) and not callable(layers[0])
        self._arrange(layers[0] if is_named else _by_position(layers))

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module) and name not in self._by_name() and type(self).forward is Sequential.forward:
            warn_user(
                f"{type(self).__name__} will not run {name}, as PyTorch would; add it with add_module({name!r}, ...)"
            )
        super().__setattr__(name, value)


class ModuleDict(Module, MutableMapping[str, Any]):
    """Modules by name, in the order given. They are its attributes that can be called."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # Unlike a mapping, it equals only itself.

    def __init__(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self.update(modules or {})

    def __getitem__(self, name: str) -> Any:
        return self._by_name()[name]

    def __setitem__(self, name: str, module: Any) -> None:
        _check_entry(self, name, module)
        setattr(self, name, module)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name())

    def __len__(self) -> int:
        return len(self._by_name())

    def _by_name(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if callable(value)}


def _by_position(layers: Iterable[Any]) -> dict[str, Any]:
    return {str(index): layer for index, layer in enumerate(layers)}


def _check_entry(container: Module, name: object, layer: object) -> None:
    what = type(container).__name__
    if not isinstance(name, str) or not name or "." in name or hasattr(type(container), name):
        rule = "it must be a string with no dot, and not the name of a method"
        raise ValidationError(f"{what}: {brief(name)} cannot name a module; {rule}")
    if not callable(layer) and not (layer is None and isinstance(container, ModuleList)):
        raise ValidationError(f"{what}: layer {name} must be callable, not {brief(layer)}")
