"""Random wrong calls: each raises a webnn error, or makes a graph that runs."""

import contextlib
import fractions
import math

import numpy as np
import pytest
from budget import examples, seeds
from hypothesis import given
from sampling import SPEC_OPERATORS, Draw, Recording, arguments, first_operand

import webnn
from webnn import MLDynamicDimension, ops
from webnn._graph.data_types import ALL
from webnn._operators.definition import OPERATORS

N = MLDynamicDimension("n", 0)
NUMBERS = [0, 1, 2, -1, 8, 9, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63, -(2**63) - 1, 10**400, 10**5000, True]
NUMBERS += [0.5, -0.0, 1e-300, 1e308, math.nan, math.inf, 1j, fractions.Fraction(10**400), np.float16(2), np.uint8(200)]
OTHERS = [None, "", "n", "nhwc", "int4", "float64", "\0\udc80", b"", b"ab", (), {}, {1}, {"x": 1}, object(), ..., int]
OTHERS += [np.dtype("O"), np.float32, N, N - 1, 5 // N, range(3), slice(1), [[1], [2, 3]], memoryview(b"abcd")[::2]]
ARRAYS = [np.zeros(()), np.zeros(0), np.ones((1,) * 9), np.array(["a"]), np.array([None]), np.array([1j]), np.arange(2)]
ARRAYS += [np.zeros(2, "M8[s]"), np.zeros(2, "i4,i4"), np.ma.masked_all(2), np.zeros((2, 2), ">f4"), np.ones(2, bool)]


def junk(d, like=None):
    if isinstance(like, list) and like and d.flip():
        at = d.randrange(len(like))
        return [*like[:at], *(junk(d, like[at]) for _ in range(d.choice([0, 1, 1, 1, 2]))), *like[at + 1 :]]
    if isinstance(like, np.ndarray) and d.flip():
        data_type = d.choice([like.dtype.name if like.dtype.name in ALL else "float32", "int4", "int64"])
        return d.array(d.choice([like.shape, d.shape(d.randint(0, 5))]), data_type)
    if d.random() < 0.15:
        return [junk(d) for _ in range(d.randint(0, 4))]
    return d.choice(d.choice([NUMBERS, NUMBERS, OTHERS, ARRAYS]))


def spoil(d, kwargs, names):
    for name in d.choices(names, k=d.randint(1, 2)):
        kwargs[name] = junk(d, kwargs.get(name))
    return kwargs


@contextlib.contextmanager
def refused_or_done():
    """An OperationError would mean that validation let through what the engine cannot do."""
    with contextlib.suppress(webnn.ValidationError, webnn.NotSupportedError):
        yield


def wrong_operator_call(d, context):
    op, recording = d.choice(SPEC_OPERATORS), Recording(context, d.getrandbits(32), dynamic=d.flip())
    kwargs, names = arguments(d, op, first_operand(d, op)), [*OPERATORS[op].parameters] * 4 + ["label", "other"]
    converted = {name: recording.convert(item) for name, item in kwargs.items()}
    for name, item in spoil(d, dict(kwargs), names).items():
        if item is not kwargs.get(name):
            with refused_or_done():
                converted[name] = item
                converted[name] = recording.convert(item) if d.random() < 0.8 else item
    with refused_or_done():
        results = getattr(recording.b, op)(**converted)
        graph = recording.b.build({"y": results[0] if isinstance(results, list) else results})
        feeds = {name: recording.feeds[name] for name in graph.inputs}
        shape = graph.compute_shapes({name: x.shape for name, x in feeds.items()})["y"]
        if math.prod(shape) < 100_000:
            assert context.compute(graph, feeds)["y"].shape == tuple(shape)


def wrong_call(d, context):
    b, x = webnn.MLGraphBuilder(context), np.ones(2, np.float32)
    operand, tensors = b.input("x", [2]), [webnn.tensor(x, context=context) for _ in "xy"]
    other = webnn.MLGraphBuilder(context)
    graph = other.build({"y": other.input("x", [2]) + 1})
    function, kwargs = d.choice(
        [
            (b.input, {"name": "y", "shape": [2, "n"], "data_type": "int32"}),
            (b.constant, {"value": [1, 2], "data_type": "int32", "shape": [2]}),
            (b.range, {"start": 0, "limit": 3, "delta": 1, "data_type": "int32"}),
            (b.build, {"outputs": {"y": operand + 1}}),
            (MLDynamicDimension, {"name": "n", "min_size": 1, "max_size": 2}),
            (webnn.MLOperandDescriptor, {"shape": [2], "data_type": "int8"}),
            (lambda **given: context.create_tensor([2], **given), {"data_type": "int8", "readable": True}),
            (context.create_constant_tensor, {"value": x, "data_type": "float16", "shape": [2]}),
            (context.write_tensor, {"tensor": tensors[0], "data": x}),
            (context.read_tensor, {"tensor": tensors[0], "out": x}),
            (context.dispatch, {"graph": graph, "inputs": {"x": tensors[0]}, "outputs": {"y": tensors[1]}}),
            (lambda x, y: context.dispatch(graph, {"x": x}, {"y": y}), dict(zip("xy", tensors, strict=True))),
            (context.compute, {"graph": graph, "inputs": {"x": x}}),
            (lambda x: context.compute(graph, {"x": x}), {"x": x}),
            (lambda shape: graph.compute_shapes({"x": shape}), {"shape": [2]}),
            (ops.add, {"a": tensors[0], "b": x}),
            (ops.concat, {"inputs": [tensors[0], x], "axis": 0}),
            (ops.gather, {"input": tensors[0], "indices": [0], "axis": 0}),
            (ops.matmul, {"a": operand[None], "b": x[:, None]}),
        ]
    )
    with refused_or_done(), webnn.use(context):
        function(**spoil(d, kwargs, list(kwargs)))


@pytest.mark.parametrize("call", [wrong_operator_call, wrong_call])
@examples(400)
@given(seed=seeds)
def test_only_webnn_errors_come_out(one_thread, call, seed):
    call(Draw(seed), one_thread)
