"""Forks, Ctrl-C, cancelled awaits, exits, fast producers and memory caps."""

import asyncio
import threading

import numpy as np
import onnx.parser
import pytest
from support import ENDLESS, PATIENCE, eventually, linux_only, python, unary

import webnn
from webnn._runtime import timeline

both_ways = pytest.mark.parametrize("isolated", [False, True], ids=["in process", "isolated"])


def run(isolated, *scripts):
    """The lines that scripts print, given a `context`, a graph `double`, and tensors `x` and `y` for it."""
    start = f"""
        import os, signal, sys, threading, time, warnings
        import numpy as np, webnn
        warnings.filterwarnings("ignore", ".*multi-threaded")
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def setup():
            context = webnn.create_context(device="cpu", threads=2, isolated={isolated})
            b = webnn.MLGraphBuilder(context)
            double = b.build({{"y": b.input("x", [3]) * 2}})
            return context, double, webnn.tensor([1.0, 2, 3], context=context), webnn.tensor([0.0] * 3, context=context)

        def works(context, double, x, y):
            context.dispatch(double, {{"x": x}}, {{"y": y}})
            return context.read_tensor_async(y).result().tolist() == (x + x).numpy().tolist() == [2, 4, 6]

        def outcome(call, *args):
            try:
                call(*args)
            except (webnn.Error, KeyboardInterrupt) as error:
                return f"{{type(error).__name__}} {{error}}".strip()

        context, double, x, y = ours = setup()
    """
    return python(start, *scripts, timeout=2 * PATIENCE, start_new_session=True).splitlines()


@linux_only
@both_ways
def test_a_fork_loses_the_childs_contexts_and_leaves_the_parent_alone(isolated):
    """At the fork, other threads hold the turn, a builder's lock and a function's, and one has a context of its own."""
    script = """
        large = webnn.tensor(np.ones(1 << 25, np.float32), context=context)
        builder, local = webnn.MLGraphBuilder(context), threading.local()
        gate, ready = threading.Event(), threading.Barrier(2)
        parent, default = os.getpid(), webnn.default_context()

        def stall():
            if os.getpid() == parent:
                ready.wait(), gate.wait()

        def own():
            local.ours = setup()
            b = webnn.MLGraphBuilder(context)
            local.graph = b.build({"y": -b.input("x", [1])})
            with builder._lock:
                stall()
            print(context.compute(local.graph, {"x": [1]})["y"], works(*local.ours))

        traced = webnn.function(lambda x: (stall(), x + 1)[1])
        threads = [threading.Thread(target=own), threading.Thread(target=traced, args=[np.ones(1)])]
        threads[0].start(), ready.wait()
        threads[1].start(), ready.wait()
        context._timeline.post(stall), ready.wait()
        pending = context.read_tensor_async(x)
        for promise in (pending, context.lost):
            promise.add_done_callback(lambda _: os.getpid() == parent or print("the parent's callback"))

        if os.fork() == 0:
            print(context.lost.result(0).message)
            for call in ([pending.result], [context.compute, double, {"x": [1, 2, 3]}], [builder.input, "x", [1]]):
                print(outcome(*call).split()[0])
            print(large.destroyed, default.lost.done(), traced(np.ones(1)).numpy(), works(*setup()))
            sys.exit()
        print(os.wait()[1])
        gate.set(), threads[0].join()
        print(pending.result(), large.numpy().min(), works(*ours), context.lost.done())
    """
    assert run(isolated, script) == [
        "it was made before this process was forked; make a new one",
        *["InvalidStateError"] * 3,
        "True True [2.] True",
        "0",
        "[-1.] True",
        "[1. 2. 3.] 1.0 True False",
    ]


@linux_only
@both_ways
def test_ctrl_c_interrupts_a_read_which_then_leaves_its_buffer_alone(isolated):
    """The signal goes to the whole process group, as a terminal's does."""
    script = """
        gate, out = threading.Event(), np.zeros(3, np.float32)
        context._timeline.post(gate.wait)

        def press():
            while not context._timeline._pending:
                time.sleep(0.01)
            os.killpg(os.getpid(), signal.SIGINT)

        threading.Thread(target=press).start()
        print(outcome(context.read_tensor, x, out))
        gate.set()
        print(works(*ours), out)
    """
    assert run(isolated, script) == ["KeyboardInterrupt", "True [0. 0. 0.]"]


