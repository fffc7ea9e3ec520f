"""Quantized graphs on `cpu`: which operators stay in integers, and that the results are the reference's."""

import dataclasses
import itertools

import numpy as np
import pytest
from support import as_relaxed, f32

import webnn
from webnn._backends.ort import compilation, integers, probes
from webnn._backends.ort.lowering import target_for, to_onnx
from webnn._backends.settings import Settings
from webnn._passes.pipeline import optimize
from webnn._runtime.graph import compile_graph

TYPES = ["uint8", "int8"]
ON_FLOATS = {"dequantize_linear", "quantize_linear"}


class Quantizer:
    """Writes a graph from bytes to bytes. A zero point is given as for uint8, and shifted for int8."""

    def __init__(self, context, data_type):
        self.b, self.data_type, self.feeds = webnn.MLGraphBuilder(context), data_type, {}
        self.rng = np.random.default_rng(0)

    def numbers(self, shape, data_type):
        limits = np.iinfo(data_type)
        return self.rng.integers(limits.min, limits.max + 1, shape).astype(data_type)

    def encoding(self, x, scale, zero):
        ones, zero = [1] * len(x.shape), zero - 128 * (self.data_type == "int8")
        return self.b.constant(np.full(ones, scale, "f4")), self.b.constant(np.full(ones, zero, self.data_type))

    def feed(self, array, dynamic=()):
        self.feeds[name := f"x{len(self.feeds)}"] = array
        sizes = [webnn.MLDynamicDimension(f"n{at}", 0) if at in dynamic else n for at, n in enumerate(array.shape)]
        return self.b.input(name, sizes, array.dtype)

    def input(self, *shape, scale=0.031, zero=117, dynamic=()):
        x = self.feed(self.numbers(shape, self.data_type), dynamic)
        return self.b.dequantize_linear(x, *self.encoding(x, scale, zero))

    def rounded(self, x, scale=0.043, zero=101):
        return self.b.dequantize_linear(self.result(x, scale, zero), *self.encoding(x, scale, zero))

    def result(self, x, scale=0.043, zero=101):
        return self.b.quantize_linear(x, *self.encoding(x, scale, zero))

    def weight(self, *shape, axis=0, data_type="int8", zero=0):
        each = [size if at == axis else 1 for at, size in enumerate(shape)]
        self.scales = f32(self.rng.uniform(1, 2, each) / 200 / np.sqrt(np.prod(shape) / shape[axis or 0]))
        zeros = np.resize(np.array(zero, data_type), each)
        return self.b.dequantize_linear(*map(self.b.constant, (self.numbers(shape, data_type), self.scales, zeros)))

    def bias(self, factor=1, most=3000):
        """For the last weight, and an input of the usual scale."""
        scales = self.scales.ravel() * f32(0.031) * f32(factor)
        numbers = self.rng.integers(-most, most, scales.shape).astype("i4")
        return self.b.dequantize_linear(*map(self.b.constant, (numbers, scales, np.zeros_like(numbers))))


@pytest.fixture(params=TYPES)
def q(request, reference):
    return Quantizer(reference, request.param)


