"""Every composite: its decomposition against a formula, and the engine's kernel against its decomposition."""

import itertools
import json
import math
from fractions import Fraction
from typing import NamedTuple

import composed_cases
import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import requantizing_cases
import signal_formulas as formulas
from support import f32, seeded_generator
from test_onnx_microsoft import GROWING, PROMPTS, Model, group_query, octets, same_numbers, step  # noqa: F401
from test_resize import HALF, ROUNDINGS

import webnn
import webnn.onnx
from webnn._backends.ort.lowering import target_for
from webnn._backends.ort.processor import channel_block
from webnn._formats.decoding import decode
from webnn._formats.encoding import encode
from webnn._graph.data_types import pack
from webnn._graph.nodes import Value
from webnn._graph.sizes import Dimension
from webnn._operators.builder import Builder
from webnn._operators.definition import OPERATORS
from webnn._passes.pipeline import optimize
from webnn._runtime.graph import compile_graph

rng = seeded_generator()
COMPOSITES = sorted(name for name, op in OPERATORS.items() if op.composite)
NAMES = {3: "batch", 5: "length", 7: "past"}  # In a dynamic graph, these sizes of the inputs have names.
EXTREMES = f32([np.nan, np.inf, -np.inf, -0.0, 1e-20, -30, 100, 1])


class Constant(NamedTuple):
    array: np.ndarray


class Case(NamedTuple):
    op: str
    formula: object
    arguments: dict
    kernel: bool  # Whether the CPU has a kernel for it.
    tolerance: float


CASES = []


def case(op, formula, kernel=True, tolerance=2e-5, **arguments):
    """An array among the arguments is an input of the graph."""
    CASES.append(Case(op, formula, {k: x for k, x in arguments.items() if x is not None}, kernel, tolerance))


def normal(*shape):
    return f32(rng.normal(size=shape))


def integers(data_type, *shape, most=255):
    limits = ml_dtypes.iinfo(data_type)
    return np.asarray(rng.integers(max(limits.min, -most), min(limits.max, most) + 1, shape)).astype(data_type)


# Layers.

for x in (normal(3, 5), EXTREMES, f32(2)):
    case("silu", lambda input: input / (1 + np.exp(-input)), input=x)
case("silu", lambda input: input / (1 + np.exp(-input)), False, 2e-3, input=normal(5).astype("f2"))
case("silu", lambda input, slope: input / (1 + np.exp(-slope * input)), input=normal(3, 5), slope=1.702)


def tanh_gelu(input):
    return input * (1 + np.tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input**3))) / 2


def log_softmax(input, axis):
    return input - np.log(np.exp(input).sum(axis, keepdims=True))


def blocked_matmul(input, weight, bias=0):
    product = np.hstack(input) @ np.hstack(weight) + bias
    return np.stack(np.hsplit(product, len(weight)))


def conv1d(input, filter, bias=0, padding=(0, 0), stride=1, dilation=1):
    span = (filter.shape[2] - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(input, [(0, 0), (0, 0), padding]), span, 2)
    return np.einsum("nitk,oik->not", windows[:, :, ::stride, ::dilation], filter) + np.reshape(bias, (-1, 1))


for x in (normal(3, 5) * 10, EXTREMES):
    case("mish", lambda input: input * np.tanh(np.logaddexp(input, 0)), input=x)
    case("tanh_gelu", tanh_gelu, input=x)
case("log_softmax", log_softmax, input=normal(3, 5, 8), axis=2)
case("log_softmax", log_softmax, input=normal(3, 5, 8), axis=1)
case("log_softmax", log_softmax, False, input=normal(3, 4, 80), axis=1)
for block, bias in ((16, Constant(normal(48))), (16, None), (4, normal(12))):
    weight, has_kernel = Constant(normal(3, 2 * block, block)), block == channel_block()
    case("blocked_matmul", blocked_matmul, has_kernel, input=normal(2, 5, block), weight=weight, bias=bias)
