"""`webnn convert --calibration`."""

import json

import numpy as np
import onnx
import pytest
from calibration_support import Network, Nodes, built, error, resnet, samples
from test_cli import cli

import webnn

DATA = samples(7, 3, 16, 16)


@pytest.fixture
def convert(cpu, tmp_path):
    """Converts the small ResNet, or another graph, with the file `data.npz`."""

    def run(*options, batch="n", graph=None, out="out.safetensors"):
        (graph or built(cpu, resnet, (batch, 3, 16, 16))).save(source := tmp_path / "model.safetensors")
        return cli("convert", source, tmp_path / out, "--calibration", tmp_path / "data.npz", *options)

    return run


def report_of(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["calibration"]


def test_the_report_and_the_result(cpu, convert, tmp_path):
    np.savez(tmp_path / "data.npz", x=DATA)
    report = report_of(convert("--json", "--quantize", 8, "--exclude", "head", "--exclude", "ste*"))
    small = webnn.load(tmp_path / "out.safetensors", cpu)
    measured = error(*(cpu.compute(graph, {"x": DATA})[0] for graph in (small, built(cpu, resnet))))
    assert report["outputs"] == {"y": pytest.approx(measured)}
    assert {"narrow", "wide"} <= report["nodes"].keys() <= {"narrow", "wide", "sum"}
    assert not any(Nodes(small).operand_types("head") + Nodes(small).operand_types("stem"))
    text = convert("--exclude", "head", "--exclude", "stem", out="out.onnx").output
    assert f"{measured:.2%}  y" in text
    assert f"{report['nodes']['wide']:.2%}  wide" in text
    # Other runtimes look for these pairs with nothing between them.
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    stored = {node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
    assert {node.op_type for node in nodes if stored.intersection(node.input)} == {"DequantizeLinear"}


def test_the_ways_to_save_samples_agree(convert, tmp_path):
    path, reports = tmp_path / "data.npz", []
    for save in [
        lambda: np.savez(path, x=DATA),
        lambda: np.savez(path, DATA),
        lambda: np.savez(path, *DATA[:, None]),
        lambda: np.savez_compressed(path, x=DATA.astype(">f8", order="F")),
        lambda: np.savez(path, x=DATA[:, None]),
        lambda: np.save(tmp_path / "data.npy", DATA) or (tmp_path / "data.npy").replace(path),
    ]:
        save()
        reports.append(report_of(convert("--json", batch=1)))
    assert reports[0]["batches"] == 7
    assert all(report == reports[0] for report in reports)


@pytest.mark.parametrize(("batch", "count"), [(2, 4), (7, 1), (16, 1), (webnn.MLDynamicDimension("n", 2, 3), 3)])
def test_no_sample_is_lost_to_the_size_of_a_batch(cpu, convert, tmp_path, batch, count):
    data = DATA.copy()
    data[-1] *= 10
    np.savez(tmp_path / "data.npz", x=data)
    assert report_of(convert("--json", batch=batch))["batches"] == count
    nodes = Nodes(webnn.load(tmp_path / "out.safetensors", cpu))
    assert nodes.parameters(nodes.labelled["stem"].inputs[0])[0].item() * 255 > 30


def test_several_inputs(cpu, convert, tmp_path):
    n = Network(cpu)
    graph = n.b.build({"y": n.linear(n.b.input("a", [2, 8]), 4) * n.b.input("b", [2, 1]) + n.b.input("c", [4])})
    a, b, c, path = samples(6, 8), samples(6, 1), samples(4), tmp_path / "data.npz"
    np.savez(path, c=c, b=b, a=a)  # The third has no samples, so every batch gets it.
    report = report_of(convert("--json", graph=graph))
    np.savez(path, a, b, c)
    assert report_of(convert("--json", graph=graph)) == report
    np.savez(path, a=a, b=b[:5], c=c)
    assert "'a' has 6, 'b' has 5" in convert(graph=graph).output


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": DATA}, ["--quantize", 4], "cannot go with --quantize 4"),
        ({"x": DATA}, ["--block-size", 32], "cannot go with --block-size"),
        ({"x": DATA}, ["--exclude", "haed"], "did you mean 'head'"),
        ({"images": DATA}, [], "there is no input 'images'"),
        ({}, [], "input 'x' is missing"),
        ({"x": DATA[:0]}, [], "holds no sample"),
        ({"x": DATA.transpose(0, 2, 3, 1)}, [], "has shape [7, 16, 16, 3]"),
        ({"x": np.array([DATA, DATA[:2]], object)}, [], "holds pickled objects"),
        ({"x": np.array(["cat.png"])}, [], "must be real numbers"),
        ({"x": DATA * np.nan}, [], "holds a NaN"),
    ],
)
def test_refusals(convert, tmp_path, arrays, options, message):
    np.savez(tmp_path / "data.npz", **arrays)
    result = convert(*options)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert not (tmp_path / "out.safetensors").exists()


def test_a_file_that_cannot_be_read(convert, tmp_path):
    assert "data.npz cannot be read" in convert().output
    np.savez(path := tmp_path / "data.npz", x=DATA)
    path.write_bytes(path.read_bytes()[:-100])
    assert "truncated or damaged" in convert().output
    assert "--exclude needs --calibration" in cli("convert", "a.onnx", "b.onnx", "--exclude", "head").output