@pytest.fixture
def check(q, cpu, reference):
    """Compares the results, and returns the rewritten operators. Only a value near a tie may round the other way."""

    def compare(*outputs, relaxed=False, target=None, ties=0.02, varied=True):
        graph = q.b.build({f"y{at}": x for at, x in enumerate(outputs)})._executable.graph
        graph = as_relaxed(graph) if relaxed else graph
        q.graph, rewritten = graph, optimize(graph, target or target_for("cpu"))
        expected, *others = (
            context.compute(compile_graph("build", context, each), q.feeds).values()
            for context, each in ((reference, graph), (reference, rewritten), (cpu, rewritten if target else graph))
        )
        for results in others:
            for x, y in zip(results, expected, strict=True):
                assert (x.shape, x.dtype) == (y.shape, y.dtype)
                if x.dtype.kind == "f":
                    np.testing.assert_allclose(x, y, 1e-4, 1e-4)
                elif x.size:
                    errors = abs(x.astype(int) - y)
                    assert errors.max() <= 1
                    assert errors.sum() <= 1 + ties * x.size
                    assert not varied or len(np.unique(y)) > min(3, x.size // 4), "the results are too alike to tell"
        return [node.op for node in rewritten.nodes if node.op != "flip_sign_bit"]

    return compare


def kernels(graph):
    return [node.op_type for node in to_onnx(graph, "cpu")[0].model.graph.node]


CONVOLUTIONS = {
    "plain": ((2, 8, 9, 7), (12, 8, 3, 3), {"padding": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
    "channels last": ((2, 9, 7, 8), (3, 3, 8, 12), {"input_layout": "nhwc", "filter_layout": "hwio"}),
    "depthwise": ((1, 16, 9, 7), (16, 1, 3, 3), {"groups": 16, "padding": [1, 1, 1, 1]}),
    "depth multiplier": ((1, 6, 9, 7), (12, 1, 3, 3), {"groups": 6}),
    "narrow groups": ((1, 48, 6, 5), (24, 4, 3, 3), {"groups": 12}),
    "colour": ((2, 3, 9, 8), (8, 3, 3, 3), {"strides": [2, 2], "padding": [1, 1, 1, 1]}),
    **{
        f"stem {size} {padding}": ((2, 3, 12, 10), (8, 3, size, 7), {"strides": [2, 2], "padding": padding})
        for size, padding in itertools.product([5, 6, 7], [[3, 3, 3, 3], [2, 3, 0, 1], [0, 0, 1, 0]])
    },
    "stem of odd size": ((1, 3, 11, 10), (8, 3, 7, 7), {"strides": [2, 2], "padding": [3, 3, 3, 3]}),
}


@pytest.mark.parametrize(("weight_type", "zero"), [("int8", 0), ("uint8", 128), ("uint8", 121)])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(q, check, name, weight_type, zero):
    shape, filter, options = CONVOLUTIONS[name]
    weight = q.weight(*filter, axis=options.get("filter_layout", "oihw").index("o"), data_type=weight_type, zero=zero)
    found = check(q.result(q.input(*shape).conv2d(weight, bias=q.bias(), **options).clamp(min_value=-2, max_value=3)))
    assert "quantized_conv" in found
    assert ON_FLOATS.isdisjoint(found)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("narrow groups", (24, 24, 3, 3)), ("colour", (8, 4, 3, 3)), ("stem 7 [3, 3, 3, 3]", (8, 12, 4, 4))],
)
def test_filters_are_reshaped_for_the_quickest_kernel(q, check, name, shape):
    image, filter, options = CONVOLUTIONS[name]
    target = dataclasses.replace(target_for("cpu"), signed_activations=False)
    check(q.result(q.input(*image).conv2d(q.weight(*filter), **options)), target=target)
    (conv,) = (node for node in optimize(q.graph, target).nodes if node.op == "quantized_conv")
    assert conv.operands["weight"].shape == shape


@pytest.mark.parametrize("miss", ["float bias", "bias scale", "zero points", "input scales", "second reader"])
def test_a_convolution_that_the_kernel_would_get_wrong_stays_in_floats(q, check, miss):
    weight = q.weight(6, 4, 3, 3, axis=int(miss == "input scales"), zero=[0, 3] if miss == "zero points" else 0)
    bias = {"float bias": q.b.constant(f32(np.arange(6) / 7)), "bias scale": q.bias(1.5)}.get(miss)
    y = q.input(1, 4, 8, 8).conv2d(weight, bias=bias)
    assert "quantized_conv" not in check(q.result(y), *[y] * (miss == "second reader"))


def test_a_relaxed_convolution_rounds_its_bias(q, check):
    y = q.input(1, 4, 8, 8).conv2d(q.weight(6, 4, 3, 3), bias=q.b.constant(f32(np.arange(6) / 7)))
    assert check(q.result(y), relaxed=True) == ["quantized_conv"]


@pytest.mark.parametrize("form", ["normalization", "steps", "other axis", "strict"])
def test_a_relaxed_convolution_absorbs_a_scale_and_a_shift(q, check, form):
    y = q.input(1, 4, 8, 8).conv2d(q.weight(6, 4, 3, 3), bias=q.bias())
    signed, positive = (q.b.constant(f32(x)) for x in ([1, -0.7, 0.4, -1.2, 0.9, 2], np.arange(1, 7) / 3))
    if form == "steps":
        y = (positive.reshape([6, 1, 1]) + y) * signed.reshape([1, 6, 1, 1])
    else:
        y = y.batch_normalization(signed, positive, scale=signed, bias=positive, axis=2 if form == "other axis" else 1)
    found = check(q.result(y.relu()), relaxed=form != "strict")
    assert ON_FLOATS.isdisjoint(found) == (form in ("normalization", "steps"))


@pytest.mark.parametrize(("scale", "is_fused"), [(1e-9, True), (1e-4, False)])
def test_a_bias_that_fills_int32_does_not_overflow(q, check, scale, is_fused):
    """onnxruntime's quantizer gives such a bias to a channel whose weights are nearly 0."""
    scales, numbers = f32([1e-3, scale, scale]), np.int32([50, 2**31 - 9, 9 - 2**31])
    constants = q.numbers((3, 8, 3, 3), "int8"), scales.reshape(3, 1, 1, 1), np.zeros((3, 1, 1, 1), "i1")
    weight = q.b.dequantize_linear(*map(q.b.constant, constants))
    bias = q.b.dequantize_linear(*map(q.b.constant, (numbers, scales * f32(0.031), numbers * 0)))
    assert ("quantized_conv" in check(q.result(q.input(1, 8, 8, 8).conv2d(weight, bias=bias)))) == is_fused


@pytest.mark.parametrize(
    ("size", "stride", "padding", "extra"),
    [(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (3, 1, 1, 0), (5, 3, 4, 2), (2, 3, 0, 1)],
)
def test_transposed_convolution(q, check, size, stride, padding, extra):
    options = {"strides": [stride, 2], "padding": [padding, padding, 0, 1], "output_padding": [extra, 0]}
    x, weight = q.input(2, 8, 5, 6, dynamic=[0]), q.weight(8, 9, size, 3, axis=1)
    assert ON_FLOATS.isdisjoint(check(q.result(x.conv_transpose2d(weight, bias=q.bias(), **options), 0.02)))


def test_a_signal_is_convolved_and_pooled_in_one_dimension(q, check):
    def as_row(x, function):
        y = function(x.reshape([*x.shape[:2], 1, x.shape[2]]))
        return y.reshape([*y.shape[:2], y.shape[3]])

    x = q.b.pad(q.input(2, 4, 40), [0, 0, 2], [0, 0, 1])
    x = as_row(x, lambda row: row.conv2d(q.weight(8, 4, 3).reshape([8, 4, 1, 3]), padding=[0, 0, 1, 0])).relu()
    found = check(q.result(as_row(x, lambda row: row.max_pool2d(window_dimensions=[1, 2], strides=[1, 2]))))
    assert {*ON_FLOATS, "pad"}.isdisjoint(found)
    assert [len(x.output.shape) for x in optimize(q.graph, target_for("cpu")).nodes if x.op == "quantized_conv"] == [3]


def convolved(q, x, channels=8):
    """It selects channels and keeps their encoding, so that no tie is broken two ways."""
    constants = np.eye(channels, 8, dtype="i1")[..., None, None], f32([[[[1]]]]), np.zeros((1, 1, 1, 1), "i1")
    return q.rounded(x.conv2d(q.b.dequantize_linear(*map(q.b.constant, constants))), 0.031, 117)


SHAPE = 2, 8, 18, 16
ON_BYTES = {
    "add": lambda q, x: x + q.input(8, 1, 1, scale=0.02),
    "sub": lambda q, x: q.input(*SHAPE, zero=0) - x,
    "mul": lambda q, x: x * q.input(2, 8, 1, 1, scale=0.004),
    "scalars": lambda q, x: q.rounded(x / 1.7, 0.5, 100) + 0.37,
    "from a scalar": lambda q, x: 0.7 - x,
    "negative factor": lambda q, x: x * -1.3,
    "requantize": lambda q, x: x,
    "add and relu": lambda q, x: (x + q.input(*SHAPE)).relu(),
    "clamp": lambda q, x: x.clamp(min_value=-1.01, max_value=2.3),
    "sigmoid": lambda q, x: x.sigmoid(),
    "hard sigmoid": lambda q, x: x.hard_sigmoid(alpha=0.3, beta=0.4),
    "leaky relu": lambda q, x: x.leaky_relu(alpha=0.17),
    "prelu": lambda q, x: x.prelu(q.b.constant(f32([0.3]))),
    "hard swish": lambda q, x: x.hard_swish(),
    "silu": lambda q, x: x * x.sigmoid(),
    "gelu in steps": lambda q, x: x * q.rounded(q.rounded((x / 1.4142).erf(), 1 / 127, 128) + 1, 2 / 255, 0) * 0.5,
    "concat": lambda q, x: q.b.concat([x, q.input(*SHAPE, scale=0.043, zero=101), x + x], 1),
    "where": lambda q, x: q.b.where(q.feed(q.numbers(SHAPE[2:], "uint8") % 2), x, q.input(*SHAPE, scale=0.02)),
    "movement": lambda q, x: x.transpose().reshape([16, 18, 16])[1:, ::2].split(2, axis=2)[1].reverse(),
    "gather": lambda q, x: x.gather(q.feed(np.int32([3, -1, 0, 99])), axis=1),
    "pad": lambda q, x: x.pad([0, 0, 1, 2], [0, 1, 2, 0], value=0.77),
    "reflect": lambda q, x: x.pad([0, 0, 1, 2], [0, 0, 2, 0], mode="reflection"),
    "max pool": lambda q, x: x.max_pool2d(window_dimensions=[3, 2], padding=[1, 2, 0, 1], strides=[2, 1]),
    "average pool": lambda q, x: convolved(q, x).average_pool2d(
        window_dimensions=[3, 2], strides=[2, 2], dilations=[2, 1]
    ),
    "padding that counts": lambda q, x: (
        convolved(q, x).pad([0, 0, 1, 1], [0, 0, 1, 1]).average_pool2d(window_dimensions=[3, 3])
    ),
    "global pool": lambda q, x: q.input(4, 16, 3, 3).average_pool2d(),
    "pool, channels last": lambda q, x: q.input(4, 3, 3, 16).average_pool2d(layout="nhwc"),
    "mean": lambda q, x: q.input(6, 5, 16).reduce_mean(axes=[1]),
    "extremes": lambda q, x: x.reduce_max(axes=[1]).reduce_min(axes=[0]),
    "nearest": lambda q, x: x.resample2d(sizes=[25, 32]),
    "bilinear": lambda q, x: x.resample2d(mode="linear", scales=[2, 2], axes=[1, 2]),
    "bilinear on one axis": lambda q, x: convolved(q, x, 16).resample2d(mode="linear", scales=[1, 2]),
    "nearest between convolutions": lambda q, x: convolved(q, x).resample2d(scales=[2, 3]).conv2d(q.weight(4, 8, 1, 1)),
    "matmul": lambda q, x: x @ q.weight(16, 5, axis=1, zero=[0, 2]),
    "transposed weight": lambda q, x: x @ q.weight(5, 16, data_type="uint8", zero=130).transpose(),
    "two activations": lambda q, x: x @ q.input(8, 5, 16, scale=0.004).transpose(permutation=[0, 2, 1]),
    "gemm": lambda q, x: q.input(9, 16).gemm(q.weight(5, 16), b_transpose=True, c=q.bias()),
}


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("name", ON_BYTES)
def test_an_operator_stays_in_integers(q, check, name, signed):
    y, target = ON_BYTES[name](q, q.input(*SHAPE)), dataclasses.replace(target_for("cpu"), signed_activations=signed)
    if name in ("global pool", "pool, channels last", "mean", "gemm"):
        del q.feeds["x0"]
    assert ON_FLOATS.isdisjoint(check(q.result(y), target=target))


NEAR_MISSES = {
    "padding that does not count": lambda q, x: convolved(q, x).average_pool2d(
        window_dimensions=[3, 3], padding=[1, 1, 1, 1]
    ),
    "overhanging average": lambda q, x: convolved(q, x).average_pool2d(
        window_dimensions=[3, 3], strides=[2, 2], output_shape_rounding="ceil"
    ),
    "window outside": lambda q, x: x.max_pool2d(window_dimensions=[2, 2], padding=[2, 0, 0, 0]),
    "bilinear by a fraction": lambda q, x: x.resample2d(mode="linear", sizes=[27, 20]),
    "mean of channels": lambda q, x: x.reduce_mean(axes=[1]),
    "division": lambda q, x: x / q.input(*SHAPE, zero=0).clamp(min_value=0.5),
    "float vector": lambda q, x: x + q.b.constant(f32(np.arange(16) / 9)),
    "cancelling terms": lambda q, x: q.rounded(x * 1000, 31) - q.rounded(x * 1000, 31) + x,
    "padding off the grid": lambda q, x: x.pad([0, 0, 1, 1], [0, 0, 1, 1], value=0.4).conv2d(q.weight(4, 8, 3, 3)),
    "clamp off the grid": lambda q, x: x.clamp(max_value=0.4).conv2d(q.weight(4, 8, 3, 3)),
    "scales along the sum": lambda q, x: x @ q.weight(16, 16, axis=0),
    "NaN padding": lambda q, x: x.pad([0, 0, 1, 1], [0, 0, 1, 1], value=np.nan),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_goes_through_floats(q, check, name):
    assert "quantize_linear" in check(q.result(NEAR_MISSES[name](q, q.input(*SHAPE))))


@pytest.mark.parametrize(
    "name",
    ["add", "mul", "hard swish", "max pool", "average pool", "bilinear", "matmul", "nearest between convolutions"],
)
@pytest.mark.parametrize("batch", [0, 2])
def test_a_dynamic_batch_may_be_empty(q, check, name, batch):
    x = q.input(batch, *SHAPE[1:], dynamic=[0])
    y = x * x.reduce_mean(axes=[2, 3], keep_dimensions=True) if name == "mul" else ON_BYTES[name](q, x)
    average = q.result(x.average_pool2d(), 0.003)
    assert "quantized_global_average" in check(q.result(y, 0.02), average)


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("length", [0, 6])
def test_a_product_of_no_terms_is_zero(q, check, is_quantized, length):
    y = q.input(30, length, dynamic=[1]) @ q.input(50, length, dynamic=[1], scale=0.004).transpose()
    assert "quantized_matmul" in check(q.result(y) if is_quantized else y, relaxed=True, varied=length > 0)


def test_a_product_that_is_empty_with_its_sums_needs_no_guard(q, check):
    x = q.input(5, 4, dynamic=[0])
    assert "where" not in check(q.rounded(x @ x.transpose(), 0.17) @ x, relaxed=True)


@pytest.mark.parametrize("after", [lambda x: x.clamp(min_value=-1), lambda x: x.reduce_max(axes=[0])])
def test_nan_becomes_zero_after_a_comparison_too(q, check, after):
    check(q.result(after(q.b.concat([q.input(2, 40), q.feed(f32([[np.nan, -1] * 20]))], 0))))


@pytest.mark.parametrize(("scale", "zero"), [(1e-9, 101), (-0.043, 0)])
def test_a_clamp_is_kept_whatever_the_scale(q, check, scale, zero):
    x = q.feed(f32(np.linspace(-300, 300, 99) * scale))
    check(q.result(x.clamp(min_value=0, max_value=1), scale, zero), q.result(x.relu(), scale, zero), varied=False)


def test_a_product_may_end_in_floats(q, check):
    y = q.input(3, 5, 16).transpose(permutation=[1, 0, 2]) @ q.weight(16, 6, axis=1) + q.b.constant(f32(np.arange(6)))
    assert check(y) == ["transpose", "quantized_matmul"]


@pytest.mark.parametrize("relaxed", [False, True])
def test_a_network_is_quantized_once_and_only_a_strict_one_guards_against_nan(q, check, relaxed):
    image = f32(q.rng.normal(size=(1, 8, 6, 6)))
    image[0, 0, 0] = 1 if relaxed else np.nan
    x = q.rounded(q.feed(image), 0.031, 117)
    y = q.rounded(x.conv2d(q.weight(8, 8, 1, 1)).relu(), zero=0)
    found = check(q.result(q.b.concat([x + y, q.feed(image)], 1)), relaxed=relaxed)
    assert {"quantized_conv"} <= {*found}.difference(["relu", "clamp"])
    is_guarded = not relaxed and (q.data_type == "int8" or not probes.behavior().quantizes_nan_to_zero)
    assert ("IsNaN" in kernels(q.graph)) == is_guarded


@pytest.mark.parametrize("saturates", [False, True])
def test_weights_are_recoded_only_where_sums_saturate(q, monkeypatch, saturates):
    settings = Settings(None, False, False)
    monkeypatch.setattr(integers, "behavior", lambda: probes.Behavior(saturates, False))
    y = q.result(q.input(1, 8, 6, 6).conv2d(q.weight(8, 8, 1, 1)))
    model = to_onnx(q.b.build({"y": y})._executable.graph, "cpu")[0].model
    (weight,) = (x for x in model.graph.initializer if list(x.dims) == [8, 8, 1, 1])
    assert weight.data_type == (weight.UINT8 if saturates else weight.INT8)
    before = compilation.fingerprint(settings)
    monkeypatch.setattr(compilation, "behavior", lambda: probes.behavior()._replace(saturates=saturates))
    assert (compilation.fingerprint(settings) == before) == (probes.behavior().saturates == saturates)


@pytest.mark.parametrize("device", ["webgpu", "ort-openvino"])
def test_other_targets_keep_the_plain_operators(q, check, device):
    y = q.input(1, 8, 6, 6).conv2d(q.weight(8, 8, 1, 1))
    assert set(check(q.result(y), target=target_for(device))) == {*ON_FLOATS, "conv2d"}
