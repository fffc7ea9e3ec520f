"""`export_onnx`: each model must pass the checker, and compute the same in onnxruntime and after an import."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
import wpt
from onnx import TensorProto
from sampling import SPEC_OPERATORS, Draw, Recording, arguments, first_operand
from support import assert_close

import webnn
from webnn._backends.ort.values import from_ort_value, to_ort_value
from webnn._conformance import graphs
from webnn._conformance.compare import compare
from webnn._conformance.values import array
from webnn._export import onnx_model
from webnn._graph.data_types import integer_range


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture
def b(reference):
    return webnn.MLGraphBuilder(reference)


def exported(graph, folder):
    webnn.export_onnx(graph, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path, load_external_data=False)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 21)]
    assert [info.name for info in model.graph.input] == list(graph.inputs)
    assert [info.name for info in model.graph.output] == list(graph.outputs)
    return model


def in_onnxruntime(folder, feeds):
    """With the optimizers that a user gets by default."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    values = {name: to_ort_value(data) for name, data in feeds.items()}  # NumPy cannot pass 4-bit types.
    return [from_ort_value(value).copy() for value in session.run_with_ort_values(None, values)]


def both_ways(context, folder, feeds):
    yield "onnxruntime", in_onnxruntime(folder, feeds)
    with webnn.onnx.InferenceSession(folder / "model.onnx", context) as session:
        yield "import", session.run(None, feeds)


def assert_exports(graph, feeds, context, folder):
    model, expected = exported(graph, folder), graph._context.compute(graph, feeds)
    for way, results in both_ways(context, folder, feeds):
        for actual, wanted in zip(results, expected.values(), strict=True):
            assert_close(actual, wanted, f"{way}\n{graph}")
    return model


# A quarter of the conformance cases, to keep this file quick. Neighbouring ones differ little.
@pytest.mark.parametrize("case", wpt.cases("wpt/conformance")[::4] + wpt.cases("edge"))
def test_conformance_case(reference, one_thread, folder, case):
    graph = graphs.build(reference, case)
    exported(graph, folder)
    feeds = {name: array(case["graph"]["inputs"][name]) for name in graph.inputs}
    for way, results in both_ways(one_thread, folder, feeds):
        for actual, (name, expected) in zip(results, case["graph"]["expectedOutputs"].items(), strict=True):
            assert compare(actual, expected, case["tolerance"], output=name, call=way) is None


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_dynamic_shapes(reference, one_thread, folder, op):
    for seed in range(3):
        d, recording = Draw(f"{op} export {seed}"), Recording(reference, seed, dynamic=True)
        outputs = recording.call(op, arguments(d, op, first_operand(d, op)))
        graph = recording.b.build({f"y{index}": output for index, output in enumerate(outputs)})
        assert_exports(graph, {name: recording.feeds[name] for name in graph.inputs}, one_thread, folder)


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_names_are_kept_even_if_they_look_generated(b, one_thread, folder):
    x, y = b.input("v3", ["d1", 2]), b.input("入力 / 0", ["d0", 2])
    joined = b.concat([b.relu(x), b.add(y, b.constant(np.float32([1, 2])))], 0)
    graph = b.build({"v0": joined, "v2": joined, "v4": b.identity(x)})
    feeds = {"v3": np.float32([[1, -2]]), "入力 / 0": np.ones((3, 2), np.float32)}
    model = assert_exports(graph, feeds, one_thread, folder).graph
    assert list(map(dims, model.input)) == [["d1", 2], ["d0", 2]]
    assert list(map(dims, model.output)) == [["d0 + d1", 2], ["d0 + d1", 2], ["d1", 2]]


def test_a_formula_does_not_take_the_name_of_a_dimension(b, folder):
    x, y = b.input("x", ["n"]), b.input("y", ["n + 1"])
    model = exported(b.build({"longer": b.pad(x, [1], [0]), "same": b.relu(y)}), folder)
    assert list(map(dims, model.graph.output)) == [["n + 1_1"], ["n + 1"]]


def test_labels_name_the_nodes(b, folder):
    x = b.relu(b.relu(b.input("x", [2]), label="twice"), label="twice")
    y = b.tanh(b.exp(b.neg(x, label="Exp")), label="last\udc80")
    model = exported(b.build({"y": y, "again": y}), folder)
    names = ["twice/Relu", "twice/Relu_1", "Exp", "Exp_1", "last\\udc80", "Identity"]
    assert [node.name for node in model.graph.node] == names


