"""Where the notation and layers differ from PyTorch's on purpose, what they refuse, and what they must not change."""

import collections
import copy
import inspect
import math
import pickle

import numpy as np
import pytest
from support import f32
from test_eager import X, default, refuses, three_ways  # noqa: F401  (One is a fixture.)

import webnn
from webnn import nn, ops


@pytest.mark.parametrize(("name", "formula"), [("max", np.maximum), ("min", np.minimum)])
def test_a_bare_integer_is_compared_with_each_element_and_warns(name, formula):
    for call in (lambda x: getattr(x, name)(2), lambda x: getattr(ops, name)(x, 2)):
        with pytest.warns(UserWarning, match=rf"write {name}\(dim=2\)") as caught:
            results = three_ways(call)
        assert {warning.filename for warning in caught} == {__file__}
        assert [y.tolist() for y in results] == [formula(X, 2).tolist()] * 3
    method = getattr(webnn.tensor(X), name)
    quiet = method(2.0), method(b=2), getattr(webnn.tensor(X).int(), name)(2), getattr(ops, name)(2, X)
    assert [y.tolist() for y in quiet] == [formula(X, 2).tolist()] * 4
    assert method(axis=(0, -1), keepdims=True).tolist() == getattr(X, name)(axis=(0, -1), keepdims=True).tolist()


def test_an_integer_given_to_split_counts_the_parts():
    x = webnn.tensor(np.zeros((6, 4)))
    assert [part.shape for part in (*x.split(2), *x.split(2, axis=-2), *x.split(2, dim=1))] == [(3, 4)] * 4 + [
        (6, 2)
    ] * 2
    with pytest.warns(UserWarning, match="makes 2 parts, where PyTorch makes parts of size 2"):
        assert [part.shape for part in x.split(2, dim=0)] == [(3, 4)] * 2


def test_every_operator_takes_negative_axes_and_the_builder_does_not(b):
    def calls(x, last, middle):
        ids, ones = ops.full_like(x, 1, dtype="int32"), f32(np.ones(4))
        return [
            x.arg_max(last), x.cumulative_sum(middle), x.reduce_l2(axes=[middle, 0]), x.reverse(axes=[last]),
            x.gather([1, 0], axis=last), x.gather_elements(ids, axis=middle), ops.concat([x, x], last),
            x.scatter_elements(ids, x * 0, axis=last), x.layer_normalization(axes=[middle, last]),
            x.batch_normalization(ones, ones, axis=last), x.transpose(permutation=[last, 0, middle]),
            x[None].resample2d(scales=[2, 2], axes=[middle + (middle > 0), last + (last > 0)]),
        ]  # fmt: skip

    expected = [y.tolist() for y in calls(webnn.tensor(X), 2, 1)]
    assert [y.tolist() for y in calls(webnn.tensor(X), -1, -2)] == expected
    np.testing.assert_equal([y.shape for y in webnn.function(calls)(X, -1, -2)], list(map(np.shape, expected)))
    assert ops.reduce_sum(X, dim=-1, keepdim=True).tolist() == ops.reduce_sum(X, axis=[2], keepdims=True).tolist()
    x = b.input("x", [2, 3])
    for call, message in [
        (lambda: b.softmax(x, -1), "outside the range"),
        (lambda: b.softmax(x, dim=1), "no argument 'dim'"),
        (lambda: b.matmul(x, b.input("v", [3])), "its rank must be"),
        (lambda: b.mul(x, x > 0), "b is uint8"),
    ]:
        with refuses(message):
            call()


