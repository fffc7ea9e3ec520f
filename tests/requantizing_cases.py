"""The composites from bytes to bytes, with their formulas. Scales are powers of two, so that results are exact."""

import itertools

import numpy as np
from support import f32

rng = np.random.default_rng(0)


def octets(data_type, *shape, most=255):
    limits = np.iinfo(data_type)
    return np.asarray(rng.integers(max(limits.min, -most), min(limits.max, most) + 1, shape)).astype(data_type)


def real(data, scale, zero_point):
    return (data.astype(int) - zero_point) * scale


def requantizing(function):
    """The formula of a composite, from one on real numbers."""

    def formula(input, scale, zero_point, result_scale=None, result_zero_point=None, **rest):
        if "other" in rest:
            rest = {"other": real(rest["other"], rest["other_scale"], rest["other_zero_point"])}
        if "bias" in rest and rest["bias"].dtype == np.int32:
            rest["bias"] = rest["bias"] * scale * rest["weight_scale"]
        result, limits = function(real(input, scale, zero_point), **rest), np.iinfo(input.dtype)
        if result_scale is None:
            return result
        return (np.rint(result / result_scale) + result_zero_point).clip(limits.min, limits.max)

    return formula


def matmul(x, weight, weight_scale, weight_zero_point, bias=0):
    return x @ real(weight, weight_scale, weight_zero_point) + bias


def conv(x, weight, weight_scale, weight_zero_point, bias=0, padding=None, strides=None, groups=1):
    axes = range(2, x.ndim)
    x = np.pad(x, [(0, 0), (0, 0), *np.reshape(padding or [0, 0] * len(axes), (-1, 2))])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], axes)
    windows = np.moveaxis(windows[:, :, *(slice(None, None, n) for n in strides or ())], 1, x.ndim - 1)
    rows = windows.reshape(*windows.shape[: x.ndim - 1], groups, -1)
    filters = (weight.astype(int) - weight_zero_point).reshape(groups, len(weight) // groups, -1)
    sums = np.einsum("...gk,gok->...go", rows, filters).reshape(*rows.shape[:-2], -1)
    return np.moveaxis(sums * weight_scale + bias, -1, 1)


def integer_conv(input, weight, zero_point, weight_zero_point, **options):
    return conv(real(input, 1, zero_point), weight, 1, weight_zero_point, **options)


def round_to_16_bits(input, scale, zero_point):
    return real((np.rint(input / scale) + zero_point).clip(0, 65535), scale, zero_point)


def lstm(input, weight, weight_scale, weight_zero_point, recurrent_weight, recurrent_scale, recurrent_zero_point):
    w, r = (
        real(weight[0], weight_scale, weight_zero_point),
        real(recurrent_weight[0], recurrent_scale, recurrent_zero_point),
    )
    hidden, cell, sequence = np.zeros((1, input.shape[1], len(r))), 0, []
    for x in input:
        *gates, candidate = np.split(x @ w + hidden @ r, 4, axis=-1)
        admit, show, keep = (1 / (1 + np.exp(-gate)) for gate in gates)
        cell = keep * cell + admit * np.tanh(candidate)
        sequence.append(hidden := show * np.tanh(cell))
    return [hidden, cell, np.stack(sequence)]


def lstm_weights(data_type):
    weights = {}
    for name, prefix, rows in (("weight", "weight", 6), ("recurrent_weight", "recurrent", 4)):
        weights |= {name: octets(data_type, 1, rows, 16), f"{prefix}_scale": f32([1 / 256])}
        weights[f"{prefix}_zero_point"] = np.array([120 if data_type == np.uint8 else 0], data_type)
    return weights


def cases():
    """Each is an operator, its formula, its inputs, its constants and its options."""
    for data_type in (np.uint8, np.int8):
        x = octets(data_type, 3, 4, 5, 4)
        yield (
            "flip_sign_bit",
            lambda input: input.astype(int) + (128 if input.dtype == "i1" else -128),
            {"input": x},
            {},
            {},
        )
        table = {"table": octets(data_type, 256)}
        yield "lookup", lambda input, table: table[input], {"input": octets(np.uint8, 3, 6, 5)}, table, {}
        # The kernels that add and multiply break a tie after adding the zero point, so it is even.
        ends = {"scale": f32(1 / 32), "zero_point": data_type(99), "result_zero_point": data_type(6)}
        for op, function, step, options in [
            ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 1 / 128, {}),
            ("leaky_relu", lambda x, alpha: np.maximum(x, alpha * x), 1 / 16, {"alpha": 0.25}),
            ("global_average", lambda x: x.mean((2, 3), keepdims=True), 1 / 512, {}),
        ]:
            constants = {**ends, "result_scale": f32(step)}
            yield f"quantized_{op}", requantizing(function), {"input": x[..., :3]}, constants, options
        for (op, function), shape in itertools.product(
            [("add", np.add), ("mul", np.multiply)], [x.shape, (4, 1, 1), ()]
        ):
            constants = {
                **ends,
                "other_scale": f32(-1 / 64),
                "other_zero_point": data_type(3),
                "result_scale": f32(1 / 8),
            }
            formula = requantizing(lambda x, other, function=function: function(x, other))
            yield f"quantized_{op}", formula, {"input": x, "other": octets(data_type, *shape)}, constants, {}
    floats = {"input": f32([[0.25, 0.75, -0.3, -4.3], [-9, 32763.2, 32764, 1e9], [0, 1, 2, 3]])}
    yield "round_to_16_bits", round_to_16_bits, floats, {"scale": f32(0.5)}, {"zero_point": 9}
    for left, right, most in itertools.product([np.uint8, np.int8], [np.uint8, np.int8], [64, 255]):
        yield from _products(left, right, most)


