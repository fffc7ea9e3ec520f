"""The rewrites that only imported models get: where each happens, and that the result is the reference's."""

import dataclasses
import inspect
import math

import numpy as np
import onnx
import onnxruntime
import pytest
from support import as_relaxed, f32
from transformer_parts import LOWEST, heads, normal, transposed

import webnn
from webnn import MLDynamicDimension, ops
from webnn._backends.ort.engine import opener
from webnn._backends.ort.lowering import target_for
from webnn._backends.ort.processor import channel_block
from webnn._passes.pipeline import optimize
from webnn._runtime.graph import compile_graph

# The CPU's target, as it is on a processor with AVX-512 and two cores.
TARGET = dataclasses.replace(target_for("cpu"), channel_block=16, threads=2)
MAYBE_EMPTY = {0: MLDynamicDimension("empty", 0)}


def weights(*shape):
    """The same for each trace of a function."""
    return f32(np.random.default_rng(shape).normal(size=shape) / math.sqrt(math.prod(shape[1:])))


def relaxed(context, function, arrays, sizes=None):
    described = [webnn.MLOperandDescriptor([(sizes or {}).get(n, n) for n in x.shape], x.dtype) for x in arrays]
    with webnn.use(context):
        graph = webnn.function(function).concrete(*described).graph._executable.graph
    feeds = dict(zip(inspect.signature(function).parameters, arrays, strict=True))
    return as_relaxed(graph), feeds


@pytest.fixture
def check(cpu, reference):
    """Checks the engine, and the rewritten graph on the reference. Returns the operators that depend on the inputs."""

    def compare(function, *arrays, sizes=None):
        graph, feeds = relaxed(reference, function, arrays, sizes)
        rewritten = optimize(graph, TARGET)
        expected = reference.compute(compile_graph("build", reference, graph), feeds)
        for context, each in ((cpu, graph), (reference, rewritten), (cpu, rewritten)):
            for name, actual in context.compute(compile_graph("build", context, each), feeds).items():
                np.testing.assert_allclose(actual, expected[name], 5e-5, 5e-5, strict=True)
        variable, found = set(graph.inputs.values()), []
        for node in rewritten.nodes:
            if not variable.isdisjoint(node.inputs):
                variable.update(node.outputs)
                found += [node.op] * (node.op != "reshape")
        return found

    return compare


