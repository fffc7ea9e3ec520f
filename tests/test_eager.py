"""Eager operators, the notation that tensors and operands share, and scopes."""

import asyncio
import inspect
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import f32

import webnn
from webnn import ops

X = f32(np.arange(1, 25).reshape(2, 3, 4))


@pytest.fixture(autouse=True)
def default(context):
    with webnn.use(context):
        yield


def three_ways(f, x=X):
    """Eagerly, traced, and traced with every size dynamic."""
    traced, dynamic = webnn.function(f), webnn.MLOperandDescriptor([f"n{i}" for i in range(x.ndim)], x.dtype)
    return [y.numpy() for y in (f(webnn.tensor(x)), traced(x), traced.concrete(dynamic)(x))]


def refuses(message, error=webnn.ValidationError):
    return pytest.raises(error, match=message)


@pytest.mark.parametrize("name", "add sub mul truediv pow lt le gt ge eq ne".split())
def test_python_operators_with_anything_on_either_side(name):
    op = getattr(operator, name)

    def sides(x):
        return [op(*pair) for other in (2, np.float64(3), np.arange(1.0, 5), x) for pair in ((x, other), (other, x))]

    for results in (sides(webnn.tensor(X)), webnn.function(sides)(X)):
        assert {y.data_type for y in results} == {"uint8" if len(name) == 2 else "float32"}
        for actual, expected in zip(results, sides(X), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: abs(-x) + -x * 2,
        lambda x: ~(x > 9) & (x > 2) | (x == 20) ^ (x > 18),
        lambda x: np.ones((5, 3)) @ x @ np.eye(4),
        lambda x: x.T,
        lambda x: x * x.shape[2] / x.shape[0],
        lambda x: x.reshape(-1, x.shape[2]),
        lambda x: x.reshape([-1]),
        lambda x: x.flatten(),
        lambda x: x[:1].squeeze(0),
        lambda x: x[:, x.shape[1] - 1],
        lambda x: x[..., : x.shape[2] // 2],
    ],
)
def test_notation_agrees_with_numpy(f):
    assert [y.tolist() for y in three_ways(f)] == [f(X).tolist()] * 3


INDICES = np.s_[0, -1, (1, 2, 3), ..., None, ::-1, 1:, :-1, -9:9, (), 9:-9:-1]


@pytest.mark.parametrize(
    "index",
    [*INDICES, np.s_[:, None, ::2], np.s_[..., 3:0:-2], np.s_[-1, ..., None, -2::-1], np.s_[..., 1::9]],
    ids=str,
)
def test_indexing(index):
    assert [y.tolist() for y in three_ways(lambda x: x[index])] == [X[index].tolist()] * 3


def test_shapes_and_python_values():
    x = webnn.tensor(X)
    assert (x.unsqueeze(-1).shape, x.flatten(1).shape, x[:1, :1].squeeze().shape) == ((2, 3, 4, 1), (2, 12), (4,))
    assert [float(item) for item in x[0, 0]] == [1, 2, 3, 4]
    assert (bool(x[0, 0, 0] > 1), int(x.reduce_max()), {x: 1}[x], operator.eq(x, None)) == (False, 24, 1, False)
    assert str(x[0, 0]).endswith("\n[1. 2. 3. 4.]")


def test_numbers_and_arrays_find_their_type(context):
    results = [
        ops.add(1, 2.5),
        ops.sqrt([4, 9]),
        ops.add(1, np.float16([2])),
        ops.where([True, False], 7, webnn.tensor([1, 2], "int64")),
        ops.concat([[1], context.create_constant_tensor(f32([2]))], 0),
        webnn.tensor([2**62], "int64") + 1,
    ]
    assert [(y.data_type, y.numpy().tolist()) for y in results] == [
        ("float32", 3.5),
        ("float32", [2, 3]),
        ("float16", [3]),
        ("int64", [7, 2]),
        ("float32", [1, 2]),
        ("int64", [2**62 + 1]),
    ]


