"""Symbolic sizes, against the integers that they stand for."""

import itertools
import operator
import pickle
import random

import pytest

import webnn
from webnn._graph.conditions import at_most, equal
from webnn._graph.sizes import bounds, broadcast, dimensions, evaluate, maximum, minimum

N, M = webnn.MLDynamicDimension("n", 0, 9), webnn.MLDynamicDimension("m", 1)
POINTS = [{"n": n, "m": m} for n, m in itertools.product([0, 1, 2, 5, 9], [1, 2, 3, 7, 100])]


def expression(r, depth):
    """A size, and its value at each point."""
    if not depth:
        size = r.choice([N, M, r.randint(-4, 6)])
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
    assert minimum(N, 512) == N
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
        a, b = webnn.MLDynamicDimension("a", 0), webnn.MLDynamicDimension("b", least)
        assert dimensions(2 * broadcast(a, b)) == {a, b}
