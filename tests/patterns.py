"""Seeded random graphs of the kinds that the rewrites fuse, in odd sizes, ranks and types.

A pattern takes a `Draw` and gives a function, and the arrays to call it with.
"""

import inspect
import math

import numpy as np
from random_graphs import Case, near_miss
from transformer_parts import FORMS, LOWEST, causal, heads, rotate_halves, transposed

import webnn
from webnn import MLDynamicDimension, ops


def pattern(d, reference, make, changes):
    """A case of a pattern, after up to so many changes. None if the sizes that were drawn are refused."""
    d.float = d.choice(["float32"] * 5 + ["float16"])
    d.named = {}
    function, arrays = make(d)
    described = [webnn.MLOperandDescriptor(_declared(d, x), x.dtype) for x in arrays]
    try:
        with webnn.use(reference):
            graph = webnn.function(function).concrete(*described).graph
        given = dict(zip(inspect.signature(function).parameters, arrays, strict=True))
        feeds = {name: given[name] for name in graph.inputs}
        graph.compute_shapes({name: x.shape for name, x in feeds.items()})
    except webnn.ValidationError:
        return None
    case = Case.of(graph, feeds)
    for _ in range(changes):
        case = near_miss(d, reference, case) or near_miss(d, reference, case) or case
    return case


class Free(int):
    """A size that may be dynamic. Wherever the same object is used, it is the same dimension."""


def _free(d, *choices):
    return Free(0 if d.empty and d.random() < 0.3 else d.choice(choices))


def _input(d, *shape, data_type=None):
    array = d.array(list(map(int, shape)), data_type or d.float)
    array = array / array.dtype.type(2) if array.dtype.kind == "f" else array
    d.named[id(array := np.asarray(array))] = shape
    return array


def _declared(d, array):
    def declared(size):
        if isinstance(size, Free) and id(size) not in d.named:
            dynamic = size == 0 or d.flip()
            least = min(size, d.choice([0, 1, 1, 1]))
            d.named[id(size)] = MLDynamicDimension(f"n{len(d.named)}", least) if dynamic else int(size)
        return d.named[id(size)] if isinstance(size, Free) else size

    return [declared(size) for size in d.named[id(array)]]


def _weight(d, *shape):
    return np.asarray(np.random.default_rng(d.getrandbits(32)).integers(-8, 9, shape) / 8, d.float)


def _masked(d, scores, m):
    (length, total), fill = scores.shape[-2:], d.choice([-math.inf, LOWEST, -1e4])
    match d.randrange(8):
        case 0:
            return scores
        case 1:
            return scores + m
        case 2:
            return ops.where(m > 0, scores, fill) if d.flip() else ops.where(m > 1, fill, scores)
        case 3:
            return scores + ops.where(m > -1, m, fill)
        case 4 if d.float == "float32":
            return causal(scores, d.choice([0, 0, 0, 1, -1]))
        case 5 if isinstance(length, int) and isinstance(total, int):
            seen = np.tri(length, total, total - length + d.choice([0, 0, 0, 1, -1]), np.uint8)
            hidden = np.where(seen, 0, -math.inf).astype(d.float)
            return scores + hidden if d.flip() else ops.where(seen, scores, fill)
        case 6:
            return _masked(d, _masked(d, scores, m), m)
    b = scores._builder
    return ops.where(b.range(0, total) <= b.range(total - length, total)[:, None], scores, fill)


def _mask(d, *shape):
    return _input(d, *(size if d.random() < 0.7 else 1 for size in shape[d.randint(0, len(shape)) * d.flip() :]))


def attention(d):
    batch, length, count, size = _free(d, 1, 2, 3), _free(d, 1, 2, 5), d.choice([1, 2, 4]), d.choice([1, 3, 8])
    total, shared = d.choice([length, _free(d, 1, 4)]), d.choice([1, count, min(2, count)])

    def attend(q, k, v, m):
        y = d.choice(FORMS)(*(heads(x, size) for x in (q, k, v)), lambda scores: _masked(d, scores, m))
        if d.random() < 0.3:
            return y
        y = y.transpose(permutation=[0, 2, 1, 3]).flatten(2)
        return y if d.flip() else (y @ _weight(d, count * size, 2))[:, -1]

    pair = [_input(d, batch, total, shared * size) for _ in "kv"]
    return attend, [_input(d, batch, length, count * size), *pair, _mask(d, batch, count, length, total)]


