"""What is particular to the OpenVINO back end. `make test-openvino` gives it the shared suites too."""

import concurrent.futures
import os
import pickle
import time
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from onnx_support import model
from support import ENDLESS, as_relaxed, assert_close, f32, linux_only, run, seeded_generator, unary

import webnn
from webnn._backends import thread_pools
from webnn._backends.base import EngineError
from webnn._backends.openvino import compilation, feeds, library
from webnn._graph.sizes import Dimension
from webnn._runtime.graph import compile_graph, executable_of

NUMBERS = seeded_generator()
TABLE = f32(NUMBERS.normal(size=(5, 4)))
MIDDLE = np.uint8(128)
WIDE = np.array([[0, 3, -2, 2**32 + 1, -(2**40), 2**63 - 1, 2**24 + 1]])


@pytest.fixture
def ov():
    with webnn.create_context(device="openvino", threads=1) as context:
        yield context


def build(context, function, shapes=None, relaxed=False, **arrays):
    b = webnn.MLGraphBuilder(context)
    inputs = {name: b.input(name, (shapes or {}).get(name, x.shape), x.dtype) for name, x in arrays.items()}
    result = function(b, **inputs)
    built = b.build({str(i): y for i, y in enumerate(result if isinstance(result, list) else [result])})
    if not relaxed:
        return built
    return compile_graph("test", context, as_relaxed(executable_of("test", built).graph))


@pytest.fixture
def check(ov, reference):
    """Compares with the reference, and gives the names of the graph's devices."""

    def compare(function, shapes=None, relaxed=False, **arrays):
        graph, expected = (build(x, function, shapes, relaxed, **arrays) for x in (ov, reference))
        for pair in zip(ov.compute(graph, arrays).values(), reference.compute(expected, arrays).values(), strict=True):
            assert_close(*pair)
        return " ".join(device.name for device in graph.devices)

    return compare


@pytest.fixture
def kernels(monkeypatch):
    """Gives the kind and the precision of each kernel in the last model that was compiled."""
    compiled, program = [], compilation.OpenVinoProgram
    monkeypatch.setattr(compilation, "OpenVinoProgram", lambda *args: compiled.append(args[1]) or program(*args))

    def found():
        notes = [node.get_rt_info() for node in compiled[-1].get_runtime_model().get_ordered_ops()]
        return {(note["layerType"].astype(str), note["runtimePrecision"].astype(str)) for note in notes}

    return found


PLACEMENTS = {
    "ids into a gather": ("openvino", lambda b, x: b.gather(b.constant(TABLE), x.transpose())),
    "a mask as floats": ("openvino", lambda b, x: 1 - b.expand(x[..., None], [1, 7, 4]).cast("float32")),
    "a mask as a condition": ("openvino", lambda b, x: b.where(x == 0, b.constant(f32(1)), b.constant(f32(2)))),
    "positions from a mask": ("openvino", lambda b, x: b.cumulative_sum((x != 0).cast("int64"), 1) * 3 - 1),
    "a clamped quotient": (
        "openvino",
        lambda b, x: b.div(b.clamp(x, min_value=-41, max_value=41), b.constant(np.int64(41))),
    ),
    "a sum that may wrap": ("cpu", lambda b, x: x + x),
    "a copy of wide integers": ("cpu", lambda b, x: x.transpose()),
    "a comparison of two wide integers": ("cpu", lambda b, x: x == b.constant(WIDE - 1)),
    "bytes that may wrap": ("openvino cpu", lambda b, x: [b.gather(b.constant(TABLE), x), (x > 0) * 200 + 200]),
    "ids that are computed": ("openvino cpu", lambda b, x: b.gather(b.constant(TABLE), x - 2**32)),
}


@pytest.mark.parametrize("name", PLACEMENTS)
def test_integers_stay_on_it_only_where_that_is_exact(check, name):
    devices, function = PLACEMENTS[name]
    assert check(function, x=WIDE) == devices


