"""A graph that is cut between several targets, and run as a chain over several back ends."""

import numpy as np
import pytest
from onnx_support import model

import webnn
from webnn._graph.nodes import Value
from webnn._operators.builder import Builder
from webnn._passes.partition import partition
from webnn._passes.target import Support, Target
from webnn._runtime.chain import Chain, GraphStep
from webnn._runtime.chain_call import ChainCall, Output
from webnn._runtime.context import backend_of, timeline_of
from webnn._runtime.executor import Destination
from webnn._runtime.graph import executable_of
from webnn._runtime.tensor import live_storage

TARGETS = [
    Target(name, dict.fromkeys(operators.split(), Support()))
    for name, operators in {"products": "matmul transpose", "sums": "add range transpose neg", "rest": "neg"}.items()
]
W = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)


@pytest.fixture
def built(reference):
    b = webnn.MLGraphBuilder(reference)
    x, other = b.input("x", ["n", 4]), b.input("other", ["m"])
    shared, tangent = b.transpose(b.constant(W)), b.tanh(b.constant(W))
    first = b.relu(b.matmul(x, shared))
    ramp = b.range(0, other.shape[0], data_type="float32")
    second = b.add(b.reduce_sum(b.matmul(first, tangent)), ramp)
    return b.build({"first": first, "second": second, "third": b.add(shared, b.reduce_sum(x)), "known": b.neg(shared)})


def test_nodes_go_to_the_first_target_that_accepts_them(built):
    parts = partition(executable_of("test", built).graph, TARGETS)
    found = [
        (TARGETS[x.target].name, sorted(node.op for node in x.graph.nodes), [*map(str, x.shape_only)]) for x in parts
    ]
    assert found == [
        ("products", ["matmul", "transpose"], []),
        ("sums", ["neg", "transpose"], []),
        ("rest", ["reduce_sum", "relu", "tanh"], []),  # `tanh` is constant, but the target that reads it lacks it.
        ("products", ["matmul"], []),
        ("sums", ["add", "transpose"], []),
        ("rest", ["reduce_sum"], []),
        ("sums", ["add", "range"], ["m"]),
    ]
    assert len(partition(executable_of("test", built).graph, TARGETS[2:])) == 1


@pytest.mark.parametrize("as_tensors", [False, True])
def test_a_chain_over_three_back_ends_agrees_with_the_reference(context, reference, built, as_tensors):
    graph = executable_of("test", built).graph
    with webnn.create_context(device="cpu") as another:
        backends = [backend_of(x) for x in (another, context, reference)]
        chain = Chain([GraphStep("test", part, backends[part.target]) for part in partition(graph, TARGETS)])
        for n, m in ((3, 5), (1, 2)):
            feeds = {"x": np.linspace(-1, 1, n * 4, dtype=np.float32).reshape(n, 4), "other": np.zeros(m, np.float32)}
            values, sources = {graph.inputs[name]: array for name, array in feeds.items()}, {}
            outputs = [Output(value) for value in graph.outputs.values()]
            if as_tensors:
                sources["x"] = live_storage("x", webnn.tensor(feeds["x"], context=context), context)
                values[graph.inputs["x"]] = sources["x"].buffer
                outputs = [x._replace(destination=Destination("y", context, "float32")) for x in outputs]
            call = ChainCall(context, chain, values, {"n": n, "m": m}, outputs, sources)
            results = timeline_of(context).call("test", call.run)
            assert {type(result) for result in results} == {webnn.MLTensor if as_tensors else np.ndarray}
            for result, expected in zip(results, reference.compute(built, feeds).values(), strict=True):
                np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5, atol=1e-5)


def test_a_model_can_be_loaded_into_one_builder_twice(reference):
    source = model("m (float[n,4] x) => (float[n,4] y) { y = Add(x, x) }")
    b = webnn.MLGraphBuilder(reference)
    once = webnn.onnx.load(source, b)["y"]
    with pytest.raises(webnn.ValidationError, match="already has an input 'x'"):
        webnn.onnx.load(source, b)
    twice = b.build(webnn.onnx.load(source, b, {"x": once}))
    np.testing.assert_array_equal(reference.compute(twice, {"x": W[:2]})["y"], W[:2] * 4)


def test_back_ends_describe_themselves_as_targets(cpu, reference):
    b, x = Builder(), Value((2, 4), "float32")
    graph = b.finish({"x": x}, {"y": b.rms_normalization(b.sign(x))})
    parts = partition(graph, [backend_of(cpu).target, backend_of(reference).target])
    assert [(part.target, [node.op for node in part.graph.nodes]) for part in parts] == [
        (1, ["sign"]),
        (0, ["rms_normalization"]),
    ]
