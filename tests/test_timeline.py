"""Order, threads, asyncio and failed dispatches."""

import asyncio
import concurrent.futures
import itertools
import sys
import threading

import numpy as np
import pytest
from support import f32

import webnn
from webnn._backends.base import EngineError


def test_tensors_start_zeroed(context):
    for _ in range(3):
        with context.create_tensor([100], "int32", readable=True, writable=True) as tensor:
            assert not tensor.numpy().any()
            context.write_tensor(tensor, np.arange(100))


def test_calls_return_at_once_and_take_effect_in_order(context, double, tensors, hold):
    x, y, z = tensors
    release = hold()
    data = f32([1, 2, 3])
    context.write_tensor(x, data)
    data[:] = 10  # The write has captured its data.
    context.dispatch(double, {"x": x}, {"y": y})
    first = context.read_tensor_async(y)
    context.dispatch(double, {"x": y}, {"y": z})
    context.write_tensor(x, data)
    context.dispatch(double, {"x": x}, {"y": y})
    computed = context.compute_async(double, {"x": data})
    data[:] = 0
    assert not first.done()
    release()
    assert [first.result().tolist(), y.numpy().tolist(), z.numpy().tolist()] == [[2, 4, 6], [20] * 3, [4, 8, 12]]
    assert computed.result()["y"].tolist() == [20] * 3


def test_cheap_work_does_not_overtake_queued_work(context, double, tensors, hold):
    x, y, _ = tensors
    context.dispatch(double, {"x": x}, {"y": y})
    y.numpy()
    for plan in double._executable._plans.values():
        plan.seconds = 0
    release = hold()
    context.write_tensor(x, [1, 1, 1])
    context.dispatch(double, {"x": x}, {"y": y})
    release()
    assert y.numpy().tolist() == [2, 2, 2]


def test_bindings_follow_their_tensors(context, double):
    pool = [context.create_tensor([3], readable=True, writable=True) for _ in range(40)]
    for start in (1, 3):
        context.write_tensor(pool[0], [start] * 3)
        for source, target in itertools.pairwise(pool):
            context.dispatch(double, {"x": source}, {"y": target})
        assert pool[-1].numpy().tolist() == [start * 2**39] * 3


def test_threads_share_a_context_and_a_graph(context, double):
    def work(seed):
        x, y = (context.create_tensor([3], readable=True, writable=True) for _ in range(2))
        for value in range(seed, seed + 200):
            context.write_tensor(x, f32([value] * 3))
            context.dispatch(double, {"x": x}, {"y": y})
            assert context.read_tensor(y)[0] == context.compute(double, {"x": [value] * 3})[0][0] == 2 * value

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(0, 6000, 1000)))


def test_a_running_graph_leaves_the_interpreter_free_and_stops_when_its_context_is_lost(cpu):
    b = webnn.MLGraphBuilder(cpu)
    x = y = b.input("x", [2048, 2048])
    for _ in range(5000):  # Far longer than the test's time limit.
        y = b.matmul(y, x)
    graph = b.build({"y": y})
    started = threading.Event()

    def compute():
        started.set()
        return cpu.compute(graph, {"x": np.zeros((2048, 2048), np.float32)})

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(compute)
        started.wait()
        assert not concurrent.futures.wait([running], timeout=0.2).done
        cpu.destroy()
        with pytest.raises(webnn.InvalidStateError, match="compute: the context is lost"):
            running.result()


def test_asyncio(context):
    async def main():
        with await webnn.create_context_async(device=context.device) as own:
            b = webnn.MLGraphBuilder(own)
            offset = await own.create_constant_tensor_async([1.0, 2.0])
            graph = await b.build_async({"y": b.add(b.input("x", [2]), b.constant(offset))})
            x, y = await asyncio.gather(own.create_tensor_async([2]), own.create_tensor_async([2], readable=True))
            own.dispatch(graph, {"x": x}, {"y": y})
            read, computed = await asyncio.gather(own.read_tensor_async(y), own.compute_async(graph, {"x": [1, 1]}))
        return read.tolist(), computed["y"].tolist(), (await own.lost).message

    assert asyncio.run(main()) == ([1, 2], [2, 3], "destroy() was called on it")


def test_cancelling_an_await_harms_no_work(context, tensors, hold):
    release = hold()
    promise = context.read_tensor_async(tensors[0])

    async def main():
        for pending in (promise, context.lost):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(pending, 0.01)

    asyncio.run(main())
    release()
    assert promise.result().tolist() == [0, 0, 0]
    assert not context.lost.done()


def test_a_promise_holds_what_the_spec_rejects(context, b, double):
    promises = [
        webnn.create_context_async("fastest"),
        context.create_tensor_async([0]),
        context.create_constant_tensor_async("text"),
        context.read_tensor_async(context.create_tensor([1])),
        context.compute_async(double, {}),
        b.build_async({}),
    ]
    assert {type(promise) for promise in promises} == {webnn.Promise}
    assert {type(promise.exception()) for promise in promises} == {webnn.ValidationError}


def test_a_callback_may_block_on_its_own_context(context, tensors, hold):
    release, seen = hold(), concurrent.futures.Future()
    context.read_tensor_async(tensors[0]).add_done_callback(lambda _: seen.set_result(tensors[1].numpy()))
    context.write_tensor(tensors[1], [1, 2, 3])
    release()
    assert seen.result().tolist() == [1, 2, 3]


def test_a_failed_dispatch_is_reported_wherever_its_results_are_read(context, b, double, tensors, monkeypatch):
    def fail(*args):
        raise EngineError("the cause")

    broken = b.build({"y": b.neg(b.input("x", [3]))})
    monkeypatch.setattr(broken._executable.program, "dispatch", fail)
    x, y, z = tensors
    context.dispatch(broken, {"x": x}, {"y": y})
    context.dispatch(double, {"x": y}, {"y": z})
    for read in (y.numpy, y.numpy, z.numpy, context.read_tensor_async(z).result, lambda: np.from_dlpack(z)):
        with pytest.raises(webnn.OperationError, match="a dispatch that failed: the cause"):
            read()
    context.write_tensor(y, [1, 2, 3])
    context.dispatch(double, {"x": y}, {"y": z})
    assert [t.numpy().tolist() for t in tensors] == [[0, 0, 0], [1, 2, 3], [2, 4, 6]]
    assert not context.lost.done()


def test_a_callback_that_exits_does_not_stop_the_timeline(context, tensors, hold):
    release = hold()
    context.read_tensor_async(tensors[0]).add_done_callback(lambda _: sys.exit())
    later = context.read_tensor_async(tensors[1])
    release()
    assert later.result().tolist() == [0, 0, 0]
