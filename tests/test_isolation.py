"""Isolated contexts: what is theirs alone. `make test-isolated` runs the other suites on one."""

import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx.parser
import psutil
import pytest
from support import ENDLESS, PATIENCE, eventually, f32, linux_only, python, unary

import webnn
from webnn._backends.isolated import channel, child, hosted
from webnn.onnx import InferenceSession

pytestmark = linux_only

MEGABYTE = 1 << 18  # Of floats.


@pytest.fixture
def context(isolated_on):
    return isolated_on("cpu")


def engine(context):
    return psutil.Process(context._backend._process._popen.pid)


def shared_bytes(context):
    """What the pages of its file take, in whichever process they are mapped."""
    return os.fstat(context._backend._process.heap.descriptor).st_blocks * 512


def session(context, text):
    return InferenceSession(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text), context)


def start_endless(context):
    """Returns the graph's output, once the child is working on it."""
    scope, process = {"webnn": webnn, "context": context}, engine(context)
    exec(ENDLESS, scope)
    before = process.cpu_times().user
    context.dispatch(scope["endless"], {"x": scope["source"]}, {"y": scope["target"]})
    eventually(lambda: process.cpu_times().user > before + 0.05)
    return scope["target"]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
def test_a_crash_loses_the_context_and_rejects_what_was_pending(context, double, isolated_on, name):
    target = start_endless(context)
    pending = [context.read_tensor_async(target), context.compute_async(double, {"x": [1, 2, 3]})]
    engine(context).send_signal(getattr(signal, name))
    assert f"its engine's process was killed by {name}" in context.lost.result(PATIENCE).message
    for promise in pending:
        with pytest.raises(webnn.InvalidStateError, match=name):
            promise.result(PATIENCE)
    assert target.destroyed
    successor = isolated_on("cpu")
    assert successor.compute(unary(successor, "neg", [1]), {"x": [2]})["y"] == -2


def test_an_idle_child_is_missed_too_and_a_callback_may_destroy_the_context(context):
    done = threading.Event()
    context.lost.add_done_callback(lambda _: (context.destroy(), done.set()))
    engine(context).terminate()
    assert done.wait(PATIENCE)
    assert "SIGTERM" in context.lost.result().message


def test_destroy_stops_an_operator_that_would_not_end(context):
    """In this process, a context can stop only between two nodes."""
    b, process = webnn.MLGraphBuilder(context), engine(context)
    graph = b.build({"y": b.max_pool2d(b.input("x", [1, 1, 4000, 4000]), window_dimensions=[2000, 2000])})
    before = process.cpu_times().user
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(context.compute, graph, {"x": np.zeros((1, 1, 4000, 4000), np.float32)})
        eventually(lambda: process.cpu_times().user > before + 0.3)
        context.destroy()
        assert not process.is_running()
        with pytest.raises(webnn.InvalidStateError, match="compute: the context is lost: destroy"):
            running.result(PATIENCE)


def test_a_model_that_crashes_the_engine_loses_only_its_context(context):
    """The engine's own Div is used inside a Loop, and dies on the minimum over -1."""
    model = session(
        context,
        """crash (int32[1] x, int32[1] d, int64 n, bool go) => (int32[1] y) { y = Loop(n, go, x) <body =
        step (int64 i, bool c, int32[1] a) => (bool more, int32[1] q) { more = Identity(c)  q = Div(a, d) }> }""",
    )
    assert [part.kind for part in model.partitions] == ["fallback"]
    feeds = {"d": [-1], "n": 1, "go": True}
    assert model.run(None, {"x": [6], **feeds})[0] == -6
    with pytest.raises(webnn.InvalidStateError, match=r"run: the context is lost: .* killed by SIGFPE"):
        model.run(None, {"x": [-(2**31)], **feeds})
    assert context.lost.done()


def test_a_device_that_the_child_finds_gone_loses_the_context(context, double):
    process = context._backend._process
    process.call(child.report_loss, "its device is gone")
    with pytest.raises(Exception, match="KeyError"):
        process.call(child.kept, 1)
    assert context.lost.result(0).message == "its device is gone"