def conv(x, outputs=16, size=1, groups=1, **options):
    filter = weights(outputs, x.shape[1] // groups, size, size)
    return x.conv2d(filter, bias=weights(outputs), groups=groups, **{"padding": [size // 2] * 4, **options})


def conv1d(x, outputs, **options):
    image = x[:, :, None].conv2d(weights(outputs, x.shape[1], 1, 3), bias=weights(outputs), **options)
    return image.reshape([*image.shape[:2], image.shape[3]])


def linear(x, outputs):
    return x @ weights(outputs, x.shape[-1]).T.copy() + weights(outputs)


# Activations.


def tanh_form(x, cube, cubed=0.044715):
    return 0.5 * x * (1 + ((x + cubed * cube) * math.sqrt(2 / math.pi)).tanh())


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * (0.5 * ((x / math.sqrt(2)).erf() + 1)), "gelu"),
        (lambda x: x * ((x / 1.4).erf() + 1) * 0.5, None),
        (lambda x: tanh_form(x, x**3), "tanh_gelu"),
        (lambda x: tanh_form(x, x * x * x), "tanh_gelu"),
        (lambda x: tanh_form(x, x * x), None),
        (lambda x: tanh_form(x, x**3, 0.045), None),
        (lambda x: x * (1.702 * x).sigmoid(), "silu"),
        (lambda x: x * (x + 1.702).sigmoid(), None),
        (lambda x: x * x.softplus().tanh(), "mish"),
        (lambda x: x * (-x).softplus().tanh(), None),
        (lambda x: x.prelu(f32([[0.25], [1]])), "prelu"),
        (lambda x: x.prelu(f32([[-2], [3]])), "prelu"),
    ],
)
def test_activations(check, function, expected):
    found = check(function, f32([[np.nan, np.inf, -np.inf, -0.0, 1e-20, -30, 100, 21], 3 * normal(8)]))
    assert found == [expected] if expected else len(found) > 1


@pytest.mark.parametrize("odd", [1, np.nan, np.inf, -np.inf])
def test_reductions_of_an_image_keep_what_is_not_finite(check, odd):
    x = normal(2, 5, 48, 48)
    x[1, 3, 7, 9] = odd
    check(lambda x: (x.softmax(1), x.reduce_max(axes=[1]), x.reduce_min(axes=[2, 3]), x.arg_max(1), x.arg_min(3)), x)


# Attention.

GUARDS = {
    "safe": lambda weights, m: ops.where(weights.is_nan(), 0.0, weights),
    "blank": lambda weights, m: ops.where(m.reduce_max(axes=[3], keep_dimensions=True) == -math.inf, 0.0, weights),
}


def keys_through_a_reshape(k):
    """As PyTorch's exporter transposes them."""
    return transposed(k.flatten(0, 1)).reshape([*k.shape[:2], k.shape[3], k.shape[2]])


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("odd", [None, "row", "query", "value"])
@pytest.mark.parametrize("merged", [True, False])
def test_attention_with_guarded_weights(check, guard, odd, merged):
    def attend(q, k, v, m):
        q, k, v = (heads(x) if merged else x for x in (q, k, v))
        y = GUARDS[guard]((q @ keys_through_a_reshape(k) + m).softmax(3), m) @ v
        return y.transpose(permutation=[0, 2, 1, 3]).flatten(2) if merged else y

    q, k, v = (normal(3, 5, 16) if merged else normal(3, 2, 5, 8) for _ in "qkv")
    mask = np.where(normal(3, 1, 5, 5) > 1, LOWEST, f32(0))
    if odd:
        mask[1, 0, 2] = -np.inf
        {"row": mask, "query": q, "value": v}[odd].flat[-1] = np.inf if odd == "value" else np.nan
    assert [op for op in check(attend, q, k, v, mask, sizes={3: "batch"}) if op in ("attention", "transpose")] == [
        "attention"
    ]


@pytest.mark.parametrize(
    "guard",
    [
        lambda weights: ops.where(weights.is_nan(), 0.5, weights),
        lambda weights: ops.where(weights > 0.5, 0.0, weights),
        lambda weights: ops.where((weights * 2).is_nan(), 0.0, weights),
    ],
)
def test_what_only_looks_like_a_guard(check, guard):
    assert "softmax" in check(lambda x: guard((x @ transposed(x)).softmax(3)) @ x, normal(2, 2, 3, 8))


def test_attention_whose_lengths_are_named_apart(cpu, reference):
    def attend(q, k, v, m):
        return (q @ transposed(k) + m).softmax(3) @ v

    arrays = normal(1, 2, 3, 8), normal(1, 2, 5, 8), normal(1, 2, 6, 8), normal(1, 1, 3, 7)
    same = *arrays[:2], arrays[2][:, :, :5], arrays[3][..., :5]
    # With all three named apart, the mask might widen a single key to as many as there are values.
    for sizes, fused in (({6: "values", 7: "keys"}, True), ({6: "keys", 7: "mask"}, True), ({6: "v", 7: "m"}, False)):
        graph, feeds = relaxed(reference, attend, arrays, {5: "keys", **sizes})
        assert ("attention" in [node.op for node in optimize(graph, TARGET).nodes]) == fused
        feeds = dict(zip(feeds, same, strict=True))
        actual, expected = (x.compute(compile_graph("build", x, graph), feeds) for x in (cpu, reference))
        np.testing.assert_allclose(*actual.values(), *expected.values(), 2e-5, 2e-5)


def test_a_mask_that_would_make_subnormal_weights(check):
    mask = f32(np.tri(3) * 100 - 100)
    found = check(lambda x: (x @ transposed(x) + mask).softmax(3) @ x, normal(2, 2, 3, 8))
    assert found[-3:] == ["softmax", "add", "matmul"]


@pytest.mark.parametrize("guard", GUARDS)
def test_only_the_first_token_attends_if_no_other_is_read(check, guard):
    def classify(x, m):
        y = GUARDS[guard]((heads(linear(x, 16)) @ transposed(heads(x)) + m).softmax(3), m) @ heads(x)
        return (x + y.transpose(permutation=[0, 2, 1, 3]).flatten(2)).gather(np.array(0), axis=1)

    mask = normal(2, 1, 5, 5)
    mask[1, 0, 0] = -np.inf
    found = check(classify, normal(2, 5, 16), mask, sizes={5: MLDynamicDimension("length", 0)})
    assert found.index("slice") < found.index("matmul")


@pytest.mark.parametrize(("batch", "table"), [(2, 2), (2, 1), (0, 0)])
def test_rotary_embedding_with_positions_for_each_sequence(check, batch, table):
    def rotate(x, angles):
        cos, sin = (ops.concat([y, y], 2)[:, None] for y in (angles.cos(), angles.sin()))
        x = heads(x)
        return x * cos + ops.concat([-x[..., 4:], x[..., :4]], 3) * sin

    found = check(rotate, normal(batch, 5, 24), normal(table, 5, 4), sizes={**MAYBE_EMPTY, 5: "length"})
    assert "rotary_embedding" in found


# Data movement.


def test_an_output_that_is_also_transposed_and_quantized_is_not_rounded(check):
    def both(x):
        step = f32([[0.5]]), np.uint8([[3]])
        y = x.dequantize_linear(*step).sin()
        return y, y.transpose().quantize_linear(*step)

    check(both, np.uint8([[4, 5, 6], [7, 8, 9]]))


@pytest.mark.parametrize("seed", range(40))
def test_transposes_around_a_reshape(check, seed):
    numbers = np.random.default_rng(seed)
    first = numbers.permutation(4).tolist()
    cuts, second = sorted(numbers.integers(0, 5, 2)), numbers.permutation(3).tolist()

    def move(x):
        y = x.transpose(permutation=first)
        shape = [math.prod(y.shape[start:end]) for start, end in zip([0, *cuts], [*cuts, 4], strict=True)]
        z = y.reshape(shape[:: -1 if seed % 4 == 0 else 1]).transpose(permutation=second)
        return z, z.reshape([*z.shape[:2], 1, z.shape[2]]).transpose(permutation=first).reshape(x.shape).T

    check(move, normal(*numbers.permutation([1 + seed % 2, 3, 4, 6])), sizes={3: "n"} if seed % 3 else {})


@pytest.mark.parametrize("order", [[0, 1, 4, 2, 5, 3], [0, 3, 4, 1, 5, 2], [0, 3, 5, 1, 2, 4], [5, 4, 3, 2, 1, 0]])
@pytest.mark.parametrize("shape", [(2, 3, 4, 2, 5, 2), (2, 3, 4, 2, 5, 3), (0, 3, 4, 2, 5, 2)])
def test_pixel_shuffles(check, order, shape):
    check(lambda x: x.transpose(permutation=order), normal(*shape), sizes={**MAYBE_EMPTY, 5: "width"})


# Layers. In these the image has 16 channels and a height and a width of 6, unless it is resized.

CHANNELS = weights(16, 1, 1)


def padded(x, before=(1, 0), **options):
    return x.pad([0, 0, *before], [0, 0, 1, 2], **options)


def transposed_conv(x, size, stride, outputs=16, **options):
    filter = weights(x.shape[1], outputs, size, size)
    return x.conv_transpose2d(filter, strides=[stride] * 2, bias=weights(outputs), **options)


def doubled(x, mode="linear"):
    return x.resample2d(mode=mode, scales=[2, 2])


def normalized(x, groups):
    return x.reshape([x.shape[0], groups, 1, 16 // groups * 36]).instance_normalization().reshape(x.shape)


def excited(x):
    return x * conv(x.reduce_mean(axes=[2, 3], keep_dimensions=True)).sigmoid()


def rows(x):
    return x.flatten(2).transpose(permutation=[0, 2, 1])


def image(x):
    return x.transpose(permutation=[0, 2, 1]).reshape([x.shape[0], x.shape[2], 6, 6])


LAYERS = {
    "padding": (lambda x: conv(padded(x), size=5, padding=[0, 1, 0, 1]), "conv2d"),
    "padding by ones": (lambda x: conv(padded(x, value=1), size=5, padding=[0] * 4), "pad conv2d"),
    "reflection": (lambda x: conv(padded(x, mode="reflection"), size=5, padding=[0] * 4), "pad conv2d"),
    "padding wider than the window": (lambda x: conv(padded(x)), "pad conv2d"),
    "padding channels": (lambda x: conv(x.pad([0, 1, 1, 1], [0] * 4), size=3, padding=[0] * 4), "pad conv2d"),
    "a padded average": (lambda x: padded(x).average_pool2d(window_dimensions=[3, 3], strides=[2, 1]), "conv2d"),
    "an average of blocks": (lambda x: x.average_pool2d(window_dimensions=[2, 2]), "average_pool2d"),
    "an average of 3 channels": (lambda x: x[:, :3].average_pool2d(window_dimensions=[2, 3]), "slice conv2d"),
    "one that leaves out its padding": (
        lambda x: padded(x[:, :3]).average_pool2d(window_dimensions=[3, 2], padding=[2, 1, 0, 1], strides=[1, 2]),
        "slice pad conv2d div",
    ),
    "one whose last window overhangs": (
        lambda x: x[:, :3].average_pool2d(window_dimensions=[3, 3], strides=[2, 2], output_sizes=[3, 3]),
        "slice average_pool2d",
    ),
    "a huge window": (lambda x: x.average_pool2d(window_dimensions=[9, 9], padding=[0, 3, 0, 3]), "average_pool2d"),
    "arithmetic": (lambda x: (conv(x) * CHANNELS + 3 - CHANNELS) / 7, "conv2d"),
    "a difference from a constant": (lambda x: CHANNELS - conv(x), "conv2d sub"),
    "a factor for each column": (lambda x: conv(x) * weights(6), "conv2d mul"),
    "an infinite factor": (lambda x: linear(x, 2) * f32([1, np.inf]), "matmul add mul"),
    "a result that is used twice": (lambda x: ((y := conv(x)) * 2, y), "conv2d mul"),
    "a scaled product": (lambda x: linear(x, 5) * weights(5) * 2, "matmul add"),
    "a factor for each row": (lambda x: linear(x, 6) * weights(6, 1), "matmul add mul"),
    "batch normalization": (
        lambda x: transposed_conv(x, 2, 2).batch_normalization(weights(16), weights(16) ** 2 + 1, bias=weights(16)),
        "conv_transpose2d",
    ),
    "groups of one": (lambda x: normalized(x, 16) * CHANNELS + CHANNELS, "instance_normalization"),
    "groups": (lambda x: normalized(x, 4) * CHANNELS + CHANNELS, "instance_normalization batch_normalization"),
    "a split": (lambda x: tuple(conv(x, 48).relu().split([16, 32], axis=1)), "conv2d relu conv2d relu"),
    "slices": (lambda x: (y := linear(x, 32))[..., 16:] * y[..., :16], "matmul add matmul add mul"),
    "a split of rows": (lambda x: tuple(conv(x, 32).split(2, axis=2)), "conv2d split"),
    "a split of groups": (lambda x: tuple(conv(x, 32, groups=2).split(2, axis=1)), "conv2d split"),
    "a concatenation": (lambda x: conv(ops.concat([x, x.relu()], 1), size=3), "relu conv2d conv2d add"),
    "a concatenation of rows": (lambda x: conv(ops.concat([x, x.relu()], 2)), "relu concat conv2d"),
    "enlarging": (lambda x: conv(doubled(x)), "conv2d resample2d"),
    "enlarging a part": (
        lambda x: conv(ops.concat([doubled(x, "nearest-neighbor"), doubled(x.relu())], 1)),
        "relu conv2d resample2d conv2d resample2d add",
    ),
    "enlarging before a wide window": (lambda x: conv(doubled(x), size=3), "conv2d resample2d conv2d"),
    "phases": (lambda x: transposed_conv(x, 4, 2, padding=[1] * 4), "conv2d transpose transpose slice transpose"),
    "phases with uneven padding": (
        lambda x: transposed_conv(x, 6, 2, padding=[2, 3, 5, 0], output_padding=[1, 0]),
        "conv2d transpose transpose slice transpose",
    ),
    "phases of unequal lengths": (lambda x: transposed_conv(x, 3, 2), "conv_transpose2d"),
    "phases beyond the filter": (lambda x: transposed_conv(x, 4, 2, output_padding=[1, 1]), "conv_transpose2d"),
    "narrow groups": (lambda x: conv(conv(x, 32).relu(), 32, 3, groups=8), "conv2d relu conv2d"),
    "excitation": (lambda x: conv(excited(conv(x))), "conv2d average_pool2d conv2d sigmoid resample2d mul conv2d"),
    "excitation of an input": (excited, "reduce_mean conv2d sigmoid mul"),
    "an activation after a sum": (
        lambda x: conv((conv(x, size=3) + x).leaky_relu()),
        "conv2d conv2d add conv2d leaky_relu conv2d",
    ),
    "a shift after an activation": (lambda x: conv(conv(x).relu() * 2 - CHANNELS), "conv2d relu conv2d conv2d"),
    "rows of an image": (
        lambda x: linear(rows(conv(image(linear(rows(conv(x)), 32)), 32, 3, groups=32)).gelu(), 16),
        "conv2d conv2d conv2d gelu conv2d transpose",
    ),
    "rows with a term for each": (lambda x: rows(conv(x)) + weights(36, 1), "conv2d transpose add"),
    "rows and their image": (
        lambda x: (y := conv(x)).flatten(2) + rows(y).reshape([x.shape[0], 16, 36]),
        "conv2d transpose add",
    ),
    "wide signals": (lambda x: conv1d(conv1d(x.flatten(2), 128).relu(), 128), "conv2d relu conv2d"),
    "narrow signals": (
        lambda x: conv1d(conv1d(x.flatten(2), 16, padding=[0, 0, 2, 1]).relu(), 16, strides=[1, 2], dilations=[1, 3]),
        "conv1d relu conv1d",
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(check, name):
    function, expected = LAYERS[name]
    x = normal(3, 16, 6, 6)
    x[0, 1, 2, 3] = np.nan
    assert check(function, x, sizes={3: "batch"}) == expected.split()
    check(function, x[:0], sizes=MAYBE_EMPTY)


def by_gemm(x):
    hidden = x.flatten(0, 1).gemm(weights(48, 32), c=weights(48), b_transpose=True).reshape([*x.shape[:2], 48])
    return hidden.tanh().flatten(0, 1).gemm(weights(48, 16))


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: linear(linear(x, 64).gelu(), 48) * weights(48), 2),
        (lambda x: (linear(x, 64).relu() ** 2 * (x @ weights(32, 64))) @ weights(64, 32), 3),
        (lambda x: linear((y := linear(x, 64))[..., :32].gelu() * y[..., 32:], 32), 3),
        (by_gemm, 2),
        (lambda x: linear(linear(x, 64).gelu(), 20), 0),
        (lambda x: linear(linear(x, 64).relu() * weights(64), 32), 0),
        (lambda x: linear(linear(x, 32).relu() + x, 32), 0),
        (lambda x: linear(linear(x, 64).layer_normalization(axes=[2]), 32), 0),
        (lambda x: (linear(y := linear(x, 64).relu(), 32), y), 0),
        (lambda x: linear(x, 64).relu().flatten(0, 1).gemm(weights(64, 32), alpha=2), 0),
    ],
)
def test_feed_forward_layers(check, function, count):
    x = normal(3, 7, 32)
    x[1, 2, 3] = np.nan
    for found in (check(function, x), check(function, x, sizes={3: "batch", 7: "length"})):
        assert found.count("blocked_matmul") == count * (channel_block() == 16)
    check(function, x[:, :0], sizes=MAYBE_EMPTY)


def test_a_profile_can_tell_the_layers_apart(reference):
    def layers(x):
        hidden = x.matmul(weights(32, 64), label="up").gelu(label="activation")
        return hidden.matmul(weights(64, 32), label="down") * 2 + weights(32)

    graph, _ = relaxed(reference, layers, [normal(9, 32)])
    work = [node for node in optimize(graph, TARGET).nodes if node.op in ("blocked_matmul", "gelu", "matmul")]
    assert [node.label for node in work] == ["up", "activation", "down"]


@pytest.mark.skipif(not channel_block(), reason="the engine has no blocked layout on this processor")
@pytest.mark.parametrize(
    "name", ["excitation", "an activation after a sum", "a shift after an activation", "narrow groups", "wide signals"]
)
def test_the_engine_keeps_its_layout_throughout(cpu, reference, tmp_path, name):
    def save_optimized(model, options, **keywords):
        options.optimized_model_filepath = str(tmp_path / "model.onnx")
        return onnxruntime.InferenceSession(model, options, **keywords)

    graph, _ = relaxed(reference, LAYERS[name][0], [normal(64, 16, 6, 6)])
    token = opener.set(save_optimized)
    try:
        compile_graph("build", cpu, graph)
    finally:
        opener.reset(token)
    kernels = [node.op_type for node in onnx.load(tmp_path / "model.onnx", load_external_data=False).graph.node]
    assert (kernels.count("ReorderInput"), kernels.count("ReorderOutput")) == (1, 1)
