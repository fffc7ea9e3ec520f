"""A large graph's weights: out of memory once they are repacked, and independent of the files that they came from."""

import gc

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from support import linux_only, python

import webnn
from webnn import nn
from webnn.onnx._parsing import parse_model

SIDE = 3072
X = np.eye(2, SIDE, dtype=np.float32)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("WEBNN_SCRATCH", str(tmp_path))


@pytest.fixture(scope="module")
def matrix():
    return np.random.default_rng(0).random((SIDE, SIDE), np.float32)


def product(context, weight, rows):
    b = webnn.MLGraphBuilder(context)
    return b.build({"y": b.input("x", [rows, SIDE]) @ b.constant(weight)})


@linux_only
def test_a_graph_holds_one_copy():
    """It has a process of its own, since in a used heap memory that was freed can stay resident."""
    script = f"""
        import gc, numpy as np, psutil, webnn

        def resident():
            gc.collect()
            return psutil.Process().memory_info().rss

        def run(matrix):
            b, tensor = webnn.MLGraphBuilder(context), context.create_constant_tensor(matrix)
            graph = b.build({{"y": b.input("x", [2, {SIDE}]) @ b.constant(tensor)}})
            assert (context.compute(graph, {{"x": np.eye(2, {SIDE})}})[0] == matrix[:2]).all()
            return graph, tensor

        context, matrix = webnn.create_context(device="cpu"), np.random.default_rng(0).random(({SIDE},) * 2, "f4")
        run(matrix[:, :9])
        before, kept = resident(), run(matrix)
        print((resident() - before) / matrix.nbytes)
    """
    assert float(python(script)) < 1.5


def test_a_graph_whose_weights_are_in_a_file_can_still_be_saved(cpu, matrix, tmp_path):
    graph = product(cpu, cpu.create_constant_tensor(matrix), 2)
    np.testing.assert_equal(cpu.compute(graph, {"x": X})[0], matrix[:2])
    graph.save(path := tmp_path / "graph")
    cpu.destroy()
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_equal(webnn.default_context().compute(webnn.load(path), {"x": X})[0], matrix[:2])


def test_a_module_keeps_its_values_and_its_traces(cpu, matrix):
    module = nn.Linear(SIDE, SIDE, bias=False).load_state_dict({"weight": matrix})
    with webnn.use(cpu):
        traced = webnn.function(module)
        results = [run(x).numpy() for run in (traced, module) for x in (X, X[:1], X)]
    np.testing.assert_equal((results, module.state_dict()["weight"]), ([matrix.T[:n] for n in (2, 1, 2) * 2], matrix))
    assert traced.trace_count == 2


@pytest.mark.parametrize("folder", ["", "/nonexistent"])
def test_without_a_folder_the_weights_stay_in_memory(cpu, matrix, monkeypatch, folder):
    monkeypatch.setenv("WEBNN_SCRATCH", folder)
    np.testing.assert_equal(cpu.compute(product(cpu, matrix, 2), {"x": X})[0], matrix[:2])


def lookup_model(table):
    """The engine reads the table of a Gather in place, and the second output is the weight itself."""
    nodes = [helper.make_node("Gather", ["table", "i"], ["y"]), helper.make_node("Identity", ["table"], ["all"])]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("y", "all")]
    index = helper.make_tensor_value_info("i", TensorProto.INT64, [1])
    graph = helper.make_graph(nodes, "lookup", [index], outputs, [numpy_helper.from_array(table, "table")])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("rows", [2, 1024])
def test_a_models_files_may_change_once_it_is_open(cpu, matrix, tmp_path, rows, external):
    table, feeds, path = matrix[:rows], {"i": np.array([rows - 1])}, tmp_path / "model.onnx"
    onnx.save(lookup_model(table), path, save_as_external_data=external, location="data")
    session, b = webnn.onnx.InferenceSession(path, cpu), webnn.MLGraphBuilder(cpu)
    outputs = webnn.onnx.load(path, b)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size // 2))
    b.build(outputs).save(tmp_path / "graph")
    np.testing.assert_equal(session.run(None, feeds), [table[-1:], table])
    np.testing.assert_equal(cpu.compute(webnn.load(tmp_path / "graph", cpu), feeds)["y"], table[-1:])


def test_parsing_in_place_agrees_with_protobuf_on_damaged_files(matrix):
    model = lookup_model(matrix[:1, :1100])
    other = onnx.ModelProto(graph=onnx.GraphProto(initializer=[numpy_helper.from_array(matrix[1, :1200], "other")]))
    whole, random = model.SerializeToString() + other.SerializeToString(), np.random.default_rng(0)
    structure = [at for at in range(len(whole)) if at < 120 or abs(at - model.ByteSize()) < 100]
    outcomes = set()
    for _ in range(2000):
        data = bytearray(whole[: random.choice([len(whole), random.integers(5000, len(whole))], p=[0.9, 0.1])])
        data[random.choice(structure)] = random.integers(256)
        try:
            expected = onnx.ModelProto.FromString(bytes(data))
        except DecodeError:
            with pytest.raises(DecodeError):
                parse_model(memoryview(data))
            outcomes.add("refused")
        else:
            parsed, weights = parse_model(memoryview(data))
            for index, raw_data in weights.items():
                parsed.graph.initializer[index].raw_data = bytes(raw_data)
            assert parsed == expected
            outcomes.add(len(weights))
    assert outcomes >= {"refused", 1, 2}
