"""An If on an input becomes one graph for each branch."""

import itertools

import numpy as np
import pytest
from onnx_support import assert_same, model, peer, run_graph

import webnn
from webnn.onnx._branches import branches_of
from webnn.onnx._imported import ImportedModel
from webnn.onnx._load import graph_of

X = np.array([[1, -2, 3]], np.float32)


def choice(condition, result="y", then="Add(x, w)", otherwise="Mul(x, w)"):
    return f"""{result} = If({condition}) <
        then_branch = t () => (float[n, 3] {result}_t) {{ {result}_t = {then} }},
        else_branch = e () => (float[n, 3] {result}_e) {{ {result}_e = {otherwise} }}>"""


def source_of(inputs, body, **weights):
    return model(f"g (float[n, 3] x, {inputs}) => (float[n, 3] y) {{ {body} }}", w=np.float32([2, 3, 5]), **weights)


def split(source):
    return branches_of(ImportedModel(source, None, None))


def assert_splits(source, context, **shapes):
    branches, theirs = split(source), peer(source)
    assert [tuple(x.flags.items()) for x in branches] == [
        tuple(zip(shapes, values, strict=True)) for values in itertools.product((False, True), repeat=len(shapes))
    ]
    for flags, imported in branches:
        graph = graph_of(imported, keep_unused=True)
        assert list(graph.inputs) == ["x"]
        feeds = {name: np.full(shapes[name], value) for name, value in flags.items()}
        assert_same(run_graph(graph, {"x": X}, context), theirs.run(None, {"x": X, **feeds}))


@pytest.mark.parametrize(
    ("declared", "shape", "nodes"),
    [
        ("bool", (), "c = Identity(f)"),
        ("bool[1, 1]", (1, 1), "c = Not(f)"),
        ("bool[k]", (1,), "c = Not(f)"),
        ("bool[?]", (1,), "c = Squeeze(f)"),
        ("bool[n]", (1,), "c = Identity(f)"),
        ("bool[]", (), "c = Not(f)"),
        ("bool[k]", (1,), "i = Cast<to = 7>(f) r = Reshape(i, one) c = Equal(r, one)"),
        ("bool[1]", (1,), "i = Cast<to = 1>(f) r = ReduceMax(i) c = Cast<to = 9>(r)"),
    ],
)
def test_a_condition_computed_from_a_flag(reference, declared, shape, nodes):
    assert_splits(source_of(f"{declared} f", f"{nodes} {choice('c')}", one=[1]), reference, f=shape)


def test_flags_that_are_combined_or_nested(reference):
    inner = choice("h", "z", "Neg(x)", "Relu(x)").removeprefix("z = ")
    source = source_of("bool f, bool[1] g, bool h", f"c = And(f, g) {choice('c', then=inner)}")
    assert_splits(source, reference, f=(), g=(1,), h=())


def test_a_condition_that_reads_the_result_of_another_if(reference):
    first = "c = If(f) <then_branch = t () => (bool a) { a = Not(g) }, else_branch = e () => (bool b) { b = Not(f) }>"
    assert_splits(source_of("bool f, bool g", f"{first} {choice('c')}"), reference, f=(), g=())


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("bool f", "y = Where(f, x, w)"),
        ("bool[k] f", f"i = Cast<to = 1>(f) r = ReduceMax(i) c = Cast<to = 9>(r) {choice('c')}"),
        ("bool f, float v", f"p = Cast<to = 9>(v) c = And(f, p) {choice('c')}"),
        ("bool f, bool g, bool h, bool i", f"p = And(f, g) q = Or(h, i) c = Xor(p, q) {choice('c')}"),
    ],
    ids=["no If", "a mask", "other data", "four flags"],
)
def test_other_models_stay_whole(inputs, body):
    imported = ImportedModel(source_of(inputs, body), None, None)
    assert branches_of(imported) == [({}, imported)]


def test_branches_share_their_weights():
    body = "t = Transpose(m) k = Constant<value = float[3] {1, 2, 3}>() s = Add(x, k) p = MatMul(s, t) "
    body += choice("f", then="Add(p, w)", otherwise="Mul(p, w)")
    graphs = [graph_of(x.imported) for x in split(source_of("bool f", body, m=np.arange(9, dtype="f").reshape(3, 3)))]
    first, second = ({data.ctypes.data for data in graph.constants.values()} for graph in graphs)
    assert first == second
    assert len(first) == 3


def test_unused_inputs_are_kept_on_request():
    _, (_, imported) = split(source_of("float[n, 3] v, bool f", choice("f", otherwise="Add(x, v)")))
    assert list(graph_of(imported).inputs) == ["x"]
    assert list(graph_of(imported, keep_unused=True).inputs) == ["x", "v"]


def test_an_empty_output_is_a_constant_of_the_graph(b):
    source = model(
        "g (float[2] x) => (float[2] y, float[0, 6] z) { y = Neg(x) z = Identity(e) }", e=np.zeros((0, 6), "f")
    )
    graph = graph_of(ImportedModel(source, None, None))
    assert graph.outputs["z"].shape == graph.constants[graph.outputs["z"]].shape == (0, 6)
    with pytest.raises(webnn.NotSupportedError, match=r"cannot hold an input of shape \[0, 6\]"):
        webnn.onnx.load(source, b)