def test_numpys_functions_still_read_a_tensor_as_an_array():
    x = webnn.tensor(X)
    for function in (
        np.sum,
        np.mean,
        np.var,
        np.std,
        np.max,
        np.argmax,
        np.size,
        np.any,
        np.cumsum,
        np.transpose,
        np.flip,
    ):
        for actual in (function(x), function(m=x) if function is np.flip else function(a=x)):
            np.testing.assert_array_equal(actual, function(X), strict=True)
            assert type(actual) is type(function(X))
    np.testing.assert_array_equal(np.repeat(x, 2, axis=1), np.repeat(X, 2, axis=1))
    np.testing.assert_array_equal(np.concatenate([x, x]), np.concatenate([X, X]))
    assert (np.shape(x), np.squeeze(x[:1]).data_type) == (X.shape, "float32")
    with pytest.raises(TypeError):
        np.copyto(x, 0)


def test_importing_every_operator_leaves_pythons_and_numpys_names_alone():
    names = {}
    exec("from numpy import var\nfrom webnn.ops import *\nfound = sum([1, 2]), var([1, 3]), relu([-1]).shape", names)
    assert names["found"] == (3, 1, (1,))


def test_a_method_describes_itself_as_a_function():
    assert list(inspect.signature(ops.transpose).parameters)[:3] == ["input", "dim0", "dim1"]


def test_bytes_still_wrap_beside_integers_that_are_not_in_a_tensor():
    x = webnn.tensor([1, 200], "uint8")
    assert [(x - other).tolist() for other in (2, [2, 2], np.array([2, 2]))] == [[255, 198]] * 3
    assert [(x - other).tolist() for other in (2.0, f32([2, 2]), webnn.tensor([2, 2]))] == [[-1, 198]] * 3


@pytest.mark.parametrize("use", [lambda n: n**-0.5, lambda n: 1 / n, lambda n: n * 1.5, lambda n: n / n, math.sqrt])
def test_a_dynamic_size_says_how_to_compute_in_floats(use):
    with refuses(r"make it a tensor: ops.full"):
        webnn.function(lambda x: x * use(x.size(0))).concrete(webnn.MLOperandDescriptor(["n"]))
    results = three_ways(lambda x: x * ops.full((), x.size(2), dtype="float32") ** -0.5)
    assert [y.tolist() for y in results] == [(X / 2).tolist()] * 3


def test_numpys_spellings():
    x = webnn.tensor(X)
    assert (x.dtype, x.dtype, x.astype(np.int8).dtype, x.astype(int).dtype) == (np.float32, "float32", "int8", "int64")
    assert (f"{x.mean():.2f}", f"{x}") == ("12.50", str(x))
    assert x.transpose((1, -1, 0)).tolist() == X.transpose(1, 2, 0).tolist()
    assert (x - 2).astype(bool).tolist() == (X - 2).astype(bool).tolist()
    assert ops.sum(X, axis=1).tolist() == ops.einsum("abc->ac", X).tolist() == X.sum(1).tolist()
    assert (ops.matmul([1, 2], [3, 4]).item(), ([1, 0, 0] @ x).tolist()) == (11, X[:, 0].tolist())


def test_a_remainder_is_exact_or_else_nan():
    a, b = f32([1, 1e10, 2.0**100, 1e30, -0.0, 5]), f32([0.1, 0.3, 2, 0.3, 1, -np.inf])
    expected = np.where([0, 0, 0, 1, 0, 0], np.nan, a % b)
    for y in three_ways(lambda x: x % b, a):
        np.testing.assert_array_equal(y, expected)


