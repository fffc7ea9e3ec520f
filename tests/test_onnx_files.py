"""Model files, external data, and bad input to a session."""

import re

import numpy as np
import onnx
import pytest
from onnx_support import model
from support import linux_only, python

import webnn
from webnn.onnx import InferenceSession
from webnn.onnx._model import open_model

WEIGHTS = np.arange(1000, dtype=np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 4000\n"


def adder():
    nodes = "a = Add(x, w)  three = Constant<value_float = 3.0>()  sum = Mod<fmod = 1>(a, three)"
    return model(f"g (float[batch, 1000] x) => (float[batch, 1000] sum) {{ {nodes} }}", w=WEIGHTS)


def refuses(message, error=webnn.ValidationError):
    return pytest.raises(error, match=re.escape(message))


def check(source):
    np.testing.assert_allclose(
        InferenceSession(source).run(None, {"x": np.zeros((1, 1000))})[0][0], np.fmod(WEIGHTS, 3), 1e-6
    )


@pytest.fixture
def external(tmp_path):
    """Writes a model whose weights are said to be at a location, and returns its path."""

    def write(location, **entries):
        proto, path = adder(), tmp_path / "model" / "adder.onnx"
        (tensor,) = proto.graph.initializer
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
        path.write_bytes(proto.SerializeToString())
        return path

    (tmp_path / "model").mkdir()
    return write


def test_every_kind_of_source(tmp_path):
    proto, path = adder(), tmp_path / "adder.onnx"
    before = proto.SerializeToString()
    path.write_bytes(before)
    for source in (proto, before, bytearray(before), path, str(path)):
        check(source)
    assert proto.SerializeToString() == before


def test_a_session_does_not_depend_on_its_file(tmp_path):
    path = tmp_path / "adder.onnx"
    onnx.save(adder(), path)
    session = InferenceSession(path)
    path.write_bytes(b"")
    assert session.run(None, {"x": np.zeros((1, 1000))})[0].max() > 1.5


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "is a Git LFS pointer"),
        (b"<!DOCTYPE html><html>Not found</html>", "is not an ONNX model; it looks like a web page"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"just some text", "is not an ONNX model"),
    ],
)
def test_other_files(tmp_path, contents, message):
    (tmp_path / "m.onnx").write_bytes(contents)
    with refuses(message):
        InferenceSession(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_is_called_truncated():
    data = model("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=WEIGHTS[:2])
    del data.opset_import[1:]
    data = data.SerializeToString()
    for length in range(1, len(data)):
        with refuses("truncated"):
            InferenceSession(data[:length])


def test_what_is_not_a_model(tmp_path):
    for source, message in [
        (tmp_path / "absent.onnx", "absent.onnx cannot be read: No such file"),
        (tmp_path, "cannot be read"),
        (3, "model must be a path"),
        ("hf://owner/repo", "must have the form hf://owner/repo/file"),
        (
            model("g (float x) => (float y) { y = Add(x, nowhere) }"),
            "'nowhere' is read by a Add node, but nothing defines it",
        ),
        (model("g (float x) => (float y) { y = Neg(z)  z = Neg(y) }"), "has a cycle"),
    ]:
        with refuses(message):
            InferenceSession(source)
    with refuses("neither WebNN nor the fallback can run Mystery", webnn.NotSupportedError):
        InferenceSession(model("g (float x) => (float y) { y = local.Mystery(x) }"))
    for node in ('Softmax<axis = "a">(x)', "Flatten<axis = 1.5>(x)", "Concat<axis = [0]>(x)"):
        with refuses("but it must be INT"):
            InferenceSession(model(f"g (float[2] x) => (float[2] y) {{ y = {node} }}"))
    constant = InferenceSession(model("g () => (float y) { y = Constant<value = 1.0>() }"))  # The engine takes it too.
    assert constant.run(None, {}) == [1]
    with refuses("uses opset 999", webnn.NotSupportedError):
        InferenceSession(model("g (float x) => (float y) { y = Neg(x) }", 999))


def test_external_data(external, tmp_path):
    (tmp_path / "model/sub").mkdir()
    (tmp_path / "model/sub/w.bin").write_bytes(b"odd" + WEIGHTS.tobytes() + b"more")
    check(external("sub/w.bin", offset=3, length=4000))


def test_external_data_without_a_length_ends_with_its_tensor(tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    proto = model(
        """g (float[1] x) => (float[2] short, float[5] long, float[3] later, float[3] nibbles) {
            short = Add(x, a)  long = Add(x, b)  later = Add(x, c)  nibbles = DequantizeLinear(d, x)
        }"""
    )
    float32, uint4 = onnx.TensorProto.FLOAT, onnx.TensorProto.UINT4
    for name, element, size, offset in [
        ("a", float32, 2, 4),
        ("b", float32, 5, 4),
        ("c", float32, 3, 40),
        ("d", uint4, 3, 6),
    ]:
        tensor = proto.graph.initializer.add(name=name, data_type=element, dims=[size], data_location=1)
        tensor.external_data.add(key="location", value="w.bin")
        tensor.external_data.add(key="offset", value=str(offset))
    onnx.save(proto, path := tmp_path / "m.onnx")
    results = InferenceSession(path).run(None, {"x": [1]})
    assert [x.tolist() for x in results] == [[2, 3], [2, 3, 4, 5, 6], [11, 12, 13], [0, 8, 15]]
    assert [copy.nbytes for copy in open_model(path).weights.values()] == [8, 20, 12, 2]


@pytest.mark.parametrize("is_external", [False, True])
def test_a_weight_with_a_negative_size_is_refused(tmp_path, is_external):
    proto = adder()
    proto.graph.initializer[0].dims[0] = -1
    onnx.save(proto, path := tmp_path / "m.onnx", save_as_external_data=is_external, location="w.bin")
    with refuses("the tensor 'w', of shape [-1], is damaged: a size is negative"):
        InferenceSession(path)


def test_external_data_in_a_hubs_cache_of_links(external, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/1").write_bytes(WEIGHTS.tobytes())
    path = external("w.bin")
    path.rename(tmp_path / "blobs/2")
    path.symlink_to("../blobs/2")
    (path.parent / "w.bin").symlink_to("../blobs/1")
    check(path)


def test_bad_external_data(external, tmp_path):
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "model/loop.bin").symlink_to("loop.bin")
    (tmp_path / "model/short.bin").write_bytes(bytes(100))
    (tmp_path / "model/pointer.bin").write_bytes(LFS_POINTER)
    for location, entries, message in [
        ("w.bin", {}, "'w.bin', is missing"),
        ("../outside.bin", {}, "points outside the model's folder"),
        (tmp_path / "outside.bin", {}, "points outside the model's folder"),
        ("link.bin", {}, "points outside the model's folder"),
        ("loop.bin", {}, "cannot be read"),
        ("short.bin", {"length": 4000}, "is truncated: it has 100 bytes"),
        ("short.bin", {}, "is damaged"),
        ("short.bin", {"offset": "many"}, "cannot be read"),
        ("pointer.bin", {"length": 4000}, "is a Git LFS pointer"),
    ]:
        with refuses(message):
            InferenceSession(external(location, **entries))
    with refuses("the model is not a file"):
        InferenceSession(external("w.bin").read_bytes())


@linux_only
def test_a_model_over_two_gigabytes(tmp_path):
    proto = model(
        "g (int64[n] rows) => (float[n, 1024] y) { a = Gather(first, rows)  b = Gather(second, rows)  y = Add(a, b) }"
    )
    length = 300_000 * 4096
    with (tmp_path / "w.bin").open("wb") as file:  # Sparse, but for the last element of each table.
        for index, name in enumerate(["first", "second"]):
            tensor = proto.graph.initializer.add(name=name, data_type=1, dims=[300_000, 1024], data_location=1)
            for key, value in {"location": "w.bin", "offset": index * length, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.seek((index + 1) * length - 4)
            file.write(np.float32(index + 1).tobytes())
    onnx.save(proto, tmp_path / "big.onnx")
    script = "import webnn; print(webnn.onnx.InferenceSession('big.onnx').run(None, {'rows': [0, -1]})[0][:, -1])"
    assert python(script, cwd=tmp_path) == "[0. 3.]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"free_dimension_overrides": {"bacth": 1}},
            "(did you mean 'batch'?), which the model lacks; its dimensions are: 'batch'",
        ),
        ({"free_dimension_bounds": {"n": (1, 2)}}, "its dimensions are: 'batch'"),
        ({"free_dimension_bounds": {"batch": (4, 2)}}, "max_size of 'batch' is 2"),
        ({"free_dimension_bounds": {"batch": 4}}, "the bounds of 'batch' must be"),
        ({"free_dimension_overrides": {"batch": -1}}, "the override of 'batch' is -1"),
        ({"free_dimension_overrides": {"batch": 1}, "free_dimension_bounds": {"batch": (1, 2)}}, "both"),
        ({"preferred_output_location": "gpu"}, "not one of 'cpu', 'ml-tensor'"),
        ({"preferred_output_location": {"some": "cpu"}}, "there is no output 'some'"),
        ({"context": "cpu"}, "context must be an MLContext"),
    ],
)
def test_bad_options(options, message):
    with refuses(message):
        InferenceSession(adder(), **options)


def test_bad_runs(cpu, reference):
    session, x = InferenceSession(adder(), cpu), np.zeros((1, 1000))
    for arguments, message in [
        ((None, {}), "input 'x' is missing. The graph's inputs are: 'x'"),
        ((None, {"x": x, "z": x}), "there is no input 'z'"),
        ((["summ"], {"x": x}), "there is no output 'summ' (did you mean 'sum'?)"),
        (("sum", {"x": x}), "output_names must be a list"),
        ((None, {"x": x[:, :5]}), "input 'x' has shape [1, 5], but [batch, 1000] is expected"),
        ((None, {"x": reference.create_tensor([1, 1000])}), "input 'x' belongs to another context"),
        ((None, {"x": cpu.create_tensor([1, 1000], "int32")}), "is a tensor of int32, but the model's is float32"),
        ((None, {"x": x}, {"sum": x}), "outputs['sum'] must be an MLTensor"),
        ((None, {"x": x}, {"sum": cpu.create_tensor([2, 1000])}), "output 'sum' does not fit its tensor"),
    ]:
        with refuses(message):
            session.run(*arguments)


def test_a_failure_in_the_fallback_names_its_node():
    session = InferenceSession(model("g (float[n] x, int64[1] to) => (float[m] y) { [shaping] y = Reshape(x, to) }"))
    with refuses("run: Reshape 'shaping': ONNX Runtime reports", webnn.OperationError):
        session.run(None, {"x": [1, 2], "to": [3]})