@pytest.mark.parametrize(
    ("input", "dimension", "output", "message"),
    [
        ("x", "n", "x", "'x' names both an input and an output"),
        ("a\0b", "n", "y", "cannot hold the input name"),
        ("x", "n", "\udc80", "cannot hold the output name"),
        ("x", "\udc80", "y", "cannot hold the dimension name"),
    ],
)
def test_names_that_onnx_cannot_hold(b, tmp_path, input, dimension, output, message):
    graph = b.build({output: b.relu(b.input(input, [dimension]))})
    with pytest.raises(webnn.ValidationError, match=message):
        webnn.export_onnx(graph, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def dequantized(b, data_type, shape, blocks):
    numbers, (low, high) = np.random.default_rng(0), integer_range(data_type)
    integers, zeros = (b.constant(numbers.integers(low, high + 1, n), data_type) for n in (shape, blocks))
    return b.dequantize_linear(integers, b.constant(np.float32(numbers.integers(1, 9, blocks) / 64)), zeros)


@pytest.mark.parametrize("data_type", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("blocks", "attributes"),
    [
        ([1, 1], {}),
        ([1, 64], {"axis": 1}),
        ([8, 64], {"axis": 0, "block_size": 8}),
        ([64, 2], {"axis": 1, "block_size": 32}),
        ([2, 2], None),
    ],
)
def test_quantized_weights_stay_quantized(b, one_thread, folder, data_type, blocks, attributes, transposed):
    weights = dequantized(b, data_type, [64, 64], blocks)
    graph = b.build({"y": b.matmul(b.input("x", [64, 64]), b.transpose(weights) if transposed else weights)})
    model = assert_exports(graph, {"x": np.eye(64, dtype=np.float32)}, one_thread, folder).graph
    (stored,) = (tensor for tensor in model.initializer if tensor.dims == [64, 64])
    assert stored.data_type == TensorProto.DataType.Value(data_type.upper())
    found = [node for node in model.node if node.op_type == "DequantizeLinear" and node.input[0] == stored.name]
    assert [{a.name: a.i for a in node.attribute} for node in found] == ([] if attributes is None else [attributes])


def test_blocks_of_an_input_survive_a_transpose(b, one_thread, folder):
    scale, zeros = b.constant(np.float32([[1, 2], [3, 4]] * 2)), b.constant(np.zeros((4, 2), np.int8))
    x = b.transpose(b.input("x", [4, 4], "int8"))
    graph = b.build({"y": b.transpose(b.dequantize_linear(x, scale, zeros))})
    assert_exports(graph, {"x": np.arange(16, dtype=np.int8).reshape(4, 4)}, one_thread, folder)


@pytest.mark.parametrize(("zero", "expressible"), [(0, True), (7, False)])
def test_int32_has_no_zero_point_in_onnx(b, one_thread, folder, zero, expressible):
    y = b.dequantize_linear(b.input("x", [2], "int32"), b.constant([0.5]), b.constant([zero]))
    model = assert_exports(b.build({"y": y}), {"x": np.int32([100_000, -3])}, one_thread, folder)
    assert any(node.op_type == "DequantizeLinear" for node in model.graph.node) == expressible


def linear_layer(b, weights):
    return b.build(
        {"y": b.add(b.matmul(b.input("x", [1, 40], weights.dtype), b.constant(weights)), b.constant(-weights))}
    )


def test_float16_weights_stay_float16(b, one_thread, folder):
    graph = linear_layer(b, np.eye(40, dtype=np.float16))
    model = assert_exports(graph, {"x": np.ones((1, 40), np.float16)}, one_thread, folder)
    assert [tensor.data_type for tensor in model.graph.initializer] == [TensorProto.FLOAT16] * 2


def test_weights_that_do_not_fit_go_in_a_file_that_no_other_export_replaces(
    reference, one_thread, tmp_path, monkeypatch
):
    monkeypatch.setattr(onnx_model, "_MAX_PROTOBUF", 10_000)
    locations = set()
    for factor in (1, 2):
        graph = linear_layer(webnn.MLGraphBuilder(reference), factor * np.eye(40, dtype=np.float32))
        model = assert_exports(graph, {"x": np.ones((1, 40), np.float32)}, one_thread, tmp_path)
        places = [{entry.key: entry.value for entry in tensor.external_data} for tensor in model.graph.initializer]
        assert [place["offset"] for place in places] == ["0", "8192"]
        locations |= {place["location"] for place in places}
    assert len(locations) == 2
    assert {file.name for file in tmp_path.iterdir()} == {"model.onnx", *locations}


def test_a_failed_write_leaves_the_old_file(b, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.onnx").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(webnn.OperationError, match="No space left"):
        webnn.export_onnx(b.build({"y": b.relu(b.input("x", [1]))}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_bad_arguments(b, tmp_path):
    graph = b.build({"y": b.relu(b.input("x", [1]))})
    with pytest.raises(webnn.ValidationError, match="graph must be an MLGraph"):
        webnn.export_onnx(b, tmp_path / "model.onnx")
    with pytest.raises(webnn.ValidationError, match="path must be a path"):
        webnn.export_onnx(graph, 3)
    with pytest.raises(webnn.ValidationError, match="is a folder"):
        webnn.export_onnx(graph, tmp_path)
    graph.destroy()
    with pytest.raises(webnn.InvalidStateError, match="destroyed"):
        webnn.export_onnx(graph, tmp_path / "model.onnx")
