"""Batch, instance and layer normalization."""

from __future__ import annotations

from collections.abc import Sequence

from .._graph.data_types import FLOATS
from .arguments import Layout, Operand
from .definition import Limits, Result, of, one, operator
from .recorder import check_axes, check_axis
from .reduction import Reduction

_VECTOR = of("input", rank=1)


class Normalization(Reduction[Operand]):
    @operator(input=Limits(FLOATS, 1), mean=_VECTOR, variance=_VECTOR, scale=_VECTOR, bias=_VECTOR)
    def batch_normalization(
        self,
        input: Operand,
        mean: Operand,
        variance: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axis: int = 1,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> Result[Operand]:
        """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with the four vectors laid along `axis`."""
        check_axis(axis, input)
        for name, vector in {"mean": mean, "variance": variance, "scale": scale, "bias": bias}.items():
            self._require_shape(name, vector, [input.shape[axis]])

        def decompose() -> Operand:
            # An add, a mul and an add of vectors: the forms that engines fold into a convolution before them.
            deviation = self.sqrt(self.add(variance, self._scalar(epsilon, input.data_type)))
            factor = self.reciprocal(deviation) if scale is None else self.div(scale, deviation)
            centred = self._scale_and_shift(input, None, self.neg(mean), [axis])
            return self._scale_and_shift(centred, factor, bias, [axis])

        return one(input.shape, decompose)

    @operator(input=of(FLOATS, rank=4), scale=_VECTOR, bias=_VECTOR)
    def instance_normalization(
        self,
        input: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        epsilon: float = 1e-5,
        layout: Layout = "nchw",
        label: str = "",
    ) -> Result[Operand]:
        """Bring each channel of each image to mean 0 and variance 1, then apply `scale` and `bias` by channel."""
        channel, image = layout.index("c"), [layout.index("h"), layout.index("w")]
        self._require_shape("scale", scale, [input.shape[channel]])
        self._require_shape("bias", bias, [input.shape[channel]])
        self._require_nonempty(input, image)
        return one(
            input.shape, lambda: self._scale_and_shift(self._standardize(input, image, epsilon), scale, bias, [channel])
        )

    @operator(input=FLOATS)
    def layer_normalization(
        self,
        input: Operand,
        *,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> Result[Operand]:
        """Bring the input to mean 0 and variance 1 over `axes`, by default all but the first.

        `scale` and `bias` then apply. Their shape is the sizes of `axes`, in the order given.
        """
        chosen = check_axes("axes", axes, input, range(1, len(input.shape)))
        self._require_shape("scale", scale, [input.shape[axis] for axis in chosen])
        self._require_shape("bias", bias, [input.shape[axis] for axis in chosen])
        self._require_nonempty(input, chosen)

        def decompose() -> Operand:
            return self._scale_and_shift(self._standardize(input, chosen, epsilon), scale, bias, chosen)

        return one(input.shape, decompose, axes=chosen)

    def _standardize(self, input: Operand, axes: Sequence[int], epsilon: float) -> Operand:
        centred = self.sub(input, self.reduce_mean(input, axes=axes, keep_dimensions=True))
        variance = self.reduce_mean(self.mul(centred, centred), axes=axes, keep_dimensions=True)
        return self.div(centred, self.sqrt(self.add(variance, self._scalar(epsilon, input.data_type))))

    def _scale_and_shift(
        self, input: Operand, scale: Operand | None, bias: Operand | None, axes: Sequence[int]
    ) -> Operand:
        order = sorted(range(len(axes)), key=axes.__getitem__)
        shape = [size if axis in axes else 1 for axis, size in enumerate(input.shape)]
        for apply, operand in ((self.mul, scale), (self.add, bias)):
            if operand is not None:
                input = apply(input, self.reshape(self.transpose(operand, permutation=order), shape))
        return input
