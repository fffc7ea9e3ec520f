"""`webnn run`, `inspect`, `bench` and `convert`, on models that these tests write."""

import io
import itertools
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support import linux_only

import webnn
from webnn._cli import main
from webnn._cli.feeds import random_feeds
from webnn._cli.layout import lay_out
from webnn._cli.models import Model
from webnn._cli.outline import Outline
from webnn._cli.ports import Port
from webnn._cli.running import Runner
from webnn.onnx import _importer, _model

X = np.float32([[1, -2, 3], [0, 1, 0]])
WEIGHTS = np.float32([[1, 0], [0, 1], [1, 1]])
Y = np.maximum(X @ WEIGHTS, 0)


def write_onnx(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {text}'), path)


def save(path, make):
    with webnn.create_context(device="reference") as context:
        b = webnn.MLGraphBuilder(context)
        b.build(make(b)).save(path)


def layer(b):
    x = b.input("x", [webnn.MLDynamicDimension("batch", 1, 8), 3])
    return {"y": b.relu(b.matmul(x, b.constant(WEIGHTS), label="dense"))}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    save("layer.safetensors", layer)
    write_onnx(
        "layer.onnx",
        """(float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, 0, 0, 1, 1, 1}>
        { ["dense"] t = MatMul(x, w)  y = Relu(t) }""",
    )
    write_onnx(
        "mixed.onnx",
        """(float[n] a, float[n] b) => (float[n] sum, int64[1, ?] file)
        { ["plus"] sum = Add(a, b)  ["find"] places = NonZero(sum)  ["flip"] file = Neg(places) }""",
    )


def cli(*args, status=0):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def report(*args):
    return json.loads(cli(*args, "--json"))


either_kind = pytest.mark.parametrize("model", ["layer.safetensors", "layer.onnx"])


@pytest.mark.parametrize(
    "line",
    [
        "inspect --html a.html",
        "run",
        "bench --runs 1",
        "check",
        "export out",
        "convert a.onnx",
        "convert a.safetensors",
    ],
)
def test_a_command_parses_and_imports_a_model_once(line):
    command, *rest = line.split()
    importer = _importer.Importer
    with (
        mock.patch.object(_model, "parse_model", wraps=_model.parse_model) as parses,
        mock.patch.object(importer, "scope", autospec=True, side_effect=importer.scope) as imports,
    ):
        cli(command, "layer.onnx", *rest, "--dim", "batch=2")
    assert (parses.call_count, imports.call_count) == (1, 1)


def test_convert_names_an_input_that_is_too_large():
    assert "input 'x': the tensor of shape" in cli(
        "convert", "layer.onnx", "a.onnx", "--dim", f"batch={2**30}", status=2
    )


def test_inspect_shows_a_composite_as_connected_webnn_operators():
    write_onnx(
        "bytes.onnx",
        "(float[4] x) => (uint8[4] y, int64[1, ?] z) { y, scale, zero = DynamicQuantizeLinear(x)  z = NonZero(y) }",
    )
    assert "reduce_max" in report("inspect", "bytes.onnx")["operators"]
    outline = Outline(Model.find("bytes.onnx", {}))
    produced = {port.key for call in outline.calls for port in call.outputs}
    assert {outline.outputs["y"].key, outline.calls[-1].inputs[0][1].key} <= produced


def test_convert_keeps_a_shape_only_input_and_drops_an_unused_input():
    write_onnx(
        "shapes.onnx",
        """(float[1] x, float[n] like, float[m] unused) => (float[n] y, float[1] same)
        { s = Shape(like)  y = Expand(x, s)  same = Identity(x) }""",
    )
    cli("convert", "shapes.onnx", "out.safetensors")
    assert list(report("inspect", "out.safetensors")["inputs"]) == ["x", "like"]


@either_kind
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_run_summarises_and_saves(model, device):
    found = report("run", model, "--device", device, "--input", "x.npy", "--output", "y.npy")
    assert np.array_equal(np.load("y.npy"), Y)
    assert (found["devices"], found["random_inputs"], found["saved"]) == ([device], False, "y.npy")
    statistics = {"min": 0, "max": 4, "mean": 1.5, "nan": 0, "infinite": 0}
    assert found["outputs"] == {"y": {"data_type": "float32", "shape": [2, 2], "first": [4, 1, 0, 1], **statistics}}
    assert re.search(r"y +float32\[2, 2\] +0 +4 +1.5 +4 1 0 1\n", cli("run", model, "--input", "x.npy"))


@either_kind
@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.save(file, X.astype(">f8")),
        lambda file: np.save(file, np.asfortranarray(X)),
        lambda file: np.save(file, X.astype(np.int16)),
        lambda file: np.savez(file, X),
        lambda file: np.savez_compressed(file, x=X),
    ],
)
def test_the_forms_in_which_arrays_are_saved(model, write):
    with open("seed=1", "wb") as file:
        write(file)
    cli("run", model, "--input", "seed=1", "--output", "y.npz")
    assert np.array_equal(np.load("y.npz")["y"], Y)


