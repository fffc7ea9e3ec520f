"""Nodes that read only constants: folded whatever their operator, within limits, and without losing quantization."""

import time

import ml_dtypes
import numpy as np
import pytest
from onnx_support import assert_matches_peer, assert_same, kinds, model, peer, run_graph

import webnn
from webnn.onnx import _evaluation
from webnn.onnx._imported import ImportedModel
from webnn.onnx._load import graph_of

W = np.random.default_rng(0).standard_normal((1, 24, 24), np.float32)
X = {"x": np.float32([0.5])}
LOOP = """Loop(count, , w) <body = b (int64 i, bool c, float[1, 24, 24] s) => (bool d, float[1, 24, 24] t)
    {{ d = Identity(c) {} }}>"""


def adding(nodes, **weights):
    """A model that adds its input to the result `k` of some nodes."""
    return model(f"g (float[1] x) => (float[] y) {{ {nodes} y = Add(x, k) }}", w=W, **weights)


def operators(source):
    return [node.op for node in graph_of(ImportedModel(source, None, None)).nodes]


FOLDED = {
    "a large input": adding('k = Resize<mode = "cubic">(m, , , sizes)', m=W[0], sizes=[9, 9]),
    "after mapped nodes": adding(
        'e = Tanh(w) s = Squeeze(e) t = Transpose(s) k = Resize<mode = "cubic">(t, , , sizes)', sizes=[30, 30]
    ),
    "a chain": adding(
        "t = Transpose<perm = [0, 2, 1]>(w) a = Mod<fmod = 1>(w, t) m = Mul(a, w) k = Mod<fmod = 1>(m, t)"
    ),
    "a vendor's operator": adding("k = com.microsoft.Inverse(m)", m=np.eye(24, dtype="f") * 9 + W[0]),
    "after a vendor's operator": adding("e = com.microsoft.Gelu(w) k = Mod<fmod = 1>(e, w)"),
    "Loop": adding("k = " + LOOP.format("t = Add(s, w)"), count=3),
    "Scan": adding(
        """last, k = Scan(zero, m) <num_scan_inputs = 1, body = b (float[24] s, float[24] row)
        => (float[24] t, float[24] u) { t = Add(s, row) u = Neg(t) }>""",
        zero=np.zeros(24, "f"),
        m=W[0],
    ),
    "double": adding("d = Cast<to = 11>(w) e = Exp(d) p = Tile(e, two) k = Cast<to = 1>(p)", two=[2, 1, 1]),
    "bfloat16": adding("d = Cast<to = 16>(w) k = Cast<to = 1>(d)"),
    "bfloat16 weights": adding("k = Cast<to = 1>(h)", h=W.astype(ml_dtypes.bfloat16)),
    "strings": adding("s = Cast<to = 8>(w) k = Cast<to = 1>(s)"),
    "sequences": adding("e = SequenceEmpty() s = SequenceInsert(e, w) k = ConcatFromSequence<axis = 0>(s)"),
    "a size from data": adding("r = Relu(w) n = NonZero(r) k = Cast<to = 1>(n)"),
    "an omitted output": adding("u, , , n = Unique(w) c = Cast<to = 1>(n) m = Mul(u, c) k = Mod<fmod = 1>(m, c)"),
}


@pytest.mark.parametrize("name", FOLDED)
def test_a_node_of_constants_is_folded(name, context):
    assert_matches_peer(FOLDED[name], X, fallback=False, context=context)
    assert operators(FOLDED[name]) == ["add"]


def test_a_value_that_a_converter_needs_may_come_from_large_constants():
    text = """g (float[1] x) => (float[] y) {
        top = ArgMax<axis = 0>(v) e = Expand(x, top) most = ReduceMax(v) c = Cast<to = 9>(most)
        y = If(c) <then_branch = t () => (float[] a) { a = Neg(e) },
            else_branch = e () => (float[] b) { b = Abs(e) }> }"""
    assert_matches_peer(model(text, v=W.ravel()), X, fallback=False)


def test_a_constant_sequence_reaches_the_fallback_and_the_caller():
    text = """g (int64 i) => (float[] y, seq(float[]) s) { s = SplitToSequence<axis = 1>(w) y = SequenceAt(s, i) }"""
    source, feeds = model(text, w=W), {"i": np.array(3)}
    ours, theirs = webnn.onnx.InferenceSession(source).run(None, feeds), peer(source).run(None, feeds)
    assert_same([ours[0], *ours[1]], [theirs[0], *theirs[1]])


def test_large_nodes_that_map_are_not_evaluated():
    assert operators(adding("k = Exp(w)")) == ["exp", "add"]