@linux_only
@both_ways
def test_ctrl_c_at_any_moment_leaves_the_context_usable(isolated):
    """A timer raises thousands of them. After each, another thread must be able to take the turn and the queue."""
    script = """
        import itertools, random
        traced, chance, armed = webnn.function(lambda x: x * 2), random.Random(0), False
        calls = [
            lambda: x + x,
            lambda: traced(x),
            lambda: context.write_tensor(x, np.array([1, 2, 3], np.float32)),
            lambda: context.dispatch(double, {"x": x}, {"y": y}),
            lambda: (context._timeline.post(int), x.numpy()),
            lambda: context.read_tensor_async(x).result(),
        ]

        def press(*_):
            if armed:
                raise KeyboardInterrupt

        def repeat(call):
            global armed
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-4))
                for _ in range(50):
                    call()
            finally:
                armed = False

        signal.signal(signal.SIGALRM, press)
        sys.unraisablehook = lambda _: None  # One that lands in a finalizer goes no further.
        for call in calls:
            call()
        interrupted = 0
        for call in itertools.islice(itertools.cycle(calls), 3000):
            interrupted += outcome(repeat, call) == "KeyboardInterrupt"
            assert context.read_tensor_async(x).result(60).tolist() == [1, 2, 3]
        print(interrupted > 1000, works(*ours))
    """
    assert run(isolated, script) == ["True True"]


@linux_only
def test_a_second_ctrl_c_ends_a_call_to_an_isolated_engine():
    script = """
        def press():
            import psutil
            engine = psutil.Process(context._backend._process._popen.pid)
            before = engine.cpu_times().user
            for seconds in (0.2, 0.7):
                while engine.cpu_times().user < before + seconds:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=press).start()
        print(outcome(context.compute, endless, {"x": np.zeros(source.shape, np.float32)}))
        print(context.lost.result(0).message)
    """
    assert run(True, ENDLESS, script) == [
        "KeyboardInterrupt",
        "its engine's process was killed, since a call to it was interrupted twice",
    ]


def test_waiting_from_inside_the_contexts_own_work_is_refused(context, tensors):
    """As a signal handler or a finalizer might."""
    with pytest.raises(webnn.InvalidStateError, match="cannot wait for the context that it interrupted"):
        context._timeline.call("work", tensors[0].numpy)
    assert tensors[0].numpy().tolist() == [0, 0, 0]


def test_cancelled_awaits_leave_nothing_behind_and_other_waiters_get_their_result(context, tensors, hold):
    release, callbacks = hold(), len(context.lost._done_callbacks)
    promise = context.read_tensor_async(tensors[0])

    async def main():
        patient = asyncio.ensure_future(promise)
        for waiting in [promise, context.lost] * 10:
            task = asyncio.ensure_future(waiting)
            await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        release()
        return await patient

    assert asyncio.run(main()).tolist() == [0, 0, 0]
    assert len(context.lost._done_callbacks) == callbacks


@both_ways
@pytest.mark.parametrize(
    "script",
    [
        """
        context.dispatch(endless, {"x": source}, {"y": target})
        context.read_tensor_async(target)
        time.sleep(0.1)
        """,
        """
        def again(_):
            context.lost.done() or context.compute_async(double, {"x": [1, 2, 3]}).add_done_callback(again)
        sys.setrecursionlimit(10_000), again(None)
        """,
        """
        gate = threading.Event()
        context._timeline.post(gate.wait)
        context.read_tensor_async(x).add_done_callback(lambda _: threading.Event().wait())
        context.dispatch(endless, {"x": source}, {"y": target})
        gate.set(), time.sleep(0.1)
        """,
    ],
    ids=["a running graph", "work that queues more", "a callback that never returns"],
)
def test_exit_neither_hangs_nor_crashes(isolated, script):
    assert run(isolated, ENDLESS, script, "print('done')") == ["done"]


@pytest.mark.parametrize("kind", ["read", "rejected read", "lost"])
def test_any_callback_may_destroy_its_context_and_go_on_using_it(context, tensors, hold, kind):
    release, seen = hold(), []

    def callback(_):
        context.destroy()
        seen.append(context.create_tensor_async([1]).exception())

    read = context.read_tensor_async(tensors[0])
    (context.lost if kind == "lost" else read).add_done_callback(callback)
    {"read": release, "rejected read": tensors[0].destroy, "lost": context.destroy}[kind]()
    eventually(lambda: seen)
    assert isinstance(seen[0], webnn.InvalidStateError)


