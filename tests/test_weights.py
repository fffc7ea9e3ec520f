"""A large graph's weights: out of memory once they are repacked, and held once for all the graphs that have them."""

import gc
import re
from pathlib import Path

import numpy as np
import pytest
from support import linux_only

import webnn
from webnn import nn

SIDE = 3072
MEGABYTES = 4 * SIDE * SIDE / 2**20
X = np.eye(2, SIDE, dtype=np.float32)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("WEBNN_SCRATCH", str(tmp_path))


@pytest.fixture(scope="module")
def matrix():
    return np.random.default_rng(0).random((SIDE, SIDE), np.float32)


def resident():
    gc.collect()
    return int(re.findall(r"Pss:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())[0]) / 1024


def product(context, weight, rows):
    b = webnn.MLGraphBuilder(context)
    return b.build({"y": b.input("x", [rows, SIDE]) @ b.constant(weight)})


@linux_only
@pytest.mark.parametrize("rows", [[1], [2, 2], [1, 2, "n"]])
def test_graphs_hold_one_copy_between_them(cpu, matrix, tmp_path, rows):
    cpu.compute(product(cpu, matrix[:, :9], 2), {"x": X})
    before, tensor = resident(), cpu.create_constant_tensor(matrix)
    graphs = [product(cpu, tensor, count) for count in rows]
    for graph, count in zip(graphs, rows, strict=True):
        x = X[: 2 if count == "n" else count]
        np.testing.assert_equal(cpu.compute(graph, {"x": x})[0], matrix[: len(x)])
    assert resident() - before < 1.5 * MEGABYTES
    graph.save(path := tmp_path / "graph")
    cpu.destroy()
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_equal(webnn.default_context().compute(webnn.load(path), {"x": x})[0], matrix[: len(x)])


def test_weights_that_differ_in_one_number_are_not_shared(cpu, matrix):
    (other := matrix.copy())[1, -1] = 7
    graphs = [product(cpu, weight, 2) for weight in (matrix, other)]
    assert [cpu.compute(graph, {"x": X})[0][1, -1] for graph in graphs] == [matrix[1, -1], 7]


def test_a_module_keeps_its_values_and_its_traces(cpu, matrix):
    module = nn.Linear(SIDE, SIDE, bias=False).load_state_dict({"weight": matrix})
    with webnn.use(cpu):
        traced = webnn.function(module)
        results = [run(x).numpy() for run in (traced, module) for x in (X, X[:1], X)]
    np.testing.assert_equal((results, module.state_dict()["weight"]), ([matrix.T[:n] for n in (2, 1, 2) * 2], matrix))
    assert traced.trace_count == 2


@pytest.mark.parametrize("folder", ["", "/nonexistent"])
def test_without_a_folder_each_graph_has_its_own(cpu, matrix, monkeypatch, caplog, folder):
    monkeypatch.setenv("WEBNN_SCRATCH", folder)
    graphs = [product(cpu, matrix, rows) for rows in (2, "n")]
    np.testing.assert_equal([cpu.compute(graph, {"x": X})[0] for graph in graphs], [matrix[:2]] * 2)
    assert "its own copy" in caplog.text
