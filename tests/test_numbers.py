"""MLNumbers: how a number becomes a bound, a padding value or a scalar of an operand's type."""

import math

import numpy as np
import pytest
from support import run

import webnn
from webnn import ops

INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


def casts(data_type):
    """Pairs of a number and what it becomes."""
    low, high = np.iinfo(data_type).min, np.iinfo(data_type).max
    fractions = [(3.9, 3), (3.5, 3), (0.99, 0), (-0.99, 0), (-3.5, max(low, -3)), (np.float32(-3.9), max(low, -3))]
    ends = [(1e30, high), (-1e30, low), (math.inf, high), (-math.inf, low), (high + 1, high), (high - 1, high - 1)]
    return fractions + ends


@pytest.mark.parametrize("data_type", INTEGERS)
def test_a_number_truncates_and_saturates(context, data_type):
    x = np.array([np.iinfo(data_type).min, np.iinfo(data_type).max], data_type)
    numbers, expected = zip(*casts(data_type), strict=True)

    def uses(b, x, number):
        return [
            b.clamp(x, min_value=number)[:1],
            b.clamp(x, max_value=number)[1:],
            b.pad(x, [1], [0], value=number)[:1],
            b.reshape(b.constant(number, data_type), [1]),
        ]

    results = run(context, lambda b, x: [b.concat(uses(b, x, number), 0) for number in numbers], x=x)
    assert [result.tolist() for result in results] == [[value] * 4 for value in expected]


@pytest.mark.parametrize("length", [1, 2000])
def test_an_eager_operator_truncates(context, length):
    x = webnn.tensor(np.full(length, -9, np.int32), context=context)
    assert ops.clamp(x, min_value=-3.9).numpy()[0] == -3
    assert ops.pad(x, [1], [0], value=7.9).numpy()[0] == 7


def test_nan_becomes_zero_except_as_a_bound(context):
    def uses(b, x):
        return [b.pad(x, [1], [0], value=math.nan), x + b.constant(math.nan, "int8"), b.clamp(x, min_value=math.nan)]

    assert [y.tolist() for y in run(context, uses, x=np.int8([-5]))] == [[0, -5], [-5], [-5]]


def test_bounds_are_compared_after_the_cast(context, b):
    assert run(context, lambda b, x: b.clamp(x, min_value=3.9, max_value=3.1), x=np.int32([0, 9])).tolist() == [3, 3]
    with pytest.raises(webnn.ValidationError, match=r"min_value=4\.1 is greater than max_value=3\.9"):
        b.clamp(b.input("x", [2], "int32"), min_value=4.1, max_value=3.9)


def test_saved_and_exported_graphs_hold_the_cast_number(cpu, tmp_path):
    b = webnn.MLGraphBuilder(cpu)
    graph = b.build({"y": b.pad(b.clamp(b.input("x", [1], "int32"), min_value=-3.9), [1], [0], value=7.9)})
    graph.save(tmp_path / "graph")
    webnn.export_onnx(graph, tmp_path / "model.onnx")
    feeds = {"x": np.int32([-9])}
    assert cpu.compute(webnn.load(tmp_path / "graph", cpu), feeds)["y"].tolist() == [7, -3]
    assert webnn.onnx.InferenceSession(tmp_path / "model.onnx", cpu).run(None, feeds)[0].tolist() == [7, -3]
    webnn.export_js(graph, tmp_path / "site")
    module = (tmp_path / "site" / "model.mjs").read_text()
    assert "minValue: -3," in module
    assert "value: 7}" in module
