"""The rewrites that make an export quicker, and their near misses, before against after on the reference."""

import numpy as np
import pytest
from export_support import build, legalized
from support import assert_close

from webnn._export.limits import read_target
from webnn._runtime.graph import compile_graph

ROOT = 2**0.5
NUMBERS = np.random.default_rng(0)
WEIGHT, VECTOR = NUMBERS.standard_normal((64, 64)) / 8, NUMBERS.random(64) + 0.5
BYTES = NUMBERS.integers(-128, 128, (64, 64)).astype(np.int8)


def operators_after(reference, function, shape=("n", "m", 64)):
    graph = build(reference, function, x=(shape,))
    x = (
        np.random.default_rng(1).standard_normal([3 if isinstance(size, str) else size for size in shape], np.float32)
        * 3
    )
    raised = legalized(graph, read_target(None)).graph
    actual = reference.compute(compile_graph("build", reference, raised), {"x": x})["y"]
    assert_close(actual, reference.compute(graph, {"x": x})["y"])
    return [node.op for node in raised.nodes if node.op != "reshape"]


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda b, x: x * ((x / ROOT).erf() + 1) * 0.5, "gelu"),
        (lambda b, x: (0.5 * x) * (1 + (x * (1 / ROOT)).erf()), "gelu"),
        (lambda b, x: ((1 + (x / ROOT).erf()) * 0.5) * x, "gelu"),
        (lambda b, x: x * ((x / ROOT).erf() + 1) / 2, "gelu"),
        (lambda b, x: x * b.hard_sigmoid(x, alpha=1 / 6), "hard_swish"),
        (lambda b, x: x * b.clamp(x + 3, min_value=0, max_value=6) / 6, "hard_swish"),
        (lambda b, x: b.constant(VECTOR) + x @ b.constant(WEIGHT), "gemm"),
    ],
)
def test_a_pattern_becomes_one_operator(reference, function, op):
    assert operators_after(reference, function) == [op]


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda b, x: x * ((x / 1.414).erf() + 1) * 0.5, "erf"),
        (lambda b, x: x * ((x / ROOT).erf() + 2) * 0.5, "erf"),
        (lambda b, x: x * ((x / ROOT).erf() + 1), "erf"),
        (lambda b, x: x * ((x.neg() / ROOT).erf() + 1) * 0.5, "erf"),
        (lambda b, x: x / ((x / ROOT).erf() + 1.5) * 0.5, "erf"),
        (lambda b, x: 2 / (x * ((x.abs() / ROOT).erf() + 1)), "erf"),
        (lambda b, x: x * ((x / ROOT).erf() + 1) * b.constant([[[[0.5]]]]), "erf"),
        (lambda b, x: x * b.hard_sigmoid(x), "hard_sigmoid"),
        (lambda b, x: x * b.clamp(x + 3, min_value=0, max_value=5) / 6, "clamp"),
        (lambda b, x: x @ b.constant(WEIGHT) + b.constant(VECTOR[None, None, None]), "add"),
        (lambda b, x: (y := x @ b.constant(WEIGHT)) * (y + b.constant(VECTOR)), "add"),
    ],
)
def test_a_near_miss_stays(reference, function, op):
    assert op in operators_after(reference, function)


@pytest.mark.parametrize(("axis", "is_shared", "expected"), [(1, False, 0), (3, False, 1), (1, True, 1)])
def test_a_normalization_moves_into_its_convolution(reference, axis, is_shared, expected):
    def network(b, x):
        y = b.conv2d(x, b.constant(WEIGHT[:, :8, None, None]), bias=b.constant(-VECTOR))
        mean, variance, scale = (b.constant(np.roll(VECTOR, shift)) for shift in range(3))
        z = b.batch_normalization(y, mean, variance, scale=scale, axis=axis)
        return y + z if is_shared else z

    assert operators_after(reference, network, ("n", 8, 2, 64)).count("batch_normalization") == expected


@pytest.mark.parametrize(("scale", "casts"), [(1.0, False), (0.25, True)])
def test_a_whole_product_skips_its_trip_through_int32(reference, scale, casts):
    def network(b, x):
        one, zero = b.constant([[1.0]]), b.constant([[0]], "int8")
        left = b.dequantize_linear(b.quantize_linear(x, one, zero), one, zero)
        sums = left @ b.dequantize_linear(b.constant(BYTES), b.constant([[scale]]), zero)
        return sums.cast("int32").cast("float32")

    assert ("cast" in operators_after(reference, network, ("n", 64))) == casts


@pytest.mark.parametrize(("row", "is_pruned"), [(0, True), (-1, True), (1, False)])
def test_only_the_row_that_is_read_is_computed_at_any_length(reference, row, is_pruned):
    def network(b, x):
        return b.gather((x @ b.constant(WEIGHT)).relu(), b.constant(row, "int32"), axis=1)

    assert operators_after(reference, network) == (
        ["slice", "gemm", "relu"] if is_pruned else ["gemm", "relu", "gather"]
    )