def test_run_names_its_fallback_and_takes_inputs_by_name_or_stem():
    np.save("a.npy", np.float32([1, 2, 3]))
    np.save("other.npy", np.float32([0, -2, 0]))
    args = ("run", "mixed.onnx", "--input", "b=other.npy", "--input", "a.npy", "--output", "out.npz")
    assert report(*args)["fallback_nodes"] == ["find"]
    assert {name: x.tolist() for name, x in np.load("out.npz").items()} == {"sum": [1, 0, 3], "file": [[0, -2]]}
    assert "CPU fallback for 1 node\n" in cli(*args)


def test_outputs_that_json_and_numpy_files_have_no_form_for():
    def odd(b):
        x = b.input("x", [2, 3])
        four = b.quantize_linear(x, b.constant([[1.0]]), b.constant([[0]], "int4"))
        return {"log": b.log(x), "four": four, "scalar": b.reduce_sum(x)}

    save("odd.safetensors", odd)
    outputs = report("run", "odd.safetensors", "--input", "x.npy", "--output", "out.npz")["outputs"]
    assert (outputs["log"]["first"][1::2], outputs["log"]["nan"]) == (["NaN", "-Infinity"], 1)
    assert (outputs["four"]["data_type"], outputs["scalar"]["shape"]) == ("int4", [])
    assert np.load("out.npz")["four"].tolist() == X.tolist()
    assert "(1 NaN) (2 infinite)" in cli("run", "odd.safetensors", "--input", "x.npy")


def test_strings_and_sequences():
    write_onnx("text.onnx", "(string[n] s) => (string[n] same) { same = Identity(s) }")
    np.save("s.npy", ["naïve", "b"])
    cli("run", "text.onnx", "--input", "s.npy", "--output", "same.npy")
    assert np.load("same.npy").tolist() == ["naïve", "b"]
    assert "no random value can be made for the input 's'" in cli("run", "text.onnx", status=2)
    write_onnx("list.onnx", "(float[3] x) => (seq(float) parts) { parts = SplitToSequence(x) }")
    assert report("run", "list.onnx")["outputs"] == {"parts": {"data_type": "sequence", "shape": [3]}}
    assert "'parts' is not a tensor" in cli("run", "list.onnx", "--output", "parts.npz", status=2)


@either_kind
@pytest.mark.parametrize(("dim", "size"), [("batch=5", 5), ("batch=2:4", 2)])
def test_random_inputs_are_seeded_and_their_sizes_are_stated(model, dim, size):
    first, second = (report("run", model, "--dim", dim) for _ in range(2))
    assert first == second
    assert first["outputs"]["y"]["shape"] == [size, 2]
    assert "random, with batch=1\n" in cli("run", model)


def test_random_inputs_suit_a_decoder():
    batch, new, past, total = (
        webnn.MLDynamicDimension(x, 0) for x in ("batch_size", "seq", "past_seq", "past_seq + 1")
    )
    ports = dict.fromkeys(("input_ids", "position_ids", "token_type_ids"), ("int64", (batch, new)))
    ports |= {"attention_mask": ("int64", (batch, total)), "key": ("float16", (batch, 2, past, 4))}
    ports |= {"use_cache_branch": ("bool", (1,)), "pixels": ("uint8", (batch, 3, webnn.MLDynamicDimension("h"), 2))}
    arrays = random_feeds({k: Port(name, np.dtype(name), shape) for k, (name, shape) in ports.items()}, {}).arrays
    assert 0 <= arrays["input_ids"].min() < arrays["input_ids"].max() < 100
    assert arrays["position_ids"].tolist() == [list(range(16))]
    assert (arrays["attention_mask"].tolist(), arrays["token_type_ids"].tolist()) == ([[1] * 16], [[0] * 16])
    assert (arrays["key"].shape, arrays["use_cache_branch"].tolist()) == ((1, 2, 0, 4), [False])
    assert (arrays["pixels"].shape, arrays["pixels"].max()) == ((1, 3, 224, 2), 255)


