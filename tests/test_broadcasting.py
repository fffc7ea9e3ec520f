"""The patterns that are fused, with their operands in shapes that broadcast, against the reference."""

import itertools
import math

import numpy as np
import pytest
from budget import examples, seeds
from hypothesis import assume, given
from hypothesis import strategies as st
from oracle import judge
from patterns import PATTERNS, pattern
from random_graphs import Case, redeclared, replay
from routes import computed
from sampling import Draw
from support import assert_close, f32
from transformer_parts import normal, transposed

import webnn
from webnn._graph.data_types import FOUR_BIT
from webnn._graph.signature import evaluate_shape

BROADCASTING = set(
    "add sub mul div pow where matmul gemm expand lesser lesser_or_equal greater greater_or_equal".split()
)


def variations(case):
    """Each is a node, one of its operands, and what to do to that."""
    for node in case.graph.nodes:
        for name, value in node.operands.items() if node.op in BROADCASTING else ():
            axes = range(len(value.shape))
            changes = [("one", axis) for axis in axes] + [("lower rank", axis) for axis in axes]
            changes += [(kind, axis) for kind in ("dynamic one", "dynamic whole") for axis in axes]
            changes += [("larger", axis) for axis in axes if value.shape[axis] == 1]
            changes += [("higher rank", size) for size in (1, 2)] + [("last axis to", axis) for axis in (-2, -3)]
            changes += [("expanded", node.output.shape)] * (value.shape != node.output.shape)
            yield from ((node, name, change) for change in changes)


def changed(b, x, change, extra):
    """A constant stays a constant and a range a range, so that a matcher still knows them."""
    (kind, n), shape, data = change, list(x.shape), b._constants.get(x._value)
    cut, whole = shape.copy(), None
    match kind:
        case "expanded":  # Then the result keeps its shape when another operand shrinks.
            return b.expand(x, n)
        case "one":
            cut[n] = shape[n] = 1
        case "lower rank":
            cut[: n + 1], shape = [1] * (n + 1), shape[n + 1 :]
        case "dynamic one" | "dynamic whole":
            cut[n] = shape[n] = extra
        case "larger":
            whole = [*shape[:n], 4, *shape[n + 1 :]]
        case "higher rank":
            shape, whole = [1, *shape], [n, *shape]
        case "last axis to":
            cut[:-1], shape = [1] * (len(shape) - 1), [*shape[-1:], *[1] * (-n - 1)]
    if data is not None and x.data_type not in FOUR_BIT and extra not in cut:
        data = data[tuple(map(slice, cut))].reshape(shape)
        return b.constant(np.broadcast_to(data, whole or shape).copy())
    makers = {node.output: node for node in b._nodes}
    maker = makers.get(x._value)
    while maker and maker.op == "reshape":
        maker = makers.get(maker.inputs[0])
    if maker and maker.op == "range":
        x = b.range(maker.options["start"], maker.options["start"] + math.prod(cut))
    elif cut != list(x.shape):
        x = b.slice(x, [0] * len(cut), cut)
    x = b.reshape(x, shape)
    return b.expand(x, whole) if whole else x


def varied(reference, case, variation):
    """None if that is not valid."""
    (target, name, change), b, graph = variation, webnn.MLGraphBuilder(reference), case.graph
    values = redeclared(b, graph)
    fresh = "_".join([*case.feeds, "size"])
    extra = b.input(fresh, [webnn.MLDynamicDimension(fresh, 0)]).shape[0]
    size = evaluate_shape(target.operands[name].shape, case.sizes)[change[1]] if change[0] == "dynamic whole" else 1
    feeds = {**case.feeds, fresh: np.zeros(size, np.float32)}

    def call(node, kwargs):
        if node is target:
            kwargs[name] = changed(b, kwargs[name], change, extra)
        return getattr(b, node.op)(**kwargs)

    try:
        built = b.build({f"y{i}": y for i, y in enumerate(replay(graph, values, call))})
        built.compute_shapes({name: feeds[name].shape for name in built.inputs})
    except webnn.ValidationError:
        return None
    return Case.of(built, feeds)


@pytest.fixture(scope="module")
def contexts():
    with webnn.create_context(device="reference") as reference, webnn.create_context(device="cpu", threads=1) as cpu:
        yield reference, cpu


@pytest.mark.parametrize("make", PATTERNS)
@examples(10)
@given(d=st.builds(Draw, seeds), count=st.integers(1, 3))
def test_operands_of_a_pattern_broadcast(contexts, make, d, count):
    reference, cpu = contexts
    assume(case := pattern(d, reference, make, 0))
    for _ in range(count):
        assume(choices := list(variations(case)))
        case = varied(reference, case, d.choice(choices)) or case
    assume(judge(case, computed(case, cpu), computed(case, reference), "cpu") != "open")


@pytest.mark.parametrize("n", [4, "n"])
@pytest.mark.parametrize("form", ["selected", "whole when seen", "whole when hidden", "expanded"])
def test_a_mask_is_causal_only_if_its_condition_has_every_query_and_key(contexts, n, form):
    def attend(b, x, rows, columns, swapped):
        length, zero, hidden = x.shape[2], b.constant(f32(0)), b.constant(f32(-math.inf))
        queries, keys = (b.range(0, length if whole else 1) for whole in (rows, columns))
        seen = keys[:, None] <= queries[None] if swapped else keys[None] <= queries[:, None]
        scores, square = x @ transposed(x), [length, length]
        if form == "selected":
            return b.where(seen, scores, hidden).softmax(3) @ x
        zero = zero.expand(square) if form == "whole when seen" else zero
        hidden = hidden.expand(square) if form == "whole when hidden" else hidden
        return (scores + b.where(seen, zero, hidden).expand(square)).softmax(3) @ x

    feeds, results = {"x": normal(1, 2, 4, 8)}, []
    for context in contexts:
        b = webnn.MLGraphBuilder(context)
        x = b.input("x", [1, 2, n, 8])
        graph = b.build({str(flags): attend(b, x, *flags) for flags in itertools.product([True, False], repeat=3)})
        results.append(context.compute(graph, feeds))
    for flags, expected in results[0].items():
        assert_close(results[1][flags], expected, flags)