def attention_of_any_rank(d):
    outer = [d.choice([_free(d, 1, 2), 1, 2, 3]) for _ in range(d.randint(0, 3))]
    length, total, size = _free(d, 1, 2, 3), _free(d, 1, 2, 3), d.choice([1, 2, 3, 8])
    theirs = d.choice([outer, d.smaller(outer)])

    def attend(q, k, v, m):
        scores = _masked(d, q @ transposed(k) * d.choice([1, 0.25]), m)
        return scores.softmax(len(scores.shape) - 1) @ v

    shapes = [*outer, length, size], [*theirs, total, size], [*theirs, total, d.choice([size, 1, 5])]
    return attend, [*(_input(d, *shape) for shape in shapes), _mask(d, *outer, length, total)]


def _rotated(d, x, cos, sin):
    if d.flip():
        return rotate_halves(x, cos, sin)
    cos, sin, half = ops.concat([cos, cos], 1), ops.concat([sin, sin], 1), x.shape[3] // 2
    return x * cos + ops.concat([-x[..., half:], x[..., :half]], 3) * sin


def rotary(d):
    length, count, half = _free(d, 1, 2, 3), d.choice([1, 2, 3]), d.choice([1, 2, 3, 8])

    def rotate(x, cos, sin):
        y = _rotated(d, heads(x, 2 * half), cos, sin)
        return y if d.flip() else (y @ transposed(y)).softmax(3) @ y

    return rotate, [_input(d, _free(d, 1, 2), length, 2 * half * count), *(_input(d, length, half) for _ in "cs")]


