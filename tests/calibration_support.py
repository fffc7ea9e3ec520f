"""Small networks to calibrate, and ways to look at the result."""

import collections

import numpy as np

import webnn
from webnn._runtime.graph import executable_of


class Network:
    """A builder with seeded weights that keep activations near 1."""

    def __init__(self, context, data_type="float32"):
        self.b, self.numbers, self.data_type = webnn.MLGraphBuilder(context), np.random.default_rng(0), data_type

    def constant(self, values):
        return self.b.constant(np.asarray(values, self.data_type))

    def weight(self, *shape, inputs=25):
        return self.constant(self.numbers.standard_normal(shape) / inputs**0.5)

    def positive(self, size):
        return self.constant(self.numbers.uniform(0.5, 2, size))

    def conv(self, x, outputs, size=3, groups=1, bias=True, **options):
        inputs = x.shape[1] // groups
        filter = self.weight(outputs, inputs, size, size, inputs=inputs * size**2)
        bias = self.weight(outputs) if bias else None
        return self.b.conv2d(x, filter, bias=bias, padding=[size // 2] * 4, groups=groups, **options)

    def normalized(self, x, axis=1, **options):
        size = x.shape[axis]
        parameters = {"scale": self.positive(size), "bias": self.weight(size)}
        return self.b.batch_normalization(x, self.weight(size), self.positive(size), axis=axis, **parameters, **options)

    def linear(self, x, outputs, label=""):
        weight = self.weight(x.shape[-1], outputs, inputs=x.shape[-1])
        return self.b.matmul(x, weight, label=label) + self.weight(outputs)


def resnet(n, x):
    b = n.b
    x = n.normalized(n.conv(x, 16, bias=False, label="stem"), label="norm").relu()
    x = b.max_pool2d(x, window_dimensions=[3, 3], strides=[2, 2], padding=[1] * 4)
    x = b.add(n.conv(n.conv(x, 8, 1, label="narrow").relu(), 16, label="wide"), x, label="sum").relu()
    pooled = b.reshape(b.average_pool2d(x), [x.shape[0], 16])
    return b.gemm(pooled, n.weight(10, 16), c=n.weight(10), b_transpose=True, label="head")


def mobilenet(n, x):
    def relu6(x):
        return n.b.clamp(x, min_value=0, max_value=6)

    x = n.conv(x, 8)
    x = x + n.conv(relu6(n.conv(relu6(n.conv(x, 24, 1)), 24, groups=24)), 8, 1)
    x = n.b.hard_swish(n.conv(x, 16, 1))
    return n.linear(n.b.reduce_mean(n.conv(x, 16, groups=2, strides=[2, 2]).relu(), axes=[2, 3]), 10)


def efficientnet(n, x):
    def silu(x):
        return x * x.sigmoid()

    x = silu(n.conv(x, 16))
    gate = n.conv(silu(n.conv(n.b.reduce_mean(x, axes=[2, 3], keep_dimensions=True), 4, 1)), 16, 1).sigmoid()
    return n.conv(x + n.b.leaky_relu(n.conv(x * gate, 16, groups=16)) * 0.2, 4, 1)


def unet(n, x):
    b = n.b
    skip = n.conv(x, 8).relu()
    low = n.conv(b.max_pool2d(skip, window_dimensions=[2, 2], strides=[2, 2]), 16).relu()
    up = n.normalized(b.conv_transpose2d(low, n.weight(16, 8, 2, 2), strides=[2, 2]))
    others = [b.resample2d(low, scales=[2, 2], mode=mode) for mode in ("nearest-neighbor", "linear")]
    joined = b.pad(b.concat([skip, up, *others], 1), [0, 0, 1, 1], [0, 0, 1, 1], mode="reflection")
    return n.conv(joined, 2)


def channels_last(n, x):
    b, layout = n.b, {"input_layout": "nhwc"}
    x = b.transpose(x, permutation=[0, 2, 3, 1])
    x = (b.conv2d(x, n.weight(3, 3, 3, 8), filter_layout="hwio", **layout) * n.positive(8) + n.weight(8)).relu()
    x = n.normalized(b.conv2d(x, n.weight(1, 3, 3, 8), filter_layout="ihwo", groups=8, **layout), axis=3).relu()
    return n.normalized(b.conv_transpose2d(x, n.weight(3, 2, 2, 8), filter_layout="ohwi", groups=2, **layout), axis=3)


def transformer(n, x):
    b = n.b
    x = n.linear(b.reshape(x, [x.shape[0], 12, 64]), 32)
    y = b.layer_normalization(x, axes=[2], scale=n.positive(32) ** 3, bias=n.weight(32))
    q, k, v = (n.linear(y, 32) for _ in range(3))
    mask = n.constant(np.triu(np.full((12, 12), -np.inf), 1))
    x = x + n.linear(b.softmax(q @ b.transpose(k, permutation=[0, 2, 1]) / 200 + mask, 2) @ v, 32)
    return x + n.linear(b.gelu(n.linear(b.layer_normalization(x, axes=[2]), 64)), 32)


def products(n, x):
    b = n.b
    x = b.gemm(b.reshape(x, [x.shape[0] * 48, 16]), n.weight(16, 12), c=n.weight(1, 12), alpha=0.5, beta=2).relu()
    x = b.gemm(n.weight(12, 20), x, a_transpose=True, b_transpose=True).relu()
    x = n.normalized(b.gemm(x, n.weight(20, 8), a_transpose=True)).tanh()
    return b.matmul(n.weight(2, 5, 8), b.transpose(b.matmul(x, n.weight(2, 8, 8)), permutation=[0, 2, 1]))


NETWORKS = [resnet, mobilenet, efficientnet, unet, channels_last, transformer, products]


def built(context, network, shape=("n", 3, 16, 16), data_type="float32"):
    n = Network(context, data_type)
    return n.b.build({"y": network(n, n.b.input("x", shape, data_type))})


def samples(*shape, seed=1):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


def batches(count=8, shape=(4, 3, 16, 16)):
    return ({"x": samples(*shape, seed=100 + seed)} for seed in range(count))


def error(actual, expected):
    actual, expected = (np.asarray(x, np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Nodes:
    """The nodes of a compiled graph."""

    def __init__(self, graph):
        self.graph = executable_of("test", graph).graph
        self.counts = collections.Counter(node.op for node in self.graph.nodes)
        self.labelled = {node.label: node for node in self.graph.nodes}
        self.producers = {value: node for node in self.graph.nodes for value in node.outputs}

    def stored(self, value):
        """The type of the integers that a tensor is dequantized from, if it is."""
        node = self.producers.get(value)
        return node.inputs[0].data_type if node and node.op == "dequantize_linear" else None

    def operand_types(self, label):
        return [self.stored(value) for value in self.labelled[label].inputs]

    def parameters(self, value):
        """The scale and the zero point that a tensor is dequantized with."""
        return [self.graph.constants[x] for x in self.producers[value].inputs[1:]]
