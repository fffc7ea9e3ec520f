"""The pass that makes the scales of quantization positive, before against after on the reference."""

import numpy as np
import pytest
from onnx_support import model, run_graph

from webnn._graph.data_types import integer_range, numpy_type, pack
from webnn._graph.nodes import Value
from webnn._graph.sizes import Dimension
from webnn._operators.builder import Builder
from webnn._operators.quantization import QUANTIZED
from webnn._passes.decomposition import PUBLIC_OPERATORS, without_composites
from webnn._passes.legalization.scales import make_scales_positive
from webnn.onnx._imported import ImportedModel
from webnn.onnx._load import graph_of

FINITE = [[-0.5, 0.3, 0.0], [-0.0, -3e-4, 2.0]]
NOT_FINITE = [[-0.5, np.inf, 0.0], [-0.0, -np.inf, np.nan]]


def integers(data_type, shape, seed=0):
    low, high = integer_range(data_type)
    numbers = np.random.default_rng(seed).integers(low, high + 1, shape)
    numbers.flat[:2] = [low, high][: numbers.size]
    return numbers.astype(numpy_type(data_type))


def constant(b, array):
    return b.constant(pack(array, array.dtype.name), array.shape, array.dtype.name)


def stored_bytes(graph):
    return sum({data.ctypes.data: data.nbytes for data in graph.constants.values()}.values())


def rewritten(graph, reference, **feeds):
    """The graph after the pass, which must give the same results from scales that are all positive."""
    after = make_scales_positive(graph, PUBLIC_OPERATORS)
    assert make_scales_positive(after, PUBLIC_OPERATORS) is after
    for actual, expected in zip(run_graph(after, feeds, reference), run_graph(graph, feeds, reference), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    b = Builder()
    b.constants.update(after.constants)
    b.nodes.extend(after.nodes)
    scales = {str(i): b.identity(x.operands["scale"]) for i, x in enumerate(after.nodes) if "quantize" in x.op}
    for values in run_graph(b.finish(after.inputs, scales), feeds, reference):
        assert (np.isfinite(values) & (values > 0)).all()
    return after


@pytest.mark.parametrize("float_type", ["float32", "float16"])
@pytest.mark.parametrize("data_type", QUANTIZED)
@pytest.mark.parametrize(("shape", "scales"), [((2, 9), FINITE), ((4, 3), FINITE), ((), -0.5), ((3,), [0.0])])
def test_constant_weights_are_mirrored_at_the_same_size(reference, data_type, float_type, shape, scales):
    b, scales = Builder(), np.array(scales, float_type)
    operands = integers(data_type, shape), scales, integers(data_type, scales.shape, 1)
    graph = b.finish({}, {"y": b.dequantize_linear(*(constant(b, x) for x in operands))})
    after = rewritten(graph, reference)
    (node,) = after.nodes
    assert [x.descriptor for x in node.inputs] == [x.descriptor for x in graph.nodes[0].inputs]


@pytest.mark.parametrize("float_type", ["float32", "float16"])
@pytest.mark.parametrize("data_type", ["int4", "uint8", "int32"])
@pytest.mark.parametrize("fed", [(), ("q",), ("z",), ("q", "z")])
def test_dequantizing_inputs_and_scales_that_are_not_finite(reference, data_type, float_type, fed):
    b, arrays = Builder(), {"q": integers(data_type, (2, 9)), "z": integers(data_type, (2, 3), 1)}
    values = {name: Value(x.shape, data_type) if name in fed else constant(b, x) for name, x in arrays.items()}
    y = b.dequantize_linear(values["q"], b.array(np.array(NOT_FINITE, float_type)), values["z"])
    rewritten(b.finish({name: values[name] for name in fed}, {"y": y}), reference, **arrays)


@pytest.mark.parametrize("float_type", ["float32", "float16"])
@pytest.mark.parametrize("data_type", ["uint4", "int8", "int32"])
@pytest.mark.parametrize("scales", [FINITE, NOT_FINITE])
def test_quantizing_at_dynamic_sizes(reference, data_type, float_type, scales):
    b, n = Builder(), Dimension("n")
    b.dimensions["n"], x = n, Value((n, 2, 6), float_type)
    y = b.quantize_linear(x, b.array(np.array([scales], float_type)), constant(b, integers(data_type, (1, 2, 3))))
    numbers = np.array([0.0, -0.0, 0.25, 0.75, -1.25, 3, -70, 6e4, np.inf, -np.inf, np.nan], float_type)
    rewritten(b.finish({"x": x}, {"y": y}), reference, x=np.repeat(numbers, 12).reshape(-1, 2, 6))


@pytest.mark.parametrize("scales", [FINITE, NOT_FINITE])
def test_scales_that_are_gathered_or_computed_from_constants(reference, scales):
    b, n = Builder(), Dimension("n")
    b.dimensions["n"], rows = n, Value((n,), "int32")
    q, z = b.array(integers("int8", (2, 9))), b.array(integers("int8", (2, 3), 1))
    s = b.cast(b.neg(b.array(np.float16(scales))), "float32")
    outputs = {"all": b.dequantize_linear(q, s, z), "y": b.dequantize_linear(*(b.gather(x, rows) for x in (q, s, z)))}
    rewritten(b.finish({"rows": rows}, outputs), reference, rows=np.int32([1, 0, 1]))


@pytest.mark.parametrize("other", [FINITE, np.negative(FINITE), np.ones((2, 3))], ids=["same", "opposite", "positive"])
def test_a_shared_weight_is_stored_once(reference, other):
    b, weight = Builder(), integers("uint8", (2, 3000))
    z = b.array(integers("uint8", (2, 3)))
    first = b.dequantize_linear(b.array(weight), b.array(np.float32(FINITE)), z)
    second = b.dequantize_linear(b.reshape(b.array(weight.ravel()), weight.shape), b.array(np.float32(other)), z)
    after = rewritten(b.finish({}, {"first": first, "second": second}), reference)
    assert stored_bytes(after) < weight.nbytes + 200


def test_matmul_n_bits_keeps_its_weights_in_four_bits(reference):
    text = """g (float[n, 32] x) => (float[n, 3] y) {
        y = com.microsoft.MatMulNBits<K = 32, N = 3, block_size = 16, bits = 4>(x, w, s) }"""
    source = model(text, w=integers("uint8", (3, 2, 8)), s=np.float32(FINITE).ravel())
    graph = without_composites(graph_of(ImportedModel(source, None, None)))
    after = rewritten(graph, reference, x=np.linspace(-1, 1, 64, dtype="f").reshape(2, 32))
    assert [x.op for x in after.nodes] == [x.op for x in graph.nodes]
    assert stored_bytes(after) == stored_bytes(graph)


def test_positive_scales_and_inputs_are_left_alone():
    b, s = Builder(), Value((1,), "float32")
    q, z = b.array(np.int8([1, 2])), b.array(np.int8([0]))
    y = b.quantize_linear(b.dequantize_linear(q, b.array(np.float32([0.5])), z), s, z)
    graph = b.finish({"s": s}, {"y": y})
    assert make_scales_positive(graph, PUBLIC_OPERATORS) is graph
