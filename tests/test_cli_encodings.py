"""The commands, where the streams cannot encode a name, as with Windows' code pages, or a file name is not Unicode."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from onnx import helper

from webnn._cli import main

NAME = "é模" + (os.fsdecode(b"\xff") if sys.platform == "linux" else "")
SHOWN = {"cp1252": "é\\u6a21", "ascii": "\\xe9\\u6a21", "utf-8": "é模"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for suffix, op in ((".onnx", "Relu"), ("-random.onnx", "RandomUniformLike")):
        x, y = (helper.make_tensor_value_info(name, 1, ["é模"]) for name in ("é模", "é模y"))
        nodes = [helper.make_node(op, [x.name], [y.name], "é模")]
        proto = helper.make_model(helper.make_graph(nodes, "g", [x], [y]), opset_imports=[helper.make_opsetid("", 21)])
        (tmp_path / (NAME + suffix)).write_bytes(proto.SerializeToString())
    tensor = {"data": [1], "descriptor": {"shape": [1], "dataType": "float32"}}
    call = {"name": "neg", "arguments": [{"input": "x"}], "outputs": "y"}
    graph = {"inputs": {"x": tensor}, "operators": [call], "expectedOutputs": {"y": tensor}}
    cases = {"cases": [{"name": "é模", "graph": graph, "tolerance": {"metric": "ULP", "value": 0}}]}
    (tmp_path / f"{NAME}.json").write_text(json.dumps(cases, ensure_ascii=False), encoding="utf-8")


def invoke(encoding, line):
    done = CliRunner(charset=encoding).invoke(main, line.replace("@", NAME).split(), catch_exceptions=False)
    return done.exit_code, done.stdout_bytes.decode(encoding), done.stderr_bytes.decode(encoding)


@pytest.mark.parametrize("encoding", SHOWN)
@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("run @.onnx --output @.npz", 0),
        ("run @.absent", 2),
        ("inspect @.onnx --html @.html", 0),
        ("bench @.onnx --runs 1 --profile", 0),
        ("convert @.onnx @.safetensors", 0),
        ("convert @.onnx @2.onnx", 0),
        ("check @.onnx", 0),
        ("check @-random.onnx", 1),
        ("export @.onnx @ --dim é模=2", 0),
        ("export @.onnx @", 0),
        ("export @.onnx @ --dim other=2", 2),
        ("export @-random.onnx @", 1),
    ],
)
def test_what_a_stream_cannot_encode_is_escaped(encoding, line, status):
    code, out, err = invoke(encoding, line)
    assert code == status
    assert SHOWN[encoding] in out + err
    assert "?" not in out + err
    if status != 2:
        assert NAME[:2] in json.dumps(json.loads(invoke(encoding, f"{line} --json")[1]), ensure_ascii=False)


def test_json_keeps_a_file_name_whole_and_pages_are_utf_8():
    assert json.loads(invoke("ascii", "check @.onnx --json")[1])["model"] == f"{NAME}.onnx"
    code, out, _ = invoke("cp1252", "conformance @.json --device reference --html @.html")
    assert (code, SHOWN["cp1252"] in out) == (1, True)
    with open(f"{NAME}.html", encoding="utf-8") as page:
        assert "é模" in page.read()


def test_a_real_stream_and_no_file_in_the_locales_encoding():
    options = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    command = [sys.executable, *options, "-m", "webnn", "export", f"{NAME}.onnx", NAME, "--dim", "é模=2"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert SHOWN["cp1252"] in done.stdout.decode("cp1252")
