"""The pass library: what every pass promises, legalization of dynamic graphs, range analysis, and the dump switch."""

import dataclasses
import sys
import types

import numpy as np
import pytest
from oracle import judge
from random_graphs import Case, dag
from routes import computed
from sampling import Draw

import webnn
from webnn import _backends
from webnn._backends.ort.lowering import target_for
from webnn._backends.reference import ReferenceBackend
from webnn._export.limits import required_target
from webnn._graph.data_types import FLOATS
from webnn._graph.nodes import live_nodes
from webnn._graph.sizes import Dimension
from webnn._passes import pipeline
from webnn._passes.driver import reopen
from webnn._passes.ranges import Ranges
from webnn._passes.specialization import specialize
from webnn._passes.target import Support

SEEDS = range(300)


def dynamic_target(layout):
    """The least that a browser has, but with dynamic sizes, and with inputs and outputs of any kind."""
    browser = required_target()
    operators = {**browser.operators, "range": Support(), "_size_vector": Support()}
    return dataclasses.replace(browser, operators=operators, tensors={}, layout=layout, workaround=None)


def random_cases(reference, *, dynamic):
    cases = (dag(Draw(seed), reference, 1 + seed % 8, dynamic=dynamic) for seed in SEEDS)
    return [case for case in cases if case]


def assert_valid(graph):
    defined = {*graph.inputs.values(), *graph.constants}
    for node in graph.nodes:
        assert defined.issuperset(node.inputs), f"{node.op} reads a value that nothing has made"
        assert defined.isdisjoint(node.outputs), f"{node.op} makes a value a second time"
        defined.update(node.outputs)
    assert defined.issuperset(graph.outputs.values())
    assert live_nodes(graph.nodes, graph.outputs.values())[0] == list(graph.nodes)


def graph_of(reference, function, **inputs):
    b = webnn.MLGraphBuilder(reference)
    result = function(b, **{name: b.input(name, *descriptor) for name, descriptor in inputs.items()})
    return Case.of(b.build({"y": result}), dict.fromkeys(inputs)).graph


@pytest.mark.parametrize("target", [target_for("cpu"), dynamic_target("nhwc")], ids=["cpu", "browser"])
def test_each_pass_leaves_a_valid_graph_with_the_same_outputs(reference, monkeypatch, tmp_path, target):
    stages = []
    monkeypatch.setenv("WEBNN_DUMP", str(tmp_path))
    monkeypatch.setattr(pipeline, "_dump", lambda folder, target, stage, graph: stages.append(graph))
    for case in random_cases(reference, dynamic=True):
        stages.clear()
        pipeline.legalize(pipeline.optimize(case.graph, target), target)
        assert len(stages) > 8
        for graph in set(stages):
            assert_valid(graph)
            assert {k: x.data_type for k, x in graph.outputs.items()} == {
                k: x.data_type for k, x in case.graph.outputs.items()
            }


@pytest.mark.parametrize("target", [target_for("cpu"), required_target()], ids=["cpu", "browser"])
def test_a_graph_that_needs_nothing_is_returned_as_it_is(reference, target):
    graph = graph_of(reference, lambda b, x: b.relu(b.matmul(x, x)), x=([4, 4],))
    assert pipeline.legalize(pipeline.optimize(graph, target), target) is graph


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_dynamic_graphs_are_legalized_with_the_same_result(reference, layout):
    target, changed = dynamic_target(layout), 0
    for case in random_cases(reference, dynamic=True):
        graph = pipeline.legalize(pipeline.optimize(case.graph, target), target)
        assert graph.inputs == case.graph.inputs
        judge(case, computed(Case(graph, case.feeds), reference), computed(case, reference), "cpu")
        was_legal, is_legal = (all(map(target.accepts, x.nodes)) for x in (case.graph, graph))
        changed += bool(case.sizes) and is_legal and not was_legal
    assert changed >= 30


def test_axes_that_may_broadcast_at_run_time_are_not_merged(reference):
    shapes = {"x": (["a", "b", 2, 2, 2, 2],), "y": (["c", "d", 2, 2, 2, 2],)}
    graph = pipeline.legalize(graph_of(reference, lambda b, x, y: x + y, **shapes), target := dynamic_target(None))
    assert all(target.accepts(node) for node in graph.nodes if node.op == "add")
    x, y = (np.arange(48, dtype=np.float32).reshape(*lead, 2, 2, 2, 2) for lead in [(3, 1), (1, 3)])
    np.testing.assert_equal(computed(Case(graph, {"x": x, "y": y}), reference)[0], x + y)


def test_every_integer_lies_in_its_range(reference):
    narrowed = 0
    for case in random_cases(reference, dynamic=True) + random_cases(reference, dynamic=False):
        b, ranges = reopen(case.graph), Ranges()
        values = [x for node in case.graph.nodes for x in node.outputs if x.data_type not in FLOATS]
        exposed = dataclasses.replace(case.graph, outputs={str(i): x for i, x in enumerate(values)})
        for value, array in zip(values, computed(Case(exposed, case.feeds), reference) if values else (), strict=True):
            low, high = ranges.of(b, value)
            assert all(low <= int(number) <= high for number in array.flat), b.producer(value).op
            narrowed += high - low < 255
    assert narrowed >= 100


def test_specialization_decides_the_conditions_that_it_can(reference):
    graph = graph_of(reference, lambda b, x: b.reshape(x, [x.shape[0] // 2, 2], label="pairs"), x=(["n"],))
    fixed = specialize(graph, {"n": 6})
    assert (fixed.outputs["y"].shape, fixed.nodes[0].conditions) == ((3, 2), ())
    assert specialize(graph, {"n": Dimension("n", 2, 8)}).nodes[0].conditions
    with pytest.raises(webnn.ValidationError, match=r"reshape \[pairs\]"):
        specialize(graph, {"n": 5})


def test_the_dump_switch_writes_the_graph_after_each_pass(cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("WEBNN_DUMP", str(tmp_path / "stages"))
    b = webnn.MLGraphBuilder(cpu)
    b.build({"y": b.gather(b.input("x", [5], "float16").sigmoid(), b.input("at", [2], "int32"))})
    stages = {path.stem.split("-cpu-")[1]: path.read_text() for path in sorted((tmp_path / "stages").iterdir())}
    assert list(stages).index("simplify") < list(stages).index("legalize_operators")
    assert "sigmoid" in stages["simplify"]
    assert "sigmoid" not in stages["legalize_operators"]
    assert "min_value=-5" not in stages["legalize_operators"]
    assert "min_value=-5" in stages["guard_undefined_behavior"]


def test_a_back_end_is_one_module_and_one_registration(monkeypatch):
    device = webnn.Device("toy", "cpu", "a back end for this test", software=True)
    module = types.ModuleType("webnn._backends.toy")
    module.open_backend = lambda device, settings: type("Toy", (ReferenceBackend,), {"device": device})(settings)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(_backends._BACKENDS, "toy", (device,))
    with webnn.create_context(device="toy") as context:
        b = webnn.MLGraphBuilder(context)
        graph = b.build({"y": b.neg(b.input("x", [2]))})
        assert (graph.devices, context.compute(graph, {"x": [1, 2]})["y"].tolist()) == ([device], [-1, -2])
    assert device in webnn.devices()
