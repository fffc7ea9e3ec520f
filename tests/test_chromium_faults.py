"""A small case of each call that Chromium gets wrong or refuses, and that exports therefore avoid."""

import math

import numpy as np
import pytest
from browser_cases import relaxed
from browser_runs import open_runner
from export_support import build
from random_graphs import Case
from routes import computed
from support import assert_close

import webnn
from webnn._export.browser_graph import for_browser
from webnn._export.limits import read_target

NAN, INF = math.nan, math.inf
EDGES = np.float32([[NAN, 1], [1, NAN], [INF, 1], [-INF, 1], [INF, -INF], [-INF, -INF], [100, -100], [-100, -101]])
IMAGE = np.arange(-24, 24, dtype=np.float32).reshape(1, 2, 4, 6)
ODD_IMAGE = np.select([IMAGE == -20, IMAGE == 0, IMAGE == 18], [NAN, INF, -INF], IMAGE).astype(np.float32)
BYTES = (np.arange(48) * 37 % 256).astype(np.uint8).reshape(IMAGE.shape)
SIGNED_BYTES = BYTES.view(np.int8)


@pytest.fixture(scope="module")
def runner():
    with open_runner() as runner:
        yield runner


def case_of(reference, function, x):
    return Case.of(build(reference, function, x=(x.shape, x.dtype)), {"x": x})


def check(runner, case, limits=("none", "browser")):
    for name in limits:
        results = runner.run(case, runner.limits[name])
        for actual, expected in zip(results, computed(case, runner.reference), strict=True):
            assert_close(actual, expected, name)


def encoding(b, rank, scale, zero_point, data_type):
    return b.constant(np.full([1] * rank, scale, np.float32)), b.constant(np.full([1] * rank, zero_point, data_type))


def floats(b, x, scale=0.0517, zero_point=3):
    return b.dequantize_linear(x, *encoding(b, len(x.shape), scale, zero_point, x.data_type))


def stored(b, x, data_type, scale=0.0731, zero_point=10):
    return b.quantize_linear(x, *encoding(b, len(x.shape), scale, zero_point, data_type))


def weight(b, shape, axis=None, zero_point=0, float_type=np.float32):
    """A dequantized constant, with one scale or with one for each place along an axis, and those scales."""
    numbers = (np.arange(math.prod(shape)) * 29 % 255 - 127).astype(np.int8).reshape(shape)
    blocks = [size if at == axis else 1 for at, size in enumerate(shape)]
    scale = np.linspace(0.00113, 0.00291, math.prod(blocks), dtype=float_type).reshape(blocks)
    operands = numbers, scale, np.full(blocks, zero_point, np.int8)
    return b.dequantize_linear(*map(b.constant, operands)), scale.ravel()