def _products(left, right, most):
    start = {"scale": f32(0.25), "zero_point": octets(left, most=9)}
    result = {"result_scale": f32(64), "result_zero_point": left(6)}
    whole = {"weight_scale": f32(1 / 64), "weight_zero_point": octets(right, most=9)}
    scales, bias = f32([1, 2, 4, 1]) / 64, {"bias": octets(np.int32, 4)}
    x, w = octets(left, 3, 5, 40), octets(right, 40, 4, most=most)
    x[0], w[:, 0] = np.iinfo(left).max, w.max()  # The largest sum, which must not saturate.
    each = {"weight": w, "weight_scale": scales, "weight_zero_point": octets(right, 4, most=9)}
    for constants in (each, {**each, "bias": f32([1, 2, 3, 4])}, each | result, {"weight": w} | whole | result | bias):
        yield "quantized_matmul", requantizing(matmul), {"input": x}, start | constants, {}
    for constants in (whole, whole | result):
        yield (
            "quantized_matmul",
            requantizing(matmul),
            {"input": x, "weight": octets(right, 3, 40, 2)},
            start | constants,
            {},
        )
    zeros = {"zero_point": octets(left), "weight_zero_point": octets(right)}
    for shape, weight, options in [
        ((3, 40, 5, 4), (12, 40, 3, 3), {"padding": [1, 0, 1, 2]}),
        ((3, 4, 2, 5, 4), (4, 2, 2, 1, 2), {"groups": 2}),
    ]:
        image, filter = octets(left, *shape), octets(right, *weight, most=most)
        image[0], filter[0] = np.iinfo(left).max, filter.max()
        yield "integer_conv", integer_conv, {"input": image}, {"weight": filter, **zeros}, options
    for size, kernel, options in [
        ((5,), (4, 2), {"padding": [1, 2]}),
        ((5, 4), (4, 4, 4), {"padding": [1, 0, 1, 2], "strides": [2, 1]}),
        ((5, 4), (1, 2, 2), {"groups": 4}),
        ((2, 5, 4), (2, 2, 2, 1), {"groups": 2}),
    ]:
        constants = {**start, "weight": octets(right, 4, *kernel, most=most), **whole, **result}
        constants |= {"weight_scale": scales, **bias} if most == 64 else {}
        yield "quantized_conv", requantizing(conv), {"input": octets(left, 3, 4, *size)}, constants, options
