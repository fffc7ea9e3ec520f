"""Common layers that engines run as one kernel."""

from __future__ import annotations

import math

from ..._graph.data_types import FLOATS
from ..arguments import Float32, Operand
from ..definition import Limits, Result, of, one, operator
from ..helpers import Helpers


class Layers(Helpers[Operand]):
    @operator("composite", "elementwise", input=FLOATS)
    def silu(self, input: Operand) -> Result[Operand]:
        """`x * sigmoid(x)`."""
        return one(input.shape, lambda: self.mul(input, self.sigmoid(input)))

    @operator("composite", "elementwise", input=FLOATS)
    def mish(self, input: Operand) -> Result[Operand]:
        """`x * tanh(softplus(x))`."""
        return one(input.shape, lambda: self.mul(input, self.tanh(self.softplus(input))))

    @operator("composite", "elementwise", input=FLOATS)
    def tanh_gelu(self, input: Operand) -> Result[Operand]:
        """GELU's approximation `x * (1 + tanh(√(2 / π) * (x + 0.044715 * x³))) / 2`."""

        def decompose() -> Operand:
            cube = self.mul(self.mul(self.mul(input, input), input), self.like(0.044715, input))
            gate = self.tanh(self.mul(self.add(input, cube), self.like(math.sqrt(2 / math.pi), input)))
            return self.mul(self.mul(input, self.like(0.5, input)), self.add(gate, self.like(1, input)))

        return one(input.shape, decompose)

    @operator("composite", input=Limits(FLOATS, 2), weight=of("input", rank=2))
    def fully_connected(self, input: Operand, weight: Operand) -> Result[Operand]:
        """`input @ weight.T`, for a weight of shape [outputs, inputs] as PyTorch stores it."""
        self._require_chained(input.shape, weight.shape[::-1], " after transposing")
        return one([*input.shape[:-1], weight.shape[0]], lambda: self.matmul(input, self.transpose(weight)))

    @operator("composite", input=Limits(FLOATS, 1), scale=of("input", rank=1))
    def rms_normalization(
        self, input: Operand, *, scale: Operand | None = None, epsilon: Float32 = 1e-5
    ) -> Result[Operand]:
        """`x / sqrt(mean(x * x) + epsilon) * scale`, over the last axis."""
        last = len(input.shape) - 1
        self._require_filled(input, [last])
        self._require_shape("scale", scale, input.shape[last:])

        def decompose() -> Operand:
            x = self.to(input, "float32")  # The squares would overflow float16.
            mean = self.reduce_mean(self.mul(x, x), axes=[last], keep_dimensions=True)
            result = self.to(self.div(x, self.sqrt(self.add(mean, self.like(epsilon, x)))), input.data_type)
            return result if scale is None else self.mul(result, scale)

        return one(input.shape, decompose)
