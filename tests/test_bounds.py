"""No index, window or size reaches outside a tensor, and no tensor shows earlier data. See docs/security.md."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, f32, run
from test_kv_cache import CACHE, compiled
from test_onnx_microsoft import group_query, same_numbers, step  # noqa: F401
from transformer_parts import causal, dequantized, heads, normal, rotate_halves, transposed

import webnn
from webnn import MLDynamicDimension, MLOperandDescriptor, ops

# Around the ends of an axis of 5, and where 32 bits wrap: a kernel may keep only the low half of an index.
EDGES = [-(2**63), -(2**32) - 1, -(2**32), -(2**31) - 1, -(2**31), -6, -5, -1, 0, 4, 5, 2**30, 2**31 - 1, 2**31]
EDGES += [2**32 - 1, 2**32, 2**32 + 1, 2**62, 2**63 - 1]


def edges(data_type):
    return [n for n in EDGES if np.iinfo(data_type).min <= n <= np.iinfo(data_type).max]


def clamped(index, size=5):
    return min(max(index, -size), size - 1) % size


def replaced_row(x, row):
    return np.where(np.arange(5)[:, None] == row, -1, x).astype(x.dtype)


INDEXED = {  # Each uses one index on the rows of x, which is [5, 3].
    "gather": lambda b, x, i: b.gather(x, i),
    "gather_elements": lambda b, x, i: b.gather_elements(x, b.expand(i, [1, 3])),
    "gather_nd": lambda b, x, i: b.gather_nd(x, b.reshape(i, [1, 1])),
    "scatter_elements": lambda b, x, i: b.scatter_elements(x, b.expand(i, [1, 3]), b.constant([[-1] * 3], x.data_type)),
    "scatter_nd": lambda b, x, i: b.scatter_nd(x, b.reshape(i, [1, 1]), b.constant([[-1] * 3], x.data_type)),
}


@pytest.mark.parametrize("op", INDEXED)
@pytest.mark.parametrize("index_type", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("rows", [5, "n"])
@pytest.mark.parametrize("data_type", ["float32", "int64"])
def test_every_index_is_clamped(context, b, op, index_type, rows, data_type):
    x, table = b.input("x", [rows, 3], data_type), np.arange(15, dtype=data_type).reshape(5, 3)
    fixed = {str(n): INDEXED[op](b, x, b.constant(np.array([n], index_type))) for n in edges(index_type)}
    graph = b.build({"fed": INDEXED[op](b, x, b.input("i", [1], index_type)), **fixed})
    for n in edges(index_type):
        results = context.compute(graph, {"x": table, "i": np.array([n], index_type)})
        expected = table[[clamped(n)]] if op.startswith("gather") else replaced_row(table, clamped(n))
        assert results["fed"].tolist() == results[str(n)].tolist() == expected.tolist(), n


@pytest.mark.parametrize(
    "index",
    [  # A guard is left out where a range is proved. Each of these nearly has a proof.
        lambda b, i: b.clamp(i, min_value=-6, max_value=5),
        lambda b, i: b.cast(b.cast(b.clamp(i, min_value=-5, max_value=4), "uint8"), "int32"),
        lambda b, i: b.cast(b.clamp(i, min_value=-5, max_value=4), "uint32"),
        lambda b, i: b.cast(b.clamp(b.cast(i, "float32") / 0.0, min_value=0, max_value=4), "int32"),
        lambda b, i: b.pad(b.clamp(i, min_value=0, max_value=4), [1], [0], value=99),
        lambda b, i: b.range(0, 6) * b.clamp(i[:1], min_value=1, max_value=1),
        lambda b, i: b.gather(b.range(5, -8, -1), i),
        lambda b, i: b.arg_max(b.concat([i, i + 1], 0)[1:], 0),
    ],
)
def test_a_computed_index_is_clamped(context, reference, index):
    arrays = {"x": f32(range(5)), "i": np.array([-(2**31), -7, -1, 7, 2**31 - 2], np.int32)}
    assert_close(*(run(x, lambda b, x, i: b.gather(x, index(b, i)), **arrays) for x in (context, reference)))


@pytest.mark.parametrize("index_type", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("data_type", [ml_dtypes.int4, np.uint8])
def test_a_lookup_in_blocks_is_clamped(context, reference, index_type, data_type):
    weight, indices = dequantized(data_type, (5, 48), (5, 3)), np.array(edges(index_type), index_type)
    table = run(reference, lambda b, i: weight(i).gather(i), i=np.arange(5, dtype="i4"))
    assert_close(run(context, lambda b, i: weight(i).gather(i), i=indices), table[[*map(clamped, indices.tolist())]])


def ones(b, *shape):
    return b.constant(np.ones(shape, np.float32))


FAR = [2**15 - 1, 2**30, 2**31 - 1, 2**31, 2**32 - 1]
WINDOWS = {  # Each takes an image of [1, 2, 3, 4], and a number at which arithmetic in 32 bits overflows.
    "slice": lambda b, x, n: b.slice(x, [0, 0, 1, 1], [1, 2, 2, 3], strides=[n, n, n, n]),
    "triangular": lambda b, x, n: b.triangular(x, diagonal=n - 2**31),
    "conv strides": lambda b, x, n: b.conv2d(x, ones(b, 2, 2, 2, 2), strides=[n, n]),
    "conv dilations": lambda b, x, n: b.conv2d(x, ones(b, 2, 2, 1, 1), dilations=[n, n]),
    "conv padding": lambda b, x, n: b.conv2d(x, ones(b, 2, 2, 2, 2), padding=[n] * 4, strides=[n, n]),
    "conv one side": lambda b, x, n: b.conv2d(x, ones(b, 2, 2, 2, 2), padding=[n, 0, 0, n], dilations=[n, n]),
    "depthwise": lambda b, x, n: b.conv2d(
        x, ones(b, 2, 1, 2, 2), groups=2, padding=[n] * 4, dilations=[n, n], strides=[n, n]
    ),
    "transposed strides": lambda b, x, n: b.conv_transpose2d(x[..., :1, :1], ones(b, 2, 2, 2, 2), strides=[n, n]),
    "transposed padding": lambda b, x, n: b.conv_transpose2d(
        x, ones(b, 2, 2, 2, 2), dilations=[n, n], padding=[n, 0, 0, n]
    ),
    "transposed cut": lambda b, x, n: b.conv_transpose2d(x, ones(b, 2, 2, 2, 2), strides=[n, 1], padding=[n, n, 0, 0]),
}
for _pool in ("average_pool2d", "l2_pool2d", "max_pool2d"):
    for _name, _options in {
        "strides": lambda n: {"window_dimensions": [2, 2], "strides": [n, n], "output_shape_rounding": "ceil"},
        "floor": lambda n: {"window_dimensions": [2, 2], "strides": [n, n]},
        "dilations": lambda n: {"window_dimensions": [1, 1], "dilations": [n, n]},
        "padding": lambda n: {"window_dimensions": [2, 2], "padding": [n] * 4, "strides": [n, n]},
        "one side": lambda n: {"window_dimensions": [2, 2], "padding": [n, 0, 0, n], "dilations": [n, n]},
    }.items():
        WINDOWS[f"{_pool} {_name}"] = lambda b, x, n, op=_pool, options=_options: getattr(b, op)(x, **options(n))


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("n", FAR)
def test_far_strides_dilations_and_padding(context, reference, name, n):
    x = f32(range(1, 25)).reshape(1, 2, 3, 4)
    assert_close(*(run(each, lambda b, x: WINDOWS[name](b, x, n), x=x) for each in (context, reference)))


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x, n: b.pad(x, [n, 0], [n, 0]),
        lambda b, x, n: b.tile(x, [n, n]),
        lambda b, x, n: b.expand(x, [n, n, n, n, 2, 2]),
        lambda b, x, n: b.slice(x, [n, 0], [n, 1]),
        lambda b, x, n: b.slice(x, [1, 0], [n * n - 1, 1]),
        lambda b, x, n: b.reshape(x, [n, n, n, n, 4]),
        lambda b, x, n: b.split(b.pad(x, [0, 0], [n, 0]), [1, n * n])[0],
        lambda b, x, n: b.pad(x, [n, 0], [0, 0], mode="reflection"),
        lambda b, x, n: b.resample2d(x[None, None], sizes=[n, n]),
        lambda b, x, n: b.triangular(x, diagonal=n * n * n * n),
        lambda b, x, n: b.range(0, n * n * n * n, data_type="int64"),
    ],
)
def test_a_size_that_would_overflow_is_refused_before_anything_runs(context, function):
    """The number is 2**31 - 1, or a dimension whose powers are 0 in 32 and in 64 bits."""
    b = webnn.MLGraphBuilder(context)
    with pytest.raises(webnn.ValidationError):
        function(b, b.input("x", [2, 2]), 2**31 - 1)
    n = b.input("n", ["n"], "uint8").shape[0]
    size = n * n if "pad" in function.__code__.co_names else n  # Padding only adds, so `n` itself would not overflow.
    graph = b.build({"y": function(b, b.input("z", [2, 2]), size)})
    feeds = {"z": np.ones((2, 2)), "n": np.zeros(2**16, np.uint8)}
    with pytest.raises(webnn.ValidationError, match="n = 65536"):
        context.compute(graph, {name: feeds[name] for name in graph.inputs})


def test_blocks_must_divide_a_dynamic_size(context, b):
    x, scale = b.input("x", ["n"], "int8"), b.input("scale", ["m"])
    graph = b.build({"y": b.dequantize_linear(x, scale, b.cast(scale, "int8"))})
    for n, m in ((5, 2), (2, 4)):
        with pytest.raises(webnn.ValidationError, match="does not divide"):
            context.compute(graph, {"x": np.ones(n, np.int8), "scale": np.ones(m)})


def test_a_position_beyond_the_rotary_tables_is_refused(context):
    tables = normal(6, 8), normal(6, 8)

    def layer(x, keys, values):
        cos, sin = (ops.slice(table, [keys.shape[2], 0], [x.shape[1], 8]) for table in tables)
        q = rotate_halves(heads(x, 16), cos, sin)
        keys, values = (
            ops.concat([keys, rotate_halves(heads(-x, 16), cos, sin)], 2),
            ops.concat([values, heads(x, 16)], 2),
        )
        return causal(q @ transposed(keys)).softmax(3) @ values, keys, values

    with webnn.use(context):
        step = webnn.function(layer).concrete(*map(MLOperandDescriptor, ([1, "n", 16], *[[1, 1, "past", 16]] * 2)))
    _, keys, values = step(normal(1, 2, 16), normal(1, 1, 4, 16), normal(1, 1, 4, 16))
    with pytest.raises(webnn.ValidationError, match=r"slice.*past = 6"):
        step(normal(1, 1, 16), keys, values)
    with pytest.raises(webnn.ValidationError, match="past is 6"):
        step(normal(1, 1, 16), keys, normal(1, 1, 2, 16))


def test_a_cache_sees_nothing_of_another_that_grew_in_its_arena(context):
    step, start = compiled(context), normal(1, 2, 3, 8)
    first, x = step(normal(1, 1, 32), start, start), normal(1, 1, 32)
    expected = {name: y.numpy() for name, y in step(x, first["k"].numpy(), first["v"].numpy()).items()}
    poisoned = step(np.full((1, 5, 32), np.nan), first["k"], first["v"])
    for name, y in step(x, first["k"], first["v"]).items():
        assert_close(y.numpy(), expected[name])
    assert np.isnan(poisoned["k"].numpy()[:, :, 4:]).all()
    full = normal(1, 2, CACHE[2].max_size, 8)
    bounded = {name: context.create_tensor(CACHE) for name in "kv"} | {"y": context.create_tensor([1, 4, 1, 8])}
    feeds = {name: webnn.tensor(a, context=context) for name, a in {"x": x, "keys": full, "values": full}.items()}
    with pytest.raises(webnn.ValidationError, match="201"):
        context.dispatch(step.graph, feeds, bounded)


def outcome(session, feeds):
    try:
        return session.run(None, feeds)
    except webnn.OperationError as error:
        return error


@pytest.mark.parametrize(
    "options", [{}, {"half": 16}, {"softcap": 2.0}, {"bias": (1, 1), "local_window_size": 2}], ids=str
)
@pytest.mark.parametrize("sizes", [(1, 4, 5), (3, 4, 7), (5, 0, 5), (1, 9, 5), (3, 9, 7)], ids=str)
def test_group_query_attention_with_bad_lengths(context, options, sizes):
    """It fails, or its caches hold only zeros and what it was given."""
    model = group_query(**options)
    session = model.open(context)
    for last in [-(2**31), -2, -1, 0, 1, sizes[2], sizes[2] + 1, 9, 10, 2**20, 2**31 - 1]:
        feeds = model.feeds(**step(*sizes, last))
        if isinstance(results := outcome(session, feeds), webnn.Error):
            assert "GroupQueryAttention" in str(results)
            continue
        assert np.isin(results[2], [0, *feeds["v"].flat, *feeds["past_v"].flat]).all(), last
        assert not (np.abs(results[0]) > np.abs(results[2]).max() * 1.001).any(), last


@pytest.mark.parametrize("sizes", [(1, 9, 5, 6), (3, 9, 7, 8), (1, 40, 5, 30)], ids=str)
def test_group_query_attention_reads_nothing_after_its_bias(context, sizes):
    model, memory = group_query(bias=(1, 1)), np.full(1000, np.nan, np.float32)
    feeds = model.feeds(**step(*sizes))
    bias = memory[: feeds["bias"].size].reshape(feeds["bias"].shape)
    bias[...] = 0
    results = outcome(model.open(context), {**feeds, "bias": bias})
    assert "seqlens_k" in str(results) if isinstance(results, webnn.Error) else np.isfinite(results[0]).all()


@pytest.mark.parametrize("sizes", [(1, 4, 5, 4), (3, 4, 7, 6), (5, 0, 5, 4)], ids=str)
def test_group_query_attention_with_bad_positions(context, sizes):
    model = group_query(half=16, ids=True)
    session = model.open(context)
    for position in [-(2**63), -(2**32), -1, 2**20, 2**32, 2**32 + 1, 2**63 - 1]:
        results = outcome(session, model.feeds(**{**step(*sizes), "ids": np.full((1, sizes[0]), position)}))
        assert isinstance(results, webnn.Error) or np.isnan(results[1][:, :, -sizes[0]]).all(), position


@pytest.mark.parametrize("size", [3, 1000, 300_000])
def test_a_new_tensor_is_zeros(context, b, size):
    graph = b.build({"y": b.input("x", [size]) + 7})
    for _ in range(4):
        for shape in ([size], [MLDynamicDimension("n", size, 2 * size)]):
            x, y = (context.create_tensor(shape, readable=True, writable=True) for _ in "xy")
            assert not x.numpy().any()
            assert not y.numpy().any()
            context.write_tensor(x, np.full(size, 5))
            context.dispatch(graph, {"x": x}, {"y": y})
            assert (y.numpy() == 12).all()
            x.destroy()
            y.destroy()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, e: e.T @ e,
        lambda x, e: ops.gemm(e, e, a_transpose=True),
        lambda x, e: e.reduce_sum(axes=[0]),
        lambda x, e: e.pad([4, 0], [0, 0]),
        lambda x, e: (x @ e.T).softmax(1) @ e,
        lambda x, e: e.T @ e[None],
        lambda x, e: e.T[None].flatten(0, 1).gemm(e.T, b_transpose=True).reshape([1, 32, 32]),
    ],
)
def test_a_sum_of_nothing_does_not_leave_its_output_as_it_was(context, b, function):
    e = b.input("e", [MLDynamicDimension("n", 0), 32])
    graph = b.build({"y": function(b.input("x", [4, 32]), e)})
    feeds = {name: {"e": np.ones((0, 32)), "x": np.ones((4, 32))}[name] for name in graph.inputs}
    shape = graph.compute_shapes({name: x.shape for name, x in feeds.items()})["y"]
    y = webnn.tensor(np.full(shape, 7.0), context=context)
    inputs = {name: context.create_tensor([MLDynamicDimension("n", 0, 4), 32], writable=True) for name in feeds}
    for name, x in feeds.items():
        context.write_tensor(inputs[name], x)
    context.dispatch(graph, inputs, {"y": y})
    if context.device.name == "webgpu" and any(op in str(graph) for op in ("matmul", "gemm")):
        with pytest.raises(webnn.OperationError, match="empty"):
            y.numpy()
    else:
        assert not y.numpy().any()
