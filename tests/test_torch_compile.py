"""`torch.compile(backend="webnn")`, against PyTorch without it. The name comes from the installed entry point."""

import copy

import pytest
from torch_support import normal, torch

import webnn
from webnn._torch import compiled, freezing

nn, assert_close = torch.nn, torch.testing.assert_close


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def spy(monkeypatch, module, name):
    """The results of every call of a function."""
    results, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: results.append(function(*args)) or results[-1])
    return results


def test_one_conversion_serves_every_size_and_every_integer(monkeypatch):
    def function(x, count):
        heads = x.unflatten(2, (2, 2)).transpose(1, 2)
        y = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return y.transpose(1, 2).flatten(2) + count, x > 0, x.shape[1] * count

    conversions, f = spy(monkeypatch, compiled, "convert"), torch.compile(function, backend="webnn")
    for length, count in [(3, 5), (6, 7), (9, 11), (5, 13)]:
        x = normal(2, 4, length).mT
        torch._dynamo.mark_dynamic(x, 1)
        assert_close(f(x, count), function(x, count))
    assert len(conversions) == 2  # Dynamo takes the integer for a constant until it has seen it change.


def test_weights_are_constants_but_never_stale(monkeypatch):
    conversions, builds = spy(monkeypatch, compiled, "convert"), spy(monkeypatch, freezing, "compile_graph")
    model, other, x = nn.Linear(4, 3), nn.Linear(4, 3), normal(2, 4)
    f = torch.compile(lambda module, x: module(x), backend="webnn")

    def through_numpy():
        shared = model.bias.detach().numpy()
        assert_close(f(model, x), model(x))
        shared[0] += 1

    with torch.no_grad():
        assert_close(f(model, x), model(x))
        assert [len(graph.inputs) for graph in builds] == [1]
        for change in (
            lambda: model.weight.data[1, 2].add_(1),
            lambda: model.load_state_dict(nn.Linear(4, 3).state_dict()),
            lambda: setattr(model.weight, "data", normal(3, 4)),
            lambda: setattr(model, "bias", nn.Parameter(normal(3))),
            through_numpy,
        ):
            change()
            for _ in range(freezing._STABLE_CALLS + 1):
                assert_close(f(model, x), model(x))
            assert len(builds[-1].inputs) == 1
        assert_close(f(other, x), other(x))
        count = len(builds)
        for _ in range(40):
            model.weight.mul_(0.9)
            assert_close(f(model, x), model(x))
    assert (len(conversions), len(builds)) == (1, count)


def test_training_gives_pytorchs_gradients_and_statistics():
    model = nn.Sequential(nn.Conv2d(2, 3, 1, bias=False), nn.BatchNorm2d(3), nn.Tanh())
    twin, x = copy.deepcopy(model), normal(2, 2, 3, 3).to(memory_format=torch.channels_last)
    actual, expected = torch.compile(model, backend="webnn")(x), twin(x)
    assert_close(actual, expected, check_stride=True)
    assert_close(model.state_dict(), twin.state_dict())
    actual.sum().backward()
    expected.sum().backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])


def test_writes_and_views_hold_across_a_graph_break(reference, monkeypatch):
    def function(x, state):
        state.mul_(2)
        y = (x + 1).t()
        views = y, y[0], state.view(-1)
        torch._dynamo.graph_break()
        return views, y.t().view(-1) * 2

    builds, results = spy(monkeypatch, freezing, "compile_graph"), []
    for f in (torch.compile(function, backend="webnn"), function):
        with webnn.use(reference), torch.inference_mode():
            (y, row, flat), doubled = f(normal(3, 4), state := normal(2, 2))
            row.add_(1)
            flat.add_(1)
        results.append((y, doubled, state))
    assert_close(*results, check_stride=True)
    assert [graph.devices for graph in builds] == [[reference.device]] * 2


def test_what_cannot_be_expressed_is_an_error():
    class Eigenvalues(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    located = (
        r"aten._linalg_eigh.default in the module '0': .*\n    at .*test_torch_compile.py:\d+: return torch.linalg"
    )
    with pytest.raises(webnn.NotSupportedError, match=located):
        torch.compile(nn.Sequential(Eigenvalues()), backend="webnn")(normal(2, 2))
    with pytest.raises(webnn.NotSupportedError, match=r"random numbers.*eval\(\)"):
        torch.compile(nn.Dropout(), backend="webnn")(normal(2, 2))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="takes no 'mode'"):
        torch.compile(lambda x: x + 1, backend="webnn", mode="max-autotune")(normal(2))
