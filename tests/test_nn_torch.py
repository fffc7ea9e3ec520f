"""Every layer against PyTorch itself, eagerly and traced, and loading PyTorch's own tensors."""

import math

import numpy as np
import pytest
from support import f32, unavailable
from test_eager import default, refuses  # noqa: F401  (One is a fixture.)

import webnn
from webnn import nn
from webnn._tracing.nests import leaves, mapped

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def torch():
    try:
        import torch
    except ImportError:
        unavailable("PyTorch is not installed")
    return torch


def normal(*shape):
    return f32(rng.normal(size=shape))


def compare(torch, make, *args, tolerance=1e-4, **kwargs):
    """`make` builds the layer from either library's `nn`."""
    theirs = make(torch.nn).eval()
    for name, value in theirs.state_dict().items():
        if value.is_floating_point():
            value.copy_(torch.from_numpy(rng.uniform(0.1 if name.endswith("var") else -1, 1, value.shape)))
    ours = make(nn).load_state_dict(theirs.state_dict())
    given = mapped(lambda _, x: torch.from_numpy(x) if isinstance(x, np.ndarray) else x, (args, kwargs))
    with torch.no_grad():
        expected = theirs(*given[0], **given[1])
    for run in (ours, webnn.function(ours)):
        for (_, actual), (_, wanted) in zip(leaves(run(*args, **kwargs)), leaves(expected), strict=True):
            if actual is not None or wanted is not None:
                np.testing.assert_allclose(actual.numpy(), wanted.numpy(), tolerance, tolerance, strict=True)


IMAGE, STEPS, STATE = normal(2, 4, 5, 7), normal(3, 2, 4), normal(4, 3, 5)
EXTREMES = f32([[math.nan, math.inf, 1], [-0.0, 1e-20, 3], [-3, 6, 100], [-100, 1e4, -1e4]])
LAYERS = [
    (lambda nn: nn.Linear(7, 3), IMAGE),
    (lambda nn: nn.Linear(7, 1, False), IMAGE[0, 0, 0]),
    (lambda nn: nn.Embedding(5, 3), np.array([[4, 0], [1, 1]])),
    (lambda nn: nn.Conv2d(4, 6, (3, 2), (2, 1), (3, 0), (1, 2), 2), IMAGE),
    (lambda nn: nn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False), IMAGE),
    (lambda nn: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, 2), IMAGE),
    (lambda nn: nn.MaxPool2d(3, 2, 1), IMAGE - 9),
    (lambda nn: nn.MaxPool2d(2, 3, 1, ceil_mode=True), IMAGE - 9),  # The last window would start in the padding.
    (lambda nn: nn.MaxPool2d(2, None, 1, 2, ceil_mode=True), IMAGE - 9),
    (lambda nn: nn.Sequential(nn.MaxPool2d(2, None, 1, 3), nn.Tanh()), IMAGE[:, :, :2]),  # A window misses the image.
    (lambda nn: nn.AvgPool2d((2, 4), (2, 3), 1, True), IMAGE),
    (lambda nn: nn.AvgPool2d((2, 4), (2, 3), 1, True, False), IMAGE),
    (lambda nn: nn.AvgPool2d(6, ceil_mode=True), IMAGE),
    (lambda nn: nn.AdaptiveAvgPool2d(1), IMAGE),
    (lambda nn: nn.AdaptiveAvgPool2d((9, 3)), IMAGE),
    (lambda nn: nn.BatchNorm2d(4, 0.1), IMAGE),
    (lambda nn: nn.BatchNorm2d(4, affine=False), IMAGE),
    (lambda nn: nn.LayerNorm([5, 7], 1e-12, bias=False), IMAGE),
    (lambda nn: nn.LayerNorm(3), EXTREMES),
    (lambda nn: nn.RMSNorm([5, 7], 0.5), IMAGE),
    (lambda nn: nn.RMSNorm(7), IMAGE * 1e-4),  # The default `eps` matters here.
    (lambda nn: nn.RMSNorm(3, elementwise_affine=False), EXTREMES),
    (lambda nn: nn.LSTM(4, 5, bias=False), STEPS),
    (lambda nn: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True), STEPS, (STATE, -STATE)),
    (lambda nn: nn.GRU(4, 5, 3), STEPS * 100),
    (lambda nn: nn.GRU(4, 5, 2, False, True, bidirectional=True), STEPS, STATE),
    (lambda nn: nn.MultiheadAttention(4, 2, bias=False, batch_first=True), STEPS, -STEPS, STEPS * 2),
    (lambda nn: nn.Sequential(nn.Flatten(-3, -2), nn.Identity(), nn.Softmax(1), nn.Flatten()), IMAGE),
    (lambda nn: nn.Softmax(-1), EXTREMES),
    (lambda nn: nn.LeakyReLU(-2), EXTREMES),
    (lambda nn: nn.GELU("tanh"), EXTREMES),
    (lambda nn: nn.GELU(), EXTREMES[1:]),
    *[
        (lambda nn, name=name: getattr(nn, name)(), EXTREMES)
        for name in "ReLU ReLU6 SiLU Hardswish Sigmoid Tanh".split()
    ],
]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: type(case[0](nn)).__name__)
def test_layer(torch, case):
    compare(torch, *case)