def test_the_last_reference_ends_the_child_and_leaves_nothing_open():
    us = psutil.Process()
    before = us.num_fds()
    context = webnn.create_context(device="reference", isolated=True)
    graph, process = unary(context, "neg", [MEGABYTE]), engine(context)
    assert context.compute(graph, {"x": np.ones(MEGABYTE)})["y"].max() == -1
    name = f" {os.fstat(context._backend._process.heap.descriptor).st_ino} "
    del context, graph
    eventually(lambda: not process.is_running() and us.num_fds() <= before)
    with open("/proc/self/maps") as maps:
        assert not [line for line in maps if name in line and "memfd:webnn" in line]


def test_a_killed_parent_leaves_nothing_even_if_it_forked(tmp_path):
    """The script has no `__main__` guard. The thread that made its context is gone, and the child is stopped."""
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys, warnings, webnn\n"
        "warnings.simplefilter('ignore')\n"
        "context = webnn.create_context_async(device='reference', isolated=True).result()\n"
        "tensor = webnn.tensor([1.0] * 100_000, context=context).neg()\n"
        "engine = context._backend._process._popen.pid\n"
        "if os.fork() == 0:\n"
        "    print(engine, os.getpid(), flush=True)\n"
        "sys.stdin.read()\n"
    )
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child, forked = map(psutil.Process, map(int, parent.stdout.readline().split()))
        child.suspend()
        assert any("memfd:webnn" in part.path for part in child.memory_maps())
        parent.kill()
        eventually(lambda: gone(child.pid))
        assert not any("memfd:webnn" in part.path for part in forked.memory_maps())
        assert not any("memfd:webnn" in os.readlink(entry) for entry in os.scandir(f"/proc/{forked.pid}/fd"))


def test_thousands_of_tensors_need_no_descriptors_and_the_parent_no_engine():
    script = """
        import resource, socket, sys, webnn
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        socket.setdefaulttimeout(1e-6)
        context = webnn.create_context(isolated=True)
        tensors = [context.create_tensor([size], readable=True) for size in [5, 40_000] * 1500]
        b = webnn.MLGraphBuilder(context)
        graph = b.build({"y": b.input("x", ["n"]) + 1})
        for source, target in zip(tensors, tensors[2:]):
            context.dispatch(graph, {"x": source}, {"y": target})
        print(tensors[-1].numpy()[-1], tensors[-2].numpy()[-1], "onnxruntime" in sys.modules)
    """
    assert python(script) == "1499.0 1499.0 False"


def test_idle_memory_gives_way_under_a_cap():
    script = """
        import psutil, resource, webnn
        context = webnn.create_context(device="reference", isolated=True)
        context.create_tensor([60 << 20], "uint8").destroy()
        resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (16 << 20)] * 2)
        print(context.create_tensor([40 << 20], "uint8").destroyed)
    """
    assert python(script) == "False"


@pytest.mark.parametrize("size", [3, 5000, MEGABYTE])
def test_a_new_tensor_never_shows_earlier_data(context, size):
    addresses = []
    for _ in range(3):
        with context.create_tensor([size], readable=True, writable=True) as tensor:
            assert not tensor.numpy().any()
            context.write_tensor(tensor, np.ones(size, np.float32))
            addresses.append(tensor._storage.buffer.identity[0])
    assert len(set(addresses)) < 3


def test_destroying_frees_shared_memory_and_the_childs_objects(context):
    process, before = engine(context), shared_bytes(context)
    threads = process.num_threads()
    graph = unary(context, "neg", [80 * MEGABYTE])
    x, y = (context.create_tensor([80 * MEGABYTE], readable=True) for _ in range(2))
    context.dispatch(graph, {"x": x}, {"y": y})
    context.create_tensor_async([1]).result()
    assert shared_bytes(context) >= before + (160 << 20)
    mapped = process.memory_info().vms
    for resource in (x, y, graph):
        resource.destroy()
    assert shared_bytes(context) < before + (1 << 20)
    eventually(lambda: process.memory_info().vms <= mapped - (160 << 20) and process.num_threads() <= threads)


