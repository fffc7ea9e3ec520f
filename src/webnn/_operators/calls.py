"""Operators as free functions and as methods, made from their definitions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from .definition import OPERATORS, Operator
from .notation import Notation
from .notation.chained import Chained


def described(function: Callable[..., Any], op: Operator, *, method: bool = False) -> Callable[..., Any]:
    """Give a function the name, documentation and parameters of an operator."""
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = op.rule.__doc__
    function.__dict__["__wrapped__"] = LazySignature(lambda: _signature(op, method))
    return function


def _signature(op: Operator, method: bool) -> inspect.Signature:
    signature = inspect.signature(op.rule)
    own, first, *rest = signature.parameters.values()
    return signature.replace(parameters=[own if method else first, *rest])


class LazySignature:
    """Computes a signature only when `inspect` asks for it, which keeps importing fast."""

    def __init__(self, compute: Callable[[], inspect.Signature]) -> None:
        self._compute = compute

    def __call__(self) -> None:
        """`inspect.signature` accepts only callables."""

    @property
    def __signature__(self) -> inspect.Signature:
        return self._compute()


def add_methods() -> None:
    def chained(name: str) -> Callable[..., Any]:
        return lambda self, /, *args, **options: self._apply(name, (self, *args), options)

    for name, op in OPERATORS.items():
        if op.in_spec and name != "concat" and not hasattr(Notation, name):
            setattr(Chained, name, described(chained(name), op, method=True))
