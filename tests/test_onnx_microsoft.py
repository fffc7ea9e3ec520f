"""The converters of the domain com.microsoft, against ONNX Runtime's own kernels."""

import itertools

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import webnn
import webnn.onnx

LOWEST = np.finfo(np.float32).min
# Results are sums of at most 100 terms near 1, each rounded to float32. One in float16 may round the other way twice.
TOLERANCE = {"float32": 1e-5, "float16": 2e-3}

rng = np.random.default_rng()


@pytest.fixture(autouse=True)
def same_numbers():
    """A module that draws from `rng` must import this fixture too, or its data differs from run to run."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def octets(*shape):
    return rng.integers(0, 256, shape, np.uint8)


class Model:
    """One node. An input is an array (a constant), None, or a name whose shape and type are in `fed`."""

    def __init__(self, op, inputs, fed, outputs=("y",), before=(), **attributes):
        names = [x if isinstance(x, str) else "" if x is None else f"c{i}" for i, x in enumerate(inputs)]
        self.fed = fed
        graph = helper.make_graph(
            [*before, helper.make_node(op, names, outputs, domain="com.microsoft", **attributes)],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
                for name, (shape, dtype) in fed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs if name],
            [numpy_helper.from_array(x, n) for n, x in zip(names, inputs, strict=True) if isinstance(x, np.ndarray)],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        self.bytes = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def feeds(self, **given):
        """`given` has the sizes of dimensions, and the inputs that must not be random."""
        return {
            name: np.asarray(given[name], dtype)
            if name in given
            else floats(*[given.get(n, n) for n in shape], dtype=dtype)
            for name, (shape, dtype) in self.fed.items()
        }

    def open(self, context=None):
        return webnn.onnx.InferenceSession(self.bytes, context, fallback=False)

    def check(self, *cases, context=None):
        ours, theirs = self.open(context), onnxruntime.InferenceSession(self.bytes)
        for case in cases:
            feeds = self.feeds(**case)
            for actual, expected in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
                assert_close(actual, expected)

    def check_falls_back(self, reason):
        with pytest.raises(webnn.NotSupportedError, match=reason):
            self.open()


def assert_close(actual, expected):
    tolerance = TOLERANCE[expected.dtype.name]
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


def f32(*shape):
    return shape, "float32"


SIZES = {"B": 1, "S": 1}, {"B": 3, "S": 5}


@pytest.mark.parametrize(
    ("op", "bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": -0.5}),
    ],
)
def test_activations(op, bias, attributes):
    Model(op, ["x", *[floats(8)] * bias], {"x": f32("B", "S", 8)}, **attributes).check(*SIZES)


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)))
def test_fused_matmul(flags):
    def stored(rows, columns, transposed, rows_first):
        rows, columns = (columns, rows) if transposed else (rows, columns)
        return f32(rows, "B", 2, columns) if rows_first else f32("B", 2, rows, columns)

    fed = {"a": stored("S", 4, *flags[:2]), "b": stored(4, 6, *flags[2:])}
    attributes = dict(zip(("transA", "transBatchA", "transB", "transBatchB"), flags, strict=True))
    Model("FusedMatMul", ["a", "b"], fed, alpha=0.5, **attributes).check(*SIZES)


@pytest.mark.parametrize(("a", "b"), [((4,), (3, 4)), ((4,), (4,)), ((2, 4, 3), (5, 4))])
def test_fused_matmul_of_other_ranks(a, b):
    Model("FusedMatMul", ["a", "b"], {"a": f32(*a), "b": f32(*b)}, transA=1, transB=1).check({})


def test_fused_matmul_by_a_vector():
    Model("FusedMatMul", ["a", "b"], {"a": f32("B", "S", 4), "b": f32(4)}, transB=1).check(*SIZES)
    Model("FusedMatMul", ["a", "b"], {"a": f32(4, 3), "b": f32(4)}, transA=1).check_falls_back("and a vector")


@pytest.mark.parametrize(("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
@pytest.mark.parametrize(
    ("skip", "dtype"), [(("B", "S", 8), "float32"), (("S", 8), "float32"), ((1, "S", 8), "float16")]
)
def test_skip_normalizations(op, vectors, skip, dtype):
    fed = {"x": (("B", "S", 8), dtype), "skip": (skip, dtype)}
    inputs = ["x", "skip", *floats(vectors, 8, dtype=dtype)]
    Model(op, inputs, fed, ["y", "", "", "sum"], epsilon=0.1).check(*SIZES)
    Model(op, inputs[:3], fed).check(*SIZES)
    Model(op, inputs, fed, ["y", "mean"]).check_falls_back("output 1")


@pytest.mark.parametrize(
    ("last", "activation", "skip"), [(1, 1, None), (0, 0, None), (1, 0, ("B", 6)), (1, 1, ("B", "S", 4, 6))]
)
def test_group_norm(last, activation, skip):
    """The CPU provider has no kernel for these, so the definition stands in."""
    gamma, beta, bias = floats(3, 6)
    fed = {"x": f32("B", "S", 4, 6) if last else f32("B", 6, "S", 4), **({"skip": f32(*skip)} if skip else {})}
    form = ("SkipGroupNorm", ["x", gamma, beta, "skip", bias], fed, ["y", "sum"])
    model = Model(
        *(form if skip else ("GroupNorm", ["x", gamma, beta], fed)), groups=2, activation=activation, channels_last=last
    )
    feeds = model.feeds(B=2, S=3)
    x = feeds["x"] if last else feeds["x"].transpose(0, 2, 3, 1)
    if skip:
        x = x + (feeds["skip"][:, None, None] if len(skip) == 2 else feeds["skip"]) + bias
    groups = x.reshape(2, 12, 2, 3)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = y.reshape(x.shape) * gamma + beta
    y = y / (1 + np.exp(-y)) if activation else y
    for actual, expected in zip(
        model.open().run(None, feeds), [y if last else y.transpose(0, 3, 1, 2), x], strict=False
    ):
        assert_close(actual, expected)


def matmul_n_bits(bits=4, K=32, zeros=None, bias=False, dtype="float32", g_idx=None, **attributes):
    blocks = -(-K // 16)
    points = {
        None: None,
        "packed": octets(5, -(-blocks * bits // 8)),
        "float": rng.uniform(0, 2**bits, (5, blocks)).astype(dtype),
    }[zeros]
    scales = floats(5, blocks, dtype=dtype) / 2**bits
    inputs = ["x", octets(5, blocks, 2 * bits), scales, points, g_idx, floats(5, dtype=dtype) if bias else None]
    return Model("MatMulNBits", inputs, {"x": (("B", "S", K), dtype)}, K=K, N=5, bits=bits, block_size=16, **attributes)


@pytest.mark.parametrize("K", [16, 41, 64])
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")])
def test_matmul_n_bits(bits, zeros, K):
    matmul_n_bits(bits, K, zeros, bias=K != 64).check(*SIZES)


@pytest.mark.parametrize("options", [{"dtype": "float16"}, *({"accuracy_level": level} for level in (1, 2, 3))])
def test_matmul_n_bits_precisions(options, context):
    matmul_n_bits(zeros="packed", bias=True, **options).check(*SIZES, context=context)


def test_matmul_n_bits_keeps_its_weights_packed(cpu, monkeypatch):
    graphs, compile = [], cpu._backend.compile
    monkeypatch.setattr(cpu._backend, "compile", lambda graph, **how: graphs.append(graph) or compile(graph, **how))
    matmul_n_bits(K=64).check(*SIZES, context=cpu)
    (node,) = [node for node in graphs[0].nodes if node.op == "blockwise_matmul"]
    assert graphs[0].constants[node.operands["weight"]].nbytes == 5 * 64 // 2


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"bits": 2}, "2 bits"), ({"g_idx": np.zeros(32, np.int32)}, "g_idx")],
)
def test_matmul_n_bits_falls_back(options, reason):
    model = matmul_n_bits(**options)
    model.check_falls_back(reason)
    feeds = model.feeds(B=2, S=3)
    (actual,) = webnn.onnx.InferenceSession(model.bytes).run(None, feeds)
    assert_close(actual, *onnxruntime.InferenceSession(model.bytes).run(None, feeds))


INDICES = {"i": [[0]]}, {"i": [[2, -1, 1], [-3, 0, 2]]}, {"i": [[17, -17, 1000, -1000]]}


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("bits", "length"), [(4, 32), (4, 40), (8, 48), (8, 21)])
def test_gather_of_bytes(bits, length, zeros):
    blocks = -(-length // 16)
    points = octets(7, -(-blocks * bits // 8)) if zeros else None
    inputs = [octets(7, length * bits // 8), "i", floats(7, blocks), points]
    Model("GatherBlockQuantized", inputs, {"i": (("B", "S"), "int64")}, bits=bits, block_size=16).check(*INDICES)


@pytest.mark.parametrize(("dtype", "zeros"), [("int4", False), ("int4", True), ("uint4", False), ("uint4", True)])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (1, 1), (-1, 1), (0, 1)])
def test_gather_of_four_bit_types(dtype, zeros, gather_axis, quantize_axis):
    def integers(*shape):
        return (rng.integers(0, 16, shape) - 8 * (dtype == "int4")).astype(getattr(ml_dtypes, dtype))

    shape = [3, 21, 32]
    blocks = [2 if axis == quantize_axis else size for axis, size in enumerate(shape)]
    scales = floats(*blocks, dtype="float16" if zeros else "float32")
    inputs = [integers(*shape), "i", scales, integers(*blocks) if zeros else None]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    Model("GatherBlockQuantized", inputs, {"i": (("B", "S"), "int32")}, block_size=16, **axes).check(*INDICES)


def test_gather_of_two_bits_falls_back():
    inputs = [octets(7, 4), "i", floats(7, 1)]
    Model("GatherBlockQuantized", inputs, {"i": (("B",), "int64")}, bits=2, block_size=16).check_falls_back("2 bits")


def tables(half, dtype="float32"):
    angles = rng.uniform(0, 7, (16, half))
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "half", "dtype", "attributes"),
    [
        (("B", "S", 24), 4, "float32", {"scale": 2.0}),
        (("B", "S", 24), 6, "float16", {"num_heads": 2}),
        (("B", "S", 24), 2, "float32", {"num_heads": 2, "rotary_embedding_dim": 4}),
        (("B", 3, "S", 8), 4, "float32", {}),
        (("B", 3, "S", 8), 3, "float32", {"num_heads": 3, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(shape, half, dtype, attributes, interleaved):
    def model(*positions):
        fed = {"x": (shape, dtype), "p": (positions, "int64")}
        return Model("RotaryEmbedding", ["x", "p", *tables(half, dtype)], fed, interleaved=interleaved, **attributes)

    model("B", "S").check(*({**case, "p": rng.integers(0, 16, (case["B"], case["S"]))} for case in SIZES))
    model(1).check(*({**case, "p": [11]} for case in SIZES))


def test_a_position_beyond_the_tables_gives_nan():
    model = Model("RotaryEmbedding", ["x", "p", *tables(4)], {"x": f32(1, 3, 8), "p": ((1, 3), "int64")})
    (y,) = model.open().run(None, model.feeds(p=[[-1, 15, 16]]))
    assert np.isnan(y[0]).sum(1).tolist() == [8, 0, 8]


def test_rotary_embedding_falls_back():
    fed = {"x": f32("B", "S", 8), "p": (("B", "S"), "int64")}
    Model("RotaryEmbedding", ["x", "p", *tables(4)], fed, is_packed_batching=1).check_falls_back("packed")
    partial = {"num_heads": 1, "rotary_embedding_dim": 4}
    Model("RotaryEmbedding", ["x", "p", *tables(4)], fed, **partial).check_falls_back("tables cover 8")


def group_query(packed=False, past="P", half=0, ids=False, bias=None, sink=None, dtype="float32", **attributes):
    """As exporters write it, with the total length taken from the shape of a mask."""
    shapes = {"q": ("B", "S", 256)} if packed else {"q": ("B", "S", 128), "k": ("B", "S", 64), "v": ("B", "S", 64)}
    shapes |= {} if past is None else dict.fromkeys(("past_k", "past_v"), ("B", 2, past, 32))
    shapes |= {"mask": ("B", "T"), **({"bias": (*bias, "S", "T")} if bias else {})}
    fed = {name: (shape, dtype) for name, shape in shapes.items()} | {"last": (("B",), "int32")}
    fed |= {"ids": (("B", "S"), "int64")} if ids else {}
    q, k, v, past_k, past_v, ids, bias = (n if n in fed else None for n in "q k v past_k past_v ids bias".split())
    before = [helper.make_node("Shape", ["mask"], ["size"], start=1), helper.make_node("Cast", ["size"], ["T"], to=6)]
    inputs = [q, k, v, past_k, past_v, "last", "T", *(tables(half, dtype) if half else [None] * 2), ids, bias, sink]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(half > 0)}
    return Model("GroupQueryAttention", inputs, fed, ["y", "keys", "values"], before, **attributes)


def step(S, P, T, *last):
    return {"B": len(last), "S": S, "P": P, "T": T, "last": last, "ids": rng.integers(0, 8, (len(last), S))}


PROMPTS = [(1, 0, 1, 0), (5, 0, 5, 4, 4), (6, 0, 6, 1, 5, 3)]
GROWING = [(1, 4, 5, 4), (1, 6, 7, 6, 2, 0), (3, 4, 7, 6), (3, 4, 7, 4)]
IN_A_BUFFER = [(4, 9, 4, 3, 1), (1, 9, 5, 4, 2), (1, 9, 9, 8), (3, 9, 7, 6)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "scale": 0.1},
        {"half": 16},
        {"half": 8, "packed": True, "rotary_interleaved": 1},
        {"half": 16, "ids": True},
        {"local_window_size": 2},
        {"local_window_size": 3, "softcap": 1.5, "half": 16},
        {"bias": ("B", 4)},
        {"bias": (1, 1), "softcap": 2.0, "local_window_size": 4},
        {"dtype": "float16", "half": 16, "bias": ("B", 1), "local_window_size": 2},
    ],
    ids=str,
)
def test_group_query_attention(options, context):
    group_query(**options).check(*(step(*sizes) for sizes in PROMPTS + GROWING + IN_A_BUFFER), context=context)


@pytest.mark.parametrize("past", [None, 0])
def test_group_query_attention_without_a_past(past):
    group_query(past=past, half=16).check(*(step(*sizes) for sizes in PROMPTS))


def test_group_query_attention_ignores_the_unused_part_of_a_buffer():
    past = floats(1, 2, 9, 32)
    past[:, :, 4:] = np.nan
    group_query().check({**step(1, 9, 5, 4), "past_k": past, "past_v": past})


@pytest.mark.parametrize("options", [{}, {"softcap": 2.0}])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_group_query_attention_with_left_padding(fill, options):
    bias = np.zeros((1, 1, 5, 5))
    bias[..., :2] = fill
    steps = [(5, 0, 5, 4), (1, 0, 1, 0), (1, 9, 1, 0), (1, 1, 2, 1)]
    cases = [{**step(S, P, T, last), "bias": bias[:, :, :S, :T]} for S, P, T, last in steps]
    group_query(bias=(1, 1), **options).check(*cases)


def test_group_query_attention_refuses_a_total_beyond_its_cache():
    model = group_query()
    with pytest.raises(webnn.ValidationError, match="too short"):
        model.open().run(None, model.feeds(**step(1, 2, 5, 4)))


def test_group_query_attention_falls_back():
    group_query(smooth_softmax=1).check_falls_back("smooth")
    group_query(local_window_size=0).check_falls_back("window is empty")
    group_query(causal=0).check_falls_back("not causal")
    group_query(sink=floats(4)).check_falls_back("head sink")
    fed = {"q": f32("B", "S", 24), "last": (("B",), "int32"), "total": ((), "int32")}
    inputs = ["q", *[None] * 4, "last", "total"]
    model = Model("GroupQueryAttention", inputs, fed, ["y", "k", "v"], num_heads=1, kv_num_heads=1)
    model.check_falls_back("total_sequence_length is not known from shapes and constants")


def multi_head(bias=False, mask=None, added=None, past=False, in_heads=False, outputs=3, **attributes):
    width = 8 if past or in_heads else 12
    fed = {"q": f32("B", "S", 8), "k": f32("B", "L", 8), "v": f32("B", "L", width)}
    fed |= dict.fromkeys("kv", f32("B", 2, "L", 4)) if in_heads else {}
    fed |= {"mask": (mask, "int32")} if mask else {}
    fed |= {"added": f32(*added, "S", "T")} if added else {}
    fed |= dict.fromkeys(("past_k", "past_v"), f32("B", 2, "P", 4)) if past else {}
    optional = [name if name in fed else None for name in ("mask", "added", "past_k", "past_v")]
    inputs = ["q", "k", "v", floats(16 + width) if bias else None, *optional]
    return Model("MultiHeadAttention", inputs, fed, ["y", "keys", "values"][:outputs], num_heads=2, **attributes)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"outputs": 1},
        {"bias": True, "scale": 0.3},
        {"bias": True, "in_heads": True, "outputs": 1},
        {"in_heads": True, "mask": ("B", "T"), "mask_filter_value": -3.0},
        {"mask": ("B",), "mask_filter_value": -2.0},
        {"mask": ("B", "S", "T"), "added": (1, 2), "mask_filter_value": -1e30},
        {"past": True},
        {"past": True, "bias": True, "mask": ("B", "T"), "added": ("B", 1), "mask_filter_value": -5.0},
    ],
    ids=str,
)
def test_multi_head_attention(options, unidirectional):
    cases = []
    for B, S, L, P in [
        (1, 1, 1, 0),
        (2, 4, 4, 0),
        (2, 1, 1, 5),
        (3, 3, 3, 2),
        (2, 2, 5, 1),
        (1, 5, 3, 2),
        (2, 1, 4, 0),
    ]:
        case = {"B": B, "S": S, "L": L, "P": P, "T": L + P * options.get("past", 0)}
        shape = [case[name] for name in options.get("mask", ())]
        cases.append({**case, "mask": rng.integers(-1, case["T"] + 2 if len(shape) == 1 else 3, shape)})
    multi_head(unidirectional=unidirectional, **options).check(*cases)


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention_with_padding(unidirectional):
    sizes = {"B": 2, "S": 4, "L": 4, "T": 4}
    multi_head(mask=("B", "T"), unidirectional=unidirectional).check({**sizes, "mask": [[1, 1, 0, 0], [1, 0, 1, 1]]})
    added = np.zeros((1, 1, 4, 4))
    added[..., :2] = LOWEST
    multi_head(added=(1, 1), unidirectional=unidirectional).check({**sizes, "added": added})


def test_multi_head_attention_falls_back():
    multi_head(past=True, outputs=1).check_falls_back("without a present")
    Model("MultiHeadAttention", ["q"], {"q": f32("B", "S", 2, 3, 4)}, num_heads=2).check_falls_back("packed")
