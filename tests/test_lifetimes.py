"""Destroying things, losing contexts, and the memory that goes with them."""

import copy
import gc
import threading
import time
import weakref

import numpy as np
import pytest
from support import python

import webnn


@pytest.fixture
def no_collector():
    """Memory must go when its last reference does, not when cycles are next collected."""
    gc.disable()
    yield
    gc.enable()


def memory(tensor):
    return weakref.ref(tensor._storage.buffer.array.base)


def test_a_loss_resolves_lost_and_then_rejects_all_that_is_pending(context, b, double, tensors, hold):
    hold()
    pending = [
        b.build_async({"y": b.relu(b.input("x", [1]))}),
        context.read_tensor_async(tensors[0]),
        context.create_tensor_async([1]),
        context.create_constant_tensor_async([1]),
        context.compute_async(double, {"x": [1, 2, 3]}),
    ]
    order = []
    for promise in (*pending, context.lost):
        promise.add_done_callback(order.append)
    context.destroy()
    assert order == [context.lost, *pending]
    assert "destroy()" in context.lost.result(0).message
    assert {type(promise.exception(0)) for promise in pending} == {webnn.InvalidStateError}
    assert all(tensor.destroyed for tensor in tensors)
    context.destroy()


def test_what_a_lost_context_refuses(context, b, double, tensors):
    x = b.input("x", [1])
    y = b.relu(x)
    context.destroy()
    for call in (
        lambda: webnn.MLGraphBuilder(context),
        lambda: b.input("z", [1]),
        lambda: b.constant(1),
        lambda: b.relu(x),
        lambda: b.build({"y": y}),
        lambda: context.create_tensor([1]),
        lambda: context.create_constant_tensor([1]),
        lambda: context.dispatch(double, {"x": tensors[0]}, {"y": tensors[1]}),
        lambda: context.compute(double, {"x": [1, 2, 3]}),
    ):
        with pytest.raises(webnn.InvalidStateError, match="the context is lost: destroy"):
            call()
    for call in (tensors[0].numpy, lambda: context.write_tensor(tensors[0], [1, 2, 3])):
        with pytest.raises(webnn.ValidationError, match="destroyed with its context"):
            call()


def test_a_callback_may_destroy_its_context(context, tensors, hold):
    release = hold()
    first, second = (context.read_tensor_async(tensor) for tensor in tensors[:2])
    first.add_done_callback(lambda _: context.destroy())
    release()
    assert isinstance(second.exception(), webnn.InvalidStateError)


def test_queued_dispatches_outlive_their_graph_and_tensors(context, double, tensors, hold, no_collector):
    x, y, _ = tensors
    release, freed = hold(), [memory(x), weakref.ref(double._executable.program)]
    context.write_tensor(x, [1, 2, 3])
    context.dispatch(double, {"x": x}, {"y": y})
    doomed, spared = context.read_tensor_async(x), context.read_tensor_async(y)
    for _ in range(2):
        double.destroy()
        x.destroy()
    assert isinstance(doomed.exception(0), webnn.InvalidStateError)
    assert all(reference() is not None for reference in freed)
    release()
    assert spared.result().tolist() == [2, 4, 6]
    assert [reference() for reference in freed] == [None, None]
    with pytest.raises(webnn.InvalidStateError, match="dispatch: the graph was destroyed"):
        context.dispatch(double, {"x": x}, {"y": y})


def test_a_loss_frees_memory_while_the_handles_are_held(context, double, tensors, no_collector):
    context.dispatch(double, {"x": tensors[0]}, {"y": tensors[1]})
    context.create_tensor_async([1]).result()
    freed = [*map(memory, tensors), weakref.ref(double._executable.program)]
    context.destroy()
    assert [reference() for reference in freed] == [None] * 4


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_everything_goes_with_its_last_reference(device, no_collector):
    context = webnn.create_context(device=device)
    b = webnn.MLGraphBuilder(context)
    graph, tensor = b.build({"y": b.relu(b.input("x", [1]))}), context.create_tensor([1], readable=True)
    abandoned = webnn.MLGraphBuilder(context)
    abandoned.relu(abandoned.constant(1.0))
    lost, worker, freed = context.lost, context._timeline._worker, memory(tensor)
    del context, b, graph, abandoned
    assert tensor.numpy().tolist() == [0]  # A tensor keeps its context.
    del tensor
    assert "last reference" in lost.result().message
    worker.join()
    assert freed() is None