def test_mistakes_get_clear_errors():
    x, ids = webnn.tensor(X), webnn.tensor([0, 1])
    for call, message in [
        (lambda: x.softmax(-4), "softmax: the axis -4 is out of range for 3 axes"),
        (lambda: x.sum(3), "sum: the axis 3 is out of range"),
        (lambda: x.sum((0, -3)), "names an axis twice"),
        (lambda: x.mean(dim=0, axis=0), "dim and axis are the same argument"),
        (lambda: x.softmax(axis=0, dim=0), "dim is another name for axis"),
        (lambda: x.mean(keepdin=True), "did you mean 'keepdim'"),
        (lambda: x.argmax((0, 1)), "along one axis"),
        (lambda: x.transpose(1), "two axes to swap"),
        (lambda: ids.var(), r"call float\(\) first"),
        (lambda: ids.clamp(0.5), "a bound is a float"),
        (lambda: x[x > 1], "a mask cannot be an index"),
        (lambda: x[[True, False]], "a mask cannot be an index"),
        (lambda: x[x], "must hold integers"),
        (lambda: x[[]], "selects nothing"),
        (lambda: x.__setitem__(0, 1), "cannot be assigned"),
        (lambda: x.item(), "is not a number"),
        (lambda: x.to("float64"), "'float64', which is not one of"),
        (lambda: x.to("cuda:7"), "not 'cuda:7'"),
        (lambda: len(x.sum()), r"len\(\) and iterating need"),
        (lambda: webnn.function(len).concrete(webnn.MLOperandDescriptor(["n"])), r"x.shape\[0\] is its dynamic size"),
        (lambda: webnn.function(lambda x: x.tolist())(X), "has no data until its graph runs"),
        (lambda: ops.zeros(2**20, 2**20), "zeros: .*elements"),
        (lambda: ops.zeros(2, 0), "zeros: "),
        (lambda: ops.full([2], 300, dtype="int8"), "does not fit in int8"),
        (lambda: ops.arange(3, 3), "is not 1 to"),
        (lambda: ops.arange(webnn.MLDynamicDimension("n")), "only in a function"),
        (lambda: ops.stack([x, x[0]]), "must have one shape"),
        (lambda: ops.einsum("ij,jk", x), "is for 2 inputs"),
        (lambda: ops.einsum("abc,abc->d", x, x), "each letter of the output"),
        (lambda: ops.einsum("abc,cba", x, x), "do not broadcast"),
        (lambda: ops.einsum("a1", x), "must be like"),
        (lambda: ops.interpolate(x), "either size or scale_factor"),
        (lambda: ops.interpolate(x, 2, mode="bilinear"), "needs 4 axes"),
        (lambda: ops.interpolate(x, 2, align_corners=False), "does not take align_corners"),
        (lambda: ops.pad(x, (1, 1, 1)), "a pair of amounts"),
        (lambda: ops.pad(x, (5, 0), mode="circular"), "more than the size 4"),
        (lambda: ops.rms_norm(x, [3]), r"must end in \[3\]"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), "needs a stride of 1"),
        (lambda: nn.MaxPool1d(2)(X[0, 0]), "needs 3 axes, or 2 without a batch"),
        (lambda: nn.GroupNorm(1, 4)(X), "not 4 channels"),
        (lambda: nn.PixelShuffle(2)(X), "must end in multiples"),
        (lambda: nn.ModuleDict({"keys": nn.ReLU()}), "cannot name a module"),
    ]:
        with refuses(message):
            call()
    for call in (
        lambda: ops.dropout(x, 0.1),
        lambda: ops.scaled_dot_product_attention(x, x, x, dropout_p=0.1),
        lambda: nn.ReLU().train(),
        lambda: nn.MaxPool2d(2, return_indices=True),
    ):
        with refuses("random|training|indices", webnn.NotSupportedError):
            call()
    with refuses("the index 2 is out of range", IndexError):
        x[[0, 2]]


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(ops.full([2], 3.0))
        self.register_buffer("shift", np.arange(2.0))
        self.register_buffer("mask", np.array([True, False]), persistent=False)
        self.register_buffer("absent", None)

    def forward(self, x):
        return (x * self.scale + self.shift) * self.mask + ops.arange(2).float()


