"""Everything in `webnn.ops`: the spec's operators, methods as functions of their tensor, and the rest."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .._contexts import working_context
from .._eager.operators import apply
from .._errors import ValidationError
from .._graph.data_types import STANDARD, numpy_type
from .._operators.calls import LazySignature, described
from .._operators.definition import OPERATORS
from .._operators.notation import Notation
from .._operators.notation.arithmetic import matrix_product
from . import activations, attention, combining, creation, interpolation, normalization, padding
from .calling import tensors

# The methods that are functions in PyTorch too, and those that take more than the operator of the same name does.
METHODS = (
    "all amax amin any argmax argmin chunk cumsum flatten flip log_softmax masked_fill mean permute prod "
    "repeat_interleave rsqrt square squeeze std sum topk tril triu unbind unsqueeze var "
    "clamp expand gather max min reshape split transpose"
).split()

DATA_TYPES: dict[str, np.dtype[Any]] = {name: numpy_type(name) for name in STANDARD}
DATA_TYPES |= {"float": DATA_TYPES["float32"], "half": DATA_TYPES["float16"], "long": DATA_TYPES["int64"]}
DATA_TYPES["bool"] = np.dtype(bool)


def first_parameter(name: str) -> str:
    """What a method's tensor is called where the method is a function."""
    return next(iter(OPERATORS[name].parameters)) if name in OPERATORS else "input"


def _operator(name: str) -> Callable[..., Any]:
    return described(lambda *args, **options: apply(name, args, options, working_context), OPERATORS[name])


def _method(name: str) -> Callable[..., Any]:
    method = getattr(Notation, name)

    def function(*args: Any, **options: Any) -> Any:
        first, *rest = args or [options.pop(first_parameter(name), None)]
        if isinstance(first, Notation):
            return method(first, *rest, **options)
        if first is None:
            raise ValidationError(f"{name}: the argument {first_parameter(name)} is missing")
        if name in ("max", "min") and (rest or "b" in options):  # The first takes its type from the second.
            return apply(name, (first, *rest), options, working_context)
        others = [x for x in (*rest, *options.values()) if isinstance(x, Notation)]
        return method(tensors(first, *others)[0], *rest, **options)

    function.__doc__ = method.__doc__
    function.__dict__["__wrapped__"] = LazySignature(lambda: _without_self(method, first_parameter(name)))
    return function


def _without_self(method: Callable[..., Any], name: str) -> inspect.Signature:
    signature = inspect.signature(method)
    own, *rest = signature.parameters.values()
    return signature.replace(parameters=[own.replace(name=name), *rest])


def matmul(a: Any, b: Any, *, label: str = "") -> Any:
    """The matrix product over the last two axes. The axes before them broadcast. Either side may be a vector."""
    return matrix_product(functools.partial(apply, default_context=working_context), a, b, label)


def pad(*args: Any, **options: Any) -> Any:
    """The spec's `pad(input, beginning_padding, ending_padding)`, or PyTorch's `pad(input, pad, mode, value)`."""
    has_two_lists = len(args) > 2 and not isinstance(args[2], str)
    if has_two_lists or options.keys() & {"beginning_padding", "ending_padding"}:
        return apply("pad", args, options, working_context)
    return padding.pad_last_axes(*args, **options)


# These have signatures of their own, from which their stubs are made. `pad` has two, so it is not listed here.
WRITTEN_OUT: list[Callable[..., Any]] = [
    activations.dropout, activations.gelu, activations.leaky_relu, activations.relu, activations.silu,
    attention.scaled_dot_product_attention, combining.cat, combining.einsum, combining.stack, creation.arange,
    creation.full, creation.full_like, creation.ones, creation.ones_like, creation.tensor, creation.zeros,
    creation.zeros_like, interpolation.interpolate, normalization.layer_norm, normalization.rms_norm, matmul,
]  # fmt: skip

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _operator(name) for name, op in OPERATORS.items() if op.in_spec},
    **{name: _method(name) for name in METHODS},
    **{function.__name__: function for function in (*WRITTEN_OUT, pad)},
}
for _name, _function in FUNCTIONS.items():  # A pickle finds a function by these.
    _function.__module__, _function.__name__, _function.__qualname__ = "webnn.ops", _name, _name