def test_a_guessed_size_that_a_fallback_node_refuses_is_explained():
    write_onnx("thirds.onnx", "(double[n] x) => (double[?, 3] y) <int64[2] to = {-1, 3}> { y = Reshape(x, to) }")
    assert "The inputs were random, with n=16. Choose others with --dim" in cli("run", "thirds.onnx", status=2)
    assert report("run", "thirds.onnx", "--dim", "n=6")["outputs"]["y"]["shape"] == [2, 3]


def saved(writer, *args, **keywords):
    writer(stream := io.BytesIO(), *args, **keywords)
    return stream.getvalue()


def checkpoint(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(1))


@either_kind
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a .npy or .npz file"),
        (b"1,2,3\n", "not a .npy or .npz file"),
        (pickle.dumps(X), "not a .npy or .npz file"),
        (saved(np.save, X)[:-1], "truncated or damaged"),
        (saved(np.save, X)[:20], "truncated or damaged"),
        (saved(np.savez, x=X)[:-30], "truncated or damaged"),
        (saved(np.save, np.array([{}])), "pickled objects"),
        (saved(np.savez, x=np.array([{}])), "pickled objects"),
        (saved(checkpoint), "'data.pkl' in it is no array"),
        (saved(np.savez, xx=X), "there is no input 'xx' (did you mean 'x'?)"),
        (saved(np.savez), "no --input gives 'x'"),
        (saved(np.save, X.T), "has shape [3, 2], but [batch, 3] is expected"),
        (saved(np.save, X.astype(complex)), "must be real numbers"),
        (saved(np.save, X.astype(str)), "must be real numbers"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_input_files(model, content, message):
    Path("bad").write_bytes(content)
    assert message in cli("run", model, "--input", "bad", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "absent.onnx cannot be read"),
        ("run x.npy", "x.npy is not an ONNX model"),
        ("run hf://owner", "must have the form"),
        ("run layer.onnx --device abacus", "abacus"),
        ("run layer.onnx --dim batch", "must be NAME=N or NAME=MIN:MAX"),
        ("run layer.onnx --dim bach=1", "--dim names 'bach' (did you mean 'batch'?)"),
        ("inspect layer.safetensors --dim bach=1", "--dim names 'bach' (did you mean 'batch'?), which the model lacks"),
        ("run layer.onnx --dim batch=3:2", "MIN is greater than MAX"),
        ("run layer.safetensors --dim batch=9", "max_size=8"),
        ("run layer.onnx --dim batch=1 --input x.npy", "has shape [2, 3], but [1, 3] is expected"),
        ("run layer.onnx --input absent.npy", "absent.npy cannot be read"),
        ("run layer.onnx --input z=x.npy", "there is no input 'z'"),
        ("run layer.onnx --input x.npy --input x=x.npy", "given twice"),
        ("run mixed.onnx --input x.npy", "say which input x.npy is"),
        ("run mixed.onnx --input a=x.npy", "no --input gives 'b'"),
        ("run mixed.onnx --output y.npy", "a .npy file holds one array"),
        ("run layer.onnx --output y.txt", "must end in .npz or .npy"),
        ("run layer.onnx --output absent/y.npy", "there is no folder absent"),
        (f"run layer.onnx --output {'y' * 300}.npy", "cannot be written"),
        ("run layer.onnx --input x.npy --output ./x.npy", "would be lost"),
        ("inspect layer.onnx --html layer.onnx", "would be lost"),
        ("inspect layer.onnx --html .", "it is a folder"),
        ("convert layer.safetensors layer.safetensors", "would be lost"),
        ("convert layer.onnx layer.txt", "must end in .safetensors"),
        ("convert mixed.onnx mixed.safetensors", "NonZero"),
        ("bench layer.onnx --runs 0", "--runs"),
        ("bench layer.onnx --profile --device reference", "the reference device does not use"),
    ],
)
def test_mistakes_are_explained_and_change_no_file(line, message):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert message in cli(*line.split(), status=2)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_an_interrupt_ends_quietly(monkeypatch):
    def interrupted(self, feeds):
        raise KeyboardInterrupt

    monkeypatch.setattr(Runner, "run", interrupted)
    assert cli("run", "layer.onnx", "--output", "y.npz", status=130) == "Interrupted\n"
    assert not Path("y.npz").exists()