def test_buffers():
    module, x = nn.Sequential(Buffered()), f32([1, 1])
    traced = webnn.function(module)
    assert (list(module.state_dict()), traced(x).tolist()) == (["0.scale", "0.shift"], [3, 1])
    module[0].mask = np.array([True, True])
    module.load_state_dict({"0.scale": [1, 1], "0.shift": [5, 5]})
    for twin in (traced, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert twin(x).tolist() == [6, 7]
    assert list(pickle.loads(pickle.dumps(module)).state_dict()) == ["0.scale", "0.shift"]
    module.register_buffer("ready", ops.zeros(1))
    for twin in (module, copy.deepcopy(module)):
        assert (bool(twin.ready), float(twin.ready), bool(nn.Parameter(ops.zeros(1), False))) == (False, 0, True)


def test_a_module_runs_where_its_input_is(reference):
    module = nn.Sequential(Buffered(), nn.Conv1d(1, 1, 1)).load_state_dict(
        {"1.weight": [[[2]]], "1.bias": [0]}, strict=False
    )
    y = module(webnn.tensor([[1.0, 1.0]], context=reference))
    assert (y.tolist(), y.device.name) == ([[6, 2]], "reference")
    assert module(x=y).device.name == "reference"
    module.forward = lambda x: (webnn.default_context(), ops.ones(1).device)
    assert module(y) == (webnn.default_context(), reference.device)


def test_a_container_runs_what_its_state_dict_names():
    def slopes(container):
        assert list(container.state_dict()) == [f"{name}.weight" for name, _ in container.named_modules() if name]
        assert list(container.children()) == list(container)
        return {name: float(x[0]) for name, x in container.state_dict().items()}

    for container in (nn.Sequential(), nn.ModuleList()):
        container += [nn.PReLU(init=1), nn.PReLU(init=2)]
        setattr(container, "0", nn.PReLU(init=3))
        container.add_module("last", nn.PReLU(init=4))
        assert slopes(container) == {"0.weight": 3, "1.weight": 2, "last.weight": 4}
        delattr(container, "1")
        assert slopes(container) == slopes(copy.deepcopy(container)) == {"0.weight": 3, "last.weight": 4}
        del container[0]
        assert slopes(container) == {"0.weight": 4}
    with pytest.warns(UserWarning, match="Sequential will not run extra"):
        nn.Sequential().extra = nn.ReLU()


def test_a_change_to_a_container_reaches_its_traces():
    class Net(nn.Module):
        def __init__(self):
            self.listed, self.named = nn.ModuleList(), nn.ModuleDict()
            self.chain = nn.Sequential(collections.OrderedDict(first=nn.Identity()))

        def forward(self, x):
            for layer in (*self.listed, *self.named.values(), self.chain):
                x = layer(x)
            return x

    net, seen = Net(), []
    traced = webnn.function(net)
    for change in (
        lambda: None,
        lambda: net.listed.append(nn.LeakyReLU(2)),
        lambda: net.named.update(a=nn.LeakyReLU(3)),
        lambda: setattr(net.chain, "first", nn.LeakyReLU(5)),
        lambda: net.chain.append(nn.LeakyReLU(7)),
        lambda: net.listed.pop(),
        lambda: net.named.pop("a"),
        lambda: net.chain.__setitem__(-1, nn.Identity()),
    ):
        change()
        seen.append({run(f32([-1])).item() for run in (net, traced)})
    assert seen == [{-1}, {-2}, {-6}, {-30}, {-210}, {-105}, {-35}, {-5}]


def test_repr_shows_the_tree():
    module = nn.ModuleDict({"body": nn.Sequential(nn.Linear(2, 3, bias=False), nn.ReLU())})
    module.heads = [nn.Dropout(0.1)]
    assert repr(module).splitlines() == [
        "ModuleDict(",
        "  (body): Sequential(",
        "    (0): Linear(in_features=2, out_features=3, weight=float32[3, 2])",
        "    (1): ReLU()",
        "  )",
        "  (heads.0): Dropout(p=0.1)",
        ")",
    ]
    assert [name for name, _ in module.named_modules()] == ["", "body", "body.0", "body.1", "heads.0"]
    assert (len(list(module.children())), sum(x.numel() for x in module.parameters())) == (2, 6)
