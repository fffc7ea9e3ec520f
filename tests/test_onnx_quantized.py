"""Quantized ONNX models of each form: no fallback, integer kernels even after saving, and the right results."""

import numpy as np
import onnx
import pytest
from onnx_support import kinds, model, peer
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from support import f32

import webnn
from webnn._backends.ort.lowering import to_onnx

rng = np.random.default_rng(0)
NETWORK = """g (float[N, 3, 16, 16] x) => (float[N, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first, bias) b = Relu(a) c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1], group = 16>(c, depthwise, bias) e = Sigmoid(d) f = Mul(d, e) g = Add(f, c)
    h = LeakyRelu<alpha = 0.2>(g) i = Concat<axis = 1>(h, c) j = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(i)
    k = Conv<pads = [1, 1, 1, 1]>(j, wide) l = GlobalAveragePool(k) m = Flatten(l)
    n = MatMul(m, matrix) y = Gemm<transB = 1>(n, last, shift)
}"""
SHAPES = {"first": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "wide": (24, 32, 3, 3), "matrix": (24, 24)}
SHAPES |= {"last": (10, 24), "bias": (16,), "shift": (10,)}
WEIGHTS = {name: f32(rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))) for name, shape in SHAPES.items()}
FEEDS = {"x": f32(rng.normal(size=(4, 3, 16, 16)) * rng.uniform(0.3, 2, (4, 3, 1, 1)))}
U8, S8 = QuantType.QUInt8, QuantType.QInt8


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([FEEDS])

    def get_next(self):
        return next(self.batches, None)


def exact_peer(source):
    """Without VNNI its integer kernels saturate. So it runs QDQ in floats, and the other forms get 7-bit weights."""
    return peer(source, optimized=False)


def saved_and_loaded(source, context, folder):
    builder = webnn.MLGraphBuilder(context)
    builder.build(webnn.onnx.load(source, builder)).save(folder / "graph")
    return webnn.load(folder / "graph", context=context)


def kernels(graph):
    return [node.op_type for node in to_onnx(graph._executable.graph, "cpu")[0].model.graph.node]


def assert_matches(source, feeds, contexts, folder, tolerance):
    """Returns the kernels of the saved graph."""
    expected, graph = exact_peer(source).run(None, feeds), saved_and_loaded(source, contexts[0], folder)
    results = [list(contexts[0].compute(graph, feeds).values())]
    for context in contexts:
        session = webnn.onnx.InferenceSession(source, context=context)
        assert kinds(session) == ["webnn"]
        results.append(session.run(None, feeds))
    for actual in results:
        for x, y in zip(actual, expected, strict=True):
            assert (x.shape, x.dtype) == (y.shape, y.dtype)
            np.testing.assert_allclose(x.astype(float), y, rtol=0, atol=tolerance)
    return kernels(graph)


@pytest.fixture
def matches(cpu, reference, tmp_path):
    return lambda source, feeds, tolerance: assert_matches(source, feeds, [cpu, reference], tmp_path, tolerance)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel", "symmetric"),
    [(U8, S8, True, False), (S8, S8, True, True), (S8, S8, False, False), (U8, U8, False, False)],
)
def test_static_quantization(matches, tmp_path, form, activations, weights, per_channel, symmetric):
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    options |= {"reduce_range": form == QuantFormat.QOperator, "extra_options": {"ActivationSymmetric": symmetric}}
    quantization.quantize_static(model(NETWORK, **WEIGHTS), path := tmp_path / "q.onnx", Calibration(), form, **options)
    source = onnx.load(path)
    (step,) = (onnx.numpy_helper.to_array(x) for x in source.graph.initializer if x.name == "y_scale")
    found = matches(source, FEEDS, 2.01 * step)
    assert {"QLinearConv", "QLinearAdd", "QLinearMul", "QLinearGlobalAveragePool", "QLinearMatMul", "QGemm"} <= {*found}
    assert {"Conv", "MatMul", "Gemm", "Mul", "Where", "AveragePool", "Relu"}.isdisjoint(found)


@pytest.mark.parametrize("weights", [U8, S8])
def test_dynamic_quantization(matches, tmp_path, weights):
    path = tmp_path / "q.onnx"
    quantization.quantize_dynamic(model(NETWORK, **WEIGHTS), path, weight_type=weights, reduce_range=weights == S8)
    found = matches(onnx.load(path), FEEDS, 0.03)
    assert [found.count(op) for op in ("DynamicQuantizeLinear", "ConvInteger", "Conv", "MatMulInteger")] == [5, 2, 1, 2]
    assert {"Where", "IsNaN", "ReduceMin"}.isdisjoint(found)