def inspect_into(stdout):
    with open(stdout, "wb") as stream:
        command = [sys.executable, "-m", "webnn", "inspect", "layer.onnx"]
        done = subprocess.run(command, stdout=stream, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    assert inspect_into(writer) == (1, "")


@linux_only
def test_a_full_disk_is_named():
    assert inspect_into("/dev/full") == (2, "Error: the output cannot be written: No space left on device\n")


@either_kind
@pytest.mark.parametrize("out", ["out.safetensors", "out.onnx"])
@pytest.mark.parametrize(("dims", "size"), [((), "batch"), (("--dim", "batch=2"), 2)])
def test_convert(model, out, dims, size):
    assert report("convert", model, out, *dims)["files"] == {out: Path(out).stat().st_size}
    onnx.checker.check_model(out, full_check=True) if out.endswith(".onnx") else webnn.load(out).destroy()
    assert report("inspect", out)["inputs"] == {"x": {"data_type": "float32", "shape": [size, 3]}}
    cli("run", out, "--input", "x.npy", "--output", "y.npy")
    assert np.array_equal(np.load("y.npy"), Y)


def test_a_saved_graph_keeps_the_bounds():
    cli("convert", "layer.onnx", "out.safetensors", "--dim", "batch=2:4")
    assert webnn.load("out.safetensors").inputs["x"].shape[0] == webnn.MLDynamicDimension("batch", 2, 4)


@either_kind
def test_inspect(model):
    found = report("inspect", model, "--dim", "batch=4:8")
    assert found["outputs"] == {"y": {"data_type": "float32", "shape": ["batch", 2]}}
    assert (found["operators"], found["parameters"], found["parameter_bytes"]) == ({"matmul": 1, "relu": 1}, 6, 24)
    assert (found["flops"], found["dims"]) == (2 * 4 * 3 * 2, {"batch": 4})
    assert re.search(r"FLOPs +12 with batch=1\n", cli("inspect", model))


@pytest.mark.parametrize(("element", "length"), [("FLOAT16", 18), ("INT4", 5), ("FLOAT4E2M1", 5)])
def test_inspect_counts_the_bytes_of_packed_weights(element, length):
    proto = onnx.load("layer.onnx")
    data_type = onnx.TensorProto.DataType.Value(element)
    proto.graph.initializer.add(name="packed", data_type=data_type, dims=[9], raw_data=bytes(length))
    onnx.save(proto, "packed.onnx")
    assert report("inspect", "packed.onnx")["parameter_bytes"] == 24 + length


@pytest.mark.parametrize(
    ("op", "shapes", "options", "multiplications"),
    [
        ("gemm", [[5, 2], [5, 3]], {"a_transpose": True}, 2 * 3 * 5),
        ("conv2d", [[1, 4, 5, 5], [6, 2, 3, 3]], {"groups": 2}, (6 * 3 * 3) * (2 * 3 * 3)),
        ("conv_transpose2d", [[1, 4, 5, 5], [4, 6, 3, 3]], {"strides": [2, 2]}, (4 * 5 * 5) * (6 * 3 * 3)),
        ("gru", [[7, 2, 5], [1, 9, 5], [1, 9, 3]], {"steps": 7, "hidden_size": 3}, 7 * 2 * 9 * (5 + 3)),
    ],
)
def test_flops(op, shapes, options, multiplications):
    def call(b):
        result = getattr(b, op)(*(b.input(str(index), shape) for index, shape in enumerate(shapes)), **options)
        return {"y": result[0] if isinstance(result, list) else result}

    save("one.safetensors", call)
    assert report("inspect", "one.safetensors")["flops"] == 2 * multiplications


def drawn(model):
    cli("inspect", model, "--html", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert not re.search(r"https?:|src=", page)
    return json.loads(re.search(r'id="model">(.*?)</script>', page)[1])


def test_the_page_has_partitions_edges_and_reasons():
    content = drawn("mixed.onnx")
    nodes = {node["label"]: node for node in content["nodes"]}
    assert content["partitions"] == [part.kind for part in webnn.onnx.InferenceSession("mixed.onnx").partitions]
    assert [nodes[name]["partition"] for name in ("plus", "find", "flip")] == [0, 1, 2]
    assert content["nodes"][nodes["flip"]["inputs"][0][2]] == nodes["find"]
    assert "NonZero" in nodes["find"]["reason"]


def test_only_the_larger_branch_counts_and_shared_weights_count_once():
    write_onnx(
        "if.onnx",
        """(bool[1] c, float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = If(c) <
            then_branch = one () => (float[1, 2] a) { a = MatMul(x, w) },
            else_branch = two () => (float[1, 2] b) { t = MatMul(x, w)  b = MatMul(t, w) }> }""",
    )
    found = report("inspect", "if.onnx")
    assert (found["flops"], found["parameters"], found["fallback_operators"]) == (16, 4, {"If": 1})
    (choice,) = (node for node in drawn("if.onnx")["nodes"] if node["op"] == "If")
    assert [name for name, _, source in choice["inputs"] if source is not None] == ["condition", "then", "else"]


def test_names_stay_text():
    name = "</script><!--{{model}}\x1b[2J\udc80"
    save("names.safetensors", lambda b: {"y": b.relu(b.input(name, [1]), label=name)})
    shown = "</script><!--{{model}}\\x1b[2J\\udc80"
    assert [node["label"] for node in drawn("names.safetensors")["nodes"]] == [shown, shown, "y"]
    assert shown in cli("inspect", "names.safetensors")


def test_the_layout_points_every_edge_down_and_overlaps_nothing():
    numbers = np.random.default_rng(0)
    sources = [sorted({*numbers.integers(max(n - 40, 0), n, n % 4).tolist()}) if n else [] for n in range(1000)]
    trails = lay_out(numbers.integers(30, 200, 1000).tolist(), sources)
    for target, read in enumerate(sources):
        assert all(trails[x][0].row < trails[target][0].row <= trails[x][-1].row + 1 for x in read)
    spots = sorted((spot.row, spot.x - spot.width / 2, spot.x + spot.width / 2) for trail in trails for spot in trail)
    assert all(left[0] < right[0] or left[2] < right[1] for left, right in itertools.pairwise(spots))


@either_kind
def test_bench(model):
    found = report("bench", model, "--runs", "7")
    assert (found["runs"], found["dims"], "profile" in found) == (7, {"batch": 1}, False)
    assert list(found["latency_seconds"]) == ["min", "p50", "p90", "p99", "max"]
    assert list(found["latency_seconds"].values()) == sorted(found["latency_seconds"].values())
    assert re.search(r"%  matmul \[dense\] +MatMul\n", cli("bench", model, "--runs", "2", "--profile"))


def profiled(model):
    rows = report("bench", model, "--device", "cpu", "--runs", "2", "--profile")["profile"]
    return {row["operator"]: row["kernels"] for row in rows}


def test_the_profile_covers_the_fallback():
    assert profiled("mixed.onnx").keys() == {"add [plus]", "NonZero 'find' (fallback)", "neg [flip]"}


@pytest.mark.parametrize("model", ["large.onnx", "large.safetensors"])
def test_the_profile_of_a_model_whose_weights_are_large_enough_to_be_shared(model):
    save("large.safetensors", lambda b: {"y": b.matmul(b.input("x", [1, 4096]), b.constant(np.eye(4096, 2049)))})
    if model == "large.onnx":
        cli("convert", "large.safetensors", model)
    assert list(profiled(model).values()) == [["MatMul"]]


def test_the_profile_covers_the_branch_that_runs():
    write_onnx(
        "if.onnx",
        """(bool c, float[2] x) => (float[2] y) { y = If(c) <
            then_branch = one () => (float[2] a) { ["unused"] a = Exp(x) },
            else_branch = two () => (float[2] b) { ["flip"] t = Neg(x)  ["rest"] b = Mod<fmod = 1>(t, x) }> }""",
    )
    assert profiled("if.onnx").keys() == {"neg [flip]", "Mod 'rest' (fallback)"}


def test_a_fused_kernel_is_charged_to_the_convolution_and_a_loop_once():
    def network(b):
        x = b.conv2d(b.input("x", [1, 16, 8, 8]), b.constant(np.ones((16, 16, 3, 3))), label="stem")
        weights = b.constant(np.ones((1, 3, 6)))
        steps = b.reshape(b.relu(x, label="after"), [96, 1, 6])
        return {"y": b.gru(steps, weights, b.constant(np.ones((1, 3, 1))), 96, 1, label="memory")[0]}

    save("network.safetensors", network)
    kernels = profiled("network.safetensors")
    assert {"Conv", "FusedConv"} & {*kernels["conv2d [stem]"]}
    assert "If" in kernels["gru [memory]"]
    assert "GRU" not in itertools.chain(*kernels.values())
