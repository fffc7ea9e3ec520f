"""Parts of a transformer, written in the ways that fusion must recognize, and random data for them."""

import math

import ml_dtypes
import numpy as np
from support import f32, seeded_generator

from webnn import ops

rng = seeded_generator()
LOWEST = float(np.finfo(np.float32).min)


def normal(*shape):
    return f32(rng.normal(size=shape))


def heads(x, size=8):
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
    return x.reshape(*x.shape[:2], x.shape[2] // size, size).transpose(permutation=[0, 2, 1, 3])


def transposed(x):
    """Swap the last two axes."""
    rank = len(x.shape)
    return x.transpose(permutation=[*range(rank - 2), rank - 1, rank - 2])


def repeated(x, q):
    """Repeat each key or value head for the query heads that share it."""
    (batch, count, *rest), wanted = x.shape, q.shape[1]
    return x[:, :, None].expand([batch, count, wanted // count, *rest]).reshape([batch, wanted, *rest])


# Four ways in which models write grouped-query attention. `mask` is a function of the scores.


def by_repeating(q, k, v, mask):
    return mask((q * 0.5) @ (transposed(repeated(k, q)) * 0.7)).softmax(3) @ repeated(v, q)


def by_rows(q, k, v, mask):
    rows = q.reshape([*k.shape[:2], q.shape[1] // k.shape[1] * q.shape[2], q.shape[3]]) @ transposed(k)
    weights = mask(rows.reshape([*q.shape[:3], k.shape[2]]) / 3).softmax(3)
    return (weights.reshape(rows.shape) @ v).reshape(q.shape)


def by_broadcasting(q, k, v, mask):
    groups = q.reshape([*k.shape[:2], q.shape[1] // k.shape[1], *q.shape[2:]]) @ transposed(k[:, :, None])
    weights = mask(groups.reshape([*q.shape[:3], k.shape[2]])).softmax(3)
    return (weights.reshape(groups.shape) @ v[:, :, None]).reshape(q.shape)


def by_flat_batches(q, k, v, mask):
    flat, keys, values = (x.flatten(0, 1) for x in (q, repeated(k, q), repeated(v, q)))
    scores = flat @ transposed(keys)
    weights = mask(scores.reshape([*q.shape[:3], k.shape[2]])).reshape(scores.shape).softmax(2)
    return (weights @ values).reshape(q.shape)


FORMS = by_repeating, by_rows, by_broadcasting, by_flat_batches


def causal(scores, shift=0):
    length, total = scores.shape[-2:]
    return scores + ops.expand(-math.inf, [length, total]).triangular(diagonal=total - length + 1 + shift)


def rotate_halves(x, cos, sin):
    """A rotary embedding that pairs the two halves of each head."""
    first, second = x.split(2, axis=3)
    return ops.concat([first * cos - sin * second, second * cos + first * sin], 3)


def dequantized(data_type, shape, blocks, zero=None):
    """A function that records a random quantized weight on the builder of its argument."""
    low, high = ml_dtypes.iinfo(data_type).min, ml_dtypes.iinfo(data_type).max
    numbers, zeros = (rng.integers(low, high + 1, size).astype(data_type) for size in (shape, blocks))
    arrays = numbers, f32(rng.uniform(0.5, 1, blocks) / high), zeros if zero is None else np.full_like(zeros, zero)
    return lambda x: ops.dequantize_linear(*map(x._builder.constant, arrays))
