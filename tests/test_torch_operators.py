"""PyTorch's sorts, scatters, masks and recurrent layers, as its exporters write them, against PyTorch itself."""

import io
import itertools
import math
import warnings

import numpy as np
import pytest
from torch_support import Function, normal, torch

import webnn

rnn = torch.nn.utils.rnn


def assert_agree(actual, expected):
    for index, (x, y) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(np.asarray(x), y.detach(), rtol=1e-5, atol=1e-6, strict=True, err_msg=f"{index=}")


def through_from_torch(module, runs, context):
    """With several runs, the first axis of every argument is dynamic."""
    shapes = [({0: torch.export.Dim.DYNAMIC},) * len(runs[0])] if len(runs) > 1 else None
    function = webnn.from_torch(module, runs[0], dynamic_shapes=shapes, context=context)
    for args in runs:
        assert_agree(function(*(x.numpy() for x in args)), module(*args))


def through_torchscript(module, runs, batch_axes, *contexts):
    names, stream = [f"x{index}" for index in range(len(runs[0]))], io.BytesIO()
    dynamic = {name: {axis: "n"} for name, axis in zip(names, batch_axes, strict=True)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, runs[0], stream, input_names=names, dynamic_axes=dynamic, dynamo=False)
    for context, args in itertools.product(contexts, runs):
        session = webnn.onnx.InferenceSession(stream.getvalue(), context, fallback=False)
        assert_agree(session.run(None, {name: x.numpy() for name, x in zip(names, args, strict=True)}), module(*args))


def assignments(x):
    a, b, c, d, e = (x.clone() for _ in range(5))
    slices, samples = x[..., 0] > 0, x[:, 0, 0] > 0
    a[a < 0] = 0
    b[b > 0] *= 2
    c[c > 0] = c[c > 0].log()
    d[slices] += d[slices].relu() / 2
    e[samples] = e[samples].exp() + x[samples]
    return a, b, c, d, e, x.masked_scatter(slices[..., None].expand_as(x), x * 3)


def more_assignments(x):
    y = x.clone()
    y[x[..., 0] > 0] = torch.arange(4.0)
    y[:, x[0, :, 0] > 0] = -math.inf
    return (y,)


# TorchScript fixes the number of selected slices if it is 1 in the example.
BATCHES = [(normal(9, 3, 4),), (normal(2, 3, 4),), (-normal(2, 3, 4).abs(),)]


def test_assignments_through_a_mask_from_torchscript(cpu, reference):
    through_torchscript(Function(assignments), BATCHES, [0], cpu, reference)


def test_assignments_through_a_mask(cpu):
    through_from_torch(Function(assignments), BATCHES, cpu)
    through_from_torch(Function(more_assignments), BATCHES[:1], cpu)


def test_sorting(reference):
    def function(x):
        ties = x.round()
        stable = *ties.sort(dim=0, stable=True, descending=True), ties.argsort(stable=True)
        return *stable, *x.topk(2, 1), *x.kthvalue(3), *x.median(0, True), x.median()

    with_nan = normal(4, 3, 4)
    with_nan[1, 2, 3] = math.nan
    through_from_torch(Function(function), [*BATCHES, (with_nan,)], reference)


def test_scatters(reference):
    def function(x, index):
        results = [x.index_add(1, index[0, :, 0], x, alpha=2), x.scatter_add(1, index, x)]
        results.append(x.index_put((index[0, :, 0], index[0, :, 1]), x[0], accumulate=True))
        kinds = [("mean", True), ("mean", False), ("amax", False)]
        return *results, *(x.scatter_reduce(1, index, x.log(), kind, include_self=own) for kind, own in kinds)

    x = normal(9, 3, 4)
    through_from_torch(Function(function), [(x.relu(), (x.flip(2) > 0).long())], reference)


def test_atan2_has_its_quadrants_zeros_and_infinities(cpu):
    magnitudes = torch.tensor([0, 1e-30, 0.5, 3, 1e30, math.inf, math.nan])
    y, x = (column.clone() for column in torch.cartesian_prod(*[torch.cat([magnitudes, -magnitudes])] * 2).T)
    expected = torch.atan2(y, x).numpy()
    actual = np.asarray(webnn.from_torch(Function(torch.atan2), (y, x), context=cpu)(y.numpy(), x.numpy()))
    np.testing.assert_allclose(actual, expected, rtol=4e-7)
    assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("kind", ["RNN", "LSTM"])
def test_packed_sequences(cpu, reference, kind):
    torch.manual_seed(0)
    layer = getattr(torch.nn, kind)(4, 5, 2, bidirectional=True)

    def function(x, lengths):
        packed, last = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed)[0], *(last if kind == "LSTM" else [last])

    runs = [(normal(4, len(lengths), 4), torch.tensor(lengths)) for lengths in ([2, 4, 1], [4, 3])]
    through_torchscript(Function(function, layer), runs, [1, 0], cpu, reference)
