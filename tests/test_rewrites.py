"""Each rewrite: that it happens where it should and nowhere else, and that the result is the reference's."""

import inspect
import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from support import f32
from transformer_parts import (
    FORMS,
    LOWEST,
    by_rows,
    causal,
    dequantized,
    heads,
    normal,
    repeated,
    rng,
    rotate_halves,
    transposed,
)

import webnn
from webnn import MLDynamicDimension, ops
from webnn._backends.ort.lowering import target_for
from webnn._passes.pipeline import optimize
from webnn._runtime.graph import compile_graph


@pytest.fixture
def check(cpu, reference):
    """Runs the rewritten graph on the engine and on the reference, and returns its operators.

    `sizes` names the sizes that are dynamic.
    """

    def compare(function, *arrays, sizes=None, tolerance=2e-5, context=cpu):
        named = sizes or {}
        described = [webnn.MLOperandDescriptor([named.get(n, n) for n in x.shape], x.dtype) for x in arrays]
        results = []
        for each in (reference, context):
            with webnn.use(each):
                concrete = webnn.function(function).concrete(*described)
                result = concrete(*arrays)
                results.append([y.numpy() for y in (result if isinstance(result, tuple) else [result])])
        for expected, actual in zip(*results, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)
        graph = optimize(concrete.graph._executable.graph, target_for("cpu", context._backend.settings.reduced))
        fused = compile_graph("build", reference, graph)
        feeds = {
            name: x
            for name, x in zip(inspect.signature(function).parameters, arrays, strict=False)
            if name in graph.inputs
        }
        for expected, actual in zip(results[0], reference.compute(fused, feeds).values(), strict=True):
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)
        return [node.op for node in graph.nodes]

    return compare


# Attention.


def by_positions(op, fill_first):
    def mask(scores, m):
        b, (length, total) = scores._builder, scores.shape[-2:]
        condition = getattr(b.range(0, total), op)(b.range(total - length, total)[:, None])
        return ops.where(condition, *(-math.inf, scores)[:: 1 if fill_first else -1])

    return mask


MASKS = {
    "none": lambda scores, m: scores,
    "added": lambda scores, m: scores + m,
    "keys only": lambda scores, m: m[:, :, :1] + scores,
    "for each head": lambda scores, m: scores + m[:1] * f32(np.arange(4)).reshape(4, 1, 1),
    "selected": lambda scores, m: ops.where(m > 0, scores + m, LOWEST),
    "causal": lambda scores, m: causal(scores),
    "almost causal": lambda scores, m: causal(scores, 1),
    "causal and added": lambda scores, m: causal(scores + m),
    "<=": by_positions("lesser_or_equal", False),
    "<": by_positions("lesser", False),
    ">": by_positions("greater", True),
    ">=": by_positions("greater_or_equal", True),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("mask", MASKS)
def test_attention(check, form, mask):
    def attend(q, k, v, m):
        y = form(heads(q), heads(k), heads(v), lambda scores: MASKS[mask](scores, m))
        return y.transpose(permutation=[0, 2, 1, 3]).flatten(2)

    for kv_heads, total, sizes in ((4, 5, {}), (2, 5, {3: "batch", 5: "length"}), (1, 7, {5: "length", 7: "total"})):
        arrays = (
            normal(3, 5, 32),
            normal(3, total, 8 * kv_heads),
            normal(3, total, 8 * kv_heads),
            normal(3, 1, 5, total),
        )
        found = check(attend, *arrays, sizes=sizes)
        assert ("attention" in found, "softmax" in found, "transpose" in found) == (True, False, False)


@pytest.mark.parametrize("length", [3, 600])
def test_attention_keeps_what_softmax_makes_of_rows_that_see_nothing(check, length):
    mask = np.zeros((length, length), np.float32)
    mask[0], mask[1], mask[2], mask[2, 0] = -np.inf, LOWEST, -np.inf, LOWEST
    arrays = *(normal(1, 2, length, 8) for _ in "qkv"), mask
    assert "attention" in check(lambda q, k, v, m: (q @ transposed(k) + m).softmax(3) @ v, *arrays)


@pytest.mark.parametrize("length", [3, 600])
def test_attention_on_no_batch(check, length):
    sizes = {0: MLDynamicDimension("batch", 0)}
    found = check(lambda q: (q @ transposed(q)).softmax(2) @ q, normal(0, length, 8), sizes=sizes)
    assert "attention" in found


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x @ transposed(x)).softmax(2) @ x,
        lambda x: ((weights := (x @ transposed(x)).softmax(3)) @ x, weights),
        lambda x: ops.where(x[..., :1] > 0, x @ transposed(x), -10.0).softmax(3) @ x,
        lambda x: (x @ transposed(x[:1])).softmax(3) @ x,
        lambda x: (x @ transposed(x[:, :1])).softmax(3) @ x,
        lambda x: ((x @ transposed(x)) * -1.0).softmax(3) @ x,
    ],
)
def test_what_only_looks_like_attention(check, function):
    assert "softmax" in check(function, normal(2, 2, 3, 8))