def test_the_greatest_int32_survives_a_reduction(check):
    x = np.int32([[2**31 - 1, 3], [5, -(2**31)]])
    assert "cpu" in check(lambda b, x: b.clamp(b.reduce_max(x, axes=[0]), min_value=0, max_value=6), x=x)


def test_the_listing_marks_what_went_to_the_other_engine(ov):
    graph = build(ov, PLACEMENTS["ids that are computed"][1], x=WIDE)
    lines = {name: next(line for line in str(graph).splitlines() if f"= {name}(" in line) for name in ("sub", "gather")}
    assert ["(on the CPU)" in line for line in lines.values()] == [True, False]


def test_sizes_beyond_float32_are_exact(ov):
    b = webnn.MLGraphBuilder(ov)
    x = b.input("x", ["n"], "uint8")
    graph = b.build({"y": b.slice(x, [x.shape[0] // 3 * 3 - 1], [1])})
    data = np.zeros(2**24 + 6, np.uint8)
    data[len(data) // 3 * 3 - 1] = 1
    assert (ov.compute(graph, {"x": data})["y"], graph.devices) == (1, [ov.device])
    with pytest.raises(EngineError, match="holds a size in 32 bits"):
        feeds.size_input(Dimension("n") * 2, {"n": 2**30})


def test_a_cast_to_float16_rounds_every_tie(ov):
    halves = np.sort(np.arange(0x7C00, dtype=np.uint16).view(np.float16)).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    x = f32([*halves, *ties, *np.nextafter(ties, 0), *np.nextafter(ties, np.inf), np.inf, np.nan, 3e38])
    x = np.concatenate([x, -x])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(run(ov, lambda b, x: x.cast("float16").cast("float32"), x=x), expected)


@pytest.mark.parametrize("relaxed", [False, True])
def test_division_is_not_by_a_reciprocal(ov, relaxed):
    numbers = f32([[41, 47, 55, 82]] * 2)

    def quotients(b, x):
        return [x / b.constant(numbers), b.constant(numbers) / b.reduce_max(x, axes=[0])]

    graph = build(ov, quotients, None, relaxed, x=numbers)
    assert [set(y.flat) for y in ov.compute(graph, {"x": numbers}).values()] == [{1}, {1}]


def quantized(b, shape, scales, data_type=np.int8):
    numbers = np.random.default_rng(1)
    weight, zeros = (numbers.integers(0, 8, each).astype(data_type) for each in (shape, scales))
    return b.dequantize_linear(*map(b.constant, (weight, f32(numbers.uniform(0.1, 1, scales)), zeros)))


def ones(b, *shape):
    return b.constant(np.ones(shape, np.float32))


def negative_maxima(b, x):
    return b.max_pool2d(b.conv2d(-x.reshape([1, 2, 8, 6]).abs(), ones(b, 8, 2, 1, 2)), window_dimensions=[2, 2])


def padded_pointwise(b, x):
    return b.conv2d(
        x.reshape([1, 2, 12, 4]), quantized(b, [3, 4, 1, 1], [3, 1, 1, 1]), padding=[1, 2, 0, 0], input_layout="nhwc"
    )


FAULTS = {  # Each gave a wrong value, an error or a crash.
    "a constant over a mean": lambda b, x: 3 / b.reduce_mean(x * x, axes=[1]),
    "scales that rows share": lambda b, x: b.gemm(x, quantized(b, [5, 48], [1, 3]), b_transpose=True),
    "a table whose rows share scales": lambda b, x: b.gather(quantized(b, [5, 48], [1, 3]), b.arg_max(x, 0)),
    "a reshaped table": lambda b, x: b.gather(quantized(b, [5, 4, 16], [5, 4, 1]).reshape([64, 5]), b.arg_max(x, 0)),
    "one row of weights": lambda b, x: x @ quantized(b, [1, 48], [1, 3], ml_dtypes.uint4).transpose(),
    "a padded pointwise filter": padded_pointwise,
    "a far diagonal": lambda b, x: b.triangular(x, upper=False, diagonal=2**31 - 1),
    "a condition that is a value too": lambda b, x: b.where(above := x > 0, above, x.cast("uint8")),
    "logic after a split": lambda b, x: b.logical_xor(*b.split(x.cast("uint8"), 2)),
    "a bound of a higher rank": lambda b, x: b.min(b.arg_max(x, 1), b.constant(np.array([[5]], np.int32))),
    "a hard sigmoid through 0": lambda b, x: b.hard_sigmoid(x, beta=0),
    "the magnitude of joined vectors": lambda b, x: [y := b.concat([x[0], -x[1]], 0), b.abs(y)],
    "a clamp of one constant": lambda b, x: [b.clamp(b.constant(np.int8([7]))) * 2, -x],
    "a scale for each input": lambda b, x: x @ quantized(b, [48, 5], [48, 1], np.uint8),
    "a product of constants": lambda b, x: b.gemm(
        b.constant(TABLE[:, :2]), quantized(b, [5, 48], [1, 48]), c=x[0], alpha=-0.5, a_transpose=True
    ),
    "a quotient of sums": lambda b, x: x.reshape([3, 4, 8]).reduce_sum(axes=[1]) / 3,
    "a term for each mean": lambda b, x: x.reshape([3, 4, 8]).reduce_mean(axes=[2]).relu() - b.constant(TABLE[0]),
    "a product of constants alone": lambda b, x: [
        b.gemm(b.constant(TABLE), quantized(b, [3, 5], [3, 1]), a_transpose=True, b_transpose=True),
        -x,
    ],
    "zeros before a transposed filter": lambda b, x: b.conv_transpose2d(
        x.reshape([1, 2, 6, 8]).pad([0, 0, 2, 1], [0, 0, 1, 0]), ones(b, 2, 3, 6, 6), strides=[2, 2], padding=[2] * 4
    ),
    "zeros before a strided pointwise filter": lambda b, x: b.conv2d(
        (1 - x.reshape([1, 2, 8, 6])).pad([0, 0, 0, 2], [0, 0, 0, 2]), ones(b, 3, 2, 1, 1), strides=[2, 2]
    ),
    "a split before a strided pointwise filter": lambda b, x: b.conv2d(
        b.mul(*b.split(x.reshape([1, 4, 4, 6]), 2, axis=1)), ones(b, 3, 2, 1, 1), strides=[2, 2]
    ),
    "elements of a slice": lambda b, x: [
        part.gather_elements(b.constant(np.int32([[-1, 0, 2], [1, -2, 9]])), axis=axis)
        for part, axis in ((x[:, :3], 0), (x[:, :4], 1), (x.reshape(2, 2, -1)[0, :, :4], 1))
    ],
    "GELU after a max pooling": lambda b, x: negative_maxima(b, x).gelu(),
    "GELU after a max pooling and tanh": lambda b, x: negative_maxima(b, x).tanh().gelu(),
    "a test for NaN in a fused loop": lambda b, x: b.is_nan(y := x * 3).cast("float32") + y,
    "a test for infinity in a fused loop": lambda b, x: b.is_infinite(y := x * 3).cast("float32") + y,
}


@pytest.mark.parametrize("relaxed", [False, True])
@pytest.mark.parametrize("name", FAULTS)
def test_the_faults_of_its_optimizer_are_avoided(check, name, relaxed):
    assert check(FAULTS[name], None, relaxed, x=f32(np.random.default_rng(2).normal(size=(2, 48)))) == "openvino"


@pytest.mark.parametrize("shape", [["n", 4], [1, "n", 4], ["b", "n", 4]], ids=str)
def test_a_dynamic_input_is_broadcast_to_a_stack_of_weights(check, shape):
    stack, x = f32(NUMBERS.normal(size=(2, 4, 3))), TABLE if len(shape) == 2 else TABLE[None]
    assert check(lambda b, x: x @ b.constant(stack), {"x": shape}, x=x) == "openvino"


def test_a_dynamic_broadcast_of_many_axes_after_one_of_few(check):
    def tiled(b, x, like):
        count = like.shape[0]
        return [b.tile(b.expand(x, [count, 2, 2, 2]), [count, count, 2, 1]), -like]

    assert check(tiled, {"like": ["n"]}, x=f32([[[1, 2]]]), like=f32([0, 0])) == "openvino cpu"


@pytest.mark.parametrize(("rows", "devices"), [(1, "openvino"), (9, "cpu")])
def test_a_strided_convolution_of_one_channel_to_one_column(check, rows, devices):
    filter, x = (f32(NUMBERS.normal(size=shape)) for shape in ((8, 1, 1, 4), (3, 1, rows, 5)))
    assert check(lambda b, x: b.conv2d(x, b.constant(filter), strides=[1, 3]), x=x) == devices


@pytest.mark.parametrize(("padding", "devices"), [([3, 3, 1, 1], "openvino"), ([0, 3, 5, 2], "cpu")])
def test_a_convolution_whose_windows_miss_the_image(check, padding, devices):
    filter, x = (f32(NUMBERS.normal(size=shape)) for shape in ((1, 3, 1, 2), (2, 3, 5, 1)))
    assert check(lambda b, x: b.conv2d(x, b.constant(filter), padding=padding, strides=[1, 3]), x=x) == devices


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_a_signal_is_convolved_as_one(check, op):
    def layer(b, x):
        options = {"padding": [0, 0, 1, 2], "strides": [1, 2], "dilations": [1, 3], "groups": 2}
        filter = b.constant(f32(np.arange(24).reshape(4, 2, 1, 3) / 24))
        y = getattr(b, op)(b.reshape(x, [1, 4, 1, x.shape[2]]), filter, bias=b.constant(TABLE[0]), **options)
        return [y, b.reshape(y, [1, 4, y.shape[3]])]

    assert check(layer, {"x": [1, 4, "n"]}, x=f32(NUMBERS.normal(size=(1, 4, 20)))) == "openvino"


def test_a_graph_that_an_optimizer_fails_on_is_compiled_without_it(ov, monkeypatch, caplog):
    real = ov._backend.core

    def compile_model(model, device, properties):
        if "SNIPPETS_MODE" not in properties:
            raise RuntimeError("Layout rank can't be larger than tensor rank")
        return real.compile_model(model, device, properties)

    monkeypatch.setattr(ov._backend, "core", SimpleNamespace(compile_model=compile_model))
    assert ov.compute(unary(ov, "neg", [1]), {"x": [1]})["y"] == -1
    assert "without OpenVINO's fused loops and integer kernels, because OpenVINO reports: Layout rank" in caplog.text


def test_a_relaxed_maximum_of_a_masked_row_is_infinite(check):
    assert check(lambda b, x: b.reduce_max(x, axes=[1]), None, True, x=f32([[-np.inf] * 2, [1, np.nan]])) == "openvino"


def test_4_bit_weights_stay_compressed(check, kernels):
    def layer(b, x):
        return x @ quantized(b, [32, 64], [32, 2], ml_dtypes.uint4).transpose()

    assert check(layer, x=f32(NUMBERS.normal(size=(1, 64)))) == "openvino"
    assert ("FullyConnected", "u4") in kernels()


def rounded(b, x, scale=0.125, zero_point=MIDDLE):
    step = b.constant(f32([[[[scale]]]])), b.constant(np.full([1, 1, 1, 1], zero_point))
    return b.dequantize_linear(b.quantize_linear(x, *step), *step)


def normalized_concat(b, x):
    both = rounded(b, b.concat([x, rounded(b, -x)], 1), 1 / 32, np.int8(-20))
    mean, variance, scale = b.constant(f32([0.5] * 8)), b.constant(f32([4] * 8)), quantized(b, [8], [1])
    return b.batch_normalization(both, mean, variance, scale=scale, bias=scale, epsilon=0)


def spread_out(b, x):
    parts = np.ones((4, 4, 1, 1), np.int8), f32([0.5, 0.25, 1, 2]).reshape(1, 4, 1, 1), np.zeros((1, 4, 1, 1), np.int8)
    filter, bias = b.dequantize_linear(*map(b.constant, parts)), b.constant(f32([-1, 0.5, 2, 0]))
    return rounded(b, b.conv_transpose2d(rounded(b, x, 1 / 16, np.int8(0)), filter, bias=bias, strides=[2, 2]), 1 / 32)


def stacked_rows(b, x):
    both = b.concat([rounded(b, x, 1 / 16, np.int8(-128)), rounded(b, x * -2, 1 / 8, np.int8(-8))], 2)
    parts = np.eye(4, dtype=np.int8).reshape(4, 4, 1, 1), f32([[[[0.5]]]]), np.zeros((1, 1, 1, 1), np.int8)
    return b.conv2d(both, b.dequantize_linear(*map(b.constant, parts)))


def shared_convolution(b, x):
    parts = np.eye(4, dtype=np.int8).reshape(4, 4, 1, 1), f32([[[[2]]]]), np.zeros((1, 1, 1, 1), np.int8)
    y = b.conv2d(x, b.dequantize_linear(*map(b.constant, parts)))
    return rounded(b, y + rounded(b, y * -0.5, 1 / 16, np.uint8(0)), 1 / 16, np.uint8(0))


def requantized(b, x):
    signed, lowest = rounded(b, b.reduce_sum(x, axes=[2], keep_dimensions=True) / 4, 1 / 32, np.int8(0)), np.int8(-128)
    both = rounded(b, b.concat([signed, rounded(b, signed * -2, 1 / 16, lowest)], 1), 1 / 32, lowest)
    parts = np.eye(8, dtype=np.int8).reshape(8, 8, 1, 1), f32([[[[0.5]]]]), np.zeros((1, 1, 1, 1), np.int8)
    return b.conv2d(both, b.dequantize_linear(*map(b.constant, parts)))


QUANTIZED_FAULTS = {
    "an average with padding": lambda b, x: b.average_pool2d(
        b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), window_dimensions=[2, 2]
    ),
    "a sum": lambda b, x: b.reduce_sum(x, axes=[2], keep_dimensions=True) * 2,
    "the logarithm of a sum": lambda b, x: b.reduce_log_sum(rounded(b, x.relu()), axes=[1, 2]),
    "a gather of channels": lambda b, x: b.gather(
        b.concat([x, rounded(b, -x, 1 / 16)], 1), b.constant(np.int32([0, -1, 0])), axis=1
    ),
    "a transposed filter with zero points": lambda b, x: b.conv_transpose2d(
        x, quantized(b, [4, 4, 1, 1], [1, 4, 1, 1], np.uint8)
    ),
    "a quantized term": lambda b, x: rounded(b, x + rounded(b, b.constant(TABLE[0].reshape(1, 4, 1, 1)))),
    "a transposed filter with gaps": spread_out,
    "shared bytes that become unsigned": requantized,
    "rows with different encodings": stacked_rows,
    "a convolution with two readers": shared_convolution,
    "a normalized concat": normalized_concat,
    "a padded and strided pointwise filter": lambda b, x: b.conv2d(
        x, quantized(b, [4, 4, 1, 1], [4, 1, 1, 1]), padding=[1] * 4, strides=[2, 2]
    ),
}


@pytest.mark.parametrize("name", QUANTIZED_FAULTS)
def test_the_faults_of_its_low_precision_transformations_are_avoided(check, name, monkeypatch):
    monkeypatch.setattr(compilation, "suits_integer_kernels", lambda graph: True)  # As if within a larger model.
    x = f32(np.random.default_rng(3).integers(-16, 16, (1, 4, 8, 8)) / 8)
    assert "openvino" in check(lambda b, x: QUANTIZED_FAULTS[name](b, rounded(b, x)), {"x": ["n", 4, 8, 8]}, True, x=x)


def test_a_quantized_convolution_runs_in_integers(ov, kernels):
    def layer(b, x):
        parameters = f32(np.full([16, 1, 1, 1], 0.01)), np.zeros([16, 1, 1, 1], np.int8)
        weights = map(b.constant, (NUMBERS.integers(-60, 60, [16, 16, 3, 3], np.int8), *parameters))
        return rounded(b, b.conv2d(rounded(b, x), b.dequantize_linear(*weights)))

    build(ov, layer, relaxed=True, x=np.zeros([1, 16, 8, 8], np.float32))
    assert ("Convolution", "u8") in kernels()


@pytest.mark.parametrize("op", ["conv2d", "matmul", "square"])
@pytest.mark.parametrize("zero_point", [np.uint8(0), np.int8(-128), np.int8(0)], ids=repr)
@pytest.mark.parametrize("weight", [np.int8(63), np.int8(127), np.int8(-128), np.uint8(192), np.uint8(255)], ids=repr)
def test_the_sums_of_the_largest_bytes_are_exact(check, op, zero_point, weight):
    def layer(b, x):
        x, shape = rounded(b, x, 1 / 8, zero_point), [16, 16, 1, 1] if op == "conv2d" else [16, 16]
        scale, middle = np.full([1] * len(shape), 1 / 64, "f4"), 128 * (weight.dtype == np.uint8)
        w = b.dequantize_linear(
            *map(b.constant, (np.full(shape, weight), scale, np.full_like(scale, middle, weight.dtype)))
        )
        return b.conv2d(x, w) if op == "conv2d" else x @ (x if op == "square" else w)

    assert check(layer, None, True, x=np.full([1, 16, 16, 16], 100, "f4")) == "openvino"


def dynamically_quantized():
    return model(
        """m (float[n,1024] x) => (float[n,8] y) {
            q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
            floats = Cast<to=1>(sums)  y = Mul(floats, scale)
        }""",
        w=NUMBERS.integers(-128, 128, (1024, 8), np.int8),
    )


def test_a_dynamically_quantized_product_is_one_partition(ov, reference):
    source = dynamically_quantized()
    ours, exact = (webnn.onnx.InferenceSession(source, context) for context in (ov, reference))
    given = {"x": f32(NUMBERS.normal(size=(3, 1024)))}
    assert_close(ours.run(None, given)[0], exact.run(None, given)[0])
    assert [partition.devices for partition in ours.partitions] == [[ov.device]]


def mixed(b, x, ids):
    product = b.gather(b.constant(TABLE), ids + 1) * b.slice(x, [x.shape[0] // 2], [1])
    return [product, b.arg_max(product, 2, output_data_type="int64") * 2**40, b.identity(x), b.neg(b.constant(TABLE))]


@pytest.mark.parametrize("isolated", [False, True])
def test_a_stored_form_has_every_partition(reference, tmp_path, monkeypatch, caplog, isolated):
    given = {"x": f32([1, 2, 3]), "ids": WIDE}
    with webnn.create_context(device="openvino", cache_dir=tmp_path, isolated=isolated) as context:
        context.save_graph("mixed", build(context, mixed, {"x": ["n"]}, **given))
        monkeypatch.setattr(compilation, "prepare", None)
        graph = context.load_graph("mixed")
        context.delete_graph("mixed")
        actual = context.compute(graph, given).values()
        assert ([device.name for device in graph.devices], caplog.text) == (["openvino", "cpu"], "")
    for pair in zip(actual, run(reference, mixed, **given), strict=True):
        assert_close(*pair)


def test_threads_compute_at_once_on_read_only_and_strided_arrays(ov):
    graph = build(ov, lambda b, x, ids: b.gather(x, ids + 1), {"x": ["n"]}, x=f32([0]), ids=np.array([0]))

    def work(n):
        x = np.arange(2 * n + 4, dtype=np.float32)[:: 1 + n % 2]
        x.flags.writeable = False
        return ov.compute(graph, {"x": x, "ids": np.array([n])})[0].item()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [(n + 1) * (1 + n % 2) for n in range(200)]


def test_destroying_the_context_stops_a_run(ov):
    names = {"webnn": webnn, "context": ov}
    exec(ENDLESS.replace("4096", "2048").replace("1000", "400"), names)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(ov.compute, names["endless"], {"x": np.zeros((2048, 2048), np.float32)})
        time.sleep(0.2)
        ov.destroy()
        with pytest.raises(webnn.Error, match=r"lost|interrupted"):
            running.result()


@linux_only
def test_its_threads_are_bounded(monkeypatch):
    monkeypatch.setattr(thread_pools, "MAX_POOLS", 2)
    with webnn.create_context(device="openvino", threads=2) as context:
        graphs = [unary(context, "neg", ["n"]) for _ in range(4)]
        before = len(os.listdir("/proc/self/task"))
        graphs += [unary(context, "neg", ["n"]) for _ in range(8)]
        assert [context.compute(graph, {"x": [1]})["y"] for graph in graphs] == [-1] * 12
        assert len(os.listdir("/proc/self/task")) - before < 8


def test_an_error_names_the_operator_and_no_source_file():
    error = RuntimeError(
        "Exception from src/core.cpp:117:\nCheck 'ok' failed at src/node.cpp:16:\nnode v7 is unsupported"
    )
    assert (
        str(library.explained(error, {"v7": "conv2d [stem]"}))
        == "conv2d [stem]: OpenVINO reports: node v7 is unsupported"
    )


@pytest.fixture
def bfloat16(monkeypatch):
    """With AVX-512, OpenVINO emulates the instructions."""
    if not library.has_bfloat16() and not np._core._multiarray_umath.__cpu_features__.get("AVX512_SKX"):
        pytest.skip("this processor can neither compute in bfloat16 nor emulate it")
    monkeypatch.setattr(library, "has_bfloat16", lambda: True)
    with webnn.create_context(precision="bfloat16", threads=1) as context:
        yield context


def test_bfloat16_rounds_products_but_not_positions_or_indices(bfloat16, reference, kernels):
    weight = f32(NUMBERS.normal(size=(64, 64)) / 8)

    def layer(b, x, positions):
        hidden = x @ b.constant(weight)
        angles = b.matmul(positions.cast("float32"), b.constant(f32(np.geomspace(1, 1e-3, 64)[None])))
        thirds = b.div(b.clamp(positions, min_value=0, max_value=9999), b.constant(np.int64(3)))
        return [(hidden * angles.cos()) @ b.constant(weight), thirds, positions.cast("float32") + 0.5]

    given = {"x": f32(NUMBERS.normal(size=(32, 64))), "positions": np.arange(4001, 4033)[:, None]}
    (actual, *exact), (expected, *others) = (run(context, layer, **given) for context in (bfloat16, reference))
    assert 1e-4 < np.abs(actual - expected).max() / np.abs(expected).max() < 2e-2
    assert any(precision == "bf16" for _, precision in kernels())
    np.testing.assert_equal(exact, others)


def test_bfloat16_leaves_a_graph_without_products_exact(bfloat16):
    x = f32(np.arange(1000, 1064))
    np.testing.assert_array_equal(run(bfloat16, lambda b, x: b.cumulative_sum(x + 1, 0) * 2, x=x), np.cumsum(x + 1) * 2)


def device_names(graph):
    return [device.name for device in graph.devices]


def test_bfloat16_leaves_dynamic_quantization_to_the_cpu_unless_a_device_is_named(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "has_bfloat16", lambda: True)
    source, given = dynamically_quantized(), {"x": f32(NUMBERS.normal(size=(3, 1024)))}
    (expected,) = webnn.onnx.InferenceSession(source, reference).run(None, given)
    with webnn.create_context(precision="bfloat16", cache_dir=tmp_path) as context:
        session = webnn.onnx.InferenceSession(source, context)
        for each in (session, pickle.loads(pickle.dumps(session))):
            assert [device_names(partition) for partition in each.partitions] == [["cpu"]]
        b = webnn.MLGraphBuilder(context)
        context.save_graph("product", b.build(webnn.onnx.load(source, b)))
    for device, name in ((None, "cpu"), ("openvino", "openvino"), (None, "cpu")):
        with webnn.create_context(device=device, precision="bfloat16", threads=1, cache_dir=tmp_path) as context:
            graph = context.load_graph("product")
            assert (context.device.name, graph.devices[0].name) == ("openvino", name)
            np.testing.assert_allclose(context.compute(graph, given)["y"], expected, atol=0.02 * np.abs(expected).max())