def test_weights_and_data_go_by_shared_memory_and_graphs_share_one_copy(context, monkeypatch):
    sent, put = [], channel.Channel.put
    monkeypatch.setattr(channel.Channel, "put", lambda self, message: (sent.append(len(message)), put(self, message)))
    values, before, graphs = np.arange(70 * MEGABYTE, dtype=np.int32), shared_bytes(context), []
    weights = context.create_constant_tensor(values)
    for _ in range(3):
        b = webnn.MLGraphBuilder(context)
        graphs.append(b.build({"y": b.gather(b.constant(weights), b.input("x", [MEGABYTE], "int32"))}))
    assert shared_bytes(context) - before < 75 << 20
    weights.destroy()
    del graphs[:2]
    np.testing.assert_array_equal(context.compute(graphs[0], {"x": values[::70]})["y"], values[::70])
    assert max(sent) < 10_000


def test_threads_overlap_in_the_child(context, double):
    start_endless(context)
    assert context.compute(double, {"x": [1, 2, 3]})["y"].tolist() == [2, 4, 6]
    context.destroy()


def test_threads_share_a_graph_with_large_results(context):
    graph = unary(context, "neg", [MEGABYTE])

    def work(number):
        return (context.compute(graph, {"x": np.full(MEGABYTE, number, np.float32)})["y"] == -number).all()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(60)))


def test_a_pickled_session_is_isolated_too(context):
    copy = pickle.loads(pickle.dumps(session(context, "g (float[2] x) => (int64[1, k] y) { y = NonZero(x) }")))
    with copy.context:
        assert engine(copy.context) != engine(context)
        assert copy.run(None, {"x": f32([0, 5])})[0].tolist() == [[1]]


def test_the_graph_cache_is_shared_with_other_contexts(tmp_path, monkeypatch):
    with webnn.create_context(device="cpu", isolated=True, cache_dir=tmp_path) as context:
        b = webnn.MLGraphBuilder(context)
        context.save_graph("sum", b.build({"y": b.input("x", [1, 5000]) @ np.ones((5000, 1), np.float32)}))
        with webnn.create_context(device="cpu", cache_dir=tmp_path) as plain:
            for loader in (context, plain):
                monkeypatch.setattr(loader._backend, "compile", None)
                assert loader.compute(loader.load_graph("sum"), {"x": np.ones(5000)})["y"] == 5000


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[1] / "docs/processes.md").read_text(encoding="utf-8")
    assert python(page.split("```python")[1].split("```")[0]) == "destroy() was called on it"


def test_a_device_whose_memory_is_its_own_is_computed_on(reference, monkeypatch):
    graph, output = unary(reference, "neg", [2])._executable, np.zeros(2, np.float32)
    reference._backend.adopts_arrays = False
    monkeypatch.setattr(type(graph.program), "dispatch", None)
    program = hosted.HostedProgram(reference._backend, graph.graph)
    program.fill([f32([1, 2])], [output], graph.plan("", ((2,),)))
    assert output.tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (("sys.platform", "win32"), "need Linux with memfd_create, and this is win32"),
        (("sys.executable", ""), "need a Python interpreter"),
        (("sys.executable", "/nowhere/python"), "could not be started: .*No such file"),
        (("sys.executable", "/bin/false"), "the engine's process exited with status 1"),
    ],
)
def test_where_no_child_can_start_the_error_says_why(monkeypatch, patch, message):
    monkeypatch.setattr(*patch)
    with pytest.raises(webnn.NotSupportedError, match=f"create_context: .*{message}"):
        webnn.create_context(isolated=True)


def test_the_child_refuses_a_device_that_is_not_there():
    before = set(psutil.Process().children())
    with pytest.raises(webnn.NotSupportedError, match="create_context: device is 'abacus'"):
        webnn.create_context(device="abacus", isolated=True)
    assert set(psutil.Process().children()) <= before
