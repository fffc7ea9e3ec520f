"""A context's threads are bounded however many graphs it has, and go to the graphs that need them."""

import concurrent.futures
import gc

import numpy as np
import onnxruntime
import psutil
import pytest
from onnx import TensorProto, helper
from support import eventually, python

import webnn
from webnn._backends import thread_pools
from webnn._backends.settings import Settings
from webnn._backends.thread_pools import MAX_POOLS, PooledSession, ThreadPools

THREADS = 4
BOUND = MAX_POOLS * (THREADS - 1)
MANY = 3 * MAX_POOLS
X = np.arange(20_000, dtype=np.float32)


@pytest.fixture
def threaded(tmp_path):
    """A context, and a function that gives the number of threads that have started since it was made.

    A thread stays in the system's list for a moment after it is joined, so tests wait for the number to settle.
    """
    with webnn.create_context(device="cpu", threads=THREADS, cache_dir=tmp_path) as context:
        context.create_tensor_async([1]).result()  # This starts the timeline's thread.
        before = {thread.id for thread in psutil.Process().threads()}
        yield context, lambda: len({thread.id for thread in psutil.Process().threads()} - before)


def adder(context, addend, size=X.size):
    b = webnn.MLGraphBuilder(context)
    return b.build({"y": b.input("x", [size]) + b.constant(np.full(1, addend, np.float32))})


def partitioned_model(count):
    """Each Unique falls back, so there are twice `count` partitions."""
    nodes = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"]) for i, op in enumerate(["Neg", "Unique"] * count)]
    x, y = (helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [f"n{i}"]) for i in (0, 2 * count))
    graph = helper.make_graph(nodes, "partitioned", [x], [y])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def test_small_graphs_and_eager_kernels_start_no_threads(threaded):
    context, started = threaded
    graphs = [adder(context, addend, 100) for addend in range(MANY)]
    with webnn.use(context):
        for size in range(2000, 2000 + MANY):
            assert webnn.ops.relu(X[:size] - 1).numpy()[-1] == size - 2
    assert context.compute(graphs[7], {"x": X[:100]})["y"][1] == 8
    eventually(lambda: started() == 0)


@pytest.mark.parametrize("size", [X.size, "n"])
def test_large_graphs_share_a_bounded_number_and_all_keep_working(threaded, size):
    context, started = threaded
    graphs = [adder(context, addend, size) for addend in range(MANY)]
    eventually(lambda: started() == BOUND)
    x, y = webnn.tensor(X, context=context), context.create_tensor([X.size], readable=True)
    for addend, graph in [*enumerate(graphs)] * 2:
        np.testing.assert_array_equal(context.compute(graph, {"x": X})["y"], X + addend)
        context.dispatch(graph, {"x": x}, {"y": y})
        np.testing.assert_array_equal(y.numpy(), X + addend)
        eventually(lambda: started() <= BOUND)
    for graph in graphs:
        graph.destroy()
    gc.collect()
    eventually(lambda: started() == 0)


def test_large_eager_kernels_and_fallback_partitions_are_bounded_too(threaded):
    context, started = threaded
    sessions = [webnn.onnx.InferenceSession(partitioned_model(1), context=context) for _ in range(MAX_POOLS)]
    with webnn.use(context):
        for size in range(10_000, 10_000 + MANY):
            assert webnn.ops.neg(X[:size]).numpy()[-1] == 1 - size
    assert [session.run(None, {"v0": X[[1, 2, 1]]})[0].tolist() for session in sessions] == [[-2, -1]] * MAX_POOLS
    eventually(lambda: started() == BOUND)


def test_every_partition_of_one_model_has_threads(threaded):
    context, started = threaded
    session = webnn.onnx.InferenceSession(partitioned_model(MAX_POOLS), context=context)
    assert session.run(None, {"v0": X[:3]})[0].tolist() == [0, 1, 2]
    assert len(session.partitions) == 2 * MAX_POOLS
    eventually(lambda: started() == 2 * BOUND)
    del session
    gc.collect()
    graphs = [adder(context, addend) for addend in range(MANY)]
    eventually(lambda: started() == BOUND)
    del graphs


def test_a_cached_graph_opens_again_after_its_files_are_deleted(threaded):
    context, started = threaded
    b = webnn.MLGraphBuilder(context)
    context.save_graph("key", b.build({"y": b.input("x", X.shape) * b.constant(X)}))
    graphs = [context.load_graph("key") for _ in range(MAX_POOLS + 2)]
    context.delete_graph("key")
    for graph in graphs:
        np.testing.assert_array_equal(context.compute(graph, {"x": X})["y"], X * X)
    eventually(lambda: started() <= BOUND)


def test_a_cached_graph_with_weights_in_a_branch_opens_from_its_compiled_form(threaded, caplog):
    context, _ = threaded
    b, x = webnn.MLGraphBuilder(context), np.ones((3, 1, 64), np.float32)
    weight = b.constant(np.random.default_rng(0).normal(0, 0.1, (1, 256, 64)).astype(np.float32))
    context.save_graph("key", built := b.build({"y": b.lstm(b.input("x", x.shape), weight, -weight, 3, 64)[0]}))
    graphs = [context.load_graph("key") for _ in range(MAX_POOLS + 2)]
    context.delete_graph("key")
    for graph in graphs:
        np.testing.assert_array_equal(context.compute(graph, {"x": x})["y"], context.compute(built, {"x": x})["y"])
    assert caplog.text == ""