@pytest.mark.parametrize("mask", ["none", "added", "causal", "almost causal", "<="])
@pytest.mark.parametrize(("batch", "length", "past"), [(1, 5, 0), (1, 5, 6), (3, 1, 6), (3, 5, 6)])
def test_attention_with_a_cache(check, mask, batch, length, past):
    def attend(q, new, keys, values, m):
        keys, values = ops.concat([keys, heads(new)], 2), ops.concat([values, heads(-new)], 2)
        m = m.slice([0] * 4, [*m.shape[:3], keys.shape[2]])
        return by_rows(heads(q), keys, values, lambda scores: MASKS[mask](scores, m)), keys, values

    caches = normal(batch, 2, past, 8), normal(batch, 2, past, 8)
    arrays = normal(batch, length, 32), normal(batch, length, 16), *caches, normal(batch, 1, length, 20)
    found = check(attend, *arrays, sizes={past: MLDynamicDimension("past", 0), 5: "length"})
    if batch > 1 and length > 1:
        assert {"attention", "concat"} <= {*found}
    else:
        assert "cached_attention" in found
        assert "concat" not in found


def rotate_by_negating(x, cos, sin, other=None):
    cos, sin = ops.concat([cos, cos], 1)[None, None], ops.concat([sin, sin if other is None else other], 1)
    return x * cos + ops.concat([-x[..., 4:], x[..., :4]], 3) * sin


@pytest.mark.parametrize(
    ("rotate", "fused"),
    [
        (rotate_halves, True),
        (rotate_by_negating, True),
        (lambda x, cos, sin: rotate_by_negating(x, cos, sin, cos), False),
        (lambda x, cos, sin: rotate_halves(x, cos[:1], sin), False),
    ],
)
def test_rotary(check, rotate, fused):
    def attend(x, cos, sin):
        y = rotate(heads(x), cos, sin)
        return y, (y @ transposed(y)).softmax(3) @ heads(x)

    assert ("rotary_embedding" in check(attend, normal(2, 5, 24), normal(5, 4), normal(5, 4), sizes={5: "n"})) == fused


# Norms, gates and movement.

WEIGHT, MATRIX = normal(16), normal(16, 16)


def mean(x):
    return x.reduce_mean(axes=[2], keep_dimensions=True)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x / (mean(x * x) + 1e-5).sqrt() * WEIGHT, ["rms_normalization"]),
        (lambda x: WEIGHT * (x * (1 / (1e-5 + mean(x**2)).sqrt())), ["rms_normalization"]),
        (
            lambda x: (d := x - mean(x)) * (mean(d * d) + 0.1).sqrt().reciprocal() * WEIGHT + WEIGHT,
            ["layer_normalization"],
        ),
        (lambda x: x / (mean(x**4) + 1).sqrt(), ["pow", "reduce_mean", "add", "sqrt", "div"]),
        (lambda x: (y := x * 8 + WEIGHT) * y.sigmoid(), ["mul", "add", "silu"]),
        (lambda x: x.flatten(0, 1).gemm(MATRIX, b_transpose=True).reshape(x.shape), ["fully_connected"]),
        (lambda x: x.T.transpose(permutation=[2, 1, 0]).flatten().reshape(x.shape).relu(), ["relu"]),
        (lambda x: x[:, :1].transpose(permutation=[1, 0, 2]), ["slice", "reshape"]),
        (lambda x: (x + 1).exp() * (x + 1).exp(), ["add", "exp", "mul"]),
        (lambda x: 1 / (x * 0.0) + 1 / (x * -0.0), ["mul", "div", "mul", "div", "add"]),
    ],
)
def test_what_is_left(check, function, expected):
    assert check(function, normal(2, 3, 16)) == expected


@pytest.mark.parametrize("take", [lambda y: y[:, -1], lambda y: y.gather(np.array(-9), axis=1)])
def test_only_the_row_that_is_read_is_computed(check, take):
    def block(x, whole=False):
        y = x + ((x @ MATRIX) @ transposed(x)).softmax(2) @ x
        y = y + (y.layer_normalization(axes=[2]) @ MATRIX + WEIGHT).gelu()
        return (take(y), y) if whole else take(y)

    assert check(block, normal(2, 3, 16))[:2] == ["slice", "matmul"]
    assert check(lambda x: block(x, True), normal(2, 3, 16))[0] == "matmul"


def test_float16_is_cast_only_at_the_edges_and_before_comparisons(check):
    x = np.array([[1, 2048, -3]], np.float16)
    assert check(lambda x: ((x + 2).T * 2).relu(), x, tolerance=1e-3) == [
        "cast",
        "add",
        "reshape",
        "mul",
        "relu",
        "cast",
    ]
    assert check(lambda x: x + 0.5 == x, x, tolerance=0) == ["cast", "add", "cast", "equal"]


# Quantized weights.


ARRANGEMENTS = [  # Each makes [96, 6] of a weight of some shape, with some number of blocks.
    ((6, 96), (6, 3), lambda w: w.T),
    ((96, 6), (3, 6), lambda w: w),
    ((96, 6), (1, 6), lambda w: w),
    ((6, 3, 32), (6, 3, 1), lambda w: w.reshape(6, 96).T),
    ((2, 96, 3), (2, 6, 3), lambda w: w.transpose(permutation=[1, 0, 2]).reshape(96, 6)),
    ((6, 128), (6, 4), lambda w: w[:, :96].T),
]