@pytest.mark.parametrize(
    "nodes",
    [
        "k = RandomUniformLike(w)",
        "k = RandomNormal<shape = [300]>()",
        "k = Dropout(w, half, yes)",
        "k = " + LOOP.format("t = RandomNormalLike(s)"),
    ],
)
def test_random_nodes_are_never_folded(nodes):
    session = webnn.onnx.InferenceSession(adding(nodes, count=1, half=np.float32(0.5), yes=True))
    assert not np.array_equal(session.run(None, X), session.run(None, X))


@pytest.mark.parametrize(
    ("nodes", "culprit"),
    [
        ("d = Cast<to = 11>(w) r = Resize(d, , , huge) k = Cast<to = 1>(r)", "Resize"),
        ("d = Cast<to = 11>(one) e = Expand(d, huge) k = Cast<to = 1>(e)", "Expand"),
        ("e = Expand(one, huge) k = Mod<fmod = 1>(e, one)", "Mod"),
        ("k = " + LOOP.format("t = Neg(s)"), "Loop"),
    ],
)
def test_huge_or_endless_nodes_are_refused_quickly(nodes, culprit, monkeypatch):
    monkeypatch.setattr(_evaluation, "LOOP_SECONDS", 0.05)
    source, start = adding(nodes, huge=[1, 40000, 40000], one=np.float32(1), count=2**62), time.monotonic()
    with pytest.raises(webnn.NotSupportedError, match=culprit):
        webnn.onnx.InferenceSession(source, fallback=False)
    assert time.monotonic() - start < 5


def test_the_limit_on_results_is_for_the_whole_model(monkeypatch):
    monkeypatch.setattr(_evaluation, "FREE_ELEMENTS", 0)
    chain = " ".join(f"v{i + 1} = Mod<fmod = 1>(v{i}, half)" for i in range(10))
    session = assert_matches_peer(adding(f"v0 = Identity(w) {chain} k = Identity(v10)", half=np.float32(0.5)), X)
    assert kinds(session) == ["fallback", "webnn"]
    assert len(session.partitions[0].nodes) == 10 - _evaluation.ELEMENTS_PER_WEIGHT


# Quantized constants.

Q = np.arange(-6, 6, dtype=np.int8)
STEPS = {"s": np.float32(0.25), "z": np.int8(1)}


@pytest.mark.parametrize(
    ("shape", "nodes", "filter", "types"),
    [
        ([1, 3, 2, 2], "b = DequantizeLinear(n, s) y = Conv(x, w, b)", Q.reshape(4, 3, 1, 1), ["int32", "int8"]),
        ([1, 3, 2], "b = DequantizeLinear(n, s) y = Conv(x, w, b)", Q.reshape(4, 3, 1), ["int32", "int8"]),
        ([2, 3], "b = DequantizeLinear(n, s) y = Gemm(x, w, b)", Q.reshape(3, 4), ["int32", "int8"]),
        ([2, 3], "t = Transpose(w) y = MatMul(x, t)", Q.reshape(4, 3), ["int8"]),
        (
            [1, 3, 2, 2],
            "i = QuantizeLinear(x, s, z) o = QLinearConv(i, s, z, q, s, z, s, z, n) y = DequantizeLinear(o, s, z)",
            Q.reshape(4, 3, 1, 1),
            ["int32", "int8"],
        ),
    ],
    ids=["Conv", "Conv 1-D", "Gemm", "MatMul", "QLinearConv"],
)
def test_small_filters_and_biases_stay_quantized(shape, nodes, filter, types, context):
    text = f"g (float{shape} x) => (float[] y) {{ w = DequantizeLinear(q, s, z) {nodes} }}"
    source = model(text, q=filter, n=np.int32([1, -2, 3, 4]), **STEPS)
    graph, feeds = graph_of(ImportedModel(source, None, None)), {"x": W.ravel()[: np.prod(shape)].reshape(shape)}
    dequantized = [node.inputs[0] for node in graph.nodes if node.op == "dequantize_linear"]
    assert sorted(x.data_type for x in dequantized if x in graph.constants) == types
    # The engine's own fusion of these nodes quantizes the input too, and is less exact.
    assert_same(run_graph(graph, feeds, context), peer(source, optimized=False).run(None, feeds))


@pytest.mark.parametrize(
    ("nodes", "q", "expected"),
    [
        ("y = Clip(x, v)", 2, "clamp"),
        ("y = Pad(x, pads, v)", 7, "pad"),
        ("y = Resize(x, , v)", [5, 5, 9, 9], "resample2d"),
        ("c = Cast<to = 7>(v) y = Reshape(x, c)", [9, 9], "reshape"),
    ],
)
def test_a_converter_gets_the_value_of_a_dequantized_constant(nodes, q, expected):
    text = f"g (float[1, 1, 2, 2] x) => (float[] y) {{ v = DequantizeLinear(q, s, z) {nodes} }}"
    source = model(text, q=np.int8(q), pads=[0, 0, 1, 1] * 2, **STEPS)
    assert_matches_peer(source, {"x": W[None, :, :2, :2].copy()}, fallback=False)
    assert operators(source) == [expected]
