"""The table of reference kernels.

A kernel names the arguments that it wants: any of its node's operands and options, `output_shape` and `output_type`.
Floats reach it as float64 and dynamic sizes as numbers. Its result is rounded, or wrapped, to the output's type.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Kernel(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    widens: bool


KERNELS: dict[str, Kernel] = {}


def define(*, widens: bool = True, **functions: Callable[..., Any]) -> None:
    """Add kernels by operator name. Those that do no arithmetic need no widening."""
    for name, function in functions.items():
        KERNELS[name] = Kernel(function, tuple(inspect.signature(function).parameters), widens)


def kernel(function: F) -> F:
    """Add a kernel that is named after its operator."""
    define(widens=True, **{function.__name__: function})
    return function