def decoder_step(d):
    batch, length, past = d.choice([1, _free(d, 1, 2)]), d.choice([1, _free(d, 1, 3)]), _free(d, 1, 2, 5)
    shared, group, size = d.choice([1, 2]), d.choice([1, 2]), d.choice([4, 8, 16, 16])
    widths = [shared * group * size, shared * size, shared * size]

    def step(x, keys, values, m):
        q, k, v = (heads(part, size) for part in x.split(widths, axis=2))
        if d.flip():
            first = d.choice([keys.shape[2]] * 3 + [0])
            tables = [x._builder.constant(_weight(d, d.choice([8, 8, 9]), size // 2)) for _ in "cs"]
            cos, sin = (table.slice([first, 0], [x.shape[1], size // 2]) for table in tables)
            q, k = _rotated(d, q, cos, sin), _rotated(d, k, cos, sin)
        keys, values = ops.concat([keys, k], 2), ops.concat([values, v], 2)
        m = m.slice([0, 0, 0], [*m.shape[:2], keys.shape[2]])
        y = d.choice(FORMS)(q, keys, values, lambda scores: _masked(d, scores, m))
        return y, *d.choice([[keys, values]] * 3 + [[values], [], [keys, values, keys]])

    caches = [_input(d, batch, shared, past, size) for _ in "kv"]
    return step, [_input(d, batch, length, sum(widths)), *caches, _input(d, 1, d.choice([1, length]), 8)]


def normalization(d):
    shape = [d.choice([_free(d, 1, 2, 3), 1, 3, 8]) for _ in range(d.randint(1, 4))]
    axes = d.choice([[len(shape) - 1]] * 3 + [d.sample(range(len(shape)), d.randint(0, len(shape)))])

    def normalize(x, skip):
        x = total = x + skip if d.flip() else x
        x = x - x.reduce_mean(axes=axes, keep_dimensions=True) if d.flip() else x
        squares = (x * x if d.flip() else x**2).reduce_mean(axes=axes, keep_dimensions=True)
        root = (squares + d.choice([1e-2, 1e-2, 1, 0, -0.3])).sqrt()
        y = d.choice([x / root, x * root.reciprocal(), (1 / root) * x])
        for _ in range(d.randint(0, 3)):
            sizes = x.shape[d.choice([-1, -1, -2, len(shape)]) :]
            weight = _weight(d, *(size if isinstance(size, int) else 1 for size in sizes))
            y = y * weight if d.flip() else weight + y
        return y if d.flip() else (y, total * 2)

    return normalize, [_input(d, *shape), _input(d, *d.choice([shape, d.smaller(shape)]))]


def _quantized(d, b, shape, blocks, data_type):
    numbers, zeros = d.array(shape, data_type), d.array(blocks, data_type)
    zeros = d.choice([zeros, np.zeros_like(zeros), np.full_like(zeros, 7)])
    scales = np.asarray(d.array(blocks, d.float, positive=True) / d.choice([8, 64]), d.float)
    return ops.dequantize_linear(*map(b.constant, (numbers, scales, zeros)))


def _in_blocks(d, b, rows, length):
    """A matrix of [rows, length]."""
    data_type = d.choice(["int4", "uint4", "uint4", "int8", "uint8"])
    count = d.choice([n for n in (1, 2, 3, length // 16, length // 16) if n and length % n == 0])
    match d.randrange(4):
        case 0:
            return _quantized(d, b, [length, rows], [count, d.choice([1, rows])], data_type).T
        case 1:
            return _quantized(d, b, [rows, count, length // count], [rows, count, 1], data_type).reshape(rows, length)
        case 2:
            return _quantized(d, b, [rows + 1, length], [rows + 1, count], data_type)[1:]
    return _quantized(d, b, [rows, length], [d.choice([1, rows, rows]), count], data_type)


def blockwise(d):
    length, outer = d.choice([16, 24, 32, 48, 64]), [_free(d, 1, 2, 3) for _ in range(d.randint(1, 3))]

    def project(x, indices):
        def one():
            weight = _in_blocks(d, x._builder, rows := d.choice([1, 2, 5]), length)
            if (kind := d.randrange(4)) == 0:
                return weight.gather(indices)
            if kind == 1:
                bias = d.maybe(c=_weight(d, rows))
                return x.flatten(0, -2).gemm(weight, b_transpose=True, **bias).reshape([*x.shape[:-1], rows])
            return x @ weight.T

        return [one() for _ in range(d.randint(1, 3))]

    indices = _input(d, *outer[: d.randint(0, 3)], data_type=d.choice(["int32", "uint32", "int64"]))
    return project, [_input(d, *outer, length), indices]


def integers(d):
    input_type, weight_type = d.choices(["uint8", "int8"], k=2)
    channels, count, convolves = d.choice([1, 2, 4]), d.choice([1, 2, 4]), d.flip()

    def product(x):
        b, ones = x._builder, [1] * len(x.shape)
        step, zero = np.full(ones, d.choice([0.125, 0.3]), d.float), d.array(ones, input_type)
        x = x.dequantize_linear(step, zero)
        if not convolves:
            y = x @ _quantized(d, b, [channels, count], [d.choice([1, 1, channels]), d.choice([1, count])], weight_type)
            return y if d.flip() else y.cast("int32")
        layout, groups = d.choice(["oihw", "ohwi", "hwio"]), d.choice([1, math.gcd(channels, count)])
        named = {"o": count, "i": channels // groups, "h": d.randint(1, 2), "w": d.randint(1, 2)}
        blocks = [d.choice([1, count]) if letter == "o" else 1 for letter in layout]
        filter = _quantized(d, b, [named[letter] for letter in layout], blocks, weight_type)
        options = d.maybe(padding=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2])
        y = x.conv2d(filter, groups=groups, input_layout="nhwc", filter_layout=layout, **options)
        return (y.relu() if d.flip() else y).quantize_linear(step * 2, d.array(ones, input_type))

    outer = [_free(d, 1, 3, 4) for _ in range(3 if convolves else d.randint(1, 3))]
    return product, [_input(d, *outer, channels, data_type=input_type)]


def one_row(d):
    batch, rows, size = _free(d, 1, 2), _free(d, 2, 3, 4), d.choice([1, 3, 4])
    steps = [
        lambda x, y: y @ _weight(d, size, size),
        lambda x, y: y.flatten(0, 1).gemm(_weight(d, size, size), b_transpose=True).reshape(y.shape),
        lambda x, y: y + d.choice([x, y, _weight(d, size), y[:, :1], y[:1]]),
        lambda x, y: y * y.sigmoid(),
        lambda x, y: y.layer_normalization(axes=d.choice([[2], [1, 2], [1]]), epsilon=0.1),
        lambda x, y: (y @ transposed(d.choice([x, y]))).softmax(2) @ x,
    ]

    def block(x):
        y = x
        for step in d.choices(steps, k=d.randint(1, 4)):
            y = step(x, y)
        index = np.full(d.choice([[], [1], [1, 1]]), d.choice([0, 1, -1, 9, -9]), np.int32)
        return d.choice([y[:, -1], y[:, 1:2], y.gather(index, axis=1)])

    return block, [_input(d, batch, rows, size)]


PATTERNS = attention, attention_of_any_rank, rotary, decoder_step, normalization, blockwise, integers, one_row
