"""Modules that hold others."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from .._errors import ValidationError, brief
from ._module import Module


def _checked(container: Module, name: object, layer: Any) -> Any:
    if not callable(layer):
        raise ValidationError(f"{type(container).__name__}: layer {name} must be callable, not {brief(layer)}")
    return layer


class _Container(Module):
    """A container equals only itself, as any module does."""

    __eq__, __hash__ = object.__eq__, object.__hash__


class ModuleList(_Container, MutableSequence[Any]):
    """A list of modules. Their parameters are named by position, as in "0.weight"."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        self._layers = list(modules or ())

    def __getitem__(self, index: Any) -> Any:
        return ModuleList(self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def __setitem__(self, index: Any, module: Any) -> None:
        self._layers[index] = module

    def __delitem__(self, index: int | slice) -> None:
        del self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __add__(self, other: Iterable[Any]) -> ModuleList:
        return ModuleList([*self, *other])

    def append(self, module: Any) -> Self:  # type: ignore[override]
        """Add a module at the end, and return the list, as in PyTorch."""
        self._layers.append(module)
        return self

    def insert(self, index: int, module: Any) -> None:
        """Insert a module before this position."""
        self._layers.insert(index, module)

    def _members(self) -> dict[str, Any]:
        return {str(index): layer for index, layer in enumerate(self._layers)} | _others(self)


class ModuleDict(_Container, MutableMapping[str, Any]):
    """Modules by name, in the order given. Each is an attribute too."""

    def __init__(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self.update(modules or {})

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, module: Any) -> None:
        _check_name(self, name)
        setattr(self, name, module)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, value in vars(self).items() if callable(value) or value is None])

    def __len__(self) -> int:
        return len(list(iter(self)))


class Sequential(Module):
    """Applies its layers in turn. They are named by position, as in "0.weight", or by the keys of one dict."""

    _names: tuple[str, ...] | None = None  # It is None while the names are the positions.

    def __init__(self, *layers: Callable[[Any], Any] | Mapping[str, Any]) -> None:
        is_named = len(layers) == 1 and isinstance(layers[0], Mapping) and not callable(layers[0])
        named: Any = layers[0] if is_named else {str(index): layer for index, layer in enumerate(layers)}
        self._arrange(named)

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x

    def add_module(self, name: str, module: Any) -> None:
        """Add a layer at the end, or replace the one of this name."""
        self._arrange(self._by_name() | {name: module})

    def append(self, module: Callable[[Any], Any]) -> Self:
        """Add a layer at the end, named by its position."""
        names = self._by_name()
        self.add_module(next(str(n) for n in itertools.count(len(self)) if str(n) not in names), module)
        return self

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._layers[index]
        return (
            Sequential(dict(list(self._by_name().items())[index])) if self._names else Sequential(*self._layers[index])
        )

    def __setitem__(self, index: int, module: Callable[[Any], Any]) -> None:
        self.add_module(list(self._by_name())[index], module)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (self._names or ()):
            self.add_module(name, value)
        else:
            super().__setattr__(name, value)

    def _by_name(self) -> dict[str, Any]:
        return dict(zip(self._names or map(str, range(len(self))), self._layers, strict=True))

    def _arrange(self, layers: Mapping[str, Any]) -> None:
        """A layer with a name of its own is an attribute too."""
        for name in layers:
            _check_name(self, name)
        self._layers = tuple(_checked(self, name, layer) for name, layer in layers.items())
        if list(layers) != list(map(str, range(len(layers)))):
            self._names = tuple(layers)
            vars(self).update(layers)

    def _members(self) -> dict[str, Any]:
        return self._by_name() | _others(self)


def _others(container: Module) -> dict[str, Any]:
    return {name: value for name, value in vars(container).items() if name != "_layers"}


def _check_name(container: Module, name: object) -> None:
    if not isinstance(name, str) or not name or "." in name or hasattr(type(container), name):
        raise ValidationError(
            f"{type(container).__name__}: {brief(name)} cannot name a module; it must be a string with no dot, "
            "and not the name of a method"
        )