def test_rms_normalization_of_float16_does_not_overflow(torch):
    compare(torch, lambda nn: nn.RMSNorm(7, elementwise_affine=False), (IMAGE * 500).astype("f2"), tolerance=2e-3)


LEFT_PADDING, CAUSAL = np.array([[1, 0, 0], [0, 0, 0]], bool), np.triu(np.ones((3, 3), bool), 1)
MASKS = {
    "together": {"key_padding_mask": LEFT_PADDING, "attn_mask": CAUSAL},
    "a sequence": {"key_padding_mask": np.array([[1, 1, 1], [0, 0, 1]], bool)},
    "a query": {"attn_mask": ~CAUSAL},
    "a head": {"attn_mask": np.stack([CAUSAL, ~CAUSAL, CAUSAL, CAUSAL])},
}


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("masks", MASKS)
def test_queries_whose_keys_are_all_masked(torch, masks, need_weights):
    for hidden, batch_first in [(None, False), (None, True), (-math.inf, False), (np.finfo("f4").min, True)]:
        given = {name: x if hidden is None else f32(np.where(x, hidden, 0.5)) for name, x in MASKS[masks].items()}
        x = STEPS.swapaxes(0, 1) if batch_first else STEPS

        def make(nn, batch_first=batch_first):
            return nn.MultiheadAttention(4, 2, batch_first=batch_first)

        compare(torch, make, x, -x, 2 * x, need_weights=need_weights, **given)


def test_masked_queries_with_dynamic_sizes(torch):
    theirs = torch.nn.MultiheadAttention(4, 2).eval()
    ours = nn.MultiheadAttention(4, 2).load_state_dict(theirs.state_dict())
    shapes = [(["n", "batch", 4], "float32"), (["batch", "n"], "uint8"), (["n", "n"], "uint8")]
    function = webnn.function(lambda x, padding, causal: ours(x, x, x, padding, False, causal)[0])
    actual = function.concrete(*(webnn.MLOperandDescriptor(*x) for x in shapes))(STEPS, LEFT_PADDING, CAUSAL)
    x, padding, causal = map(torch.from_numpy, (STEPS, LEFT_PADDING, CAUSAL))
    np.testing.assert_allclose(actual.numpy(), theirs(x, x, x, padding, False, causal)[0].detach(), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_weights_as_pytorch_holds_them(torch, dtype):
    whole = torch.from_numpy(normal(4, 6)).to(getattr(torch, dtype))
    for tensor in (whole, whole.T, whole[::2, 1:], whole[1, 1], whole[:1].expand(3, 6), torch.nn.Parameter(whole)):
        module = nn.Module()
        module.weight = nn.Parameter(list(tensor.shape))
        module.load_state_dict({"weight": tensor})
        np.testing.assert_array_equal(module.weight.numpy(), tensor.detach().float().numpy(), strict=True)


def test_tensors_without_plain_data_are_refused(torch):
    weight = torch.ones(1, 2)
    for tensor in (weight.to("meta"), weight.to_sparse(), weight.to(torch.complex64), weight.bfloat16().to("meta")):
        with refuses("load_state_dict: 'weight' (cannot be read|must be real)"):
            nn.Linear(2, 1, False).load_state_dict({"weight": tensor})


def test_a_module_follows_a_tensor_of_pytorch(torch):
    module = nn.Module()
    module.scale = torch.ones(1)
    function = webnn.function(lambda x: x * module.scale)
    assert float(function(f32([2]))) == float(function(f32([2]))) == 2
    module.scale.mul_(3)
    assert (float(function(f32([2]))), function.trace_count) == (6, 2)
