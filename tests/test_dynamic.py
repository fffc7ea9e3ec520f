"""Dynamic dimensions, from the builder to the dispatch."""

import numpy as np
import pytest
from support import refuses

from webnn import MLDynamicDimension as Dimension


def test_one_compilation_serves_every_size(context, b, monkeypatch):
    x = b.input("x", ["batch", 1, Dimension("side", 3, 64), "side"])
    y = b.conv2d(x, b.constant(np.ones((2, 1, 3, 3))), strides=[2, 2])
    assert (y.shape[2].min_size, y.shape[2].max_size) == (1, 31)
    graph = b.build({"y": b.reshape(y, ["batch", 2 * y.shape[2] * y.shape[3]])})
    monkeypatch.setattr(context._backend, "compile", None)
    for batch, side, count in [(1, 3, 2), (5, 8, 18), (2, 64, 1922)]:
        assert graph.compute_shapes({"x": [batch, 1, side, side]}) == {"y": (batch, count)}
        assert context.compute(graph, {"x": np.ones((batch, 1, side, side))})["y"].tolist() == [[9] * count] * batch


def test_sizes_become_data(context, b):
    x, past = b.input("x", ["n", 4]), b.input("past", [Dimension("past", 0)])
    n, before = x.shape[0], past.shape[0]
    graph = b.build({"shape": b.shape(x), "at": b.range(before, before + n), "back": b.range(n, -1, -2, "float32")})
    results = context.compute(graph, {"x": np.zeros(12), "past": [0, 0]})
    assert [(y.tolist(), y.dtype.name) for y in results.values()] == [
        ([3, 4], "uint32"),
        ([2, 3, 4], "int32"),
        ([3, 1], "float32"),
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, x: b.reshape(x, ["n", 5]), "has 5*n elements, but the input, [n, 6], has 6*n"),
        (lambda b, x: b.reshape(x, ["m", 6]), "uses the dimension 'm', which no input has; the inputs have 'n'"),
        (lambda b, x: b.slice(x, [0, 0], [9, 6]), "reach beyond the input"),
        (lambda b, x: b.add(x, b.constant(np.zeros((9, 1)))), "do not broadcast"),
        (lambda b, x: b.split(b.pad(b.tile(x, [2, 1]), [1, 0], [0, 0]), 2), "does not divide the size 2*n + 1"),
        (lambda b, x: b.tile(x, [2**26, 1]), "would have 3221225472 elements"),
        (lambda b, x: b.input("y", [Dimension("n")]), "min_size=1 and max_size=None here, but 2 and 8 elsewhere"),
        (lambda b, x: b.build({"y": b.relu(b.input("y", [2 * Dimension("k")]))}), "nothing gives its size"),
    ],
)
def test_what_can_be_proved_wrong_is_refused_by_the_builder(b, call, message):
    with refuses(message):
        call(b, b.input("x", [Dimension("n", 2, 8), 6]))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(9,), (9,), (10,)], "input 'x' has size 9 on axis 0, but n must be from 1 to 8"),
        ([(0,), (0,), (1,)], "n must be from 1 to 8"),
        ([(4,), (1,), (5,)], "input 'y' has size 1 on axis 0, but n is 4 in input 'x'"),
        ([(4,), (4,), (4,)], "input 'z' has size 4 on axis 0, but n + 1 is 5, where n = 4"),
        (
            [(3,), (3,), (4,)],
            "split [halves]: splits=2 does not divide the size n of axis 0, where n = 3 (declared from 1 to 8)",
        ),
    ],
)
def test_the_rest_is_refused_before_anything_runs(context, b, shapes, message):
    x, y = b.input("x", [Dimension("n", max_size=8)]), b.input("y", ["n"])
    z = b.input("z", [x.shape[0] + 1])
    graph = b.build({"half": b.split(b.add(x, y), 2, label="halves")[0], "z": b.neg(z)})
    with refuses(message):
        context.compute(graph, dict(zip("xyz", map(np.zeros, shapes), strict=True)))


