"""Long chains of operators on dynamic axes: that they give the right values, for work that grows with their length."""

from pathlib import Path

import numpy as np
import pytest

import webnn
from webnn._graph.sizes import proofs

# A stage takes a tensor, a vector and its own number, as operands or as arrays, with the `concat` that suits them.
STAGES = {
    "shuffle": lambda concat, x, y, i: concat([x[::2], x[1::2]], 0),
    "a longer sum each time": lambda concat, x, y, i: concat([x, x[:: 97 + i]], 0),
    "minima": lambda concat, x, y, i: concat([x[: y.shape[0] + i], y[: x.shape[0] // 2]], 0),
    "broadcasts": lambda concat, x, y, i: concat([x[::2], x[1::2]], 0) - x * 0,
    "loose bounds": lambda concat, x, y, i: concat([x[x.shape[0] // 2 :], x[1::2]], 0),
    "two axes": lambda concat, x, y, i: concat([x[::2], x[1::2]], 0).T,
}


def chain(concat, name, x, y, count):
    for i in range(count):
        x = STAGES[name](concat, x, y, i)
    return x


def built(context, name, count, most=None):
    """The dimensions have names of their own, so that no proof about them is cached."""
    b = webnn.MLGraphBuilder(context)
    n, m, k = (webnn.MLDynamicDimension(f"{letter} of {name} {count}", 1, most) for letter in "nmk")
    x, y = b.input("x", [n, k] if name == "two axes" else [n]), b.input("y", [m])
    return b.build({"z": chain(b.concat, name, x, y, count)})


@pytest.mark.parametrize(("name", "most"), [*((name, None) for name in STAGES), ("loose bounds", 10_000)])
def test_values(cpu, reference, tmp_path, name, most):
    graph = built(cpu, name, 40, most)
    graph.save(tmp_path / "graph")
    loaded = webnn.load(tmp_path / "graph", reference)
    for length in (6, 101):
        x = np.arange(length * 3, dtype=np.float32).reshape(length, 3)
        arrays = {"x": x if name == "two axes" else x[:, 0], "y": -x[:67, 1]}
        expected = chain(np.concatenate, name, *arrays.values(), 40)
        for context, each in ((cpu, graph), (reference, loaded)):
            assert np.array_equal(context.compute(each, {key: arrays[key] for key in each.inputs})["z"], expected)


@pytest.mark.parametrize("name", ["shuffle", "a longer sum each time", "minima"])
def test_twice_the_stages_take_about_twice_the_work(reference, tmp_path, monkeypatch, name):
    terms, interval, costs = [], proofs.interval, []
    monkeypatch.setattr(proofs, "interval", lambda goal: terms.append(len(goal)) or interval(goal))
    for count in (66, 132):
        terms.clear()
        built(reference, name, count).save(tmp_path / "graph")
        costs.append(np.array([sum(terms), (tmp_path / "graph").stat().st_size]))
    assert (costs[1] <= 2.5 * costs[0]).all()


def test_what_is_not_proved_is_checked_at_the_run(context, b):
    x = b.input("x", ["n"])
    longer = chain(b.concat, "a longer sum each time", x, None, 40)
    graph = b.build({"y": b.slice(longer, [0], [x.shape[0] + 50])})
    assert context.compute(graph, {"x": np.zeros(100)})["y"].shape == (150,)
    with pytest.raises(webnn.ValidationError, match="reach beyond the input"):
        context.compute(graph, {"x": np.zeros(10)})


def test_a_graph_that_was_saved_with_longer_sums_than_we_now_keep_loads(context):
    graph = webnn.load(Path(__file__).parent / "data" / "version-1-dynamic.safetensors", context)
    x = np.arange(100, dtype=np.float32)
    results = context.compute(graph, {"x": x})
    assert np.array_equal(results["shuffled"], chain(np.concatenate, "shuffle", x, None, 4))
    assert np.array_equal(results["padded"], np.pad(x, [0, sum(100 // k for k in range(2, 40))]))
