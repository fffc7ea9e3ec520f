"""Each module against its formula in NumPy, eagerly and traced, and loading weights."""

import json
import pickle
import struct

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import f32
from test_eager import default, refuses  # noqa: F401  (One is a fixture.)

import webnn
from webnn import nn
from webnn._tracing.nests import leaves

rng = np.random.default_rng(0)
IMAGE, SEQUENCE = f32(rng.normal(size=(2, 4, 5, 6))), f32(rng.normal(size=(3, 2, 4)))


def randomized(module):
    weights = {name: f32(rng.uniform(-1, 1, x.shape)) for name, x in module.named_parameters()}
    module.load_state_dict({name: abs(x) if name.endswith("var") else x for name, x in weights.items()})
    return module.state_dict()


def check(module, expected, *args, **kwargs):
    for run in (module, webnn.function(module)):
        for (_, actual), (_, wanted) in zip(leaves(run(*args, **kwargs)), leaves(expected), strict=True):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-4, atol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def windows(x, fill=0.0):
    """Those of kernel_size=(3, 2), stride=2, padding=(1, 0)."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2, ::2]


def spread(x, w):
    """A transposed convolution whose stride is its kernel's size."""
    return np.einsum("nihw,iokl->nohkwl", x, w["weight"]).reshape(2, 3, 10, 12) + w["bias"][:, None, None]


def batch_norm(x, w):
    y = (x.T.swapaxes(2, 3) - w["running_mean"]) / np.sqrt(w["running_var"] + 0.1) * w["weight"] + w["bias"]
    return y.swapaxes(2, 3).T


LAYERS = {
    lambda: nn.Linear(6, 3): lambda x, w: x @ w["weight"].T + w["bias"],
    lambda: nn.Conv2d(4, 3, (3, 2), 2, (1, 0), bias=False): lambda x, w: np.einsum(
        "nihwkl,oikl->nohw", windows(x), w["weight"]
    ),
    lambda: nn.ConvTranspose2d(4, 3, 2, 2): spread,
    lambda: nn.MaxPool2d((3, 2), 2, (1, 0)): lambda x, w: windows(x, -np.inf).max((4, 5)),
    lambda: nn.AvgPool2d((3, 2), 2, (1, 0)): lambda x, w: windows(x).mean((4, 5)),
    lambda: nn.AvgPool2d((3, 2), 2, (1, 0), count_include_pad=False): lambda x, w: np.nanmean(
        windows(x, np.nan), (4, 5)
    ),
    lambda: nn.MaxPool2d(2, 2, ceil_mode=True): lambda x, w: np.maximum.reduceat(
        np.maximum.reduceat(x, [0, 2, 4], 2), [0, 2, 4], 3
    ),
    lambda: nn.AvgPool2d((2, 1), (2, 1), (1, 0), True): lambda x, w: np.add.reduceat(x, [0, 1, 3], 2) / 2,
    lambda: nn.AdaptiveAvgPool2d((2, 1)): lambda x, w: np.stack([x[:, :, :3], x[:, :, 2:]], 2).mean((3, 4))[..., None],
    lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.ReLU6()): lambda x, w: x.mean((2, 3)).clip(0, 6),
    lambda: nn.BatchNorm2d(4, 0.1): batch_norm,
    lambda: nn.LayerNorm(6, 0): lambda x, w: (x - x.mean(3)[..., None]) / x.std(3)[..., None] * w["weight"] + w["bias"],
    lambda: nn.RMSNorm([5, 6], 0.5): lambda x, w: x / np.sqrt((x**2).mean((2, 3), keepdims=True) + 0.5) * w["weight"],
    lambda: nn.Sequential(nn.LeakyReLU(0.5), nn.Tanh(), nn.Identity()): lambda x, w: np.tanh(np.maximum(x, x / 2)),
    lambda: nn.Sequential(nn.SiLU(), nn.ReLU(), nn.Sigmoid()): lambda x, w: sigmoid(np.maximum(x * sigmoid(x), 0)),
    lambda: nn.Sequential(nn.Hardswish(), nn.Softmax(-1)): lambda x, w: softmax(x * np.clip(x + 3, 0, 6) / 6),
    lambda: nn.GELU("tanh"): lambda x, w: x * sigmoid(1.5957691 * (x + 0.044715 * x**3)),
}


