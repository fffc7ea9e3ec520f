"""Activations with PyTorch's arguments. `inplace` is ignored: the result is new, and the input keeps its values."""

from __future__ import annotations

import math
from typing import Any, Literal

from .._errors import NotSupportedError
from .._operators.arguments import parse_choice
from .._operators.notation.arguments import given_once
from .calling import call, tensors


def relu(input: Any, inplace: bool = False, **options: Any) -> Any:
    """`max(0, x)`."""
    return call("relu", input, **options)


def leaky_relu(
    input: Any,
    negative_slope: float | None = None,
    inplace: bool = False,
    *,
    alpha: float | None = None,
    **options: Any,
) -> Any:
    """`max(0, x) + alpha * min(0, x)`. The slope has two names, and is 0.01 by default."""
    return call(
        "leaky_relu", input, alpha=given_once("leaky_relu", alpha=alpha, negative_slope=negative_slope), **options
    )


def gelu(input: Any, approximate: Literal["none", "tanh"] = "none", **options: Any) -> Any:
    """`0.5 * x * (1 + erf(x / sqrt(2)))`, or its approximation with tanh."""
    if parse_choice(approximate, "gelu: approximate", ("none", "tanh")) == "none":
        return call("gelu", input, **options)
    (x,) = tensors(input)
    gate = (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh(**{"_relaxed": True, **options})
    return 0.5 * x * (1 + gate)


def silu(input: Any, inplace: bool = False) -> Any:
    """`x * sigmoid(x)`."""
    (x,) = tensors(input)
    return x.mul(x.sigmoid(), _relaxed=True)  # The fused kernel takes its accuracy from the `mul` node.


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """The input as it is. It needs `training=False` or `p=0`, since nothing here is random."""
    if training and p:
        raise NotSupportedError(f"dropout: p={p} with training=True would be random; pass training=False")
    return tensors(input)[0]
