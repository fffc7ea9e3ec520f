""".pt2 files, as the MODEL of the commands and as a path for `export_js`."""

import dataclasses
import json
import pickle
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from torch_support import assert_agree, normal, torch

import webnn
from webnn._cli import main, models


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    absent: torch.Tensor = None


torch.export.register_dataclass(Output, serialized_type_name="tests.Output")


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 2)
        self.register_buffer("shift", normal(2), persistent=False)

    def forward(self, x, unused):
        return Output(self.layer(x) + (self.shift if x.shape[0] % 4 else 0))


torch.manual_seed(0)
MODULE = Classifier()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "model.pt2"
    shapes = [{0: torch.export.Dim.AUTO}, None]
    torch.export.save(torch.export.export(MODULE, (normal(3, 64), normal(2)), dynamic_shapes=shapes), path)
    return path


def invoke(*args, code=0):
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_every_command_takes_a_pt2_file(saved, tmp_path, monkeypatch):
    graph = models.graph_from_pt2(saved)
    monkeypatch.setattr(models, "graph_from_pt2", {str(saved): graph}.get)  # One conversion serves them all.
    monkeypatch.chdir(tmp_path)
    np.savez("inputs.npz", x=normal(5, 64), unused=normal(2))
    expected = MODULE(normal(5, 64), None).logits
    invoke("run", saved, "--input", "inputs.npz", "--output", "outputs.npz")
    assert_agree(np.load("outputs.npz")["logits"], expected)
    invoke("convert", saved, "graph.safetensors", "--dim", "x_0=5")
    assert_agree(
        webnn.default_context().compute(webnn.load("graph.safetensors"), {"x": normal(5, 64)})["logits"], expected
    )
    assert "float32[x_0, 64]" in invoke("inspect", saved)
    assert json.loads(invoke("bench", saved, "--runs", 2, "--json"))["runs"] == 2
    invoke("check", saved)
    invoke("export", saved, "site")
    assert (tmp_path / "site/model.mjs").exists()
    assert "traced only for shapes with (x_0 % 4) != 0" in invoke("run", saved, "--dim", "x_0=8", code=2)


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_export_js_needs_neither_the_examples_nor_the_classes(saved, tmp_path):
    def change(name, data):
        return (
            pickle.dumps(Marker(tmp_path / "unpickled"))
            if "sample_inputs" in name
            else data.replace(b"tests.", b"absent.")
        )

    webnn.export_js(rewritten(saved, tmp_path / "other.pt2", change), tmp_path / "site", dims={"x_0": 3})
    assert "logits" in (tmp_path / "site/model.d.mts").read_text(encoding="utf-8")
    assert not (tmp_path / "unpickled").exists()


def test_bad_files_are_refused_with_the_cause(saved, tmp_path):
    data, path = saved.read_bytes(), tmp_path / "bad.pt2"
    weight = data.index(MODULE.layer.weight.detach().numpy().tobytes())

    def replaced(old, new):
        return rewritten(saved, path, lambda _, contents: contents.replace(old, new)).read_bytes()

    torch.save(MODULE.state_dict(), path)
    for contents, complaint in [
        (path.read_bytes(), "holds no exported program"),
        (b"", "is not a file of torch.export.save"),
        (b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        (data[: len(data) // 2], "truncated or damaged"),
        (data[:weight] + bytes(4) + data[weight + 4 :], "truncated or damaged: Bad CRC-32"),
        (replaced(b'"use_pickle": false', b'"use_pickle": true'), "as a pickle"),
        (replaced(b'"graph_module"', b'"other"'), "damaged, or needs another version of PyTorch"),
    ]:
        path.write_bytes(contents)
        assert complaint in invoke("inspect", path, code=2)
    assert "cannot be read: No such file" in invoke("inspect", tmp_path / "absent.pt2", code=2)
    assert "If you trust it, download it first" in invoke("inspect", "hf://owner/repo/model.pt2", code=2)
    (tmp_path / "model.onnx").write_bytes(data)
    assert "whose name must end in .pt2" in invoke("inspect", tmp_path / "model.onnx", code=2)