def octets(*shape, low=0, high=256, data_type="u1"):
    return rng.integers(low, high, shape).astype(data_type)


@pytest.mark.parametrize(
    ("op", "shape", "weight", "zero"),
    [
        ("MatMulInteger", (2, 3, 1000), (1000, 4), (4,)),
        ("ConvInteger<pads = [1, 0, 1, 2]>", (2, 100, 4, 4), (4, 100, 3, 3), ()),
        ("ConvInteger<pads = [1, 2], strides = [2]>", (2, 200, 9), (4, 200, 3), ()),
        ("ConvInteger", (1, 40, 3, 3, 4), (4, 40, 2, 2, 3), ()),
    ],
)
def test_a_long_sum_is_one_exact_kernel(matches, op, shape, weight, zero):
    text = f"g (uint8{list(shape)} x) => (int32[] y) {{ y = {op}(x, w, a, b) }}"
    source = model(text, w=octets(*weight, low=200), a=np.uint8(3), b=octets(*zero, high=9))
    found = matches(source, {"x": octets(*shape, low=200)}, 0)
    assert found.count(op.split("<")[0]) == (len(shape) < 5)  # A saved 3-D convolution is decomposed.


ENCODINGS = {"s": f32(0.03), "z": np.uint8(120), "t": f32(0.05), "u": np.uint8(90), "fine": f32(1 / 256)}
MATRIX = {"w": octets(6, 6, low=-60, high=60, data_type="i1"), "ws": f32(rng.uniform(0.003, 0.006, 6))}
MATRIX |= {"wz": np.zeros(6, "i1"), "c": octets(6, low=-999, high=999, data_type="i4"), "f": f32(rng.normal(size=6))}


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ((2, 3, 6), "y = ms.QLinearAdd(x, s, z, x, t, u, t, u)"),
        ((2, 3, 6), "y = ms.QLinearSoftmax<axis = 1, opset = 13>(x, s, z, fine, u)"),
        ((2, 3, 6), "y = ms.QLinearSoftmax<axis = 1, opset = 11>(x, s, z, fine, u)"),
        ((2, 3, 6), "y = ms.QLinearSigmoid(x, s, z, fine, u)"),
        ((2, 3, 6), "m = Greater(x, z) y = ms.QLinearWhere(m, x, s, z, x, t, u, t, z)"),
        ((2, 5, 4, 6), "y = ms.QLinearGlobalAveragePool<channels_last = 1>(x, s, z, s, u)"),
        (
            (2, 5, 4, 6),
            "y = ms.QLinearAveragePool<channels_last = 1, kernel_shape = [2, 3], pads = [1, 1, 0, 1]>(x, s, z, s, u)",
        ),
        (
            (2, 3, 9),
            "y = ms.QLinearAveragePool<kernel_shape = [3], pads = [1, 1], count_include_pad = 1>(x, s, z, s, u)",
        ),
        ((6, 4), "y = ms.QGemm<transA = 1, alpha = 0.5>(x, s, z, w, ws, wz, c, t, u)"),
        ((2, 3, 4, 6), 'a = ms.QLinearAdd(x, s, z, x, s, z, t, u) y = Resize<mode = "linear">(a, , twice)'),
        ((2, 3, 6), "a = ms.DequantizeLinear(x, s, z) y = ms.QuantizeLinear(a, t, u)"),
    ],
)
def test_operators_from_bytes_to_bytes(matches, shape, nodes):
    text = f"g (uint8{list(shape)} x) => (uint8[] y) {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    matches(model(text, **ENCODINGS, **MATRIX, twice=f32([1, 1, 2, 2])), {"x": octets(*shape)}, 1)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ms.QGemm<transB = 1>(x, s, z, w, ws, wz, c)",
        "y = ms.MatMulIntegerToFloat(x, w, s, ws, z, wz, f)",
        "a = DequantizeLinear(x, s, z) y = ms.DynamicQuantizeMatMul(a, w, ws, , f)",
    ],
)
def test_products_with_a_float_result(matches, nodes):
    text = f"g (uint8[N, 6] x) => (float[] y) {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    assert "MatMulIntegerToFloat" in matches(model(text, **ENCODINGS, **MATRIX), {"x": octets(5, 6)}, 1e-5)


