"""One small case for each kind of fault that the fuzzers found in valid graphs."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx_support import assert_matches_peer, model
from support import assert_close, f32, run
from transformer_parts import normal, transposed

import webnn
from webnn import ops


@pytest.fixture
def agree(context, reference):
    def check(function, **arrays):
        actual, expected = (run(each, function, **arrays) for each in (context, reference))
        for pair in zip(*((x if isinstance(x, list) else [x]) for x in (actual, expected)), strict=True):
            assert_close(*pair)

    return check


def test_two_outputs_that_are_one_4_bit_value(agree):
    def twice(b, x):
        return [b.quantize_linear(x, b.constant([1.0]), b.constant([0], "int4")) for _ in range(2)]

    agree(twice, x=f32([-9, 2, 7]))


def test_a_function_returns_its_4_bit_argument(context):
    x = np.array([[-8, 7, 1]], ml_dtypes.int4)
    with webnn.use(context):
        assert_close(webnn.function(lambda x: x)(x).numpy(), x)


@pytest.mark.parametrize("order", [[1, 2, 0], [1, 0, 2]])
@pytest.mark.parametrize("data_type", ["float16", "int32"])
@pytest.mark.parametrize("then", [lambda x: x, lambda x: x * 2, lambda x: x + 0])
@pytest.mark.parametrize(("shape", "side"), [([2, 1, 3, 3], 1), ([3, 3], 1), ([3, 3], -1)])
def test_a_cast_of_a_transpose_times_another_rank(agree, order, data_type, then, shape, side):
    def product(b, x, y):
        return b.matmul(*[then(x.transpose(permutation=order).cast("float32")), y][::side])

    agree(product, x=np.arange(27).reshape(3, 3, 3).astype(data_type), y=normal(*shape))


@pytest.mark.parametrize("order", [[1, 2, 0], [1, 0, 2]])
@pytest.mark.parametrize("data_type", ["float16", "int32"])
def test_a_cast_of_a_transpose_into_a_fully_connected_layer(agree, order, data_type):
    def layer(b, x):
        rows = x.transpose(permutation=order).cast("float32").reshape([9, 3])
        return b.gemm(rows, b.constant(f32(np.arange(12).reshape(4, 3))), b_transpose=True).reshape([3, 3, 4])

    agree(layer, x=np.arange(27).reshape(3, 3, 3).astype(data_type))


def test_a_split_into_many_parts(agree):
    agree(lambda b, x: b.split(x, [1] * 199 + [2]), x=normal(201))


def test_dequantizing_one_shape_after_another(agree):
    for shape, blocks in (([1], [1]), ([4, 2], [4, 1]), ([4, 1], [1, 1])):
        arrays = {"x": np.ones(shape, "u1"), "scale": normal(*blocks), "zero": np.full(blocks, 5, "u1")}
        agree(lambda b, x, scale, zero: b.dequantize_linear(x, scale, zero), **arrays)


def test_expanding_a_scalar_of_bytes(agree):
    agree(lambda b, x: [b.expand(x, [5]), b.expand(x > 0, [2, 2]), b.tile(x, [])], x=np.array(3, np.uint8))


def test_a_recurrent_weight_that_is_not_finite(context):
    def gru(b, r):
        return b.gru(b.constant(normal(2, 1, 5)), b.constant(normal(1, 3, 5)), r, 2, 1, bias=b.constant(normal(1, 3)))

    (y,) = run(context, gru, r=f32([[[math.nan], [1], [1]]]))
    assert y.shape == (1, 1, 1)
    assert np.isnan(y).all() or context.device.name == "webgpu"


def test_a_dynamic_diagonal(context, b):
    x = b.input("x", ["n", 3])
    (y,) = context.compute(b.build({"y": x.triangular(diagonal=x.shape[0])}), {"x": np.ones((2, 3))}).values()
    assert y.tolist() == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(("data_type", "alpha"), [("float16", 1e5), ("float32", -1e300)])
def test_an_option_that_rounds_to_infinity(context, b, tmp_path, data_type, alpha):
    graph = b.build({"y": b.linear(b.input("x", [1], data_type), alpha=alpha)})
    graph.save(tmp_path / "graph")
    for each in (graph, webnn.load(tmp_path / "graph", context)):
        assert context.compute(each, {"x": [1]})["y"] == math.copysign(math.inf, alpha)


def test_a_graph_whose_sizes_have_many_terms_loads(context, b, tmp_path):
    x = b.input("x", list("abcdef"))
    b.build({"y": b.pad(x, [1] * 6, [*x.shape[1:], 0]).pad([0] * 6, [0, 0, *x.shape[:4]])}).save(tmp_path / "graph")
    assert context.compute(webnn.load(tmp_path / "graph", context), {"x": np.ones([1] * 6)})["y"].sum() == 1


def test_an_input_that_only_a_check_on_shapes_needs_is_kept(context, b):
    text = "g (float[n] x, float[3] y) => (float[3] z) { s = Shape(x) z = Expand(y, s) }"
    graph = b.build(webnn.onnx.load(model(text), b))
    assert context.compute(graph, {"x": [0], "y": [1, 2, 3]})["z"].tolist() == [1, 2, 3]
    with pytest.raises(webnn.ValidationError, match="n = 2"):
        context.compute(graph, {"x": [0, 0], "y": [1, 2, 3]})


def test_a_fallback_whose_shape_comes_from_another_fallback(context):
    text = """g (float[4] x) => (float y) {
        where = NonZero(x) wide = Cast<to = 11>(where) narrow = Cast<to = 1>(wide) y = ReduceSum<keepdims = 0>(narrow)
    }"""
    assert_matches_peer(model(text), {"x": f32([0, 1, 0, 1])}, context=context)


def test_very_low_masks_keep_their_order(agree):
    mask = f32([[-1.2e38, -0.9e38], [-3e38, -1.6e38]])
    agree(lambda b, x, m: (x @ transposed(x) + m).softmax(2) @ x, x=normal(1, 2, 8), m=mask)


def test_a_scale_of_attention_that_is_0_in_float32(agree):
    def attend(b, x):
        scores = x @ transposed(x)
        for _ in range(10):
            scores *= 1e-5
        return scores.softmax(2) @ x

    agree(attend, x=normal(1, 3, 8))


def test_an_infinite_scale_of_integer_weights(cpu):
    def product(b, x):
        weight = ops.dequantize_linear(b.constant([[1], [0]], "uint8"), f32([[math.inf]]), np.zeros((1, 1), "u1"))
        return x.dequantize_linear(f32([[1]]), np.zeros((1, 1), "u1")) @ weight

    assert np.isnan(run(cpu, product, x=np.ones((1, 2), np.uint8))).all()


def test_an_integer_too_long_to_write_out(context, b):
    with pytest.raises(webnn.ValidationError, match="an integer of 16610 bits"):
        b.input("x", [1, 10**5000])
    with pytest.raises(webnn.ValidationError, match="an integer of 16610 bits"):
        ops.reshape(webnn.tensor([1], context=context), [10**5000])