def test_graphs_that_take_pools_from_each_other_run_on_many_threads():
    with webnn.create_context(device="cpu", threads=2) as context, concurrent.futures.ThreadPoolExecutor(4) as pool:
        graphs = [adder(context, addend) for addend in range(MAX_POOLS + 4)]
        results = pool.map(lambda graph: context.compute(graph, {"x": X})["y"][1], graphs * 5)
        assert list(results) == [*range(1, len(graphs) + 1)] * 5


def test_the_programs_own_sessions_keep_their_threads(threaded):
    context, started = threaded
    graphs = [adder(context, addend) for addend in range(MANY)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 7
    session = onnxruntime.InferenceSession(partitioned_model(1), options)
    assert session.run(None, {"v0": X[:2]})[0].tolist() == [-1, 0]
    eventually(lambda: started() == BOUND + 6)
    del graphs


def test_graphs_use_the_global_pool_of_a_program_that_made_one():
    script = f"""
        import numpy as np, onnxruntime, psutil, webnn
        onnxruntime.set_global_thread_pool_sizes(3, 1)
        context = webnn.create_context(device="cpu", threads=4)
        context.create_tensor_async([1]).result()
        before = psutil.Process().num_threads()
        builders = [webnn.MLGraphBuilder(context) for _ in range({MANY})]
        graphs = [b.build({{"y": -b.input("x", ["n"])}}) for b in builders]
        print({{context.compute(graph, {{"x": [2]}})["y"].item() for graph in graphs}})
        print(psutil.Process().num_threads() - before)
    """
    assert python(script).split() == ["{-2.0}", "0"]


class Simulation:
    """Sessions that take a stated time to open and to run, on a clock of their own."""

    def __init__(self, monkeypatch, deterministic=False):
        self.now, self.openings, self.error = 0.0, 0, None
        monkeypatch.setattr(thread_pools, "perf_counter", lambda: self.now)
        self.pools = ThreadPools(Settings(THREADS, spin=True, deterministic=deterministic))

    def session(self, seconds, opening=0.001):
        """Returns a function that runs it, and gives the number of threads that it ran on."""

        def opener(settings):
            if self.error:
                raise self.error
            self.now, self.openings = self.now + opening, self.openings + 1
            return settings.threads

        def work(threads):
            self.now += seconds / threads
            return threads

        session = PooledSession(self.pools, opener)
        return lambda: session.call(work)


def crowded_out(simulation):
    """Keep more sessions busy than there are pools. Returns one that is left without a pool, and all, to keep alive."""
    runs = [simulation.session(0.001, opening=0.01) for _ in range(MANY)]
    for run in runs * 20:
        run()
    return next(run for run in runs if run() == 1), runs


def test_a_graph_that_has_not_run_yet_runs_on_all_threads(monkeypatch):
    simulation = Simulation(monkeypatch)
    runs = [simulation.session(0.01) for _ in range(MANY)]
    assert [run() for run in runs] == [THREADS] * MANY


def test_the_busiest_graphs_end_up_with_the_pools_and_keep_them(monkeypatch):
    simulation = Simulation(monkeypatch)
    heavy = [simulation.session(0.004) for _ in range(MAX_POOLS)]
    runs = heavy + [simulation.session(0.0002) for _ in range(MAX_POOLS)]
    for run in runs * 10:
        run()
    settled = simulation.openings
    assert [run() for run in runs * 100] == ([THREADS] * MAX_POOLS + [1] * MAX_POOLS) * 100
    assert simulation.openings == settled


def test_equal_graphs_do_not_keep_taking_pools_from_each_other(monkeypatch):
    simulation = Simulation(monkeypatch)
    runs = [simulation.session(0.001, opening=0.01) for _ in range(MANY)]
    for run in runs * 3:
        run()
    settled = simulation.openings
    assert sum(run() == THREADS for run in runs * 100) == 100 * MAX_POOLS
    assert simulation.openings == settled


def test_a_graph_gets_a_pool_back_when_the_others_go_idle(monkeypatch):
    serial, _others = crowded_out(Simulation(monkeypatch))
    assert [serial() for _ in range(200)][-1] == THREADS


def test_a_model_that_is_slow_to_open_outlasts_a_stream_of_kernels(monkeypatch):
    simulation = Simulation(monkeypatch)
    model = simulation.session(0.05, opening=2)
    for _ in range(10 * MAX_POOLS):
        simulation.session(0.001)()
    before = simulation.openings
    assert (model(), simulation.openings) == (THREADS, before)


def test_a_graph_with_large_weights_keeps_a_pool_of_its_own(threaded):
    context, started = threaded
    b = webnn.MLGraphBuilder(context)
    large = b.build({"y": b.gather(b.constant(np.ones(8 << 20, np.float32)), b.input("i", [1], "int32"))})
    graphs = [adder(context, addend) for addend in range(MANY)]
    eventually(lambda: started() == BOUND + THREADS - 1)
    assert context.compute(large, {"i": [7]})["y"] == 1
    del graphs


def test_a_deterministic_context_never_changes_a_graphs_number_of_threads(monkeypatch):
    simulation = Simulation(monkeypatch, deterministic=True)
    runs = [simulation.session(0.001 * index) for index in range(MANY)]
    assert [run() for run in runs * 20] == ([THREADS] * MAX_POOLS + [1] * (MANY - MAX_POOLS)) * 20
    assert simulation.openings == MANY


def test_a_graph_that_cannot_be_opened_with_a_pool_runs_on_without_one(monkeypatch):
    simulation = Simulation(monkeypatch)
    serial, _others = crowded_out(simulation)
    simulation.error = MemoryError
    assert {serial() for _ in range(200)} == {1}
