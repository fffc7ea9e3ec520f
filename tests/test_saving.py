"""`graph.save` and `webnn.load`."""

import json
import math
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from sampling import SPEC_OPERATORS, Draw, Recording, arguments, first_operand
from support import f32

import webnn
from webnn._formats import container

VERSION_1 = Path(__file__).parent / "data/version-1.safetensors"


def awkward(context):
    """The graph in VERSION_1."""
    b = webnn.MLGraphBuilder(context)
    x = b.input("x\0\udc80", [webnn.MLDynamicDimension("n", 0, 9), 2])
    n, int4 = x.shape[0], np.array([[-8, 7, 1]], ml_dtypes.int4)
    weights = b.dequantize_linear(b.constant(int4), b.constant([[0.5]]), b.constant(int4[:, 2:]), label="four\nbits")
    padded = b.pad(x, [1, 0], [n // 2, 0], value=math.nan)
    large = b.clamp(b.constant(np.array([0, 2**64 - 1], np.uint64)), min_value=2**63 + 1)
    half = b.constant(np.array([-0.0, np.inf], np.float16))
    return b.build({"padded": padded[:3], "weights": weights, "large": large, "half": -half, "shape": b.shape(padded)})


def check_awkward(context, graph):
    results = context.compute(graph, {"x\0\udc80": f32([[1, 2]])})
    expected = [[[math.nan] * 2, [1, 2]], [[-4.5, 3, 0]], [2**63 + 1, 2**64 - 1], [0.0, -math.inf], [2, 2]]
    np.testing.assert_equal([array.tolist() for array in results.values()], expected)
    assert str(graph) == str(awkward(context))
    with pytest.raises(webnn.ValidationError, match="n must be from 0 to 9"):
        context.compute(graph, {"x\0\udc80": np.zeros((10, 2))})


@pytest.fixture
def path(reference, tmp_path):
    awkward(reference).save(tmp_path / "graph")
    return tmp_path / "graph"


def test_it_loads_on_any_device(context, path):
    check_awkward(context, webnn.load(path, context))


def test_version_1_still_loads(context):
    check_awkward(context, webnn.load(VERSION_1, context))


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_every_operator_round_trips(reference, tmp_path, op):
    for seed in range(12):
        d, recording = Draw(f"{op} saved {seed}", special=True), Recording(reference, seed, dynamic=seed % 2)
        outputs = recording.call(op, arguments(d, op, first_operand(d, op)))
        graph = recording.b.build({str(i): y for i, y in enumerate(outputs)})
        graph.save(tmp_path / "graph")
        loaded, feeds = webnn.load(tmp_path / "graph", reference), {x: recording.feeds[x] for x in graph.inputs}
        assert (str(loaded), loaded.inputs, loaded.outputs) == (str(graph), graph.inputs, graph.outputs)
        for a, e in zip(*(reference.compute(x, feeds).values() for x in (loaded, graph)), strict=True):
            assert a.tobytes() == e.tobytes()


def test_weights_are_mapped_stored_once_and_readable_as_safetensors(cpu, tmp_path):
    b, shared = webnn.MLGraphBuilder(cpu), cpu.create_constant_tensor(np.arange(4096.0))
    b.build({"y": b.input("x", [1]) * b.constant(shared) + b.constant(shared)}).save(path := tmp_path / "graph")
    assert [array.tolist() for array in safetensors.numpy.load_file(path).values()] == [list(range(4096))]
    graph = webnn.load(path, cpu)
    assert not any(
        array.flags.owndata or array.ctypes.data % 64 for array in graph._executable.graph.constants.values()
    )
    graph.save(path)  # Over the file that it is mapped from.
    assert cpu.compute(graph, {"x": [2]})[0][-1] == 3 * 4095


def test_every_truncation_and_every_altered_byte_is_refused(reference, path):
    whole = path.read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(webnn.ValidationError, match="truncated"):
            webnn.load(path, reference)
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(webnn.ValidationError, match="altered" if at > 48 else "altered|truncated|not a saved"):
            webnn.load(path, reference)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"", webnn.ValidationError, "is empty"),
        (b"\x08\x0a\x12\x07pytorch", webnn.ValidationError, "an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", webnn.ValidationError, "git lfs pull"),
        (safetensors.numpy.save({"w": f32([1])}), webnn.ValidationError, "of another kind, such as weights"),
        (VERSION_1.read_bytes().replace(b'"version":"1"', b'"version":"2"'), webnn.NotSupportedError, "is newer"),
    ],
    ids=range(5),
)
def test_foreign_and_newer_files(path, content, error, message):
    path.write_bytes(content)
    with pytest.raises(error, match=message):
        webnn.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g["nodes"][0].update(op="destroy"), "there is no operator 'destroy'"),
        (lambda g: g["nodes"][0]["operands"].update(scale=0), r"nodes\[0\]: dequantize_linear \[four"),
        (lambda g: g["nodes"][0]["operands"].update(scale=-1), "refers to number -1"),
        (lambda g: g["constants"][0].update(shape=[1, 9]), "is not a packed int4"),
        (lambda g: g["inputs"][0].update(shape=[3, 2]), "nothing gives its size"),
        (lambda g: g["outputs"][0].update(value=0), "cannot be an output"),
        (lambda g: g.pop("outputs"), "malformed"),
    ],
)
def test_a_right_checksum_does_not_spare_a_graph_from_validation(path, change, message):
    file = container.Container(path)
    change(document := json.loads(file.metadata["graph"]))
    with (changed := path.with_name("changed")).open("wb") as stream:
        container.write(stream, {"graph": json.dumps(document)}, file.arrays())
    with pytest.raises(webnn.Error, match=message):
        webnn.load(changed)


def test_a_failed_save_leaves_the_old_file(double, path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(webnn.OperationError, match="No space left"):
        double.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    for bad, message in ((path.parent, "is a folder"), (path / "x", "cannot be written"), (None, "must be a path")):
        with pytest.raises(webnn.Error, match=message):
            double.save(bad)
