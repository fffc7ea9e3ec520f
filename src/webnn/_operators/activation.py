"""Activation functions."""

from __future__ import annotations

import math

from .._graph.data_types import FLOATS
from .arguments import Operand
from .definition import Limits, Result, one, operator
from .elementwise import SIGNED
from .recorder import check_axis
from .reduction import Reduction


class Activation(Reduction[Operand]):
    @operator("elementwise", input=SIGNED)
    def relu(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """`max(0, x)`."""
        return one(input.shape, lambda: self.clamp(input, min_value=0))

    @operator("elementwise", input=FLOATS)
    def leaky_relu(self, input: Operand, *, alpha: float = 0.01, label: str = "") -> Result[Operand]:
        """`max(0, x) + alpha * min(0, x)`."""
        return one(input.shape, lambda: self.prelu(input, self._scalar(alpha, input.data_type)))

    @operator("elementwise", input=SIGNED)
    def prelu(self, input: Operand, slope: Operand, *, label: str = "") -> Result[Operand]:
        """`x` where it is not negative, else `slope * x`. The two broadcast together."""

        def decompose() -> Operand:
            return self.where(self.lesser(input, self._scalar(0, input.data_type)), self.mul(input, slope), input)

        return one(self._broadcast(input=input.shape, slope=slope.shape), decompose)

    @operator("elementwise", input=FLOATS)
    def elu(self, input: Operand, *, alpha: float = 1.0, label: str = "") -> Result[Operand]:
        """`max(0, x) + alpha * (exp(min(0, x)) - 1)`."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def gelu(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """`0.5 * x * (1 + erf(x / sqrt(2)))`: the exact form, not the tanh approximation."""

        def decompose() -> Operand:
            gate = self.erf(self.mul(input, self._scalar(math.sqrt(0.5), input.data_type)))
            return self.mul(input, self.linear(gate, alpha=0.5, beta=0.5))

        return one(input.shape, decompose)

    @operator("elementwise", input=FLOATS)
    def sigmoid(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """`1 / (1 + exp(-x))`."""

        def decompose() -> Operand:
            # This form keeps its relative precision far below zero. Above 20 the result rounds to 1.
            power = self.exp(self.clamp(input, max_value=20))
            return self.div(power, self.add(power, self._scalar(1, input.data_type)))

        return one(input.shape, decompose)

    @operator("elementwise", input=FLOATS)
    def tanh(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """The hyperbolic tangent."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def hard_sigmoid(
        self, input: Operand, *, alpha: float = 0.2, beta: float = 0.5, label: str = ""
    ) -> Result[Operand]:
        """`alpha * x + beta`, clamped to the range 0 to 1."""
        return one(
            input.shape, lambda: self.clamp(self.linear(input, alpha=alpha, beta=beta), min_value=0, max_value=1)
        )

    @operator("elementwise", input=FLOATS)
    def hard_swish(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """`x * clamp(x + 3, 0, 6) / 6`."""

        def decompose() -> Operand:
            gate = self.clamp(self.add(input, self._scalar(3, input.data_type)), min_value=0, max_value=6)
            return self.mul(input, self.div(gate, self._scalar(6, input.data_type)))

        return one(input.shape, decompose)

    @operator("elementwise", input=FLOATS)
    def linear(self, input: Operand, *, alpha: float = 1.0, beta: float = 0.0, label: str = "") -> Result[Operand]:
        """`alpha * x + beta`."""

        def decompose() -> Operand:
            return self.add(self.mul(input, self._scalar(alpha, input.data_type)), self._scalar(beta, input.data_type))

        return one(input.shape, decompose)

    @operator("elementwise", input=FLOATS)
    def softplus(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """`log(1 + exp(x))`. Large inputs do not overflow."""
        return one(input.shape)

    @operator("elementwise", input=FLOATS)
    def softsign(self, input: Operand, *, label: str = "") -> Result[Operand]:
        """`x / (1 + abs(x))`."""
        return one(input.shape, lambda: self.div(input, self.add(self.abs(input), self._scalar(1, input.data_type))))

    @operator(input=Limits(FLOATS, 1))
    def softmax(self, input: Operand, axis: int, *, label: str = "") -> Result[Operand]:
        """`exp(x)`, scaled to sum to 1 along `axis`. Large inputs do not overflow."""
        check_axis(axis, input)

        def decompose() -> Operand:
            powers = self.exp(self.sub(input, self.reduce_max(input, axes=[axis], keep_dimensions=True)))
            return self.div(powers, self.reduce_sum(powers, axes=[axis], keep_dimensions=True))

        return one(input.shape, decompose)
