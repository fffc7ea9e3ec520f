"""Common layers that engines run as one kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._graph.data_types import FLOATS
from ..arguments import Float32, Operand
from ..definition import Limits, Result, of, one, operator
from ..helpers import Helpers
from ..recorder import check_axis
from ..windows import UNIT_WINDOW, options_of, windows


class Layers(Helpers[Operand]):
    @operator("composite", "elementwise", input=FLOATS)
    def silu(self, input: Operand, *, slope: Float32 = 1) -> Result[Operand]:
        """`x * sigmoid(slope * x)`. With a slope of 1.702, it approximates GELU."""

        def decompose() -> Operand:
            return self.mul(input, self.sigmoid(input if slope == 1 else self.mul(input, self.like(slope, input))))

        return one(input.shape, decompose)

    @operator("composite", "elementwise", input=FLOATS)
    def mish(self, input: Operand) -> Result[Operand]:
        """`x * tanh(softplus(x))`."""
        return one(input.shape, lambda: self.mul(input, self.tanh(self.softplus(input))))

    @operator("composite", "elementwise", input=FLOATS)
    def tanh_gelu(self, input: Operand) -> Result[Operand]:
        """GELU's approximation `x * (1 + tanh(√(2 / π) * (x + 0.044715 * x³))) / 2`."""

        def decompose() -> Operand:
            cube = self.mul(self.pow(input, self.like(3, input)), self.like(0.044715, input))
            gate = self.tanh(self.mul(self.add(input, cube), self.like(math.sqrt(2 / math.pi), input)))
            return self.mul(self.mul(input, self.like(0.5, input)), self.add(gate, self.like(1, input)))

        return one(input.shape, decompose)

    @operator("composite", input=Limits(FLOATS, 1))
    def log_softmax(self, input: Operand, axis: int) -> Result[Operand]:
        """The logarithm of `softmax`, without its underflow."""
        check_axis(axis, input)
        self._require_nonempty(input, [axis])

        def decompose() -> Operand:
            shifted = self.sub(input, self.reduce_max(input, axes=[axis], keep_dimensions=True))
            return self.sub(shifted, self.reduce_log_sum(self.exp(shifted), axes=[axis], keep_dimensions=True))

        return one(input.shape, decompose)

    @operator("composite", input=Limits(FLOATS, 2), weight=of("input", rank=2))
    def fully_connected(self, input: Operand, weight: Operand) -> Result[Operand]:
        """`input @ weight.T`, for a weight of shape [outputs, inputs] as PyTorch stores it."""
        self._require_inner_sizes(input.shape, weight.shape[::-1], " after transposing")
        return one([*input.shape[:-1], weight.shape[0]], lambda: self.matmul(input, self.transpose(weight)))

    @operator("composite", input=of(FLOATS, rank=3), weight=of("input", rank=3), bias=of("input", rank=1))
    def blocked_matmul(self, input: Operand, weight: Operand, *, bias: Operand | None = None) -> Result[Operand]:
        """`input @ weight + bias`, where each matrix has its columns in blocks: [blocks, rows, columns of each]."""
        (count, rows, block), blocks = input.shape, weight.shape[0]
        self._require_shape("weight", weight, (blocks, count * block, block))
        self._require_shape("bias", bias, [blocks * block])

        def decompose() -> Operand:
            result = self.matmul(self.reshape(self.permuted(input, [1, 0, 2]), [rows, count * block]), weight)
            return result if bias is None else self.add(result, self.reshape(bias, [blocks, 1, block]))

        return one([blocks, rows, block], decompose)

    @operator("composite", input=of(FLOATS, rank=3), filter=of("input", rank=3), bias=of("input", rank=1))
    def conv1d(
        self,
        input: Operand,
        filter: Operand,
        *,
        bias: Operand | None = None,
        padding: Sequence[int] = (0, 0),
        stride: int = 1,
        dilation: int = 1,
    ) -> Result[Operand]:
        """A convolution of [batch, inputs, length] with a filter of [outputs, inputs, taps]."""
        (batch, channels, length), (outputs, _, taps) = input.shape, filter.shape
        (window,) = windows([taps], padding, [stride], [dilation])
        self._require_shape("filter", filter, (outputs, channels, taps))
        self._require_shape("bias", bias, [outputs])
        shape = batch, outputs, window.positions(length)

        def decompose() -> Operand:
            image, kernel = (self.reshape(x, [*x.shape[:2], 1, x.shape[2]]) for x in (input, filter))
            return self.reshape(self.conv2d(image, kernel, bias=bias, **options_of([UNIT_WINDOW, window])), shape)

        return one(shape, decompose)

    @operator("composite", input=Limits(FLOATS, 1), scale=of("input", rank=1))
    def rms_normalization(
        self, input: Operand, *, scale: Operand | None = None, epsilon: Float32 = 1e-5
    ) -> Result[Operand]:
        """`x / sqrt(mean(x * x) + epsilon) * scale`, over the last axis."""
        last = len(input.shape) - 1
        self._require_nonempty(input, [last])
        self._require_shape("scale", scale, input.shape[last:])

        def decompose() -> Operand:
            x = self.to(input, "float32")  # The squares would overflow float16.
            mean = self.reduce_mean(self.mul(x, x), axes=[last], keep_dimensions=True)
            result = self.to(self.div(x, self.sqrt(self.add(mean, self.like(epsilon, x)))), input.data_type)
            return result if scale is None else self.mul(result, scale)

        return one(input.shape, decompose)
