"""Every unary operator over its whole range, at WPT's tolerance; and the nodes that may be less exact than that."""

import functools
import math

import numpy as np
import onnx
import pytest
from onnx_support import model, peer
from sampling import SPEC_OPERATORS
from support import f32, run, unavailable

import webnn
from webnn import nn, ops
from webnn._conformance.compare import ulp_distance
from webnn._operators.definition import OPERATORS
from webnn._passes.specialization import specialize
from webnn._runtime.graph import compile_graph

# WPT's tolerances, for float32 and float16. An integer counts ULPs, and a float is absolute. Where its versions
# differ, as for tanh, this is the newer and stricter one.
TOLERANCES = {
    **dict.fromkeys("abs ceil clamp floor identity is_infinite is_nan neg relu round_even sign".split(), (0, 0)),
    **dict.fromkeys(["cos", "erf", "sin", "tan"], (2**-10, 2**-9)),
    **dict.fromkeys(["elu", "gelu", "softplus"], (18, 18)),
    **dict.fromkeys(["hard_sigmoid", "linear", "reciprocal"], (2, 2)),
    "exp": (32, 1),
    "hard_swish": (4, 4),
    "leaky_relu": (1, 2),
    "log": (2**-10, 2**-10),
    "sigmoid": (34, 10),
    "softsign": (3, 3),
    "sqrt": (1, 1),
    "tanh": (16, 16),
}
LINES = [(0.3, 1), (-1.7, 0.01), (1 / 6, 0.5), (1, -3), (3, 0), (0, 0.25), (2, -6e4), (2, -3e38)]
OPTIONS = {
    "clamp": [{"min_value": -0.1, "max_value": 6}],
    "elu": [{"alpha": alpha} for alpha in (0, -1.7, 1e4)],
    "leaky_relu": [{"alpha": alpha} for alpha in (0, -3.3)],
    **{op: [{"alpha": alpha, "beta": beta} for alpha, beta in LINES] for op in ("hard_sigmoid", "linear")},
}
ACTIVATIONS = "clamp elu gelu hard_sigmoid hard_swish leaky_relu linear relu sigmoid softplus softsign tanh".split()
# Roots, poles, kinks, and where results overflow or become subnormal.
LANDMARKS = [1, 2.5, 3, 13.2, 14.4, 87.33654, 88.72284, 103.97, 2**-126, 2**-60, *(math.pi / 2 * np.arange(1, 9))]
LANDMARKS += [beta / alpha for alpha, beta in LINES if alpha and beta]


@functools.cache
def floats(count):
    """`count` of every float32 binade and around each landmark, and the special values, all with both signs."""
    numbers = np.random.default_rng(0)
    binades = np.arange(255)[:, None] << 23 | numbers.integers(0, 1 << 23, (255, count))
    near = f32(LANDMARKS).view(np.int32)[:, None] + np.arange(count) - count // 2
    bits = np.concatenate([binades.flat, near.flat, np.arange(count), 1 << np.arange(23)]).astype(np.int32)
    ordinary = [numbers.uniform(0, top, 32 * count) for top in (16, 110)]
    x = f32(np.concatenate([bits.view(np.float32), *ordinary, [np.finfo(np.float32).max, math.inf, math.nan]]))
    return np.concatenate([x, -x])


HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def variants(op, x):
    return [getattr(ops, op)(x, **options) for options in [{}, *OPTIONS.get(op, ())]]


def assert_within_ulps(x, actual, expected, ulps):
    wrong = ulp_distance(actual, expected) > ulps
    assert not wrong.any(), f"{x[wrong][:4]} gave {actual[wrong][:4]}, not {expected[wrong][:4]}"


def assert_within_tolerance(reference, op, x, results):
    tolerance = TOLERANCES[op][x.dtype == np.float16]
    for actual, expected in zip(results, run(reference, lambda b, x: variants(op, x), x=x), strict=True):
        if isinstance(tolerance, int):
            assert_within_ulps(x, actual, expected, tolerance)
            continue
        # Large floats are further apart than an absolute tolerance. So errors are measured from the unrounded value,
        # and the part that no rounding can avoid is not counted.
        with np.errstate(all="ignore"):
            exact = getattr(np, op)(x.astype(float)) if op != "erf" else np.vectorize(math.erf)(x.astype(float))
            inexact = ~(abs(actual - exact) <= abs(expected - exact) + tolerance)
        assert_within_ulps(x[inexact], actual[inexact], expected[inexact], 0)


def test_every_unary_operator_has_a_tolerance():
    def is_unary(op):
        elementwise = op.rule.__module__.endswith(("elementwise", "activation"))
        return elementwise and sum(parameter.positional for parameter in op.parameters.values()) == 1

    assert {name for name in SPEC_OPERATORS if is_unary(OPERATORS[name])} == {*TOLERANCES, "logical_not"}