@pytest.mark.parametrize("make", LAYERS, ids=lambda make: type(make()).__name__)
def test_layer(make):
    module = make()
    check(module, LAYERS[make](IMAGE, randomized(module)), IMAGE)


def test_embedding():
    module = nn.Embedding(5, 2)
    check(module, randomized(module)["weight"][[4, 0]][None], np.array([[4, 0]]))


def lstm_step(ih, hh, h, c):
    i, f, g, o = np.split(ih + hh, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(ih, hh, h):
    r, z, _ = np.split(sigmoid(ih + hh), 3, -1)
    return ((1 - z) * np.tanh(ih[:, -5:] + r * hh[:, -5:]) + z * h,)


@pytest.mark.parametrize(("kind", "step", "count"), [(nn.LSTM, lstm_step, 2), (nn.GRU, gru_step, 1)])
def test_two_bidirectional_layers(kind, step, count):
    module = kind(4, 5, 2, batch_first=True, bidirectional=True)
    w, x, initial, finals = randomized(module), SEQUENCE, f32(rng.normal(size=(count, 4, 2, 5))), []
    for layer in range(2):
        halves = []
        for order, name in ((1, f"l{layer}"), (-1, f"l{layer}_reverse")):
            state, outputs = initial[:, len(finals)], []
            for item in x[::order]:
                ih, hh = (
                    v @ w[f"weight_{k}_{name}"].T + w[f"bias_{k}_{name}"] for k, v in (("ih", item), ("hh", state[0]))
                )
                state = step(ih, hh, *state)
                outputs.append(state[0])
            halves.append(outputs[::order])
            finals.append(state)
        x = np.concatenate(halves, 2)
    expected = x.swapaxes(0, 1), *np.swapaxes(finals, 0, 1)
    check(module, expected, SEQUENCE.swapaxes(0, 1), tuple(initial) if count == 2 else initial[0])


def test_attention_with_both_masks():
    module = nn.MultiheadAttention(4, 2)
    w, memory = randomized(module), f32(rng.normal(size=(5, 2, 4)))
    hidden, shift = np.arange(5) >= [[5], [3]], f32(rng.normal(size=(3, 5)))
    parts = zip(
        (SEQUENCE, memory, -memory), np.split(w["in_proj_weight"], 3), np.split(w["in_proj_bias"], 3), strict=True
    )
    q, k, v = ((x @ weight.T + bias).reshape(-1, 2, 2, 2) for x, weight, bias in parts)
    weights = softmax(np.where(hidden[:, None, None], -np.inf, np.einsum("tbhd,sbhd->bhts", q, k) / 2**0.5 + shift))
    y = np.einsum("bhts,sbhd->tbhd", weights, v).reshape(3, 2, 4) @ w["out_proj.weight"].T + w["out_proj.bias"]
    check(module, (y, weights.mean(1)), SEQUENCE, memory, -memory, hidden, attn_mask=shift)


def test_a_refused_load_lists_everything_and_changes_nothing():
    module = nn.Sequential(nn.Linear(1, 2), nn.BatchNorm2d(2, affine=False))
    with refuses("used before load_state_dict", webnn.InvalidStateError):
        module(f32([[1]]))
    before = randomized(module)
    bad = {
        "0.weight": np.zeros((1, 2)),
        "0.bias": [0, 0],
        "1.running_mean": [0, 0],
        "2.x": 0,
        "1.num_batches_tracked": 9,
    }
    with refuses(
        r"missing: '1.running_var'; unexpected: '2.x'; '0.weight' has shape \[1, 2\], but must have \[2, 1\]$"
    ):
        module.load_state_dict(bad)
    with refuses("'1.running_var'.* must be real numbers"):
        module.load_state_dict({"0.bias": [0, 0], "1.running_var": ["a", "b"]}, strict=False)
    np.testing.assert_equal(module.state_dict(), before)


def test_safetensors_with_bfloat16(tmp_path):
    header = json.dumps({"weight": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    whole = struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3FC0, 0xC000)
    (path := tmp_path / "w.safetensors").write_bytes(whole)
    assert nn.Linear(2, 1, bias=False).load_state_dict(path).weight.numpy().tolist() == [[1.5, -2]]
    path.write_bytes(whole[:-1])
    for source in (path, tmp_path / "absent"):
        with refuses("cannot be read as safetensors"):
            nn.Linear(2, 1).load_state_dict(source)


class Scale(nn.Module):
    def __init__(self):
        self.factors = [nn.Parameter([1], value=[2])]

    def forward(self, x):
        return x * -self.factors[0]  # The negation has no operand, so it runs during the trace.


def test_new_weights_reach_traces_and_outlive_scopes_and_pickling():
    module, x = Scale(), f32([1])
    traced = webnn.function(module)
    runs = module, traced, traced.concrete(webnn.MLOperandDescriptor(["n"]))
    with webnn.scope():
        assert [float(run(x)) for run in runs] == [-2] * 3
    assert ([float(run(x)) for run in runs], traced.trace_count) == ([-2] * 3, 2)
    module.load_state_dict({"factors.0": [3]})
    assert [float(run(x)) for run in runs] == [-3] * 3
    module.factors = [nn.Parameter([1], value=[4])]
    assert [float(run(x)) for run in (*runs, pickle.loads(pickle.dumps(module)))] == [-4] * 4


def test_any_assignment_to_a_module_reaches_its_traces():
    class Net(nn.Module):
        def __init__(self):
            self.head, self.layers, self.shift = nn.Identity(), [nn.Identity()], 0
            self.layers[0].parent = self

        @webnn.function
        def forward(self, x):
            self.last_shape = x.shape
            return self.head(self.layers[0](x)) + getattr(self, "shift", 100)

    net, x = Net(), f32([2])
    traced, seen = webnn.function(net), []
    for change in (
        lambda: None,
        lambda: setattr(net, "head", Scale()),
        lambda: setattr(net, "shift", 1),
        lambda: delattr(net, "shift"),
        lambda: (net.layers.insert(0, Scale()), net.load_state_dict(net.state_dict())),
    ):
        change()
        seen.append({float(run(x)) for run in (net, traced, net)})
    assert (seen, traced.trace_count) == ([{2}, {-4}, {-3}, {96}, {108}], 5)


def test_mistakes_get_clear_errors():
    linear, attention, lstm = nn.Linear(2, 1), nn.MultiheadAttention(4, 2), nn.LSTM(4, 2)
    for module in (linear, attention, lstm):
        randomized(module)
    assert nn.Sequential(linear, nn.ReLU())[:1]([[0.0, 0.0]]).numpy().tolist() == [linear.bias.numpy().tolist()]
    for call, message in [
        (lambda: setattr(linear, "bias", f32([1])), "bias is a Parameter"),
        (lambda: linear.load_state_dict({"weight": [[1], []]}, strict=False), "cannot be read as an array"),
        (lambda: nn.Module()(IMAGE), "has no forward"),
        (lambda: linear(np.array(1.0)), "the input is a scalar"),
        (lambda: nn.GRU(4, 2, 0), "GRU: num_layers is 0"),
        (
            lambda: attention(SEQUENCE, *[SEQUENCE[:2]] * 2, attn_mask=np.zeros((4, 2, 3))),
            r"not \[3, 2\] or \[4, 3, 2\]",
        ),
        (lambda: lstm(SEQUENCE, np.zeros((1, 2, 2))), "must be a pair"),
    ]:
        with refuses(message):
            call()