case("conv1d", conv1d, input=normal(3, 4, 7), filter=Constant(normal(6, 4, 2)))
window = {"padding": (3, 1), "stride": 2, "dilation": 3}
case("conv1d", conv1d, input=normal(3, 4, 7), filter=Constant(normal(6, 4, 2)), bias=normal(6), **window)
for x in (normal(5, 8), normal(3, 2, 5, 8), np.diag(EXTREMES)):
    case("fully_connected", lambda input, weight: input @ weight.T, input=x, weight=Constant(normal(6, 8)))
case("fully_connected", lambda input, weight: input @ weight.T, input=normal(3, 7), weight=normal(5, 7))


def rms(input, scale=1, epsilon=1e-5):
    return input / np.sqrt((input**2).mean(-1, keepdims=True) + epsilon) * scale


case("rms_normalization", rms, input=normal(5))
case("rms_normalization", rms, input=normal(3, 5, 8), scale=normal(8), epsilon=0.5)
case("rms_normalization", rms, input=np.diag(EXTREMES))
case("rms_normalization", rms, False, 2e-3, input=(normal(3, 8) * 1000).astype("f2"), epsilon=1e-8)

# Attention.


def split(x, heads):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def merged(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def like(query, result):
    return result if query.ndim == 4 else merged(result)


def attention(query, key, value, mask=0, causal=False, scale=None, heads=None, kv_heads=None, softcap=0):
    q = split(query, heads)
    k, v = (split(x, kv_heads or heads) for x in (key, value))
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + mask
    if causal:
        scores = np.where(np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2]), scores, -np.inf)
    powers = np.exp(scores - scores.max(3, keepdims=True))
    return like(query, powers / powers.sum(3, keepdims=True) @ v)


def rotary(input, cos, sin, heads=None, interleaved=False):
    x, half = split(input, heads).copy(), cos.shape[-1]
    first, second = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    )
    turned = (x[..., first] + 1j * x[..., second]) * (cos + 1j * sin)
    x[..., first], x[..., second] = turned.real, turned.imag
    return like(input, x)


def unpacked(query, key, value, heads, kv_heads):
    if key is None:
        return np.split(split(query, heads + 2 * kv_heads), [heads, heads + kv_heads], 1)
    return split(query, heads), split(key, kv_heads), split(value, kv_heads)


def cached(query, past_key, past_value, key=None, value=None, cos=None, sin=None, heads=None, kv_heads=None, **rest):
    q, k, v = unpacked(query, key, value, heads, kv_heads)
    if cos is not None:
        rows = slice(past_key.shape[2], past_key.shape[2] + q.shape[2])
        q, k = (rotary(x, cos[rows], sin[rows]) for x in (q, k))
    k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    return [like(query, attention(q, k, v, **rest)), k, v]


def padded_attention(
    query, last, total, heads, kv_heads, key=None, value=None, past_key=None, past_value=None, mask=None,
    cos=None, sin=None, position_ids=None, window=0, interleaved=False, engine_limits=False, **rest,
):  # fmt: skip
    """One sequence at a time, each with a cache of its own length."""
    q, k, v = unpacked(query, key, value, heads, kv_heads)
    length, results = q.shape[2], []
    caches = np.zeros((2, len(q), kv_heads, max(total, 0 if past_key is None else past_key.shape[2]), q.shape[3]))
    for i, end in enumerate(last + 1):
        own = np.arange(end - length, end)
        at = own if position_ids is None else position_ids[i]
        pair = [
            x[i : i + 1] if cos is None else rotary(x[i : i + 1], cos[at], sin[at], None, interleaved) for x in (q, k)
        ]
        for cache, past, new in zip(caches, (past_key, past_value), (pair[1][0], v[i]), strict=True):
            cache[i, :, : own[0]], cache[i, :, own[0] : end] = 0 if past is None else past[i, :, : own[0]], new
        added = np.where(own[:, None] - np.arange(end) < (window or end), 0, -np.inf)
        added = added if mask is None else added + mask[i % len(mask), ..., :end]
        results.append(attention(pair[0], *caches[:, i : i + 1, :, :end], added, True, **rest))
    return [merged(np.concatenate(results)), *caches]


def heads_of(layout, batch, heads, length, size=16):
    x = normal(batch, heads, length, size)
    return merged(x) if layout == "merged" else x