@pytest.mark.parametrize("data_type", ["float32", "float16"])
@pytest.mark.parametrize("op", TOLERANCES)
def test_the_whole_range(cpu, reference, op, data_type):
    x = floats(256) if data_type == "float32" else HALVES
    assert_within_tolerance(reference, op, x, run(cpu, lambda b, x: variants(op, x), x=x))


@pytest.mark.parametrize("op", TOLERANCES)
def test_eager_calls_constants_and_short_tensors(cpu, reference, op):
    """Kernels have other code for what does not fill a vector, and the engine folds constants as it builds."""
    x = floats(4)
    assert_within_tolerance(reference, op, x, [y.numpy() for y in variants(op, webnn.tensor(x, context=cpu))])
    assert_within_tolerance(reference, op, x, run(cpu, lambda b: variants(op, b.constant(x))))
    b = webnn.MLGraphBuilder(cpu)
    graph = b.build({str(at): y for at, y in enumerate(variants(op, b.input("x", ["length"])))})
    pieces = [cpu.compute(graph, {"x": piece}).values() for piece in np.array_split(x, len(x) // 3)]
    assert_within_tolerance(reference, op, x, list(map(np.concatenate, zip(*pieces, strict=True))))


ONES, ZEROS = np.ones((1, 16), np.float32), np.zeros(16, np.float32)
# Each gives 16 copies of every element, with an operator that the engine likes to fuse with the next one.
NEIGHBOURS = {
    "matmul": lambda x: x.reshape(1, -1, 1) @ ONES + ZEROS,
    "gemm": lambda x: x.reshape(-1, 1).gemm(ONES, c=ZEROS),
    "conv2d": lambda x: x.reshape(1, 1, -1, 1).conv2d(ONES.reshape(16, 1, 1, 1), bias=ZEROS).reshape(16, -1).T,
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("op", ACTIVATIONS)
def test_fusion_with_a_neighbour_loses_nothing(cpu, reference, op, neighbour):
    x = floats(4)
    for options in [{}, *OPTIONS.get(op, ())[:2]]:  # A graph for each, since a shared neighbour is not fused.
        call = functools.partial(getattr(ops, op), **options)
        actual = run(cpu, lambda b, x, call=call: call(NEIGHBOURS[neighbour](x)), x=x).reshape(-1, 16)[:, 0]
        assert_within_ulps(x, actual, run(reference, lambda b, x, call=call: call(x), x=x), TOLERANCES[op][0])


@pytest.mark.parametrize("x", [floats(16), HALVES], ids=["float32", "float16"])
def test_a_product_with_the_sigmoid_keeps_its_precision(cpu, x):
    with np.errstate(all="ignore"):
        x = x[~(x < -87)]  # Further out the sigmoid is subnormal, and the product magnifies its rounding.
        expected = (x / (1 + np.exp(-x.astype(float)))).astype(x.dtype)
    ulps = TOLERANCES["sigmoid"][x.dtype == np.float16] + 1
    assert_within_ulps(x, run(cpu, lambda b, x: x * x.sigmoid(), x=x), expected, ulps)


@pytest.mark.parametrize("x", [floats(16), HALVES], ids=["float32", "float16"])
def test_prelu(cpu, reference, x):
    actual, expected = (run(context, lambda b, x: x.prelu(-0.3), x=x) for context in (cpu, reference))
    assert_within_ulps(x, actual, expected, 1)


@pytest.mark.parametrize("x", [floats(16), HALVES], ids=["float32", "float16"])
def test_softmax_beside_a_zero(cpu, reference, x):
    x = x[~(x < -87)]  # docs/spec.md leaves open whether its subnormal results are 0.
    pairs = np.stack([x, np.zeros_like(x)], 1)
    actual, expected = (run(context, lambda b, x: x.softmax(1), x=pairs)[:, 0] for context in (cpu, reference))
    assert_within_ulps(x, actual, expected, 9)


def formulas(mp):
    """The spec's formulas as written, for numbers with so many digits that cancellation does no harm."""
    return {
        **{op: getattr(mp, op) for op in "ceil cos erf exp floor sign sin tan tanh".split()},
        "elu": lambda x, alpha=1: max(0, x) + alpha * (mp.exp(min(0, x)) - 1),
        "gelu": lambda x: x * (1 + mp.erf(x / mp.sqrt(2))) / 2,
        "hard_sigmoid": lambda x, alpha=0.20000000298023224, beta=0.5: max(0, min(1, alpha * x + beta)),
        "hard_swish": lambda x: x * max(0, min(6, x + 3)) / 6,
        "leaky_relu": lambda x, alpha=0.009999999776482582: max(0, x) + alpha * min(0, x),
        "linear": lambda x, alpha=1, beta=0: alpha * x + beta,
        "log": lambda x: mp.log(x) if x > 0 else mp.nan,
        "reciprocal": lambda x: 1 / x,
        "round_even": mp.nint,
        "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
        "softplus": lambda x: mp.log(1 + mp.exp(x)),
        "softsign": lambda x: x / (1 + abs(x)),
        "sqrt": lambda x: mp.sqrt(x) if x > 0 else mp.nan,
    }


def test_the_reference_rounds_correctly(reference):
    try:
        import mpmath
    except ImportError:
        unavailable("mpmath is not installed")
    x = (x := floats(1))[np.isfinite(x) & (x != 0)]
    with mpmath.workprec(256), np.errstate(over="ignore"):
        numbers = list(map(mpmath.mpf, x.tolist()))
        for op, formula in formulas(mpmath).items():
            results = run(reference, lambda b, x, op=op: variants(op, x), x=x)
            for options, actual in zip([{}, *OPTIONS.get(op, ())], results, strict=True):
                rounded = {name: float(np.float32(value)) for name, value in options.items()}
                assert_within_ulps(x, actual, f32([float(formula(number, **rounded)) for number in numbers]), 0)


# Nodes of relaxed accuracy. The engine's kernels are told from the strict formulas by the bits of their results.

TAILS = f32([*np.linspace(-14, 3, 2000), 2e-38])
LAYERS = {"gelu": (nn.GELU, "Gelu"), "tanh": (nn.Tanh, "Tanh"), "silu": (nn.SiLU, "com.microsoft.QuickGelu<alpha=1.0>")}


def one_node(op_type):
    return model(f"g (float[N] x) => (float[N] y) {{ y = {op_type}(x) }}")


def from_kernel(op_type):
    return peer(one_node(op_type)).run(None, {"x": TAILS})[0]


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_traced_layer_keeps_the_engines_kernel(cpu, isolated_on, name, isolated):
    layer, op_type = LAYERS[name]
    inner = webnn.function(layer())
    with webnn.use(isolated_on("cpu") if isolated else cpu):
        np.testing.assert_array_equal(webnn.function(lambda x: inner(x))(TAILS), from_kernel(op_type))


def test_eager_layers_and_operators_do_not_share_kernels(cpu, reference):
    x = webnn.tensor(TAILS, context=cpu)
    with webnn.run_eagerly():
        for _ in range(2):  # The second call takes the fast path.
            np.testing.assert_array_equal(nn.GELU()(x), from_kernel("Gelu"))
            assert_within_tolerance(reference, "gelu", TAILS, [x.gelu().numpy()])


@pytest.mark.parametrize("op_type", ["Gelu", "Elu", "Tanh", "Sigmoid", "HardSigmoid", "Softsign", "Tan"])
def test_a_session_keeps_the_engines_kernel(cpu, op_type):
    (actual,) = webnn.onnx.InferenceSession(one_node(op_type), cpu).run(None, {"x": TAILS})
    np.testing.assert_array_equal(actual, from_kernel(op_type))


@pytest.mark.parametrize("route", ["built", "file", "cache", "resized", "isolated"])
def test_each_node_of_a_graph_keeps_its_own_accuracy(reference, isolated_on, tmp_path, route):
    context = isolated_on("cpu") if route == "isolated" else webnn.create_context(device="cpu", cache_dir=tmp_path)
    b = webnn.MLGraphBuilder(context)
    x = b.input("x", ["length"])
    imported = webnn.onnx.load(one_node("Gelu"), b, {"x": x})["y"]
    graph = b.build({"imported": imported, "operator": x.gelu(), "layer": nn.GELU()(x)})
    if route == "file":
        graph.save(tmp_path / "graph")
        graph = webnn.load(tmp_path / "graph", context)
    elif route == "cache":
        context.save_graph("key", graph)
        graph = context.load_graph("key")
    elif route == "resized":  # As the command line does for `--dim`.
        graph = compile_graph("build", context, specialize(graph._executable.graph, {"length": len(TAILS)}))
    results = context.compute(graph, {"x": TAILS})
    assert_within_tolerance(reference, "gelu", TAILS, [results["operator"]])
    np.testing.assert_array_equal([results["imported"], results["layer"]], [from_kernel("Gelu")] * 2)


def test_a_float32_node_is_not_merged_with_a_float16_one(cpu, reference):
    x = TAILS.astype(np.float16)
    _, wide = run(cpu, lambda b, x: [x.gelu(), x.cast("float32").gelu()], x=x)
    assert_within_tolerance(reference, "gelu", x.astype(np.float32), [wide])


def test_exports_hold_the_plain_operator(cpu, tmp_path):
    b = webnn.MLGraphBuilder(cpu)
    graph = b.build({"y": nn.GELU()(b.input("x", [4]).gelu()).elu().tanh().hard_sigmoid()})
    webnn.export_onnx(graph, tmp_path / "model.onnx")
    op_types = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert op_types == ["Gelu", "Gelu", "Elu", "Tanh", "HardSigmoid"]
    webnn.export_js(graph, tmp_path / "site")
    assert (tmp_path / "site" / "model.mjs").read_text().count("builder.gelu(") == 2
