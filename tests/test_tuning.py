"""The high-performance policy. Time is simulated, so that no test depends on which variant is really the fastest."""

import contextlib
import json
import logging
import math
import pickle
import re
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from onnx import parser
from support import linux_only, python, seeded_generator

import webnn
from webnn._backends.base import EngineError, Program
from webnn._backends.ort.engine import opener
from webnn._backends.settings import Settings
from webnn._backends.tuning import program, search
from webnn._backends.tuning.agreement import relative_error, tolerance
from webnn._backends.tuning.variants import Variant, Variants
from webnn._cli import main
from webnn._passes.winograd import winograd
from webnn._runtime.graph import compile_graph

RANDOM = seeded_generator()
WEIGHT = RANDOM.normal(size=(8, 8)).astype(np.float32)


class Simulation:
    """Each program takes the time in `costs` for its variant, 10 ms by default, and `faults` change its results."""

    def __init__(self):
        self.now, self.costs, self.faults, self.compiled, self.ran = 0.0, {}, {}, [], []

    def wrap(self, name, inner):
        simulation = self

        class Timed(Program):
            engine, on_device, on_cpu, kv_caches = inner.engine, inner.on_device, inner.on_cpu, inner.kv_caches

            def compute(self, inputs, plan):
                self.note()
                return simulation.faults.get(name, list)(inner.compute(inputs, plan))

            def dispatch(self, inputs, outputs, plan):
                self.note()
                inner.dispatch(inputs, outputs, plan)

            def note(self):
                simulation.now += simulation.costs.get(name, 0.01)
                simulation.ran.append(name)

        self.compiled.append(name)
        return Timed()


@pytest.fixture
def simulation(monkeypatch):
    simulation, compile_variant = Simulation(), Variants.compile
    for module in (search, program):
        monkeypatch.setattr(module, "perf_counter", lambda: simulation.now)
    monkeypatch.setattr(Variants, "compile", lambda self, x: simulation.wrap(str(x), compile_variant(self, x)))
    return simulation


@pytest.fixture
def tuned(tmp_path):
    contexts = []

    def make(**options):
        contexts.append(webnn.create_context("high-performance", accelerated=False, cache_dir=tmp_path, **options))
        return contexts[-1]

    yield make
    for context in contexts:
        context.destroy()


def layer(context, rows=2, weight=WEIGHT, last="relu"):
    b = webnn.MLGraphBuilder(context)
    return b.build({"y": getattr(b, last)(b.input("x", [rows, 8]) @ b.constant(weight))})


def check(context, graph, rows=2):
    x = RANDOM.normal(size=(rows, 8)).astype(np.float32)
    np.testing.assert_allclose(context.compute(graph, {"x": x})["y"], np.maximum(x @ WEIGHT, 0), atol=1e-5)


def names(graph):
    return [device.name for device in graph.devices]


