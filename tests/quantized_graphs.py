"""Random graphs in which `dequantize_linear` and `quantize_linear` surround the operators, as a quantizer puts them."""

import numpy as np
from random_graphs import dag
from sampling import SPEC_OPERATORS, Recording, leader
from wpt import dtype

from webnn._graph.data_types import FLOATS, integer_range
from webnn._operators.definition import OPERATORS

_ON_FLOATS = [op for op in SPEC_OPERATORS if "float32" in OPERATORS[op].data_types(leader(op))]
# Engines have integer kernels for these, so they are drawn more often.
_FUSED = (
    "add average_pool2d clamp concat conv2d conv2d conv2d conv_transpose2d elu equal gather gemm gemm greater "
    "leaky_relu max max_pool2d min mul pad reduce_max reduce_mean reduce_min reduce_sum relu resample2d reshape "
    "sigmoid slice softmax split sub tanh transpose"
).split()
_SCALES = [1 / 256, 1 / 128, 0.0123, 0.05, 0.0371, 0.125, 0.3, 1, 2.5]
_RARE_SCALES = [1e-4, 1e-3, 40, 200]


def quantized_dag(d, reference, length, *, dynamic):
    return dag(d, reference, length, dynamic=dynamic, ops=d.choice([_ON_FLOATS, _FUSED]), recorder=_Quantizing)


class _Quantizing(Recording):
    """Most tensors of a graph share a type, and many a scale and a zero point, since engines fuse only those."""

    def __init__(self, context, seed, **options):
        super().__init__(context, seed, **options)
        self.numbers = np.random.default_rng(seed)
        self.stored_type = self.random.choice(["int8", "uint8"] * 6 + ["int32", "int4", "uint4"])
        self.usual = self.random.choice(_SCALES), self.random.random()
        self.sharing, self.oddness = self.random.choice([0.2, 0.9, 1]), self.random.choice([0, 0, 0.1, 0.4])
        self.scales = {}  # Of the results of `dequantize_linear`, by id.

    def is_odd(self):
        return self.random.random() < self.oddness

    def integers(self, shape, data_type):
        low, high = integer_range(data_type) if data_type != "int32" or self.is_odd() else (-3000, 3000)
        return np.array(self.numbers.integers(low, high, shape, endpoint=True).tolist(), dtype(data_type)).reshape(
            shape
        )

    def parameters(self, shape, float_type, *, axis=None, symmetric=False):
        """A scale and a zero point: for the whole tensor, for an axis, or now and then for blocks."""
        data_type = self.random.choice(["int8", "uint8", "int32", "int4"]) if self.is_odd() else self.stored_type
        (low, high), blocks = integer_range(data_type), [1] * len(shape)
        axes = [axis] if axis is not None else []
        if self.is_odd():
            axes = self.random.sample(range(len(shape)), min(len(shape), self.random.randint(1, 2)))
        for at in (at for at in axes if isinstance(shape[at], int) and shape[at]):
            blocks[at] = shape[at] // 2 if shape[at] % 2 == 0 and self.is_odd() else shape[at]
        scale, place = self.usual
        if self.random.random() > self.sharing:
            scale = self.random.choice(_RARE_SCALES if self.random.random() < 0.15 else _SCALES)
            place = self.random.choice([0, 0.5, 0.5, self.random.random()])
        scales = np.full(blocks, scale) * (self.numbers.uniform(0.5, 2, blocks) if axes else 1)
        zeros = np.full(blocks, low + int(place * (high - low + 1)) if data_type != "int32" else 0, dtype(data_type))
        if symmetric and not self.is_odd():
            zeros = np.full(blocks, 0 if low else (high + 1) // 2, dtype(data_type))
        return np.array(scales, float_type), self.integers(blocks, data_type) if self.is_odd() else zeros

    def held(self, parameters):
        return [
            self.input(x, range(x.ndim)) if self.is_odd() and self.is_odd() else self.b.constant(x) for x in parameters
        ]

    def dequantized(self, stored, parameters):
        result = self.b.dequantize_linear(stored, *self.held(parameters))
        self.scales[id(result)] = result, parameters[0]
        return result

    def operand(self, x, *, is_weight=False, axis=None):
        """What stands for a float array: usually the result of `dequantize_linear`."""
        if isinstance(x, list):
            return [self.operand(item) for item in x]
        if not isinstance(x, np.ndarray) or x.dtype.name not in FLOATS or self.random.random() < 0.1:
            return x
        if (earlier := self.operands.get(id(x))) is not None:
            if id(earlier) in self.scales:
                return earlier
            parameters = self.parameters(earlier.shape, x.dtype)
            return self.dequantized(self.b.quantize_linear(earlier, *self.held(parameters)), parameters)
        parameters = self.parameters(x.shape, x.dtype, axis=axis, symmetric=is_weight)
        stored = self.integers(x.shape, parameters[1].dtype.name)
        is_constant = x.size and self.random.random() < (0.9 if is_weight else 0.2)
        return self.dequantized(self.b.constant(stored) if is_constant else self.input(stored), parameters)

    def product(self, op, kwargs):
        """The operands of a convolution or a `gemm`, with a bias whose scale is the product of the other two."""
        first, second, third = ("a", "b", "c") if op == "gemm" else ("input", "filter", "bias")
        axis = 1 - kwargs["b_transpose"] if op == "gemm" else kwargs["filter_layout"].index("o")
        x = self.operand(kwargs[first])
        weight = self.operand(kwargs[second], is_weight=True, axis=self.random.choice([None, axis]))
        found = {first: x, second: weight}
        count = kwargs[second].shape[axis] * (kwargs["groups"] if op == "conv_transpose2d" else 1)
        if count and id(x) in self.scales and id(weight) in self.scales and self.random.random() < 0.85:
            scale = self.scales[id(x)][1].flat[0] * self.scales[id(weight)][1].ravel()
            scale = (scale if scale.size == count else scale[:1]) * (1.5 if self.is_odd() else 1)
            if (scale > 0).all():
                parameters = scale, np.full(scale.shape, self.is_odd(), np.int32)
                found[third] = self.dequantized(self.b.constant(self.integers([count], "int32")), parameters)
        return found

    def call(self, op, kwargs):
        found = self.product(op, kwargs) if op in ("conv2d", "conv_transpose2d", "gemm") else {}
        kept = {"variance"} | ({"scale"} if op.endswith("quantize_linear") else set())  # They must be positive.
        found |= {name: self.operand(x) for name, x in kwargs.items() if name not in found.keys() | kept}
        results = []
        for y in super().call(op, kwargs | found):
            steps = [y]
            if y.data_type in FLOATS and self.random.random() < 0.9:
                if self.random.random() < 0.25:
                    activations = [self.b.relu, self.b.transpose, lambda x: self.b.clamp(x, min_value=0, max_value=6)]
                    steps.append(y := self.random.choice(activations)(y))
                parameters = self.parameters(y.shape, y.data_type)
                steps.append(stored := self.b.quantize_linear(y, *self.held(parameters)))
                if self.random.random() < 0.6:
                    again = self.parameters(y.shape, y.data_type) if self.is_odd() else parameters
                    if again[1].dtype == parameters[1].dtype:
                        steps.append(self.dequantized(stored, again))
            results += steps if self.random.random() < 0.3 else steps[-1:]  # Later calls may read any of them.
        return results
