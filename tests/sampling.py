"""Seeded random, valid calls of every operator, over all its options."""

import math
import random

import numpy as np
from wpt import dtype

import webnn
from webnn._graph.data_types import integer_range
from webnn._operators.definition import OPERATORS

SPEC_OPERATORS = sorted(name for name, op in OPERATORS.items() if op.in_spec)
SAMPLERS = {}


class Size(int):
    """An option's value that may also be given as a dynamic dimension."""


class Draw(random.Random):
    """A source of shapes and arrays. `special` mixes in NaN and infinities, and `empty` allows sizes of 0."""

    def __init__(self, seed, *, special=False, empty=False, types=None):
        super().__init__(seed)
        self.special, self.empty, self.types = special, empty, types or {}

    def flip(self):
        return self.random() < 0.5

    def size(self):
        return 0 if self.empty and self.random() < 0.25 else self.choice([1, 1, 2, 3, 3, 4, 5, 8, 16])

    def shape(self, rank):
        while math.prod(shape := [self.size() if rank < 6 else self.randint(1, 3) for _ in range(rank)]) > 3000:
            pass
        return shape

    def array(self, shape, data_type, *, positive=False):
        numbers, data_type = np.random.default_rng(self.getrandbits(32)), str(data_type)
        if "float" in data_type:
            values = np.array(numbers.integers(1 if positive else -24, 25, shape) / 8)
            odd = [math.nan, math.inf, -math.inf, -0.0] if self.special and not positive else []
        else:
            low, high = integer_range(data_type)
            values = np.array(numbers.integers(max(low, -5), min(high, 9), shape)).astype(object)
            odd = [low, high, high // 2 + 2, high // 3, low // 2 - (low < 0)]
        for _ in range(self.randint(0, 1 + min(values.size // 4, 4)) if odd and values.size else 0):
            values.flat[self.randrange(values.size)] = self.choice(odd)
        return np.array(values.tolist(), dtype(data_type)).reshape(shape)

    def like(self, x, shape):
        return self.array(shape, x.dtype)

    def maybe(self, **options):
        return {name: value for name, value in options.items() if self.flip()}

    def axes(self, x):
        return self.sample(range(x.ndim), self.randint(0, x.ndim))

    def smaller(self, shape):
        """A shape that broadcasts to this one."""
        return [size if self.random() < 0.6 else 1 for size in shape[self.randint(0, len(shape)) :]]

    def partner(self, shape):
        """A shape that broadcasts with this one."""
        return self.smaller([self.randint(1, 3) if size == 1 else size for size in [1, *shape][-8:]])

    def data_type(self, op, operand):
        return self.types.get(operand) or self.choice(OPERATORS[op].data_types(operand))


def leader(op):
    """The name of the operand that the others are drawn to fit."""
    return "true_value" if op == "where" else next(iter(OPERATORS[op].limits))


def fits(op, x):
    """Whether an array has a data type and a rank that the operator's `leader` may have."""
    limits = OPERATORS[op].limits[leader(op)]
    return x.dtype.name in OPERATORS[op].data_types(leader(op)) and limits.min_rank <= x.ndim <= limits.max_rank


def first_operand(d, op, rank=None):
    limits = OPERATORS[op].limits[leader(op)]
    rank = d.randint(limits.min_rank, min(limits.max_rank, 5)) if rank is None else rank
    return d.array(d.shape(rank), d.data_type(op, leader(op)))


def arguments(d, op, x):
    """Keyword arguments for a call on `x`. Arrays among them stand for operands."""
    sampler = SAMPLERS.get(op) or (binary if "b" in OPERATORS[op].limits else lambda d, op, x: {})
    return {leader(op): x, **sampler(d, op, x)}


class Recording:
    """Makes calls on a builder, with their arrays as inputs or constants, and if asked with every size dynamic."""

    def __init__(self, context, seed, *, dynamic=False, constants=0.4):
        self.operands, self.constants = {}, constants
        self.context, self.b = context, webnn.MLGraphBuilder(context)
        self.random, self.dynamic, self.feeds = random.Random(seed), dynamic, {}

    def input(self, array, fixed=()):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        shape = [
            webnn.MLDynamicDimension(f"{name}_{axis}", min(size, self.random.randint(0, 1)))
            if self.dynamic and axis not in fixed and (size == 0 or self.random.random() < 0.7)
            else size
            for axis, size in enumerate(array.shape)
        ]
        return self.b.input(name, shape, array.dtype)

    def convert(self, item, fixed=()):
        if isinstance(item, list):
            return [self.convert(x) for x in item]
        if isinstance(item, np.ndarray):
            if id(item) not in self.operands:
                constant = item.size and self.random.random() < self.constants
                self.operands[id(item)] = self.b.constant(item) if constant else self.input(item, fixed)
            return self.operands[id(item)]
        if isinstance(item, Size) and self.dynamic and (item == 0 or self.random.random() < 0.7):
            name = f"x{len(self.feeds)}"
            self.feeds[name] = np.zeros(item, np.float32)
            return self.b.input(name, [webnn.MLDynamicDimension(name, 0)]).shape[0]
        return item

    def call(self, op, kwargs):
        converted = {
            name: self.convert(item, [getattr(item, "ndim", 0) - 1] if name == "indices" and op.endswith("_nd") else ())
            for name, item in kwargs.items()
        }
        result = getattr(self.b, op)(**converted)
        return result if isinstance(result, list) else [result]

    def replay(self, calls):
        """Make the calls of a `chain`, and return the last result."""
        first = calls[0][1][leader(calls[0][0])]
        for array in first if isinstance(first, list) else [first]:
            self.operands[id(array)] = self.input(array)
        for op, kwargs, result in calls:
            self.operands[id(result)] = last = self.call(op, kwargs)[0]
        return last

    def run(self, outputs):
        graph = self.b.build({f"y{i}": output for i, output in enumerate(outputs)})
        self.listing = str(graph)
        return list(self.context.compute(graph, {name: self.feeds[name] for name in graph.inputs}).values())


def sampler(*ops):
    def register(function):
        SAMPLERS.update(dict.fromkeys(ops, function))
        return function

    return register


def sizes(items):
    return [Size(item) for item in items]


def binary(d, op, x):
    return {"b": d.like(x, d.partner(x.shape))}


@sampler("prelu")
def _(d, op, x):
    return {"slope": d.like(x, d.partner(x.shape))}


@sampler("where")
def _(d, op, x):
    return {
        "condition": np.asarray(d.array(d.partner(x.shape), "uint8") // 5),
        "false_value": d.like(x, d.smaller(x.shape)),
    }


@sampler("elu", "leaky_relu", "hard_sigmoid", "linear")
def _(d, op, x):
    names = {"alpha", "beta"} & OPERATORS[op].parameters.keys()
    return d.maybe(**{name: d.choice([-1.5, 0, 0.3, 1, 2]) for name in sorted(names)})


@sampler("cast")
def _(d, op, x):
    return {"data_type": d.data_type(op, "output")}


@sampler("clamp")
def _(d, op, x):
    return d.maybe(min_value=d.choice([-1e30, -1.5, 0, 1, math.nan]), max_value=d.choice([1, 2.5, 6, 2**40, math.nan]))


@sampler("softmax", "cumulative_sum", "arg_max", "arg_min")
def _(d, op, x):
    options = d.maybe(exclusive=True, reversed=True) if op == "cumulative_sum" else {}
    if op.startswith("arg"):
        options = {"keep_dimensions": d.flip(), "output_data_type": d.data_type(op, "output")}
    return {"axis": d.randrange(x.ndim), **options}


@sampler(*(op for op in SPEC_OPERATORS if op.startswith("reduce_")))
def _(d, op, x):
    return {"axes": d.choice([None, d.axes(x), d.axes(x), [x.ndim - 1][: x.ndim]]), "keep_dimensions": d.flip()}


@sampler("reverse")
def _(d, op, x):
    return d.maybe(axes=d.axes(x))


@sampler("transpose")
def _(d, op, x):
    return {"permutation": d.choice([None, *[d.sample(range(x.ndim), x.ndim)] * 3])}


@sampler("reshape")
def _(d, op, x):
    shape, cut = d.sample(x.shape, x.ndim), d.randint(0, x.ndim)
    return {"new_shape": sizes(d.choice([shape, [*shape[:cut], math.prod(shape[cut:])][-8:], list(x.shape)]))}


@sampler("expand")
def _(d, op, x):
    return {"new_shape": sizes([d.randint(1, 3) if size == 1 else size for size in [*[1][: d.flip()], *x.shape][-8:]])}


@sampler("tile")
def _(d, op, x):
    return {"repetitions": sizes(min(d.size(), 2) for _ in x.shape)}


@sampler("slice")
def _(d, op, x):
    starts = [d.randrange(size) if size else 0 for size in x.shape]
    spans = [d.randint(1, size - start) if size else 0 for start, size in zip(starts, x.shape, strict=True)]
    return {"starts": sizes(starts), "sizes": sizes(spans), **d.maybe(strides=[d.randint(1, 3) for _ in x.shape])}


@sampler("concat")
def _(d, op, x):
    axis = d.randrange(x.ndim)
    others = [d.like(x, [*x.shape[:axis], d.size(), *x.shape[axis + 1 :]]) for _ in range(d.randint(0, 2))]
    return {"inputs": [x, *others], "axis": axis}


@sampler("split")
def _(d, op, x):
    axis = d.randrange(x.ndim)
    size = x.shape[axis]
    cuts = sorted(d.sample(range(1, size), d.randint(0, max(size - 1, 0)) // 2))
    equal_parts = d.choice([count for count in range(1, 5) if size % count == 0])
    return {"splits": equal_parts if d.flip() else sizes(np.diff([0, *cuts, size])), "axis": axis}


@sampler("pad")
def _(d, op, x):
    mode = d.choice(["constant", "constant", "edge", "reflection"])
    before, after = (
        sizes(d.randint(0, min(2, max(size - 1, 0)) if mode == "reflection" else 2) * d.flip() for size in x.shape)
        for _ in range(2)
    )
    return {"beginning_padding": before, "ending_padding": after, "mode": mode, **d.maybe(value=d.choice([-2.5, 1e30]))}


@sampler("triangular")
def _(d, op, x):
    return {"upper": d.flip(), "diagonal": d.choice([-(2**31), -2, -1, Size(0), Size(1), 3, 2**31 - 1])}


@sampler("gather")
def _(d, op, x):
    shape = d.shape(d.randint(0, 2 if x.ndim < 7 and x.size < 300 else 1))
    return {"indices": d.array(shape, d.data_type(op, "indices")), "axis": d.randrange(x.ndim)}


def distinct(d, count, size, data_type):
    """Indices that differ even after clamping. Some are negative, and those at the ends may be out of range."""
    low, high = integer_range(data_type)
    forms = [
        {0: [0, low], size - 1: [i, high]}.get(i, [i, i - size if low else i]) for i in d.sample(range(size), count)
    ]
    return [d.choice(choices) for choices in forms]


@sampler("gather_elements", "scatter_elements")
def _(d, op, x):
    axis, index_type = d.randrange(x.ndim), d.data_type(op, "indices")
    rest = [*x.shape[:axis], *x.shape[axis + 1 :]]
    if op == "gather_elements":
        return {"indices": d.array([*rest[:axis], d.size(), *rest[axis:]], index_type), "axis": axis}
    count = d.randint(min(1, x.shape[axis]), x.shape[axis])
    rows = [distinct(d, count, x.shape[axis], index_type) for _ in range(math.prod(rest))]
    indices = np.moveaxis(np.array(rows, index_type).reshape([*rest, count]), -1, axis)
    return {"indices": indices, "updates": d.like(x, indices.shape), "axis": axis}


@sampler("gather_nd", "scatter_nd")
def _(d, op, x):
    depth, index_type = d.randint(1, x.ndim), d.data_type(op, "indices")
    if op == "gather_nd":
        return {"indices": d.array([*d.shape(d.randint(0, min(depth, 2))), depth], index_type)}
    count = min(d.randint(1, 3), *x.shape[:depth])
    indices = np.array([distinct(d, count, size, index_type) for size in x.shape[:depth]], index_type).T
    indices = indices[0] if count and d.flip() else indices
    return {"indices": indices, "updates": d.like(x, indices.shape[:-1] + x.shape[depth:])}


@sampler("matmul")
def _(d, op, x):
    return {"b": d.like(x, [*d.partner(x.shape[:-2])[-6:], x.shape[-1], d.size()])}


@sampler("gemm")
def _(d, op, x):
    a_transpose, b_transpose, columns = d.flip(), d.flip(), d.size()
    rows, inner = x.shape[::-1] if a_transpose else x.shape
    options = d.maybe(c=d.like(x, d.smaller([rows, columns])), alpha=d.choice([0, -0.5]), beta=d.choice([0, 2]))
    b = d.like(x, [columns, inner] if b_transpose else [inner, columns])
    return {"b": b, "a_transpose": a_transpose, "b_transpose": b_transpose, **options}


def window(d):
    return {
        "padding": [d.choice([0, 0, 1, 1, 2, 3]) for _ in range(4)] if d.flip() else [0] * 4,
        "strides": [d.randint(1, 3), d.randint(1, 3)] if d.flip() else [1, 1],
        "dilations": [d.randint(1, 3), d.randint(1, 2)] if d.random() < 0.3 else [1, 1],
    }


def fitting_kernel(d, image, options):
    rooms = [size + sum(options["padding"][2 * i : 2 * i + 2]) for i, size in enumerate(image)]
    return [
        d.randint(1, min(4, max(room - 1, 0) // step + 1))
        for room, step in zip(rooms, options["dilations"], strict=True)
    ]


@sampler("conv2d", "conv_transpose2d")
def _(d, op, x):
    layout, options = d.choice(["nchw", "nhwc"]), window(d)
    channels, *image = (x.shape[layout.index(letter)] for letter in "chw")
    groups, per_group = d.choice([1, *(n for n in range(1, channels + 1) if channels % n == 0)]), d.choice([1, 2, 3, 8])
    height, width = kernel = fitting_kernel(d, image, options)
    if op == "conv2d":
        filter_layout = d.choice(["oihw", "hwio", "ohwi", "ihwo"])
        named = {"o": per_group * groups, "i": channels // groups, "h": height, "w": width}
    else:
        filter_layout = d.choice(["iohw", "hwoi", "ohwi"])
        named = {"o": per_group, "i": channels, "h": height, "w": width}
        extra = [d.randrange(stride) for stride in options["strides"]]
        full = [(image[i] - 1) * options["strides"][i] + (kernel[i] - 1) * options["dilations"][i] + 1 for i in (0, 1)]
        wanted = [full[i] + extra[i] - sum(options["padding"][2 * i : 2 * i + 2]) for i in (0, 1)]
        if min(wanted) < 1:
            options["padding"], wanted = [0] * 4, [max(full[i] + extra[i], 0) for i in (0, 1)]
        options |= {"output_sizes": sizes(wanted)} if d.flip() else {"output_padding": extra}
    filter = d.like(x, [named[letter] for letter in filter_layout])
    options |= d.maybe(bias=d.like(x, [per_group * groups]))
    return {"filter": filter, "groups": groups, "input_layout": layout, "filter_layout": filter_layout, **options}


@sampler("average_pool2d", "l2_pool2d", "max_pool2d")
def _(d, op, x):
    layout, options = d.choice(["nchw", "nhwc"]), window(d)
    image = kernel = [x.shape[layout.index(letter)] for letter in "hw"]
    if d.random() < 0.8 or options["dilations"] != [1, 1]:
        kernel = fitting_kernel(d, image, options)
        options["window_dimensions"] = sizes(kernel) if d.random() < 0.2 else kernel
    rounding = d.choice(["floor", "ceil"])
    if d.random() < 0.3:
        spans = [
            (kernel[i] - 1) * options["dilations"][i] + 1 - sum(options["padding"][2 * i : 2 * i + 2]) for i in (0, 1)
        ]
        counts = [getattr(math, rounding)((image[i] - spans[i]) / options["strides"][i]) + 1 for i in (0, 1)]
        return {"layout": layout, "output_sizes": sizes(max(count, 0) for count in counts), **options}
    return {"layout": layout, "output_shape_rounding": rounding, **options}


@sampler("resample2d")
def _(d, op, x):
    options = {"scales": [d.choice([1, 1.5, 2, 3]) for _ in range(2)]}
    if d.flip():
        options = {"sizes": sizes(d.randint(1, 12) for _ in range(2))}
    return {"mode": d.choice(["nearest-neighbor", "linear"]), **options, **d.maybe(axes=d.sample(range(4), 2))}


@sampler("batch_normalization", "instance_normalization", "layer_normalization")
def _(d, op, x):
    if op == "batch_normalization":
        shape = [x.shape[axis := d.randrange(x.ndim)]]
        options = {"mean": d.like(x, shape), "variance": d.array(shape, x.dtype, positive=True), "axis": axis}
    elif op == "instance_normalization":
        options = {"layout": d.choice(["nchw", "nhwc"])}
        shape = [x.shape[options["layout"].index("c")]]
    else:
        axes = d.choice([None, d.axes(x), [x.ndim - 1][: x.ndim]])
        options, shape = {"axes": axes}, x.shape[1:] if axes is None else [x.shape[axis] for axis in axes]
    return options | d.maybe(scale=d.like(x, shape), bias=d.like(x, shape)) | {"epsilon": d.choice([1e-2, 0.5])}


@sampler("quantize_linear", "dequantize_linear")
def _(d, op, x):
    shape = [d.choice([1, size, *(n for n in range(1, size) if size % n == 0)]) for size in x.shape]
    shape = d.choice([shape, [1] * x.ndim, [*x.shape[:-1], *shape[-1:]], [*shape[:1], *[1] * (x.ndim - 1)]])
    if op == "quantize_linear":
        return {
            "scale": d.array(shape, x.dtype, positive=True),
            "zero_point": d.array(shape, d.data_type(op, "zero_point")),
        }
    return {"scale": d.array(shape, d.data_type(op, "scale"), positive=True), "zero_point": d.like(x, shape)}


@sampler("gru", "gru_cell", "lstm", "lstm_cell")
def _(d, op, x):
    is_lstm, hidden, direction = op.startswith("lstm"), d.randint(1, 4), d.choice(["forward", "backward", "both"])
    lead = [] if op.endswith("cell") else [2 if direction == "both" else 1]
    rows, (batch, features) = (4 if is_lstm else 3) * hidden, x.shape[-2:]

    def small(*shape):
        return d.like(x, [*lead, *shape]) / x.dtype.type(16)

    states = {name: small(batch, hidden) for name in ["hidden_state", "cell_state"][: 1 + is_lstm]}
    options = {"weight": small(rows, features), "recurrent_weight": small(rows, hidden), "hidden_size": hidden}
    options |= d.maybe(bias=small(rows), recurrent_bias=small(rows), layout="ifgo" if is_lstm else "rzn")
    options |= d.maybe(peephole_weight=small(3 * hidden)) if is_lstm else d.maybe(reset_after=False)
    options |= d.maybe(activations=d.choices(["relu", "sigmoid", "tanh"], k=2 + is_lstm))
    if not lead:
        return options | states
    options |= d.maybe(**{f"initial_{name}": state for name, state in states.items()})
    return options | {"steps": Size(x.shape[0]), "direction": direction, "return_sequence": d.flip()}


def chain(d, reference, ops, length):
    """Random calls, each on the last one's result. Returns (operator, arguments, result on the reference) triples."""
    calls, x = [], first_operand(d, d.choice(ops))
    for _ in range(20 * length):
        op = d.choice(ops)
        if not fits(op, x):
            continue
        kwargs = arguments(d, op, x)
        if "b" in kwargs and op not in ("matmul", "gemm"):  # Engines look for shared operands and for plain numbers.
            earlier = [result for _, _, result in calls if (result.shape, result.dtype) == (x.shape, x.dtype)]
            kwargs["b"] = d.choice([kwargs["b"], np.array(d.choice([0, 1, 2]), x.dtype), d.choice(earlier or [x])])
            if d.flip():
                kwargs["a"], kwargs["b"] = kwargs["b"], kwargs["a"]
        recording = Recording(reference, 0)
        try:
            result = recording.run(recording.call(op, kwargs))[0]
        except webnn.ValidationError:  # The rank has grown past the limit.
            continue
        if result.size < 20000 and np.all(np.abs(result.astype(np.float64)) < 1000):
            calls.append((op, kwargs, x := result))
        if len(calls) == length:
            break
    return calls