def convolution(context, shape, outputs, layout="nchw", filter_layout="oihw", size=3, bias=True, **options):
    generator, b = np.random.default_rng(1), webnn.MLGraphBuilder(context)
    sizes = {"o": outputs, "i": shape[layout.index("c")] // options.get("groups", 1), "h": size, "w": size}
    filter = b.constant(generator.normal(size=[sizes[axis] for axis in filter_layout]), "float32")
    options["bias"] = b.constant(generator.normal(size=outputs), "float32") if bias else None
    x = b.input("x", shape)
    return b.build({"y": b.conv2d(x, filter, input_layout=layout, filter_layout=filter_layout, **options)})


@pytest.mark.parametrize(("cost", "engine"), [(0.005, "openvino"), (0.0099, "cpu"), (0.02, "cpu")])
def test_the_faster_engine_is_chosen_if_it_is_clearly_faster(simulation, tuned, cost, engine):
    simulation.costs["openvino"] = cost
    graph = layer(context := tuned())
    assert (names(graph), context.device.name) == ([engine], "cpu")
    check(context, graph)
    source, target = context.create_tensor([2, 8], writable=True), context.create_tensor([2, 8], readable=True)
    context.write_tensor(source, np.eye(2, 8))
    context.dispatch(graph, {"x": source}, {"y": target})
    np.testing.assert_equal(context.read_tensor(target), np.maximum(WEIGHT[:2], 0))
    assert simulation.ran[-2:] == [engine] * 2
    graph.destroy()
    assert names(graph) == [engine]


def broken(results):
    raise EngineError("it broke")


@pytest.mark.parametrize("fault", [lambda ys: [ys[0] * 1.001], lambda ys: [ys[0] * np.nan], broken])
def test_a_faster_variant_that_disagrees_or_fails_is_not_chosen(simulation, tuned, fault):
    simulation.costs["openvino"], simulation.faults["openvino"] = 0.001, fault
    graph = layer(tuned())
    assert names(graph) == ["cpu"]
    assert graph._executable.program.report.measurements[1].refusal


def test_the_winner_is_remembered_for_the_same_graph_and_settings(simulation, tuned):
    simulation.costs["openvino"] = 0.005
    layer(tuned())
    simulation.compiled.clear()
    simulation.ran.clear()
    assert names(layer(tuned())) == ["openvino"]
    assert (simulation.compiled, simulation.ran) == (["openvino"], [])
    simulation.costs["openvino"] = 0.02
    others = layer(tuned(), weight=WEIGHT + 1), layer(tuned(), 3), layer(tuned(threads=1)), layer(tuned(), last="abs")
    assert list(map(names, others)) == [["cpu"]] * 4


@pytest.mark.parametrize(
    "content", ["", "[]", "\0\xff", '{"engine": "gone", "options": []}', '{"engine": "cpu", "options": ["new"]}']
)
def test_a_damaged_choice_is_measured_again(simulation, tuned, tmp_path, caplog, content):
    simulation.costs["openvino"] = 0.005
    layer(tuned())
    (path,) = (tmp_path / "tuning").iterdir()
    path.write_text(content, encoding="latin-1")
    assert names(layer(tuned())) == ["openvino"]
    assert "measuring a graph again" in caplog.text
    assert json.loads(path.read_text()) == {"engine": "openvino", "options": []}


def test_a_cache_that_cannot_be_written_is_reported(simulation, tuned, tmp_path, caplog):
    (tmp_path / "tuning").touch()
    simulation.costs["openvino"] = 0.005
    assert names(layer(tuned())) == ["openvino"]
    assert "could not be kept" in caplog.text


@pytest.mark.parametrize("budget", [0, 1, 3, 10])
def test_the_budget_holds(simulation, tuned, monkeypatch, budget):
    monkeypatch.setenv("WEBNN_TUNING_SECONDS", str(budget))
    simulation.costs = dict.fromkeys(["cpu", "openvino", "cpu, planar layout"], 0.2)
    report = convolution(tuned(), [1, 4, 8, 8], 4)._executable.program.report
    assert simulation.now <= budget + 0.41  # The last round ends.
    assert [x.refusal for x in report.measurements].count("") == {0: 1, 1: 1, 3: 2, 10: 3}[budget]


@pytest.mark.parametrize("text", ["soon", "-1", "nan", "1s"])
def test_a_bad_budget_is_refused(tuned, monkeypatch, text):
    monkeypatch.setenv("WEBNN_TUNING_SECONDS", text)
    with pytest.raises(webnn.ValidationError, match=f"WEBNN_TUNING_SECONDS must be a number of seconds, not '{text}'"):
        tuned()


def test_what_is_not_measured(simulation, tuned, tmp_path):
    simulation.costs = {"cpu": 1e-5, "openvino": 1e-6}
    context = tuned()
    assert names(layer(context)) == ["cpu"]
    simulation.costs = {"openvino": 0.001}
    assert names(layer(tuned(device="cpu"), 5)) == ["cpu"]
    assert names(layer(webnn.create_context(cache_dir=tmp_path), 6)) == ["cpu"]
    with webnn.use(context):
        np.testing.assert_equal(webnn.ops.abs(-np.ones(5000)).numpy(), 1)
    assert "openvino" not in simulation.compiled


def test_dynamic_sizes_are_measured_at_the_first_run_and_when_they_have_earned_it(simulation, tuned):
    simulation.costs = {"cpu": 1, "cpu, fixed sizes": 0.1, "openvino, fixed sizes": 2}
    graph = layer(context := tuned(), "rows")
    assert simulation.ran == []
    check(context, graph, 3)
    assert simulation.ran[-1] == "cpu, fixed sizes"
    simulation.ran.clear()
    for _ in range(11):
        check(context, graph, 5)
    check(context, graph, 3)
    assert simulation.ran == ["cpu"] * 11 + ["cpu, fixed sizes"]
    check(context, graph, 5)
    assert simulation.ran[-1] == "cpu, fixed sizes"

    simulation.ran.clear()
    again = layer(context := tuned(), "rows")
    for rows in (5, 3, 4):
        check(context, again, rows)
    assert simulation.ran == ["cpu, fixed sizes"] * 2 + ["cpu"]


def test_a_graph_keeps_at_most_four_variants(simulation, tuned):
    simulation.costs = {"cpu": 1, "cpu, fixed sizes": 0.1}
    graph, last = layer(context := tuned(device="cpu"), "rows"), []
    for rows in range(1, 7):
        for _ in range(12):
            check(context, graph, rows)
        last.append(simulation.ran[-1])
    assert last == ["cpu, fixed sizes"] * 4 + ["cpu"] * 2


def test_made_up_inputs_that_give_nan_prove_nothing(simulation, tuned):
    simulation.costs["openvino"] = 0.005
    graph = layer(context := tuned(), weight=-abs(WEIGHT), last="sqrt")
    assert names(graph) == ["cpu"]
    context.compute(graph, {"x": -np.ones((2, 8))})
    assert names(graph) == ["openvino"]


def test_a_session_shows_its_engine_and_threads_share_it(simulation, tuned):
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[n, 8] x) => (float[n, 8] y)
        { a = Abs(x) y = Add(a, x) }"""
    simulation.costs["openvino, fixed sizes"] = 0.001
    session, results = webnn.onnx.InferenceSession(parser.parse_model(text).SerializeToString(), tuned()), []
    assert names(session.partitions[0]) == ["cpu"]
    threads = [threading.Thread(target=lambda: results.extend(session.run(None, {"x": WEIGHT}))) for _ in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    np.testing.assert_equal([*results, *session.run(None, {"x": WEIGHT})], [abs(WEIGHT) + WEIGHT] * 5)
    assert names(session.partitions[0]) == ["openvino"]


def test_a_search_that_the_loss_of_the_context_cuts_short_is_not_remembered(simulation, tuned, tmp_path):
    graph = layer(context := tuned(), "rows")
    simulation.faults["cpu, fixed sizes"] = lambda results: context.destroy() or results
    with pytest.raises(webnn.InvalidStateError):
        check(context, graph)
    assert not list(tmp_path.iterdir())


def test_options_add_up_and_winograd_keeps_nan_where_it_belongs(simulation, tuned, reference, caplog):
    caplog.set_level(logging.INFO, "webnn")
    both = "cpu, Winograd from 128 channels, planar layout"
    simulation.costs = {"cpu, Winograd from 128 channels": 0.005, both: 0.004}
    x = RANDOM.normal(size=(1, 128, 30, 30)).astype(np.float32)
    context = tuned(device="cpu")
    ours, exact = (convolution(c, x.shape, 128) for c in (context, reference))
    assert f"{both}: 0.40 of the time" in caplog.text
    for number in (1, np.nan, np.inf):
        x[0, 5, 9, 9] = number
        assert (
            relative_error(context.compute(ours, {"x": x}).values(), reference.compute(exact, {"x": x}).values()) < 1e-5
        )
    assert simulation.ran[-1] == both


@pytest.mark.parametrize("engine", ["cpu", "openvino"])
def test_winograd_does_not_spread_a_nan_that_the_graph_makes(simulation, tuned, engine):
    simulation.costs[f"{engine}, Winograd from 128 channels"] = 0.005
    b, x = webnn.MLGraphBuilder(context := tuned(device=engine)), np.ones((1, 128, 30, 30), np.float32)
    y = b.input("x", x.shape).sqrt().conv2d(b.constant(np.ones((128, 128, 3, 3), np.float32)))
    graph = b.build({"sums": y.is_nan().cast("float32").reduce_sum(), "y": y.reduce_max(axes=[1, 2]).is_nan()})
    source = context.create_tensor(x.shape, writable=True)
    targets = {
        "sums": context.create_tensor([], readable=True),
        "y": context.create_tensor([1, 28], "uint8", readable=True),
    }
    for number, count in ((1, 0), (-1, 128 * 9), (1, 0)):
        x[0, 77, 9, 9] = number
        context.write_tensor(source, x)
        context.dispatch(graph, {"x": source}, targets)
        assert context.read_tensor(targets["sums"]) == context.compute(graph, {"x": x})["sums"] == count
    assert "Winograd" in simulation.ran[-1]


def test_the_planar_layout_reaches_the_engine(simulation, tuned, tmp_path):
    kernels = []

    def open_session(model, options, **arguments):
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        session = onnxruntime.InferenceSession(model, options, **arguments)
        kernels.append({node.domain for node in onnx.load(options.optimized_model_filepath).graph.node})
        return session

    with contextlib.ExitStack() as stack:
        stack.callback(opener.reset, opener.set(open_session))
        convolution(tuned(device="cpu"), [1, 16, 8, 8], 16, size=1)
    assert simulation.compiled == ["cpu", "cpu, planar layout"]
    assert "com.microsoft.nchwc" not in kernels[-1]


def test_a_run_too_short_to_measure_is_not_the_first(simulation, tuned):
    graph = layer(context := tuned(), webnn.MLDynamicDimension("rows", 0))
    simulation.costs["cpu"] = 1e-5
    check(context, graph, 0)
    simulation.costs = {"openvino, fixed sizes": 0.001}
    check(context, graph, 9)
    assert names(graph) == ["openvino"]


def test_a_broken_engine_is_left_out(simulation, tuned, monkeypatch, caplog):
    def fail():
        raise RuntimeError("a plugin is missing")

    monkeypatch.setattr("webnn._backends.openvino.library.core", fail)
    check(context := tuned(), layer(context))
    assert re.search("openvino is not measured: .*a plugin is missing", caplog.text)


def test_the_engines_share_one_bound_on_threads(tuned):
    backend = tuned()._backend
    assert [x.thread_pools for x in backend.engines] == [backend.thread_pools] * 2


def test_attention_is_also_tried_unfused(simulation, tuned):
    simulation.costs["cpu, unfused attention"] = 0.005
    b, x = webnn.MLGraphBuilder(context := tuned(device="cpu")), RANDOM.normal(size=(1, 2, 5, 8)).astype(np.float32)
    q = b.input("x", x.shape)
    graph = b.build({"y": (q @ q.transpose(permutation=[0, 1, 3, 2])).softmax(3) @ q})
    weights = np.exp(x @ x.swapaxes(2, 3))
    np.testing.assert_allclose(context.compute(graph, {"x": x})[0], weights / weights.sum(3)[..., None] @ x, atol=1e-5)
    assert simulation.ran[-1] == "cpu, unfused attention"


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ([1, 4, 28, 28], {"padding": [1, 1, 1, 1]}),
        ([3, 5, 17, 19], {"bias": False}),
        ([2, 21, 18, 4], {"padding": [0, 3, 2, 5], "layout": "nhwc", "filter_layout": "ohwi"}),
        ([50, 4, 1, 3], {"padding": [1, 1, 0, 0], "filter_layout": "hwio"}),
        ([1, 3, 400, 6], {"layout": "nhwc", "filter_layout": "ihwo"}),
    ],
)
def test_winograd_equals_the_direct_convolution(context, reference, shape, options):
    direct, x = convolution(reference, shape, 7, **options), {"x": RANDOM.normal(size=shape)}
    graph = winograd(direct._executable.graph, 4)
    assert "conv2d" not in [node.op for node in graph.nodes]
    *actual, checksum = context.compute(compile_graph("build", context, graph), x).values()
    assert np.isfinite(checksum)
    assert relative_error(actual, reference.compute(direct, x).values()) < 1e-5


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ([1, 8, 64, 64], {"strides": [1, 2]}),
        ([1, 8, 64, 64], {"dilations": [2, 1]}),
        ([1, 8, 64, 64], {"groups": 2}),
        ([1, 8, 64, 64], {"size": 5}),
        ([1, 3, 64, 64], {}),
        ([1, 8, 14, 14], {}),
        (["batch", 8, 64, 64], {}),
    ],
)
def test_winograd_leaves_other_convolutions(reference, shape, options):
    graph = convolution(reference, shape, 8, **options)._executable.graph
    assert winograd(graph, 4) is graph


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, 4.5], [1.0, 4.0], 0.125),
        ([np.nan, -np.inf, 1.0], [np.nan, -np.inf, 2.0], 0.5),
        ([np.nan], [np.nan], 0),
        ([], [], 0),
        ([0.0], [np.nan], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([np.inf], [1.0], math.inf),
        ([1e-9], [0.0], math.inf),
        ([1.0], [[1.0]], math.inf),
        ([50001], [50000], math.inf),
        (np.uint8([199]), np.uint8([200]), 0.005),
    ],
)
def test_the_error_between_results(actual, expected, error):
    assert relative_error([np.ones(1), np.asarray(actual)], [np.ones(1), np.asarray(expected)]) == error


def test_only_the_graph_or_the_user_allows_a_larger_error(reference):
    def allowed(function, precision="full"):
        b = webnn.MLGraphBuilder(reference)
        graph = b.build({"y": function(b, b.input("x", [1]))})._executable.graph
        return tolerance(graph, Settings(1, False, False, precision))

    assert [allowed(lambda b, x: -x, precision) for precision in ("full", "reduced", "bfloat16")] == [1e-4, 1e-4, 5e-2]
    assert allowed(lambda b, x: -x.cast("float16")) == 1e-2
    assert allowed(lambda b, x: b.quantize_linear(x, b.constant([0.5]), b.constant(np.int8([0])))) == 5e-2


def test_a_pickled_function_keeps_every_engine(tuned):
    with webnn.use(tuned()):
        function = webnn.function(webnn.ops.abs).concrete(webnn.MLOperandDescriptor([2]))
    assert pickle.loads(pickle.dumps(function)).graph._context._backend.tuning.other_engines


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=linux_only)])
def test_with_the_real_clock_a_second_process_takes_the_same_engine(tmp_path, isolated):
    script = f"""
        import numpy as np, webnn
        options = dict(cache_dir={str(tmp_path)!r}, isolated={isolated}, accelerated=False)
        b = webnn.MLGraphBuilder(context := webnn.create_context("high-performance", **options))
        context.save_graph("key", b.build({{"y": (b.input("x", ["n", 512]) @ np.eye(512)).relu()}}))
        graph, x = context.load_graph("key"), np.random.default_rng(0).random((512, 512), "f4")
        assert (context.compute(graph, {{"x": x}})[0] == x).all()
        print(graph.devices[0].name)
    """
    first = python(script)
    (path,) = (tmp_path / "tuning").iterdir()
    assert json.loads(path.read_text())["engine"] == first
    other = Variant({"cpu": "openvino", "openvino": "cpu"}[first], ("fixed sizes",))
    path.write_text(json.dumps(vars(other)))
    assert python(script) == other.engine


def test_bench_compare_shows_each_variant_and_leaves_the_cache_alone(simulation, cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("WEBNN_TUNING_SECONDS", "0")
    simulation.costs = {"cpu, planar layout": 0.005, "openvino": 0.001}
    simulation.faults["openvino"] = lambda results: [results[0] * 1.5]
    convolution(cpu, [1, 4, 8, 8], 4).save(path := tmp_path / "graph.safetensors")

    def bench(*options):
        return CliRunner().invoke(main, ["bench", str(path), "--runs", "1", "--compare", *options])

    rows = json.loads(bench("--json").stdout)["comparison"]
    assert [(x["engine"], x["options"], round(x["seconds"], 6), round(x["error"], 3), x["chosen"]) for x in rows] == [
        ("cpu", [], 0.01, 0, False),
        ("openvino", [], 0.001, 0.5, False),
        ("cpu", ["planar layout"], 0.005, 0, True),
    ]
    text = bench().stdout
    assert re.search(r"\nopenvino +1.000 ms +0.10 +5.0e-01 +its results differ by more than 0.0001\n", text)
    assert re.search(r"\ncpu, planar layout +5.000 ms +0.50 .* chosen\n", text)
    assert "openvino" not in bench("--device", "cpu").stdout
    assert "the reference device has none" in bench("--device", "reference").stderr
    assert list(tmp_path.iterdir()) == [path]
