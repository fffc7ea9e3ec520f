"""The table of NumPy kernels.

A kernel names the arguments that it wants: any of its node's operands and options, `output_shape` and `output_type`.
With `**others` it gets the rest too. Floats reach it as float64 and dynamic sizes as numbers. Its result is rounded, or
wrapped, to the output's type.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._graph.data_types import FLOATS, Array, numpy_type
from .._graph.nodes import Node
from .._graph.signature import evaluate_shape
from .._graph.sizes import DynamicSize, evaluate

F = TypeVar("F", bound=Callable[..., Any])


class Kernel(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    widens: bool

    def takes(self, name: str) -> bool:
        return name in self.parameters or "others" in self.parameters


KERNELS: dict[str, Kernel] = {}


def define(*, widens: bool = True, **functions: Callable[..., Any]) -> None:
    """Add kernels by operator name. Those that do no arithmetic need no widening."""
    for name, function in functions.items():
        KERNELS[name] = Kernel(function, tuple(inspect.signature(function).parameters), widens)


def kernel(function: F) -> F:
    """Add a kernel that is named after its operator."""
    define(widens=True, **{function.__name__: function})
    return function


# NumPy keeps its handling of floating-point errors in a context variable. This is ten times quicker than `errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
_DOUBLE = np.dtype(np.float64)


class KernelCall:
    """A node's kernel, with all but the operands filled in. It maps arrays for `node.inputs` to new ones."""

    def __init__(self, node: Node, sizes: dict[str, int]) -> None:
        def concrete(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(concrete, item))
            return evaluate(item, sizes) if isinstance(item, DynamicSize) else item

        found = KERNELS[node.op]
        self._op = node.op
        self._outputs = [(evaluate_shape(value.shape, sizes), numpy_type(value.data_type)) for value in node.outputs]
        options = {**node.options, "output_shape": self._outputs[0][0], "output_type": node.output.data_type}
        fixed = {name: concrete(item) for name, item in options.items() if found.takes(name)}
        self._function = functools.partial(found.function, **fixed) if fixed else found.function
        self._operands: list[tuple[str, Any, bool]] = []  # Each with its place among the inputs, and whether it widens.
        for position, (name, item) in enumerate(node.operands.items()):
            if isinstance(item, tuple):  # A list of operands stands alone, and is only moved.
                self._operands.append((name, slice(None), False))
            elif found.takes(name):
                self._operands.append((name, position, found.widens and item.data_type in FLOATS))

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return _QUIET.copy().run(self._run, arrays)

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        operands = {}
        for name, place, widens in self._operands:
            operands[name] = arrays[place].astype(_DOUBLE) if widens else arrays[place]
        result, results = self._function(**operands), []
        for position, (shape, dtype) in enumerate(self._outputs):
            array = np.asarray(result[position] if type(result) is list else result).astype(dtype, "C")
            if array.shape != shape:
                raise AssertionError(f"the kernel of {self._op} gave shape {array.shape}, not {shape}")
            results.append(array)
        return results
