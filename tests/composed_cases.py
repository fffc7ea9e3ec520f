"""ONNX operators that WebNN lacks, as models with feeds and the right results. Python and the browser share them."""

from typing import NamedTuple

import numpy as np
from onnx import helper
from onnx_support import model, peer
from support import seeded_generator

from webnn._conformance.compare import ulp_distance

TRIGONOMETRY = {"Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh}
TRIGONOMETRY |= {"Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh}
COMBINATIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
rng = seeded_generator()


class Case(NamedTuple):
    model: object
    runs: list  # Pairs of feeds and the expected outputs.
    ulps: int = 0
    tolerance: float = 0

    def check(self, results):
        for (_, expected), actual in zip(self.runs, results, strict=True):
            for a, e in zip(actual, expected, strict=True):
                assert (a.shape, a.dtype) == (e.shape, e.dtype)
                if self.tolerance:
                    np.testing.assert_allclose(a, e, self.tolerance, self.tolerance)
                    continue
                if self.ulps:
                    assert np.array_equal(np.isnan(a), np.isnan(e))
                    assert ulp_distance(a, e).max() <= self.ulps
                else:
                    np.testing.assert_array_equal(a, e)
                assert np.array_equal(np.signbit(a[e == 0]), np.signbit(e[e == 0]))


def type_name(dtype):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.tensor_dtype_to_string(element).removeprefix("TensorProto.").lower()


def awkward(dtype, shape):
    """Many ties, neighbours of every magnitude, and the ends of the type."""
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        powers = np.ldexp(1.0, rng.integers(info.minexp + 1, info.maxexp, 12)).astype(dtype)
        near = [powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), rng.normal(size=12)]
        pool = np.concatenate([*near, [0, np.nan, np.inf, info.max, info.tiny, 1, 2] * 2]).astype(dtype)
        return rng.choice(np.concatenate([pool, -pool]), shape)
    info = np.iinfo(dtype)
    seeds = [int(x) for x in rng.integers(info.min, info.max, 4, dtype)] + [info.min, info.max, 0, 2**24]
    pool = {x + sign * step for x in seeds for sign in (1, -1) for step in (0, 1, 2**31, 2**32, 2**32 + 1, 2**38)}
    return rng.choice(np.array(sorted(x for x in pool if info.min <= x <= info.max), dtype), shape)


def top_k_of(x, k, axis, largest):
    """NumPy's sort also puts NaN last. Sorting the mirror image keeps ties in order when they are read backward."""
    order = np.argsort(np.flip(x, axis) if largest else x, axis, kind="stable")
    order = x.shape[axis] - 1 - np.flip(order, axis) if largest else order
    order = np.take(order, np.arange(x.shape[axis] if k is None else k), axis)
    return [np.take_along_axis(x, order, axis), order]


def top_k(dims, arrays, k, axis=-1, largest=1):
    """With k=None it sorts, as the exporters write that."""
    kind = type_name(arrays[0].dtype)
    count = "s = Shape(x)  k = Gather(s, axis)" if k is None else ""
    text = f"""g ({kind}[{dims}] x) => ({kind}[] v, int64[] i) {{
        {count}  v, i = TopK<axis = {axis}, largest = {largest}>(x, k) }}"""
    proto = model(text, **({"axis": [axis]} if k is None else {"k": [k]}))
    return Case(proto, [({"x": x}, top_k_of(x, k, axis, largest)) for x in arrays])


def scatter(op, reduction, dims, runs, axis=0):
    """Each run has the data, the indices and the updates."""

    def expected(x, indices, updates):
        places = list(np.moveaxis(indices, -1, 0) if op == "ScatterND" else np.indices(indices.shape))
        if op != "ScatterND":
            places[axis] = indices
        with np.errstate(all="ignore"):
            COMBINATIONS[reduction].at(y := x.copy(), tuple(places), updates)
        return [y]

    inputs = ", ".join(f"{type_name(x.dtype)}[{d}] {name}" for x, d, name in zip(runs[0], dims, "xiu", strict=True))
    attributes = f'reduction = "{reduction}"' + f", axis = {axis}" * (op != "ScatterND")
    proto = model(f"g ({inputs}) => ({type_name(runs[0][0].dtype)}[] y) {{ y = {op}<{attributes}>(x, i, u) }}")
    return Case(proto, [(dict(zip("xiu", run, strict=True)), expected(*run)) for run in runs])


def exact(dtype, *shape):
    """Numbers whose sums and products are the same in any order, with a few that must stay in their own place."""
    if np.dtype(dtype).kind != "f":
        return rng.choice([1, 1, 1, 2, 3, -1], shape).astype(dtype)
    pool = [*[1, -1, 2, 0.5] * 12, np.inf, np.nan]
    return rng.choice(pool, shape).astype(dtype)


def index_add(reduction="add", dtype="f4", sizes=((20, 40), (3, 1), (2, 0))):
    runs = [(exact(dtype, n, 3), rng.integers(-n, n, (m, 1)), exact(dtype, m, 3)) for n, m in sizes]
    return scatter("ScatterND", reduction, ["n, 3", "m, 1", "m, 3"], runs)


def scatter_add(reduction="add", dtype="f4"):
    runs = [(exact(dtype, n, 5, 2), rng.integers(-5, 5, (n, 9, 2)), exact(dtype, n, 9, 2)) for n in (3, 1)]
    return scatter("ScatterElements", reduction, ["n, 5, 2", "n, 9, 2", "n, 9, 2"], runs, axis=1)


def against_peer(proto, runs, tolerance=0):
    session = peer(proto)
    return Case(proto, [(feeds, session.run(None, feeds)) for feeds in runs], tolerance=tolerance)


def recurrent(op, direction, lengths=True, attributes="", states=True):
    """The padding is NaN, which must reach no result."""
    count, rows = 1 + (direction == "bidirectional"), 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    shapes = {"w": (count, rows, 2), "r": (count, rows, 4), "b": (count, 2 * rows)}
    weights = {name: rng.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    outputs = ["y", "h", "c"][: 2 + (op == "LSTM")]
    optional = ["b" * states, "lengths" * lengths, *["start"] * (len(outputs) - 1) * states]
    text = f"""g (float[t, n, 2] x, int32[n] lengths, float[{count}, n, 4] start)
        => ({", ".join(f"float[] {name}" for name in outputs)}) {{
        {", ".join(outputs)} = {op}<hidden_size = 4, direction = "{direction}" {attributes}>(
            x, w, r, {", ".join(optional).rstrip(", ")}) }}"""
    runs = []
    for steps, ends in ((5, [2, 5, 0, 1]), (2, [1])):
        x, start = (rng.normal(size=shape).astype("f4") for shape in ((steps, len(ends), 2), (count, len(ends), 4)))
        x[(np.arange(steps)[:, None] >= ends) & lengths] = np.nan
        runs.append({"x": x, "lengths": np.int32(ends), "start": start})
    return against_peer(model(text, **weights), runs, 1e-5)


def trigonometry(x, ulps):
    kind = type_name(x.dtype)
    outputs = ", ".join(f"{kind}[n] y{op}" for op in TRIGONOMETRY)
    proto = model(f"g ({kind}[n] x) => ({outputs}) {{ {' '.join(f'y{op} = {op}(x)' for op in TRIGONOMETRY)} }}")
    with np.errstate(all="ignore"):
        return Case(proto, [({"x": x}, [f(x.astype(float)).astype(x.dtype) for f in TRIGONOMETRY.values()])], ulps)


def normal_floats(count):
    """Of every binade but the subnormal, and around each place where a formula changes or a result overflows."""
    binades = np.arange(1, 255)[:, None] << 23 | rng.integers(0, 1 << 23, (254, count))
    near = np.float32([0.5, 1, 3, 88, 89.41598, 2**12]).view(np.int32)[:, None] + np.arange(-count, count)
    patterns = np.concatenate([binades.flat, near.flat]).astype(np.int32).view(np.float32)
    ordinary = [rng.uniform(0, top, 100 * count) for top in (1, 4, 90)]
    x = np.concatenate([patterns, *ordinary, [0, np.finfo("f4").max, np.inf, np.nan]]).astype("f4")
    return np.concatenate([x, -x])


# What PyTorch's two exporters write around the values of `x[m] = values`, for a mask over the first two axes.
_FOUND = "found = NonZero(m)  places = Transpose<perm = [1, 0]>(found)  picked = GatherND(x, places)"
_EXPANDED = """u = Unsqueeze(m, minus)  size = Shape(x)  full = Expand(u, size)
    every = NonZero(full)  at = Transpose<perm = [1, 0]>(every)"""
DYNAMO = """m1 = Reshape(m, minus)  m2 = Cast<to = 7>(m1)  count = ReduceSum(m2)  shape = Concat<axis = 0>(count, four)
    wide = Expand(values, shape)  updates = Reshape(wide, minus)"""
TORCHSCRIPT = """flat = Reshape(values, minus)  s = Shape(at)  count = Gather(s, zero)
    updates = Slice(flat, zero, count, zero)"""


def masked(values, form=DYNAMO, attributes="", outputs=""):
    text = f"""g (float[n, 3, 4] x, bool[n, 3] m, float[k, 4] rows) => (float[] y {outputs}) {{
        {_FOUND}  {_EXPANDED}  {values}  {form}  y = ScatterND {attributes} (x, at, updates) }}"""
    constants = {"minus": [-1], "zero": [0], "four": [4], "two": np.float32(2), "row": np.float32([1, 2, 3, 4])}
    masks = [rng.random((2, 3)) < 0.5, np.zeros((1, 3), bool), np.ones((3, 3), bool)]
    runs = [{"x": exact("f4", len(m), 3, 4), "m": m, "rows": exact("f4", m.sum(), 4)} for m in masks]
    return against_peer(model(text, **constants), runs)
