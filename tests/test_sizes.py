"""Symbolic sizes, against the integers that they stand for."""

import itertools
import operator
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import webnn
from webnn._graph.conditions import at_most, equal
from webnn._graph.nodes import Node
from webnn._graph.sizes import Dimension, DynamicSize, bounds, broadcast, dimensions, evaluate, maximum, minimum, terms
from webnn._graph.sizes.public import PublicSize, plain_shape

N, M = webnn.MLDynamicDimension("n", 0, 9), webnn.MLDynamicDimension("m", 1)
PLAIN_N, PLAIN_M = plain_shape((N, M))
POINTS = [{"n": n, "m": m} for n, m in itertools.product([0, 1, 2, 5, 9], [1, 2, 3, 7, 100])]


def expression(r, depth):
    """A size, and its value at each point."""
    if not depth:
        size = r.choice([PLAIN_N, PLAIN_M, r.randint(-4, 6)])
        return size, [evaluate(size, point) for point in POINTS]
    (a, xs), (b, ys) = expression(r, depth - 1), expression(r, r.randrange(depth))
    functions = [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(minimum, min), (maximum, max)]
    symbolic, plain = r.choice(functions + [(operator.floordiv, operator.floordiv)] * 3 * all(ys))
    return symbolic(a, b), list(map(plain, xs, ys))


def test_arithmetic_bounds_and_proofs_are_sound():
    for seed in range(3000):
        r = random.Random(seed)
        (a, xs), (b, ys) = expression(r, r.randint(1, 4)), expression(r, r.randint(0, 2))
        assert [evaluate(a, point) for point in POINTS] == xs, a
        assert bounds(a)[0] <= min(xs) <= max(xs) <= bounds(a)[1], a
        for condition, truth in ((equal(a, b), operator.eq), (at_most(a, b), operator.le)):
            decided = [condition if isinstance(condition, bool) else condition.holds(point) for point in POINTS]
            assert decided == list(map(truth, xs, ys)), (a, b)


def test_equal_sizes_have_one_form():
    assert (N + M) * 64 // 64 - M == N
    assert N * 12 * (N + M) // (3 * (N + M)) == 4 * N
    assert ((M + 1) // 2 + 1) // 2 == (M + 3) // 4
    assert minimum(PLAIN_N, 512) == N
    assert type(N - N) is int
    assert pickle.loads(pickle.dumps(N * M // 2)) == N * M // 2


def test_sizes_print_and_know_their_bounds():
    assert [str(size) for size in (2 * N + M - 1, 3 - N, (N + 1) // 2)] == ["m + 2*n - 1", "-n + 3", "((n + 1) // 2)"]
    assert [(size.min_size, size.max_size) for size in (N * 64, N + M, (N + 1) // 2)] == [(0, 576), (1, None), (0, 5)]


@pytest.mark.parametrize("arguments", [("",), (3,), ("n", -1), ("n", 5, 4), ("n", 0, 0), ("n", 1.5), ("n", 1, 2**31)])
def test_a_wrong_dimension_is_refused(arguments):
    with pytest.raises(webnn.ValidationError):
        webnn.MLDynamicDimension(*arguments)


def test_sizes_that_read_alike_keep_their_own_dimensions():
    for least in (0, 1):
        a, b = Dimension("a", 0), Dimension("b", least)
        assert dimensions(2 * broadcast(a, b)) == {a, b}


def test_pickles_of_the_first_release_open():
    dimension, descriptor = pickle.loads((Path(__file__).parent / "data/version-1-sizes.pickle").read_bytes())
    assert (type(dimension), dimension) == (webnn.MLDynamicDimension, N)
    assert descriptor == webnn.MLOperandDescriptor([(N + M) // 2 // M + 1, N])
    assert not holds_public_size(plain_shape(descriptor.shape))


def holds_public_size(item):
    if isinstance(item, tuple):
        return any(map(holds_public_size, item))
    factors = [factor for monomial in terms(item) for factor in monomial] if isinstance(item, DynamicSize) else []
    return isinstance(item, PublicSize) or any(holds_public_size(factor.arguments) for factor in factors)


def test_users_get_their_own_dimensions_back(b):
    x = b.input("x", [N, M])
    graph = b.build({"y": b.reshape(x, [x.shape[0] * M])})
    copy = pickle.loads(pickle.dumps(N))
    for size in (x.shape[0], graph.inputs["x"].shape[0], graph.outputs["y"].shape[0] // M, 1 + N - 1, copy):
        assert (type(size), size.name, repr(size), {N: "found"}[size]) == (webnn.MLDynamicDimension, "n", "n", "found")
    assert [N == 3, N != M, bool(N)] == [False, True, True]


@pytest.mark.parametrize("size", [N, 2 * N // 3, -N + 5, pickle.loads(pickle.dumps(N + 1))])
def test_a_trace_refuses_to_compare_a_size_that_the_user_made(size):
    with pytest.raises(webnn.ValidationError, match="is 3 is not known until the graph runs"):
        webnn.function(lambda x: x if size == 3 else -x).concrete(webnn.MLOperandDescriptor([2]))


@pytest.mark.parametrize("number", [np.int64(3), 3.0])
def test_a_trace_refuses_to_compare_a_size_with_any_type_of_number(number):
    with pytest.raises(webnn.ValidationError, match=f"is {number} is not known until the graph runs"):
        webnn.function(lambda x: x if x.shape[0] == number else -x).concrete(webnn.MLOperandDescriptor(["n"]))


def test_a_size_is_compared_with_each_element_of_an_operand():
    compare = webnn.function(lambda x: (x.shape[0] == x, x.shape[0] != x)).concrete(webnn.MLOperandDescriptor(["n"]))
    assert [y.numpy().tolist() for y in compare(np.float32([2, 5]))] == [[1, 0], [0, 1]]


def test_public_sizes_stay_out_of_a_traced_graph(monkeypatch):
    def body(x):
        n, m, _ = x.shape
        assert n != -1
        assert webnn.MLOperandDescriptor(x.shape) != webnn.MLOperandDescriptor([3, 1, 4])
        y = webnn.nn.LayerNorm(4)(x.unsqueeze(0).squeeze()[:, 1 : m // 2 + 1] * n)
        return y.reshape(n * y.shape[1], -1).flatten(), x.reduce_sum(axes=[2]).expand([2, n, m])

    nodes, check = [], Node.__post_init__
    monkeypatch.setattr(Node, "__post_init__", lambda node: nodes.append(node) or check(node))
    webnn.function(body).concrete(webnn.MLOperandDescriptor([N, M, 4]))
    assert len(nodes) > 8
    for node in nodes:
        conditions = [condition.zero + condition.not_negative for condition, _ in node.conditions]
        assert not holds_public_size((*node.dynamic_sizes(), *conditions, *(x.shape for x in node.inputs))), node


@pytest.mark.parametrize(
    ("layer", "arguments", "message"),
    [(webnn.nn.LayerNorm(4), 1, r"must end in \[4\]"), (webnn.nn.GRU(4, 4), 2, "its first size must be 1")],
)
def test_layers_word_their_own_errors_about_dynamic_sizes(layer, arguments, message):
    with pytest.raises(webnn.ValidationError, match=message):
        webnn.function(lambda x: layer(*[x] * arguments)).concrete(webnn.MLOperandDescriptor([M, 2, M]))