def integer_convolution(b, x, *, groups=1, axis=0, zero_point=0, bias_factor=1):
    filter, scale = weight(b, [2, 2 // groups, 3, 3], axis, zero_point)
    operands = np.int32([9000, -7000]), scale * np.float32(0.0517 * bias_factor), np.zeros(scale.shape, np.int32)
    bias = b.dequantize_linear(*map(b.constant, operands))
    return stored(b, b.relu(b.conv2d(floats(b, x), filter, bias=bias, groups=groups, padding=[1] * 4)), "int8")


SPECIAL_VALUES = {
    "exp": (lambda b, x: b.exp(x), np.float32([NAN, INF, -INF, 88.5, 1])),
    "log": (lambda b, x: b.log(x), np.float32([NAN, INF, -1, 0, 3e38, 2])),
    "sqrt": (lambda b, x: b.sqrt(x), np.float32([3e38, INF, 2])),
    "cube": (lambda b, x: b.pow(x, b.constant(3.0)), EDGES),
    "whole power": (lambda b, x: b.pow(x, b.constant(5.0)), EDGES),
    "max": (lambda b, x: b.max(x, b.reverse(x, axes=[1])), EDGES),
    "min": (lambda b, x: b.min(x, b.reverse(x, axes=[1])), EDGES),
    "max of a number": (lambda b, x: b.max(x, b.constant(2.0)), EDGES),
    "min of a constant": (lambda b, x: b.min(b.constant([2.0, 0.0]), x), EDGES),
    "reduce_max": (lambda b, x: b.reduce_max(x, axes=[1]), EDGES),
    "reduce_min": (lambda b, x: b.reduce_min(x, axes=[1]), EDGES),
    "arg_max": (lambda b, x: b.arg_max(x, 1), EDGES),
    "arg_min": (lambda b, x: b.arg_min(x, 1), EDGES),
    "reduce_log_sum": (lambda b, x: b.reduce_log_sum(x, axes=[1]), EDGES),
    "reduce_log_sum_exp": (lambda b, x: b.reduce_log_sum_exp(x, axes=[1]), EDGES),
    "gemm of variables": (lambda b, x: b.gemm(x, x, b_transpose=True), EDGES),
    "gemm times 0": (lambda b, x: b.gemm(x, b.constant(np.ones((2, 2), np.float32)), alpha=0), EDGES),
    "prelu": (lambda b, x: b.prelu(b.constant(np.ones([1] * 5, np.float32)), x), EDGES),
    "triangular": (lambda b, x: b.triangular(x), EDGES),
    "average": (lambda b, x: b.average_pool2d(x, window_dimensions=[2, 2]), ODD_IMAGE),
    "average of all": (lambda b, x: b.average_pool2d(x), ODD_IMAGE),
    "average with gaps": (lambda b, x: b.average_pool2d(x, window_dimensions=[2, 1], strides=[1, 2]), ODD_IMAGE),
    "quantize": (lambda b, x: stored(b, x, "int8"), EDGES),
}

GEOMETRY = {
    "l2 with padding": (lambda b, x: b.l2_pool2d(x, window_dimensions=[3, 3], padding=[1] * 4), IMAGE),
    "window outside": (lambda b, x: b.max_pool2d(x, window_dimensions=[2, 2], padding=[3, 0, 0, 2]), IMAGE),
    "window beyond the image": (
        lambda b, x: b.average_pool2d(x, window_dimensions=[300, 300], padding=[0, 296, 1, 293]),
        IMAGE,
    ),
    "stride of a pool": (lambda b, x: b.max_pool2d(x, window_dimensions=[2, 2], strides=[5, 7]), IMAGE),
    "stride and dilation": (
        lambda b, x: b.conv2d(x, b.constant(np.ones((1, 2, 1, 1), np.float32)), strides=[5, 1], dilations=[1, 9]),
        IMAGE,
    ),
    "stride of a transposed convolution": (
        lambda b, x: b.conv_transpose2d(x, b.constant(np.ones((2, 1, 1, 2), np.float32)), strides=[3, 2]),
        IMAGE[:, :, :1].copy(),
    ),
    "diagonal": (lambda b, x: b.triangular(x, upper=False, diagonal=2**31 - 1), IMAGE.astype(np.int32)),
    "scalar update": (lambda b, x: b.scatter_nd(x, b.constant(np.int32([1, 0])), b.constant(7.0)), EDGES),
}

TYPES = {
    "unsigned concat": (lambda b, x: b.concat([x, x], 0), np.uint32([1, 2**32 - 1])),
    "unsigned scatter": (
        lambda b, x: b.scatter_nd(x, b.constant(np.int32([[1], [0]])), x),
        np.uint32([1, 2**32 - 1]),
    ),
    "wide indices": (
        lambda b, x: b.scatter_elements(b.constant([0.0, 0.0, 0.0]), x, b.constant([1.0, 2.0])),
        np.int64([2**40, -(2**40)]),
    ),
    "moved is_nan": (lambda b, x: b.expand(b.is_nan(x), [2, 8, 2]), EDGES),
    "moved is_infinite": (lambda b, x: b.concat([b.is_infinite(x), x > 0], 0), EDGES),
    "float16 copy": (lambda b, x: b.identity(b.neg(x)), IMAGE.astype(np.float16)),
    "float16 twins": (lambda b, x: {"y": (y := b.neg(x)), "z": y}, IMAGE.astype(np.float16)),
    "float16 weight as an output": (
        lambda b, x: {"y": (y := weight(b, [4, 6], float_type=np.float16)[0]), "z": y + x},
        IMAGE.astype(np.float16),
    ),
    "scalar slice": (lambda b, x: b.slice(b.neg(x), [], []), np.array(2, np.float16)),
    "unsigned slice": (lambda b, x: b.slice(x, [0], [2], strides=[2]), np.uint32([1, 2**32 - 1])),
    "scalar tile": (lambda b, x: b.tile(b.neg(x), []), np.array(2, np.float32)),
    "float16 weight of a gemm": (
        lambda b, x: b.gemm(x, weight(b, [3, 2], float_type=np.float16)[0], b_transpose=True),
        np.float16([[1, 2]]),
    ),
    "large zero point": (lambda b, x: floats(b, x, 1, 2**30), np.int32([2**30 + 1])),
}

FUSIONS = {
    "float convolution": (
        lambda b, x: stored(b, b.conv2d(x, b.constant(IMAGE[..., :1, :1] / 64)), "int8", 0.317),
        IMAGE,
    ),
    "softmax": (lambda b, x: stored(b, b.softmax(floats(b, x), 3), "uint8", 0.01), BYTES),
    "leaky_relu": (lambda b, x: stored(b, b.leaky_relu(floats(b, x, 2.5, 161)), "uint8", 2.5, 161), BYTES),
    "slice": (lambda b, x: stored(b, b.slice(floats(b, x), [0] * 4, [1, 2, 3, 4]), "uint8"), BYTES),
    "split": (lambda b, x: stored(b, b.split(floats(b, x), 1)[0], "uint8"), BYTES),
    "transpose": (lambda b, x: stored(b, b.transpose(floats(b, x)), "uint8"), BYTES),
    "reduce_max": (lambda b, x: stored(b, b.reduce_max(floats(b, x), axes=[3]), "uint8"), BYTES),
    "padded pool": (
        lambda b, x: stored(
            b, b.max_pool2d(floats(b, x, 1, 250), window_dimensions=[3, 3], padding=[1, 1, 2, 0]), "uint8", 1, 250
        ),
        BYTES,
    ),
    "output before an activation": (
        lambda b, x: {"y": (y := b.conv2d(x, b.constant(IMAGE[..., :1, :1].copy()))), "z": b.relu(y)},
        IMAGE,
    ),
    "needless clamp": (lambda b, x: b.clamp(b.relu(x), min_value=-1), IMAGE),
    "lower bound": (
        lambda b, x: b.clamp(b.max_pool2d(x, window_dimensions=[2, 2], layout="nhwc"), min_value=-1),
        IMAGE,
    ),
    "needless max": (lambda b, x: b.max(b.relu(x), b.constant(-1.0)) > 2, IMAGE),
    "rank from a constant": (lambda b, x: stored(b, floats(b, x) + b.constant([1.5]), "uint8"), np.array(9, np.uint8)),
    "comparison": (lambda b, x: floats(b, x, 2.5) > floats(b, b.constant(BYTES[..., ::-1].copy()), 2.5), BYTES),
    "padded bytes": (lambda b, x: b.pad(stored(b, x, "uint8", 0.317), [0] * 4, [0, 0, 1, 1]), IMAGE),
    "filter with a zero point": (lambda b, x: integer_convolution(b, x, zero_point=9), SIGNED_BYTES),
    "scales along the inputs": (lambda b, x: integer_convolution(b, x, axis=1), SIGNED_BYTES),
    "bias of another scale": (lambda b, x: integer_convolution(b, x, bias_factor=1.5), SIGNED_BYTES),
    "transposed scales": (lambda b, x: x @ b.transpose(weight(b, [3, 6], 0)[0]), IMAGE),
    "scales of columns": (lambda b, x: b.gemm(b.reshape(x, [8, 6]), weight(b, [6, 3], 1)[0], alpha=2), IMAGE),
}

CASES = SPECIAL_VALUES | GEOMETRY | TYPES | FUSIONS


@pytest.mark.parametrize("name", CASES)
def test_the_export_gives_the_result_of_the_reference(runner, name):
    case = case_of(runner.reference, *CASES[name])
    for variant in [case, relaxed(case)] if name in FUSIONS else [case]:
        check(runner, variant)


DYNAMIC = {
    "average": (lambda b, x: b.average_pool2d(x, window_dimensions=[3, 2], padding=[1, 1, 1, 0], strides=[2, 2])),
    "dilated pool": (lambda b, x: b.max_pool2d(x, window_dimensions=[2, 2], padding=[1] * 4, dilations=[2, 2])),
    "strides": (lambda b, x: b.conv2d(x, b.constant(np.ones((1, 2, 1, 1), np.float32)), strides=[2, 3])),
    "nearest": (lambda b, x: b.resample2d(x, sizes=[2, 9])),
}


@pytest.mark.parametrize("name", DYNAMIC)
@pytest.mark.parametrize("size", [(1, 1), (4, 6)])
def test_workarounds_hold_at_every_size(runner, name, size):
    graph = build(runner.reference, DYNAMIC[name], x=([1, 2, "height", "width"],))
    check(runner, Case.of(graph, {"x": IMAGE[:, :, : size[0], : size[1]].copy()}), runner.limits)


def test_a_window_whose_size_is_a_difference(runner):
    def network(b, x, filter):
        y = b.conv2d(x, filter, padding=[0, 0, 0, 1])
        return b.max_pool2d(y, window_dimensions=[1, y.shape[3]], padding=[1, 1, 1, 3])

    graph = build(runner.reference, network, x=([1, 2, 4, "width"],), filter=([1, 2, 1, "span"],))
    check(runner, Case.of(graph, {"x": IMAGE, "filter": IMAGE[:, :, :1, :2].copy()}))


def test_the_fallback_returns_four_bit_outputs(runner):
    case = case_of(
        runner.reference, lambda b, x: b.quantize_linear(x, b.constant([2.0]), b.constant([-1], "int4")), EDGES[6]
    )
    assert_close(*runner.run(case, None, "wasm"), *computed(case, runner.reference))


def test_float16_joined_to_an_empty_tensor(runner):
    inputs = {"past": ([webnn.MLDynamicDimension("length", 0)], "float16"), "x": ([2], "float16")}
    graph = build(runner.reference, lambda b, past, x: b.concat([past, -x], 0), **inputs)
    check(runner, Case.of(graph, {"past": np.float16([]), "x": np.float16([1, 2])}))


@pytest.mark.parametrize("options", [{"axis": None}, {"axis": 0}, {"groups": 2}])
@pytest.mark.parametrize("limits", ["none", "browser"])
def test_integer_convolutions_keep_their_fusion(runner, options, limits):
    case = case_of(runner.reference, lambda b, x: integer_convolution(b, x, **options), SIGNED_BYTES)
    check(runner, case, [limits])
    graph = for_browser(case.graph, {}, read_target(runner.limits[limits])).graph
    ops = [node.op for node in graph.nodes if node.op != "transpose"]
    assert ops == [*["dequantize_linear"] * 3, "conv2d", "relu", "quantize_linear"]


def test_the_operators_of_ordinary_imported_models_stay_as_they_are(reference):
    def network(b, x):
        y = b.max_pool2d(b.relu(b.conv2d(x, b.constant(IMAGE[..., :2, :2].copy()))), window_dimensions=[2, 2])
        y = b.reshape(b.clamp(b.average_pool2d(y), min_value=0), [1, 1])
        return b.softmax(b.gelu(b.layer_normalization(b.gemm(y, y) @ y + y * y)), 1)

    graph = relaxed(case_of(reference, network, IMAGE)).graph
    exported = for_browser(graph, {}, read_target(None)).graph
    assert [node.op for node in exported.nodes] == [node.op for node in graph.nodes]