def test_refusals(reference):
    x, whole = webnn.tensor(X), webnn.tensor([1, 2], "int8")
    for call, message in [
        (lambda: whole * 0.5, "mul: b holds floats, but the data type is int8"),
        (lambda: whole + 256, "does not fit in int8"),
        (lambda: whole / 2, "would truncate"),
        (lambda: x + whole, "b is int8, but a is float32"),
        (lambda: ops.add(f32([1]), np.float16([1]), label="sum"), r"add \[sum\]: b is float16"),
        (lambda: x + webnn.tensor(X, context=reference), "b belongs to another context"),
        (lambda: x[1.0], "an index takes whole numbers"),
        (lambda: x[2:], "selects nothing"),
        (lambda: x.reshape(5, -1), "has 24 elements, which do not fill"),
        (lambda: x.reshape(-1, -1), "beside one -1"),
        (lambda: x.squeeze(1), "not of size 1"),
        (lambda: x.softmax(axs=1), "did you mean 'axis'"),
        (lambda: bool(x), "is not a truth value"),
    ]:
        with refuses(message):
            call()
    for index in (2, -3, (0, 0, 0, 0), (..., ...)):
        with refuses("ind", IndexError):
            x[index]


def test_functions_describe_themselves():
    assert list(inspect.signature(ops.softmax).parameters) == ["input", "axis", "label"]
    assert list(inspect.signature(webnn.tensor(1).softmax).parameters) == ["axis", "label"]
    assert ops.softmax.__doc__ == webnn.MLGraphBuilder.softmax.__doc__


def test_operators_take_their_turn_on_the_timeline(context, hold):
    x, array = webnn.tensor([1.0]), f32([10])
    release = hold()
    context.write_tensor(x, [2])
    y = x + array
    array[0] = 0
    context.write_tensor(x, [3])
    x.destroy()
    release()
    assert y.numpy() == 12


def test_kernels_are_reused_bounded_and_keep_no_history(cpu):
    x = webnn.tensor([1.0], context=cpu)
    for number in range(200):
        x = x + number
    assert (len(cpu._kernels.entries), float(x)) == (1, 19901)
    assert [float(x.linear(alpha=0, beta=number)) for number in range(200)] == list(range(200))
    source, x = weakref.ref(x), -x
    assert (len(cpu._kernels.entries), source()) == (128, None)


def test_scopes_nest_and_detach(context):
    before = webnn.tensor(X)
    with refuses("stop", RuntimeError), webnn.scope() as outer:
        with webnn.scope() as inner:
            made = [before + 1, context.create_tensor([1]), context.create_tensor_async([1]).result()]
            nest = inner.detach({"kept": [before * 2], "passed": before * 3, "before": before})
        assert [x.destroyed for x in (*made, nest["passed"])] == [True, True, True, False]
        outer.detach(nest["kept"])
        view = np.from_dlpack(nest["passed"])
        raise RuntimeError("stop")
    assert [x.destroyed for x in (before, nest["kept"][0], nest["passed"])] == [False, False, True]
    assert view.tolist() == (X * 3).tolist()


def test_an_outer_scope_detaches_from_inner_ones_too():
    with webnn.scope() as outer, webnn.scope():
        kept, dropped = outer.detach(webnn.tensor(1)), webnn.tensor(2)
    assert (kept.destroyed, dropped.destroyed) == (False, True)


def test_a_scope_is_for_one_thread_or_task(context):
    async def scoped(entered, made):
        with webnn.scope():
            own = webnn.tensor(1)
            entered.set()
            await made.wait()
        return own

    async def free(entered, made):
        await entered.wait()
        made.set()
        return webnn.tensor(1)

    async def both():
        events = asyncio.Event(), asyncio.Event()
        return await asyncio.gather(scoped(*events), free(*events))

    with webnn.scope(), ThreadPoolExecutor() as pool:
        other = pool.submit(context.create_tensor, [1]).result()
    assert [x.destroyed for x in (*asyncio.run(both()), other)] == [True, False, False]


def test_a_repeated_call_tells_its_arguments_apart(context, hold):
    x, y = webnn.tensor(f32([1])), webnn.tensor(f32([3]))
    for _ in range(2):
        results = x - x, x - y, ops.sub(b=x, a=y), x / 0.0, x / -0.0, 2 - x, x - 2, x.linear(beta=5), x.linear(alpha=5)
        assert [float(z) for z in results] == [0, -2, 2, np.inf, -np.inf, 1, -1, 6, 5]
    release = hold()
    context.write_tensor(x, [10])
    queued = x - 2
    release()
    assert float(queued) == 8
    with refuses("sub: b belongs to another context"):
        x - webnn.tensor(f32([3]), context=webnn.create_context(device="reference"))
