"""Fully masked attention against PyTorch itself, and loading PyTorch's own tensors. `habit_cases` has every layer."""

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


def compare(torch, make, *args, **kwargs):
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
                np.testing.assert_allclose(actual.numpy(), wanted.numpy(), 1e-4, 1e-4, strict=True)


STEPS = normal(3, 2, 4)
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
