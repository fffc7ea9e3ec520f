"""Modules without parameters.

A layer need not meet WPT's tolerance. Where the engine's own kernel is faster, the layer passes `_relaxed=True`.
"""

from __future__ import annotations

import math
from typing import Any, Literal

from .._operators.arguments import parse_choice
from ._module import Module


class Identity(Module):
    """Returns its input. It can hold the place of a layer that only training needs."""

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Any:
        return x.flatten(self.start_dim, self.end_dim)


class ReLU(Module):
    """`max(x, 0)`."""

    def forward(self, x: Any) -> Any:
        return x.relu()


class ReLU6(Module):
    """`min(max(x, 0), 6)`."""

    def forward(self, x: Any) -> Any:
        return x.clamp(min_value=0, max_value=6)


class LeakyReLU(Module):
    """`x`, times `negative_slope` where it is negative."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Any:
        return x.leaky_relu(alpha=self.negative_slope)


class GELU(Module):
    """The Gaussian error linear unit, exact or in its "tanh" approximation."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate = parse_choice(approximate, "GELU: approximate", ("none", "tanh"))

    def forward(self, x: Any) -> Any:
        if self.approximate == "none":
            return x.gelu(_relaxed=True)
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh(_relaxed=True))


class SiLU(Module):
    """`x * sigmoid(x)`."""

    def forward(self, x: Any) -> Any:
        return x.mul(x.sigmoid(), _relaxed=True)  # The fused kernel takes its accuracy from the `mul` node.


class Hardswish(Module):
    """`x * clamp(x + 3, 0, 6) / 6`."""

    def forward(self, x: Any) -> Any:
        return x.hard_swish()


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
        return x.softmax(self.dim + len(x.shape) if self.dim < 0 else self.dim)