def tables(rows, half=8):
    angles = normal(rows, half) * 3
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


for outer, inner in itertools.product(["merged", "split"], repeat=2):
    for total, options in [
        (5, {"causal": True}),
        (7, {"mask": normal(3, 1, 5, 7), "scale": 0.7}),
        (7, {"mask": f32([[[[0, -np.inf, 0, 0, 0, -1e38, 0]]]])}),
    ]:
        pair = {"key": heads_of(inner, 3, 2, total), "value": heads_of(inner, 3, 2, total, 8)}
        case("attention", attention, query=heads_of(outer, 3, 4, 5), **pair, heads=4, kv_heads=2, **options)
    pair = {name: heads_of(inner, 1, 2, 520, 8) for name in ("key", "value")}
    case("attention", attention, query=heads_of(outer, 1, 2, 520, 8), **pair, heads=2)
q, k, v = normal(3, 2, 5, 8), normal(3, 2, 7, 8), normal(3, 2, 7, 8)
case("attention", attention, False, query=q, key=k, value=v, causal=True)
case("attention", attention, False, query=q, key=k, value=v, scale=0.0)
case("attention", attention, False, 2e-3, query=q.astype("f2"), key=k.astype("f2"), value=v.astype("f2"))
case("attention", attention, query=q, key=k, value=v, mask=f32([0, -np.inf, np.nan, np.inf, 0]).reshape(1, 1, 5, 1))
case("attention", attention, query=np.where(q > 2, f32(np.nan), q), key=k, value=v)

for layout, (batch, length) in itertools.product(["merged", "split", "packed"], [(1, 5), (3, 1), (3, 5)]):
    new = {name: heads_of(layout, batch, count, length) for name, count in (("query", 4), ("key", 2), ("value", 2))}
    new = {"query": heads_of("merged", batch, 8, length)} if layout == "packed" else new
    new |= {"past_key": normal(batch, 2, 7, 16), "past_value": normal(batch, 2, 7, 16), "heads": 4, "kv_heads": 2}
    for options in ({"causal": True, **tables(20)}, {"mask": normal(1, 4, length, 1), "scale": 0.1}):
        case("cached_attention", cached, 1 in (batch, length), **new, **options)

for layout in ("merged", "split"):
    case("rotary_embedding", rotary, input=heads_of(layout, 3, 2, 5, 12), **tables(5, 6), heads=2)
case("rotary_embedding", rotary, input=np.where(q > 1.5, f32(np.nan), q), **tables(5, 4))

for options in [
    {},
    {"scale": 0.1, "softcap": 1.5},
    {"window": 2, **tables(12)},
    {"interleaved": True, **tables(12)},
    {"position_ids": ..., **tables(12)},
    {"mask": ...},
]:
    for length, held, total, last in [(5, 0, 5, [4, 4]), (1, 7, 8, [7, 2, 0]), (2, 9, 6, [5]), (2, 4, 6, [5, 3])]:
        batch, given = len(last), dict(options)
        if "mask" in given:
            given["mask"] = normal(1, 4, length, total)
        if "position_ids" in given:
            given["position_ids"] = np.arange(length)[None].repeat(batch, 0) + 3
        new = {
            name: heads_of("merged", batch, count, length) for name, count in (("query", 4), ("key", 2), ("value", 2))
        }
        new = {"query": heads_of("merged", batch, 8, length)} if "window" in given else new
        new |= {name: normal(batch, 2, held, 16) for name in ("past_key", "past_value") if held}
        given |= {"last": np.array(last, "i4"), "total": total, "heads": 4, "kv_heads": 2, "engine_limits": True}
        case("group_query_attention", padded_attention, length != 2 or batch == 1, **new, **given)

# Quantized operators.


def matrix(weight, scale, zero_point=None):
    middle = 128 if weight.dtype == np.uint8 else 8
    centred = weight.astype(float) - (middle if zero_point is None else zero_point.astype(float))
    return (centred * scale).reshape(len(weight), -1)


def blockwise_matmul(input, reduced=False, **weight):
    return input @ matrix(**weight)[:, : input.shape[-1]].T


