"""`webnn.quantize`."""

import pickle

import numpy as np
import pytest
from test_cli import cli
from test_eager import default, refuses  # noqa: F401  (One is a fixture.)
from transformer_parts import normal

import webnn
from webnn import nn

IDS = np.array([[3, 69]], np.int32)


class Tied(nn.Module):
    def __init__(self):
        self.table, self.head, self.odd = nn.Embedding(70, 64), nn.Linear(64, 70, bias=False), nn.Linear(70, 70)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.odd(self.head(self.table(ids)))


@pytest.fixture
def module():
    return Tied().load_state_dict(
        {"table.weight": normal(70, 64), "odd.weight": normal(70, 70), "odd.bias": normal(70)}
    )


@pytest.mark.parametrize(("bits", "block_size"), [(4, 16), (4, 32), (8, 64)])
def test_a_module_and_its_graph_get_the_same_nearby_weights(context, module, tmp_path, bits, block_size):
    before, small = module.state_dict(), webnn.quantize(module, bits, block_size)
    after, blocks = small.state_dict(), before["table.weight"].reshape(-1, block_size)
    np.testing.assert_equal((module.state_dict(), after["odd.weight"]), (before, before["odd.weight"]))
    # Rounding to even steps between a block's extreme and its negative leaves a mean square error of step² / 12.
    error, steps = after["head.weight"].reshape(blocks.shape) - blocks, 2 * np.abs(blocks).max(1) / (2**bits - 1)
    assert 0.5 < np.mean(error**2) / np.mean(steps**2 / 12) < 1.05

    expected = after["table.weight"][IDS] @ after["head.weight"].T @ after["odd.weight"].T + after["odd.bias"]
    webnn.quantize(webnn.function(module).concrete(IDS).graph, bits, block_size).save(path := tmp_path / "graph")
    assert path.stat().st_size < 71 * 70 * 4 + 70 * 64 * (bits / 8 + 5 / block_size) + 2500  # The table is there once.
    runs = (
        small,
        webnn.function(pickle.loads(pickle.dumps(small))),
        lambda ids: context.compute(webnn.load(path), {"ids": ids})[0],
    )
    for run in runs:
        np.testing.assert_allclose(np.asarray(run(IDS)), expected, rtol=1e-4, atol=1e-3)
    assert f"uint{bits}[70, 64]" in str(runs[1].concrete(IDS).graph)


@pytest.mark.parametrize("data_type", ["float32", "float16"])
def test_zeros_and_extremes_survive(context, b, data_type):
    weight = np.zeros((64, 64), data_type)
    weight[:, 1], weight[:, 2], weight[0, 3], weight[1, 3] = (
        3,
        -3,
        np.finfo(data_type).max / 4,
        np.finfo(data_type).min / 4,
    )
    graph = webnn.quantize(b.build({"y": b.input("x", [64, 64], data_type) @ weight}), 8)
    np.testing.assert_allclose(context.compute(graph, {"x": np.eye(64)})[0], weight, rtol=0.01)


def test_refusals(module, double):
    for arguments, message in [
        ((module, 3), "bits is 3"),
        ((module, 4, 48), "block_size is 48"),
        ((module, 4, 128), "whose number of inputs block_size=128 divides"),
        ((double,), "there is no matrix"),
        ((print,), "an MLGraph or an nn.Module"),
    ]:
        with refuses(message):
            webnn.quantize(*arguments)
    with refuses("the weight of 'table' holds a NaN"):
        webnn.quantize(module.load_state_dict({"table.weight": np.full((70, 64), np.nan)}, strict=False))


def test_the_command(module, tmp_path):
    webnn.function(module).concrete(IDS).graph.save(source := tmp_path / "a.safetensors")
    assert (
        cli("convert", source, target := tmp_path / "b.safetensors", "--quantize", 4, "--block-size", 64).exit_code == 0
    )
    assert "uint4[70, 1]" in str(webnn.load(target))
    assert "needs --quantize" in cli("convert", source, target, "--block-size", 64).output


def test_tables_of_positions_and_masks_stay_exact(b):
    ids, angles = b.input("ids", [2], "int32"), np.outer(np.arange(64), np.arange(64) / 64)
    tables = np.cos(angles), np.sin(angles), np.triu(np.full((64, 64), -np.inf), 1), normal(64, 64)
    graph = webnn.quantize(b.build({str(i): b.gather(b.constant(x), ids) for i, x in enumerate(tables)}))
    assert str(graph).count("dequantize_linear") == 1