def test_without_a_maximum_the_element_limit_is_checked_at_run_time(b):
    x = b.input("x", ["n", 1])
    graph = b.build({"y": b.matmul(x, b.transpose(x), label="outer")})
    assert graph.compute_shapes({"x": [46340, 1]}) == {"y": (46340, 46340)}
    with refuses("matmul [outer]: the output of shape [n, n] would have more than the limit"):
        graph.compute_shapes({"x": [46341, 1]})


def test_a_size_is_zero_only_through_min_size(b):
    x = b.input("x", ["n"])
    with refuses("must be at least 1, where n = 1"):
        b.build({"y": b.slice(x, [1], [x.shape[0] - 1])}).compute_shapes({"x": [1]})


def test_two_names_broadcast_as_their_sizes_would(context, b):
    graph = b.build({"y": b.add(b.input("a", ["n"]), b.input("b", ["m"]))})
    assert context.compute(graph, {"a": [1], "b": [1, 2]})["y"].tolist() == [2, 3]
    with refuses("do not broadcast together, where m = 2 (declared at least 1) and n = 3"):
        context.compute(graph, {"a": [1, 2, 3], "b": [1, 2]})


def test_a_cache_grows_from_empty_in_tensors_that_are_allocated_once(context, b, hold):
    room = Dimension("past", 0, 6)
    graph = b.build({"present": b.concat([b.input("past", [2, room]), b.input("new", [2, "new"])], 1)})
    past, present = (context.create_tensor([2, room], readable=True) for _ in range(2))
    new = context.create_tensor([2, Dimension("new", 1, 3)], writable=True)
    addresses = {tensor._storage.buffer.identity[0] for tensor in (past, present)}
    release, reads = hold(), []
    assert past.shape == (2, 0)
    for step in ([[1, 2, 3], [4, 5, 6]], [[7], [8]], [[9, 9], [0, 0]]):
        context.write_tensor(new, step)
        context.dispatch(graph, {"past": past, "new": new}, {"present": present})
        reads.append(context.read_tensor_async(present))
        past, present = present, past
    assert past.shape == (2, 6)
    with refuses(
        "output 'present' does not fit its tensor: the result has size 8 on axis 1, but past must be from 0 to 6"
    ):
        context.dispatch(graph, {"past": past, "new": new}, {"present": present})
    release()
    assert [read.result()[0].tolist() for read in reads] == [[1, 2, 3], [1, 2, 3, 7], [1, 2, 3, 7, 9, 9]]
    assert {tensor._storage.buffer.identity[0] for tensor in (past, present)} == addresses


def test_a_tensor_needs_bounds_and_keeps_to_them(context):
    with refuses("n has no max_size"):
        context.create_tensor(["n"])
    tensor = context.create_tensor([Dimension("n", max_size=2)], readable=True, writable=True)
    context.write_tensor(tensor, [1, 2])
    with refuses("n must be from 1 to 2"):
        context.write_tensor(tensor, [1, 2, 3])
    assert tensor.numpy().tolist() == [1, 2]


def test_a_range_may_run_backward_into_a_gather(context, b):
    n = b.input("length", [Dimension("n", 1, 4)]).shape[0]
    graph = b.build({"y": b.gather(b.input("x", [5]), b.range(n - 1, -1, -1, "int64"))})
    assert context.compute(graph, {"x": range(5), "length": [0] * 3})["y"].tolist() == [2, 1, 0]


def test_deeply_derived_sizes_stay_small_and_need_no_recursion(context, b):
    image, total, side = b.input("image", [1, 1, "side", "side"]), b.input("x", ["n"]), 9
    for index in range(400):
        total = b.add(total, b.input(f"x{index}", [f"n{index}"]))
    for _ in range(30):
        image, side = b.resample2d(b.resample2d(image, scales=[1.5, 1.5]), scales=[0.75, 0.75]), side * 3 // 2 * 3 // 4
    halved = image
    for _ in range(70):
        halved = b.max_pool2d(halved, window_dimensions=[1, 1], strides=[2, 2])
    graph = b.build({"total": b.shape(total), "image": b.shape(image), "halved": b.shape(halved)})
    feeds = {"image": np.zeros((1, 1, 9, 9)), "x": [0, 0]} | {f"x{index}": [0] for index in range(400)}
    assert [y.tolist() for y in context.compute(graph, feeds).values()] == [[2], [1, 1, side, side], [1] * 4]