SIZE = 1 << 18
NEGATE = '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) { y = Neg(x) }'


def producer(kind, context):
    """A call that queues a megabyte of data, or two."""
    data = np.ones(SIZE, np.float32)
    tensor, graph = webnn.tensor(data, context=context), unary(context, "neg", [SIZE])
    session = webnn.onnx.InferenceSession(onnx.parser.parse_model(NEGATE), context)
    return {
        "write": lambda: context.write_tensor(tensor, data),
        "compute": lambda: context.compute_async(graph, {"x": data}),
        "run": lambda: session.run_async(None, {"x": data}),
        "eager": lambda: -tensor,
    }[kind]


@pytest.mark.parametrize("kind", ["write", "compute", "run", "eager"])
@pytest.mark.parametrize("ending", ["the work runs", "the context is lost"])
def test_a_producer_is_held_back(cpu, monkeypatch, kind, ending):
    monkeypatch.setattr(timeline, "MOST_QUEUED_BYTES", 8 << 20)
    produce, made, gate = producer(kind, cpu), [], threading.Event()

    def flood():
        try:
            for _ in range(40):
                made.append(produce())
        except webnn.Error:
            assert cpu._timeline.loss

    cpu._timeline.post(gate.wait)
    thread = threading.Thread(target=flood)
    thread.start()
    eventually(lambda: len(made) >= 4)
    thread.join(0.3)
    assert len(made) <= 8
    gate.set() if ending == "the work runs" else cpu.destroy()
    thread.join(PATIENCE)
    gate.set()
    assert not thread.is_alive()
    assert len(made) == 40 or cpu.lost.done()


def test_a_callback_that_floods_the_queue_runs_it(context, tensors, hold, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_QUEUED_BYTES", 10_000)
    release, lengths = hold(), []

    def flood(_):
        for number in range(100):
            context.write_tensor(tensors[0], [number] * 3)
            lengths.append(len(context._timeline._queue))

    context.read_tensor_async(tensors[0]).add_done_callback(flood)
    context.read_tensor_async(tensors[1])
    release()
    eventually(lambda: len(lengths) == 100)
    assert 1 < max(lengths) < 20
    assert tensors[0].numpy().tolist() == [99] * 3


@linux_only
@both_ways
def test_every_allocation_that_fails_under_a_cap_is_a_webnn_error(isolated):
    script = """
        import psutil, resource
        shape = [1 << 27]
        data, large = np.zeros(shape, np.float32), context.create_tensor(shape, readable=True, writable=True)
        b = webnn.MLGraphBuilder(context)
        negate = b.build({"y": -b.input("x", shape)})
        traced, b = webnn.function(lambda x: -x), webnn.MLGraphBuilder(context)
        transposed = b.transpose(b.constant(data.reshape(2, -1))) + b.input("x", [1])
        -large, traced(large)
        for process in (psutil.Process(), *psutil.Process().children()):
            process.rlimit(resource.RLIMIT_AS, [process.memory_info().vms + (256 << 20)] * 2)
        for call in (
            lambda: context.create_tensor(shape),
            lambda: context.create_constant_tensor(data),
            lambda: webnn.tensor(data, context=context),
            lambda: webnn.MLGraphBuilder(context).constant(data),
            lambda: context.write_tensor(large, data.view(np.int32)),
            lambda: context.read_tensor(large),
            lambda: context.read_tensor_async(large).result(),
            lambda: context.compute(negate, {"x": data}),
            lambda: context.compute_async(negate, {"x": data}).result(),
            lambda: -large,
            lambda: traced(large),
            lambda: context.compute(b.build({"y": transposed}), {"x": [1]}),
        ):
            print(outcome(call))
        print(works(*ours))
    """
    *errors, after = run(isolated, script)
    assert ["out of memory" in error for error in errors] == [True] * 12, errors
    assert after == "True"


def test_a_thread_that_cannot_start_is_a_webnn_error(reference, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        for promise in (reference.create_tensor_async([1]), webnn.create_context_async()):
            with pytest.raises(webnn.UnknownError, match="thread could not start"):
                promise.result(0)
    assert reference.create_tensor_async([1]).result().shape == (1,)
