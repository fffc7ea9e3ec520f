"""Activations, and other modules that need no more than a line.

A layer need not meet WPT's tolerance. Where the engine's own kernel is faster, the layer passes `_relaxed=True`.
"""

from __future__ import annotations

from typing import Any, Literal

from .. import ops
from .._errors import ValidationError
from .._operators.arguments import parse_choice
from ._module import Module, filled


class Identity(Module):
    """Returns its input. It can hold the place of a layer that only training needs."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        """It ignores its arguments, so it can stand for any layer's class."""

    def forward(self, x: Any) -> Any:
        return x


class Dropout(Module):
    """Returns its input, as dropout does at inference."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValidationError(f"{type(self).__name__}: p={p} is not a probability")
        self.p = p

    def forward(self, x: Any) -> Any:
        return x


class Dropout2d(Dropout):
    """Returns its input."""


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Any:
        return x.flatten(self.start_dim, self.end_dim)


class _Activation(Module):
    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is ignored: the result is a new tensor, and the input keeps its values."""


class ReLU(_Activation):
    """`max(x, 0)`."""

    def forward(self, x: Any) -> Any:
        return x.relu()


class ReLU6(_Activation):
    """`min(max(x, 0), 6)`."""

    def forward(self, x: Any) -> Any:
        return x.clamp(min_value=0, max_value=6)


class LeakyReLU(Module):
    """`x`, times `negative_slope` where it is negative."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Any:
        return x.leaky_relu(alpha=self.negative_slope)


class PReLU(Module):
    """`x`, times a learned slope where it is negative: one for all, or one for each channel on axis 1."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.weight = filled((num_parameters,), init)

    def forward(self, x: Any) -> Any:
        (count,) = self.weight.shape
        if count > 1 and (x.ndim < 2 or (isinstance(x.shape[1], int) and x.shape[1] != count)):
            raise ValidationError(f"PReLU: the input has shape {list(x.shape)}, but needs {count} channels on axis 1")
        return x.prelu(self.weight.reshape([count, *[1] * (x.ndim - 2)] if count > 1 else []))


class ELU(Module):
    """`x`, or `alpha * (exp(x) - 1)` where it is negative."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Any:
        return x.elu(alpha=self.alpha)


class GELU(Module):
    """The Gaussian error linear unit, exact or in its "tanh" approximation."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        parse_choice(approximate, "GELU: approximate", ("none", "tanh"))
        self.approximate = approximate

    def forward(self, x: Any) -> Any:
        return ops.gelu(x, self.approximate, _relaxed=True)


class SiLU(_Activation):
    """`x * sigmoid(x)`."""

    def forward(self, x: Any) -> Any:
        return ops.silu(x)


class Hardswish(_Activation):
    """`x * clamp(x + 3, 0, 6) / 6`."""

    def forward(self, x: Any) -> Any:
        return x.hard_swish()


class Hardsigmoid(_Activation):
    """`clamp(x + 3, 0, 6) / 6`."""

    def forward(self, x: Any) -> Any:
        return x.hard_sigmoid(alpha=1 / 6, beta=0.5)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, x: Any) -> Any:
        return x.sigmoid()


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, x: Any) -> Any:
        return x.tanh(_relaxed=True)


class Softmax(Module):
    """Softmax along `dim`, which may be negative."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return x.softmax(self.dim)


class LogSoftmax(Module):
    """The logarithm of `Softmax`."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Any:
        return x.log_softmax(self.dim)