@pytest.mark.parametrize("data_type", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(("shape", "blocks", "arrange"), ARRANGEMENTS)
def test_blockwise_products_and_lookups(check, data_type, shape, blocks, arrange):
    weight, x, bias = dequantized(data_type, shape, blocks), normal(5, 96), normal(6)
    expected = "blockwise_matmul" if "4" in data_type.__name__ else "dequantize_linear"
    assert expected in check(lambda x: x @ arrange(weight(x)), x, sizes={5: "n"})
    assert expected in check(lambda x: x.gemm(arrange(weight(x)).T, c=bias, b_transpose=True), x[:1])
    rows = np.array([[0, 5, -1], [6, -7, 2**31 - 1]], np.int32)
    assert check(lambda i: arrange(weight(i)).T.gather(i), rows)[-1] == "blockwise_gather"
    with webnn.create_context(device="cpu", precision="reduced") as context:
        # Each of 96 terms is off by up to half a step, in 127.
        assert check(lambda x: x @ arrange(weight(x)), x, tolerance=0.25, context=context) == ["blockwise_matmul"]


def test_blocks_along_the_outputs_are_not_fused_and_none_is_needed_for_no_rows(check):
    across, along = (dequantized(ml_dtypes.int4, (32, 32), blocks, 0) for blocks in ((32, 1), (1, 32)))
    assert "matmul" in check(lambda x: x @ across(x), normal(2, 32))
    assert check(lambda x: x @ along(x), normal(0, 32), sizes={0: MLDynamicDimension("n", 0)}) == ["blockwise_matmul"]


@pytest.mark.parametrize(
    ("input_type", "weight_type", "most"), [*itertools.product(["u1", "i1"], ["u1", "i1"], [64, 127])]
)
def test_integer_products_do_not_saturate(check, input_type, weight_type, most):
    x = np.full((2, 3, 64), np.iinfo(input_type).max, input_type)
    x[1] = rng.integers(0, 100, (3, 64))
    w = np.concatenate([np.full((64, 1), most), rng.integers(0, most, (64, 4))], 1).astype(weight_type)
    scales, zeros = f32(rng.uniform(0.01, 0.02, (1, 5))), np.arange(5, dtype=weight_type)[None]

    def product(x):
        weight = ops.dequantize_linear(x._builder.constant(w), scales, zeros)
        return x.dequantize_linear(f32([[[0.1]]]), np.full((1, 1, 1), 3, input_type)) @ weight

    assert "quantized_matmul" in check(product, x)


@pytest.mark.parametrize(("layout", "relu"), [("nchw", False), ("nhwc", True)])
def test_integer_convolution(check, layout, relu):
    w, bias = rng.integers(-127, 128, (4, 2, 3, 3)).astype("i1"), rng.integers(-999, 999, 4).astype("i4")
    scales, one = f32([1, 2, 4, 1]) / 128, np.ones((1, 1, 1, 1), np.uint8)  # Powers of two, so that all is exact.

    def convolve(x):
        constant = x._builder.constant
        filter = ops.dequantize_linear(constant(w), scales.reshape(4, 1, 1, 1), np.zeros((4, 1, 1, 1), "i1"))
        shift = ops.dequantize_linear(constant(bias), scales / 4, np.zeros(4, "i4"))
        y = x.dequantize_linear(f32(one) / 4, one * 100)
        y = y.conv2d(filter, bias=shift, groups=2, padding=[1, 0, 1, 2], strides=[2, 1], input_layout=layout)
        return (y.relu() if relu else y).quantize_linear(f32(one) * 2, one * 90)

    assert "quantized_conv" in check(convolve, rng.integers(0, 256, (2, 4, 4, 4)).astype("u1"), tolerance=0)


@pytest.mark.parametrize(("batch", "length"), [(1, 5), (3, 1)])
def test_a_quantized_decoder_layer_is_a_product_and_one_kernel(check, batch, length):
    weights = [dequantized(ml_dtypes.uint4, (outputs, 32), (outputs, 1)) for outputs in (32, 16, 16)]
    tables = normal(40, 8), normal(40, 8)

    def layer(x, keys, values):
        q, k, v = (heads(x @ weight(x).T, 16) for weight in weights)
        cos, sin = (ops.slice(table, [keys.shape[2], 0], [x.shape[1], 8]) for table in tables)
        keys, values = ops.concat([keys, rotate_halves(k, cos, sin)], 2), ops.concat([values, v], 2)
        y = causal(rotate_halves(q, cos, sin) @ transposed(repeated(keys, q)) / 16).softmax(3) @ repeated(values, q)
        return y.transpose(permutation=[0, 2, 1, 3]).flatten(2), keys, values

    arrays = normal(batch, length, 32), normal(batch, 1, 6, 16), normal(batch, 1, 6, 16)
    assert check(layer, *arrays, sizes={6: "past", 5: "length"}) == ["blockwise_matmul", "cached_attention"]