def blockwise_gather(indices, **weight):
    return matrix(**weight)[indices.astype(int).clip(-6, 5)]


for data_type, zeros, blocks in itertools.product([ml_dtypes.uint4, np.uint8], ["none", "whole", "float"], [2, 3]):
    points = {"none": None, "whole": integers(data_type, 6, blocks, 1), "float": normal(6, blocks, 1) + 8}[zeros]
    scales = normal(6, blocks, 1) / ml_dtypes.iinfo(data_type).max
    weight = {
        "weight": Constant(integers(data_type, 6, blocks, 16)),
        "scale": Constant(scales) if blocks == 2 else scales,
    }
    weight["zero_point"] = None if points is None else Constant(points)
    x = normal(3, 5, 16 * blocks - 4 * (blocks == 3))
    case("blockwise_matmul", blockwise_matmul, data_type is not np.uint8 and zeros != "float", input=x, **weight)
    # Each of 48 terms is off by up to half a step, in 127.
    case(
        "blockwise_matmul",
        blockwise_matmul,
        data_type is not np.uint8 or zeros != "float",
        0.15,
        input=x,
        reduced=True,
        **weight,
    )
    rows = np.array([[0, 5, -1], [6, -7, 2**31 - 1]], "i4" if blocks == 2 else "i8")
    case("blockwise_gather", blockwise_gather, zeros != "float", indices=rows, **weight)
weight = {"weight": Constant(integers(ml_dtypes.uint4, 6, 1, 8)), "scale": normal(6, 1, 1)}
case("blockwise_matmul", blockwise_matmul, False, input=np.diag(EXTREMES), **weight)


def dynamic_quantize(input):
    low, high = min(input.min(), 0), max(input.max(), 0)
    scale = (high - low) / 255 or 1.0
    zero = np.rint(-low / scale)
    return [(np.rint(input / scale) + zero).clip(0, 255), scale, zero]


for x in (normal(3, 5), abs(normal(7)), -abs(normal(2, 2, 2)), f32([0, 0]), f32(3)):
    case("dynamic_quantize", dynamic_quantize, tolerance=1e-6, input=x)


def integer_matmul(input, weight, zero_point, weight_zero_point):
    return (input.astype(int) - zero_point) @ (weight.astype(int) - weight_zero_point)


for left, right, most in itertools.product([np.uint8, np.int8], [np.uint8, np.int8], [64, 255]):
    x, w = integers(left, 3, 5, 600), integers(right, 600, 4, most=most)
    x[0], w[:, 0] = np.iinfo(left).max, w.max()  # The largest sum, which must neither saturate nor round.
    zeros = {"zero_point": integers(left), "weight_zero_point": Constant(integers(right, *[4] * (most == 64)))}
    case("integer_matmul", integer_matmul, tolerance=0, input=x, weight=Constant(w), **zeros)
case("integer_matmul", integer_matmul, tolerance=0, input=x, weight=w, **zeros)

for op, formula, inputs, constants, options in requantizing_cases.cases():
    case(op, formula, tolerance=0, **inputs, **{name: Constant(x) for name, x in constants.items()}, **options)

for data_type in (np.uint8, np.int8):
    weights = {name: Constant(x) for name, x in requantizing_cases.lstm_weights(data_type).items()}
    case("dynamic_quantized_lstm", requantizing_cases.lstm, tolerance=0.02, input=normal(5, 3, 6), **weights)

# Standard ONNX operators, which test_onnx_composed.py tests in depth.

for name, function in composed_cases.TRIGONOMETRY.items():
    case(name.lower(), lambda input, function=function: function(input), input=np.append(normal(4), EXTREMES[:6]))
case("top_k", lambda input, k, axis: composed_cases.top_k_of(input, k, axis, True), input=normal(5, 3), k=2, axis=0)


def added(input, indices, updates):
    np.add.at(input, indices, updates)
    return input


def plain_rnn(input, weight, recurrent_weight, cell):
    def step(state, x):
        return np.tanh(x @ weight[0].T + state @ recurrent_weight[0].T)

    states = list(itertools.accumulate(input, step, initial=np.zeros((1, 3, 4))))
    return [states[-1], np.stack(states[1:])]