def test_weights_that_the_model_quantizes_itself(matches):
    """PyTorch exports this after quantization-aware training, with casts between the halves of a pair."""
    text = """g (float[1, 16, 6, 6] x) => (float[] y) {
        a = QuantizeLinear(x, s, z) b = Cast<to = 2>(a) c = DequantizeLinear(b, s, z)
        q = QuantizeLinear<axis = 0>(w, ws, wz) d = DequantizeLinear<axis = 0>(q, ws, wz)
        e = Conv(c, d, bias) f = Relu(e) g = QuantizeLinear(f, t, u) y = DequantizeLinear(g, t, u)
    }"""
    weights = {"w": f32(rng.normal(size=(64, 16, 3, 3)) / 12), "ws": f32(rng.uniform(0.002, 0.003, 64))}
    source = model(text, **ENCODINGS, **weights, wz=np.zeros(64, "i1"), bias=f32(rng.normal(size=64)))
    found = matches(source, {"x": f32(rng.normal(size=(1, 16, 6, 6)))}, 0.0501)
    assert (found.count("QLinearConv"), found.count("QuantizeLinear")) == (1, 1)


@pytest.mark.parametrize(("weights", "per_channel"), [(U8, False), (S8, True)])
def test_a_dynamically_quantized_lstm(matches, cpu, tmp_path, weights, per_channel):
    text = """g (float[T, 3, 6] x, int32[3] n, float[2, 3, 8] h) => (float[] y, float[] last, float[] cell) {
        y, last, cell = LSTM<direction = "bidirectional", hidden_size = 8>(x, w, r, b, n, h, h)
    }"""
    shapes = {"w": (2, 32, 6), "r": (2, 32, 8), "b": (2, 64)}
    floats = model(text, **{name: f32(rng.normal(size=shape) / 3) for name, shape in shapes.items()})
    options = {"weight_type": weights, "per_channel": per_channel, "reduce_range": weights == S8}
    quantization.quantize_dynamic(floats, path := tmp_path / "q.onnx", **options)
    source, builder = onnx.load(path), webnn.MLGraphBuilder(cpu)
    feeds = {"x": f32(rng.normal(size=(5, 3, 6))), "n": np.int32([5, 2, 4]), "h": f32(rng.normal(size=(2, 3, 8)))}
    matches(source, feeds, 0.03)
    assert "DynamicQuantizeLSTM" in kernels(builder.build(webnn.onnx.load(source, builder)))


@pytest.mark.parametrize(("activations", "weights"), [(QuantType.QUInt16, U8), (QuantType.QInt16, QuantType.QInt16)])
@pytest.mark.parametrize("is_contrib", [False, True])
def test_sixteen_bit_activations(matches, tmp_path, activations, weights, is_contrib):
    options = {
        "activation_type": activations,
        "weight_type": weights,
        "extra_options": {"UseQDQContribOps": is_contrib},
    }
    quantization.quantize_static(model(NETWORK, **WEIGHTS), path := tmp_path / "q.onnx", Calibration(), **options)
    matches(onnx.load(path), {"x": FEEDS["x"] * 1.5}, 2e-4)


@pytest.mark.parametrize(
    ("rest", "is_mapped"),
    [
        ("y = DequantizeLinear(q, scale, zero)", True),
        ("y = DequantizeLinear(q, other, zero)", False),
        ("d = DequantizeLinear(q, scale, zero) c = Cast<to = 1>(q) y = Add(c, d)", False),
    ],
)
def test_sixteen_bits_are_rounded_and_saturated(cpu, reference, rest, is_mapped):
    text = f"g (float[N] x) => (float[N] y) {{ q = QuantizeLinear(x, scale, zero) {rest} }}"
    source = model(text, scale=f32(0.5), other=f32(2), zero=np.int16(-9))
    feeds = {"x": f32([0.25, 0.75, -0.3, 16388.2, 1e9, -16380, -np.inf])}
    for context in (cpu, reference):
        session = webnn.onnx.InferenceSession(source, context=context)
        assert (kinds(session) == ["webnn"]) == is_mapped
        np.testing.assert_equal(session.run(None, feeds), exact_peer(source).run(None, feeds))


@pytest.mark.parametrize(("op", "weight", "rank"), [("ConvInteger", (4, 6, 3), 3), ("MatMulInteger", (6, 4), 2)])
def test_a_summed_axis_may_be_dynamic(matches, cpu, op, weight, rank):
    sizes = ["N", "C", "L"][:rank]
    text = f"g (uint8[{', '.join(sizes)}] x) => (int32[{', '.join('?' * rank)}] y) {{ y = {op}(x, w) }}"
    source = model(text, w=octets(*weight))
    assert matches(source, {"x": octets(*(2, 6, 5)[:rank])}, 0).count(op) == 1
    with pytest.raises(webnn.ValidationError, match=r"do not multiply|does not fit its filter"):
        webnn.onnx.InferenceSession(source, context=cpu).run(None, {"x": octets(*(2, 7, 5)[:rank])})