def test_a_builder_builds_once_and_then_drops_its_constants(b, no_collector):
    used, unused = b.constant(np.ones(1000)), b.constant(np.ones(1000))
    kept, dropped = (weakref.ref(b._constants[x._value].base) for x in (used, unused))
    y = b.add(b.input("x", [1000]), used)
    graph = b.build({"y": y})
    assert (kept() is None, dropped() is None) == (False, True)
    graph._context.create_tensor_async([1]).result()
    graph.destroy()
    assert kept() is None
    for call in (lambda: b.build({"y": y}), lambda: b.relu(y), lambda: b.constant(1), lambda: b.input("z", [1])):
        with pytest.raises(webnn.InvalidStateError, match="already built"):
            call()


def test_a_constant_tensor_feeds_several_graphs_and_may_then_be_destroyed(context):
    weights = context.create_constant_tensor(np.arange(1000, dtype=np.float32))
    builders = [webnn.MLGraphBuilder(context) for _ in range(3)]
    sums = [b.add(b.input("x", []), b.constant(weights)) for b in builders]
    promises = [b.build_async({"y": y}) for b, y in zip(builders[:2], sums, strict=False)]
    weights.destroy()
    assert [context.compute(promise.result(), {"x": 1})["y"][-1] for promise in promises] == [1000, 1000]
    with pytest.raises(webnn.ValidationError, match="destroyed before the build"):
        builders[2].build({"y": sums[2]})


def test_a_shared_view_outlives_its_tensor(context, tensors):
    context.write_tensor(tensors[0], [1, 2, 3])
    view = np.from_dlpack(tensors[0])
    context.write_tensor(tensors[0], [4, 5, 6])
    context.destroy()
    gc.collect()
    assert view.tolist() == [4, 5, 6]


def test_handles_are_not_copied(context, double, tensors):
    for handle in (context, double, tensors[0]):
        with pytest.raises(webnn.NotSupportedError, match="cannot be copied"):
            copy.copy(handle)


def test_exit_with_work_queued_is_clean():
    script = """
        import webnn
        context = webnn.create_context()
        b = webnn.MLGraphBuilder(context)
        x = b.input("x", [1024, 1024])
        graph = b.build({"y": b.matmul(x, x)})
        source, target = context.create_tensor([1024, 1024]), context.create_tensor([1024, 1024])
        for _ in range(100_000):
            context.dispatch(graph, {"x": source}, {"y": target})
        print("queued")
    """
    assert python(script) == "queued"


def test_a_loss_frees_what_an_unfinished_builder_holds(context, b, no_collector):
    tensor = context.create_constant_tensor(np.ones(1000, np.float32))
    freed, operand = memory(tensor), b.constant(tensor)
    context.destroy()
    assert (freed(), operand.shape) == (None, (1000,))


def test_a_second_destroy_returns_only_when_all_is_rejected(context, tensors, hold):
    hold()
    pending, seen = context.read_tensor_async(tensors[0]), []

    def destroy_from_another_thread(_):
        thread = threading.Thread(target=lambda: (context.destroy(), seen.append(pending.done())))
        thread.start()
        thread.join()

    context.lost.add_done_callback(destroy_from_another_thread)
    context.destroy()
    assert seen == [True]


def test_a_read_is_done_with_its_buffer_before_it_is_rejected(context, tensors):
    copying = threading.Event()

    class Slow(np.ndarray):
        def __setitem__(self, index, value):
            copying.set()
            time.sleep(0.1)
            super().__setitem__(index, value)

    out = np.ones(3, np.float32).view(Slow)
    promise = context.read_tensor_async(tensors[0], out)
    copying.wait()
    tensors[0].destroy()
    assert (promise.done(), out.tolist()) == (True, [0, 0, 0])