case("scatter_reduce", added, input=normal(3, 2), indices=np.int32([2, 0, -1, 2]), updates=normal(4, 2))
weights = {"weight": Constant(normal(1, 4, 2)), "recurrent_weight": Constant(normal(1, 4, 4))}
case("recurrent_layer", plain_rnn, input=normal(5, 3, 2), cell="rnn", **weights)

# Resizing.


def resize(input, axes, sizes, starts=None, steps=None, units=None, mode="round_prefer_floor", fill=None):
    result = input.astype(object)
    for at, (axis, new) in enumerate(zip(axes, sizes, strict=True)):
        x, old, rows = result.swapaxes(0, axis), input.shape[axis], []
        for i in range(new):
            place = (
                Fraction(starts[at] + i * steps[at], units[at]) if starts else Fraction(2 * i + 1, 2 * new) * old - HALF
            )
            inside = min(max(place, 0), old - 1)
            below, above = math.floor(inside), math.ceil(inside)
            row = (
                x[below] + (x[above] - x[below]) * (inside - below) if mode == "linear" else x[ROUNDINGS[mode](inside)]
            )
            rows.append(row if fill is None or place == inside else row * 0 + fill)
        result = np.stack(rows).swapaxes(0, axis)
    return (result if input.dtype.kind == "f" else (result + HALF) // 1).astype(float)


for mode in ("linear", *ROUNDINGS):
    case("resize", resize, False, input=normal(3, 5, 7), axes=[2, 0, 1], sizes=[4, 6, 10], mode=mode)
    case("resize", resize, False, 0, input=integers(np.int8, 5, 7), axes=[0, 1], sizes=[10, 4], mode=mode)
    line = {"starts": [-3], "steps": [3], "units": [2], "fill": -7}
    case("resize", resize, False, input=normal(3, 5), axes=[1], sizes=[6], mode=mode, **line)
case("resize", resize, False, input=EXTREMES[None], axes=[1], sizes=[11])
# The kernel's conventions: aligned corners, asymmetric, and a scale that is not the ratio of the sizes.
for mode, sizes, starts, steps, units in (
    ("linear", [9, 11], [0, 0], [3, 5], [8, 10]),
    ("linear", [8, 9], [0, 0], [1, 2], [2, 3]),
    ("linear", [5, 7], [-1, -1], [8, 8], [10, 10]),
    ("floor", [9, 13], [0, 0], [4, 6], [9, 13]),
    ("floor", [6, 3], [0, 0], [2, 2], [3, 1]),
):
    positions = {"sizes": sizes, "starts": starts, "steps": steps, "units": units}
    case("resize", resize, input=normal(3, 2, 4, 6), axes=[2, 3], mode=mode, **positions)
for mode, exclude in itertools.product(("linear", "cubic"), (False, True)):
    options = {"mode": mode, "exclude_outside": exclude, "axes": [2, 3], "sizes": [4, 9]}
    case("filtered_resize", formulas.filtered_resize, False, input=normal(3, 2, 5, 7), **options)
    case("filtered_resize", formulas.filtered_resize, input=normal(3, 2, 11, 6), antialias=[(4, 11), (9, 6)], **options)

# Grids, volumes and spectra.

for mode, padding in itertools.product(("nearest", "linear", "cubic"), ("zeros", "border", "reflection")):
    for image, align in (((5, 4), False), ((1, 7), True), ((2, 1, 5), mode == "linear")):
        has_kernel, grid = len(image) == 2 or mode != "cubic", 2 * normal(3, *[2] * len(image), len(image))
        grid = Constant(grid) if len(image) == 3 else grid  # The last size must be fixed.
        options = {"mode": mode, "padding": padding, "align_corners": align}
        if has_kernel or padding == "zeros":
            case("grid_sample", formulas.grid_sample, has_kernel, input=normal(3, 2, *image), grid=grid, **options)
for groups, geometry in itertools.product(
    (1, 2), ({}, {"padding": [1, 2, 0, 1, 1, 0], "strides": [3, 1, 2], "dilations": [2, 2, 1]})
):
    options = {"input": normal(3, 4, 5, 7, 4), "groups": groups, **geometry}
    options["bias"] = Constant(normal(6)) if groups > 1 else None
    case("conv3d", formulas.conv3d, filter=Constant(normal(6, 4 // groups, 3, 2, 2)), **options)
    if groups == 1:
        case("conv3d", formulas.conv3d, False, filter=Constant(normal(16, 4, 3, 2, 2)), **options)
    options |= {"filter": Constant(normal(4, 6 // groups, 3, 2, 2))}
    extra = [2, 0, 1] if "strides" in options else None
    case("conv_transpose3d", formulas.conv_transpose3d, output_padding=extra, **options)
# One matrix, cut and padded; Cooley and Tukey's algorithm; Bluestein's; and the one inside the other.
for size, length in ((7, 4), (5, 9), (130, 130), (131, 131), (200, 262)):
    for parts, inverse, onesided in ((1, False, True), (2, False, False), (1, True, False), (2, True, True)):
        options = {"axis": 1, "length": length, "inverse": inverse, "onesided": onesided}
        case("dft", formulas.dft, False, input=normal(3, size, 2, parts), **options)


# Python's division, and Einstein summation.

for op, formula in (("floor_divide", lambda a, b: a // b), ("remainder", lambda a, b: a % b)):
    case(op, formula, False, 0, a=integers("int32", 3, 5), b=np.int32([7, -7, 1, -1, 300]))
    case(op, formula, False, 0, a=integers("uint8", 3, 5), b=np.uint8([7]))
    case(op, formula, False, 0, a=f32(np.arange(-7, 8).reshape(3, 5)), b=f32([2, -2, 0.5, 0.75, 9]))
case(
    "remainder",
    lambda a, b: a % b,
    False,
    0,
    a=abs(normal(3, 5)) * f32(10.0 ** np.arange(0, 10, 2)),
    b=f32([0.1, 7]).reshape(2, 1, 1),
)
for equation, shapes in (("ij,jk", [(3, 5), (5, 7)]), ("ii->i", [(3, 3)]), ("...j,j,k->k...", [(3, 2, 5), (1,), (7,)])):
    for make in (normal, lambda *shape: integers("int32", *shape)):
        inputs = [make(*shape) for shape in shapes]
        case("einsum", lambda inputs, equation: np.einsum(equation, *inputs), False, inputs=inputs, equation=equation)


def recorded(case, dynamic):
    """The graph of one call, and its inputs."""
    b, inputs, feeds, arguments = Builder(), {}, {}, spread_out(case.arguments)
    for name, item in dict(arguments).items():
        if isinstance(item, Constant):
            data_type = item.array.dtype.name
            arguments[name] = b.constant(pack(np.array(item.array), data_type), item.array.shape, data_type)
        elif isinstance(item, np.ndarray):
            names = [NAMES.get(size) if dynamic else None for size in item.shape]
            sizes = [
                b.dimensions.setdefault(x, Dimension(x, 1, None)) if x else n
                for x, n in zip(names, item.shape, strict=True)
            ]
            arguments[name] = inputs[name] = Value(tuple(sizes), item.dtype.name)
            feeds[name] = item
    results = b.call(case.op, gathered(arguments), "the label", "relaxed")
    return b.finish(inputs, {f"y{i}": y for i, y in enumerate(listed(results))}), feeds


def spread_out(arguments):
    """The arguments, with a name for each item of the list `inputs`."""
    items = {f"inputs{index}": x for index, x in enumerate(arguments.get("inputs", ()))}
    return {name: x for name, x in arguments.items() if name != "inputs"} | items


def gathered(arguments):
    """The inverse of `spread_out`."""
    items = [x for name, x in arguments.items() if name.startswith("inputs")]
    others = {name: x for name, x in arguments.items() if not name.startswith("inputs")}
    return others | {"inputs": items} if items else others


def listed(results):
    return results if isinstance(results, list) else [results]


def run(context, graph, feeds):
    return list(context.compute(compiled(context, graph), feeds).values())


def compiled(context, graph):
    return compile_graph("build", context, graph)


def assert_all_close(actual, expected, tolerance):
    for x, y in zip(actual, expected, strict=True):
        assert x.shape == np.shape(y)
        np.testing.assert_allclose(x.astype(float), np.asarray(y, float), tolerance, tolerance)


def cases_of(op):
    found = [case for case in CASES if case.op == op]
    assert found, f"{op} has no cases"
    return found


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("op", COMPOSITES)
def test_the_decomposition_is_the_formula_and_the_kernel_is_the_decomposition(cpu, reference, op, dynamic):
    for case in cases_of(op):
        arguments = {name: x.array if isinstance(x, Constant) else x for name, x in case.arguments.items()}
        arguments |= {k: x.astype(float) for k, x in arguments.items() if getattr(x, "dtype", "") in ("f2", "f4")}
        with np.errstate(all="ignore"):
            expected = listed(case.formula(**arguments))
        graph, feeds = recorded(case, dynamic)
        decomposed = run(reference, graph, feeds)
        assert_all_close(decomposed, expected, 2e-5 if arguments.get("reduced") else case.tolerance)
        assert target_for("cpu").accepts(graph.nodes[0]) == case.kernel
        assert_all_close(run(cpu, graph, feeds), decomposed, case.tolerance)


@pytest.mark.parametrize("op", COMPOSITES)
def test_a_composite_is_saved_and_exported_decomposed(reference, op, tmp_path):
    for case in cases_of(op)[::5]:
        graph, feeds = recorded(case, True)
        built, expected = compiled(reference, graph), run(reference, graph, feeds)
        assert f" = {op}(" in str(built)
        loaded = decode("file", *encode(graph))
        assert {(x.label, x.accuracy, OPERATORS[x.op].composite) for x in loaded.nodes} == {
            ("the label", "relaxed", False)
        }
        assert {*graph.nodes[0].conditions} <= {pair for node in loaded.nodes for pair in node.conditions}
        assert_all_close(run(reference, loaded, feeds), expected, 0)
        webnn.export_onnx(built, path := tmp_path / "model.onnx")
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")  # Without VNNI, its sums would saturate.
        exported = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)
        assert_all_close(exported, expected, case.tolerance)
    dims = {name: size for size, name in NAMES.items() if any(name in map(str, x.shape) for x in graph.inputs.values())}
    webnn.export_js(built, tmp_path / "site", dims=dims)
    assert "builder.input(" in (tmp_path / "site" / "model.mjs").read_text()


@pytest.mark.parametrize("op", COMPOSITES)
def test_a_composite_is_not_a_method_of_a_users_builder_which_can_record_it(reference, op):
    builder, case = webnn.MLGraphBuilder(reference), cases_of(op)[0]
    assert not hasattr(builder, op)
    graph, feeds = recorded(case, False)
    arguments = {
        name: builder.constant(x.array) if isinstance(x, Constant) else x
        for name, x in spread_out(case.arguments).items()
    }
    arguments |= {name: builder.input(name, x.shape, x.dtype) for name, x in feeds.items()}
    results = listed(builder._call(OPERATORS[op], (), gathered(arguments), ""))
    actual = reference.compute(builder.build({f"y{i}": y for i, y in enumerate(results)}), feeds)
    assert_all_close(list(actual.values()), run(reference, graph, feeds), 0)


def test_a_file_cannot_name_a_composite():
    text, arrays = encode(recorded(cases_of("silu")[0], False)[0])
    document = json.loads(text)
    document["nodes"][0]["op"] = "silu"
    with pytest.raises(webnn.NotSupportedError, match="there is no operator 'silu'"):
        decode("file", json.dumps(document), arrays)


@pytest.mark.parametrize(
    ("op", "changes", "complaint"),
    [
        ("attention", {"heads": 5}, "not 5 heads"),
        ("attention", {"key": normal(3, 5, 48), "value": normal(3, 5, 48), "kv_heads": 3}, "do not make 3 groups"),
        ("attention", {"value": normal(3, 6, 16)}, "value, split into heads, has shape"),
        ("attention", {"mask": normal(1, 1, 5, 5)}, "not both"),
        ("cached_attention", tables(11), "11 rows for 12 positions"),
        ("cached_attention", {"value": None}, "both a key and a value"),
        ("group_query_attention", {"total": 6}, "too short"),
        ("rotary_embedding", tables(4, 6), "cos has shape"),
        ("blockwise_matmul", {"input": normal(3, 16)}, "do not make 2 blocks"),
        ("blockwise_gather", {"weight": integers(np.uint8, 6, 2, 16)}, "must be a constant"),
        ("resize", {"input": integers(np.int32, 3, 5, 7)}, "int32 cannot be resized linearly"),
    ],
)
def test_bad_arguments(op, changes, complaint):
    case = cases_of(op)[0]
    with pytest.raises(webnn.ValidationError, match=complaint):
        recorded(case._replace(arguments=case.arguments | changes), False)


def unmasked(feeds):
    """A graph has no input for a tensor whose shape alone is read."""
    return {name: x for name, x in feeds.items() if name != "mask"}


def loaded(model, context, **shapes):
    builder = webnn.MLGraphBuilder(context)
    given = {name: builder.input(name, shape) for name, shape in shapes.items()}
    return builder.build(webnn.onnx.load(model.bytes, builder, given))


def test_a_loaded_model_gets_the_same_kernels_as_a_session(cpu):
    weights = ["x", octets(8, 2, 16), normal(8, 2)]
    product = Model("MatMulNBits", weights, {"x": (("B", 64), "float32")}, K=64, N=8, block_size=32, accuracy_level=4)
    attention, one_token = group_query(half=16, bias=(1, 1)), {"q": [1, 1, 128], "k": [1, 1, 64], "v": [1, 1, 64]}
    for model, shapes, sizes in ((product, {}, {"B": 3}), (attention, one_token, step(1, 4, 5, 4))):
        feeds = model.feeds(**sizes)
        actual = cpu.compute(loaded(model, cpu, **shapes), unmasked(feeds))
        assert_all_close(list(actual.values()), model.open(cpu).run(None, feeds), 0)


@pytest.mark.parametrize("sizes", [(3, 4, 7, 6, 6), (0, 4, 4, 3), (1, 4, 5), *PROMPTS, *GROWING], ids=str)
def test_only_a_session_on_the_cpu_has_the_limits_of_the_attention_kernel(cpu, reference, sizes):
    model = group_query(half=16, bias=(1, 1))
    feeds = model.feeds(**step(*sizes))
    expected = model.open(reference).run(None, feeds)
    assert_all_close(list(cpu.compute(loaded(model, cpu), unmasked(feeds)).values()), expected, 1e-5)
    if not feeds["q"].size:
        with pytest.raises(webnn.ValidationError, match="must not be empty"):
            model.open(cpu).run(None, feeds)


def test_a_saved_composite_keeps_its_conditions(cpu, tmp_path):
    model = group_query(half=16, bias=(1, 1))
    loaded(model, cpu).save(tmp_path / "graph")
    with pytest.raises(webnn.ValidationError, match="too short"):
        cpu.compute(webnn.load(tmp_path / "graph", context=cpu), unmasked(model.feeds(**step(1, 2, 5, 4))))


@pytest.mark.parametrize(("reduced", "count"), [(False, 1), (True, 2)])
def test_a_front_ends_projections_are_merged_unless_they_round(cpu, reference, reduced, count):
    b, x = Builder(), Value((3, 64), "float32")
    weights = [(b.constant(octets(8 * 32), (8, 2, 32), "uint4"), b.array(normal(8, 2, 1))) for _ in range(2)]
    results = {f"y{i}": b.blockwise_matmul(x, *weight, reduced=reduced) for i, weight in enumerate(weights)}
    graph, feeds = b.finish({"x": x}, results), {"x": normal(3, 64)}
    assert [node.op for node in optimize(graph, target_for("cpu")).nodes].count("blockwise_matmul") == count
    if not reduced:
        assert_all_close(run(cpu, graph, feeds), run(reference, graph, feeds), 1e-4)
