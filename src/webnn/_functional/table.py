"""Every function of `webnn.ops`: the spec's operators, methods as functions of their tensor, and the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._contexts import default_context
from .._eager.operators import apply
from .._operators.calls import described
from .._operators.definition import OPERATORS
from .._operators.notation import Notation
from .._operators.notation.arithmetic import matrix_product
from . import attention, combining, creation, interpolation, layers, padding
from .calling import tensors

# The methods that are functions in PyTorch too, and those that take more than the operator of the same name does.
METHODS = (
    "all amax amin any argmax argmin chunk cumsum flatten flip log_softmax masked_fill mean permute prod "
    "repeat_interleave rsqrt square squeeze std sum topk tril triu unbind unsqueeze var"
).split()
EXTENDED = "clamp expand gather max min reshape split transpose".split()

_OTHERS: list[Callable[..., Any]] = [
    attention.scaled_dot_product_attention, combining.cat, combining.einsum, combining.stack, creation.arange,
    creation.full, creation.full_like, creation.ones, creation.ones_like, creation.zeros, creation.zeros_like,
    interpolation.interpolate, layers.dropout, layers.layer_norm, layers.rms_norm, layers.silu,
]  # fmt: skip


def _operator(name: str) -> Callable[..., Any]:
    return described(lambda *args, **options: apply(name, args, options, default_context), OPERATORS[name])


def _method(name: str) -> Callable[..., Any]:
    method = getattr(Notation, name)

    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def function(input: Any, *args: Any, **options: Any) -> Any:
        return method(_receiver(input, args), *args, **options)

    return function


def _extended(name: str) -> Callable[..., Any]:
    method, plain = getattr(Notation, name), _operator(name)

    def function(*args: Any, **options: Any) -> Any:
        if not args:
            return plain(**options)
        first, *rest = args
        if not isinstance(first, Notation) and name in ("max", "min") and (rest or "b" in options):
            return plain(*args, **options)  # A number or an array takes its type from the other operand.
        return method(_receiver(first, (*rest, *options.values())), *rest, **options)

    return described(function, OPERATORS[name])


def _receiver(value: Any, others: tuple[Any, ...]) -> Any:
    return value if isinstance(value, Notation) else tensors(value, *(x for x in others if isinstance(x, Notation)))[0]


def _matmul(a: Any, b: Any, *, label: str = "") -> Any:
    return matrix_product(functools.partial(apply, default_context=default_context), a, b, label)


def _pad(*args: Any, **options: Any) -> Any:
    """The spec's operator has two lists of amounts, and PyTorch's function has one."""
    is_spec = (
        "ending_padding" in options or "beginning_padding" in options or not isinstance((*args, "", "", "")[2], str)
    )
    return apply("pad", args, options, default_context) if is_spec else padding.pad_last_axes(*args, **options)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _operator(name) for name, op in OPERATORS.items() if op.in_spec},
    **{name: _extended(name) for name in EXTENDED},
    **{name: described(function, OPERATORS[name]) for name, function in (("matmul", _matmul), ("pad", _pad))},
    **{name: _method(name) for name in METHODS},
    **{function.__name__: function for function in _OTHERS},
}
for _name, _function in FUNCTIONS.items():  # Pickles find a function by these, so they must be its public name.
    _function.__module__, _function.__qualname__ = "webnn.ops", _name
