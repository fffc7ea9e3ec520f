"""`webnn.quantize` with `calibration`."""

import logging
import pickle
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from calibration_support import (
    NETWORKS,
    Network,
    Nodes,
    batches,
    built,
    efficientnet,
    error,
    resnet,
    samples,
    transformer,
    unet,
)

import webnn
from webnn import nn
from webnn._backends.ort import probes
from webnn._quantization.encodings import best_range, rounded_weight
from webnn._quantization.equalization import candidates, equalized
from webnn._quantization.placement import Placement
from webnn._quantization.preparation import prepared
from webnn._quantization.statistics import Channels, Histogram
from webnn._runtime.graph import compile_graph

X = {"x": samples(4, 3, 16, 16)}
CLOSE = 0.05  # Rounding to 8 bits costs about 1% in each layer.


def refuses(message):
    return pytest.raises(webnn.ValidationError, match=message)


def calibrated(graph, data, **options):
    reports = []
    return webnn.quantize(graph, calibration=data, report=reports.append, **options), *reports


@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_stays_close_on_other_data_and_in_every_form(context, tmp_path, network):
    graph = built(context, network)
    small = webnn.quantize(graph, bits=8, calibration=batches())
    assert (small.inputs, small.outputs) == (graph.inputs, graph.outputs)
    nodes, expected = Nodes(small), context.compute(graph, X)["y"]
    layers = [x for x in nodes.graph.nodes if x.op in ("conv2d", "conv_transpose2d", "gemm", "matmul")]
    in_floats = [x for x in layers if [nodes.stored(value) for value in x.inputs[:2]] != ["int8", "int8"]]
    assert len(in_floats) == 2 * (network is transformer)  # The two products of attention have no weight.
    assert not nodes.counts["batch_normalization"]
    result = context.compute(small, X)["y"]
    assert 1e-4 < error(result, expected) < CLOSE
    small.save(path := tmp_path / "small.safetensors")
    np.testing.assert_array_equal(context.compute(webnn.load(path, context), X)["y"], result)
    webnn.export_onnx(small, path := tmp_path / "small.onnx")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # Without VNNI, its kernels would saturate.
    assert error(onnxruntime.InferenceSession(path, options).run(None, X)[0], expected) < CLOSE


@pytest.mark.parametrize("network", NETWORKS)
def test_folding_and_equalization_keep_the_float_result(reference, network):
    graph = built(reference, network)
    placement = Placement(prepared(Nodes(graph).graph, ()), ())
    statistics = {value: Channels(layers[0].axis, 2) for value, layers in candidates(placement).items()}
    for value, channels in statistics.items():
        values = samples(50, value.shape[channels.axis])
        values[:, 1] *= 100
        for _ in range(2):
            channels.add(values.reshape((1,) * (channels.axis - 1) + values.shape) if channels.axis else values.T)
    even, changed = equalized(placement, statistics, ())
    assert changed
    for rewritten in (placement.graph, even):
        result = reference.compute(compile_graph("test", reference, rewritten), X)["y"]
        assert error(result, reference.compute(graph, X)["y"]) < 1e-5


def test_a_region_stays_in_integers(cpu):
    nodes = Nodes(webnn.quantize(built(cpu, resnet), calibration=batches()))
    assert not nodes.counts["relu"]
    assert nodes.counts["quantize_linear"] == 8  # The input, and each node's result but the last.
    assert nodes.operand_types("sum") == ["int8", "int8"]
    for label in ("stem", "narrow", "wide", "head"):
        assert nodes.operand_types(label) == ["int8", "int8", "int32"]
        (step, _), (scales, zeros), (bias_scales, _) = map(nodes.parameters, nodes.labelled[label].inputs)
        assert scales.size == nodes.labelled[label].output.shape[1]
        assert not zeros.any()
        np.testing.assert_array_equal(bias_scales, scales.ravel() * step.item())
    np.testing.assert_equal(*(nodes.parameters(nodes.labelled[x].inputs[0]) for x in ("max_pool2d_0", "narrow")))
    nodes = Nodes(webnn.quantize(built(cpu, unet), calibration=batches()))
    joined = [*nodes.labelled["concat_0"].inputs, nodes.labelled["conv2d_2"].inputs[0]]
    assert len({tuple(x.item() for x in nodes.parameters(value)) for value in joined}) == 1


def test_onnxruntime_finds_its_integer_kernels_in_an_export(cpu, tmp_path):
    webnn.export_onnx(webnn.quantize(built(cpu, resnet), calibration=batches()), path := tmp_path / "small.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(path, options)
    kernels = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert [kernels.count(x) for x in ("QuantizeLinear", "QLinearConv", "QLinearAdd", "QGemm")] == [1, 3, 1, 1]


def test_activations_and_gates_keep_a_region_whole(cpu):
    nodes = Nodes(webnn.quantize(built(cpu, efficientnet), calibration=batches()))
    assert nodes.operand_types("mul_3") == [None, None]  # Nothing is rounded between `leaky_relu` and its factor.
    assert nodes.operand_types("reduce_mean_0") == ["int8"]
    assert all(nodes.operand_types(label) == ["int8", "int8"] for label in ("mul_0", "mul_2", "add_0"))


def test_outputs_that_fold_away_still_save(cpu, tmp_path):
    n = Network(cpu)
    x = n.b.input("x", [2, 16])
    graph = n.b.build({"y": n.linear(x, 4), "same": n.b.reshape(x, [2, 16]), "fixed": n.constant([1, -2]).relu()})
    webnn.quantize(graph, calibration=samples(20, 16)).save(path := tmp_path / "graph")
    results = cpu.compute(webnn.load(path, cpu), {"x": samples(2, 16)})
    np.testing.assert_equal([results["same"], results["fixed"]], [samples(2, 16), [1, 0]])


def test_a_transformer_rounds_only_what_its_weights_multiply(cpu):
    nodes = Nodes(webnn.quantize(built(cpu, transformer), calibration=batches()))
    assert {x.op for x in nodes.graph.nodes if any(map(nodes.stored, x.inputs))} == {"matmul"}


@pytest.mark.parametrize(("low", "high", "stays"), [(0, 6, False), (-0.5, 1, False), (1, 2, True), (-2, -1, True)])
def test_a_clamp_goes_only_if_the_range_does_its_work(context, monkeypatch, low, high, stays):
    monkeypatch.setattr(probes, "behavior", lambda: probes.Behavior(saturates=False))  # Weights get all 8 bits.

    graph = built(context, lambda n, x: n.conv(n.b.clamp(n.conv(x, 8), min_value=low, max_value=high), 4))
    small = webnn.quantize(graph, calibration=batches())
    assert Nodes(small).counts["clamp"] == stays
    assert error(context.compute(small, X)[0], context.compute(graph, X)[0]) < 0.02


def test_what_cannot_be_folded_stays(reference):
    def network(n, x):
        shared, filter = n.conv(x, 4), n.weight(4, 4, 1, 1)
        tied = n.normalized(n.b.conv2d(n.normalized(shared) + shared, filter))
        flipped = n.b.conv2d(tied, filter).relu() * n.constant([[[1]], [[-1]], [[2]], [[0]]])
        return n.normalized(n.conv(n.normalized(n.conv(flipped, 4).relu()), 16), axis=2)

    graph = built(reference, network)
    folded = compile_graph("test", reference, prepared(Nodes(graph).graph, ()))
    assert (Nodes(folded).counts["batch_normalization"], Nodes(folded).counts["mul"]) == (4, 1)
    np.testing.assert_array_equal(reference.compute(folded, X)[0], reference.compute(graph, X)[0])


def test_one_dimensional_convolutions_fold_through_their_reshapes(context):
    def network(n, x):
        for channels in (8, 4):
            image = n.b.reshape(x, [4, x.shape[1], 1, 16])
            x = n.normalized(n.b.reshape(n.conv(image, channels), [4, channels, 16])).relu()
        return x

    graph, feeds = built(context, network, (4, 3, 16)), {"x": samples(4, 3, 16)}
    small = webnn.quantize(graph, calibration=batches(shape=(4, 3, 16)))
    assert not {"relu", "batch_normalization"} & Nodes(small).counts.keys()
    assert error(context.compute(small, feeds)[0], context.compute(graph, feeds)[0]) < CLOSE


def test_features_of_very_different_sizes_all_count(context):
    sizes = np.float32(np.geomspace(0.1, 100, 16))
    graph = built(context, lambda n, x: x @ n.constant(samples(16, 8) / sizes[:, None]), ("n", 16))
    small, feeds = webnn.quantize(graph, calibration=samples(200, 16) * sizes), {"x": samples(9, 16, seed=5) * sizes}
    assert error(context.compute(small, feeds)[0], context.compute(graph, feeds)[0]) < 0.03


def test_dead_channels_and_constant_activations(context):
    def network(n, x):
        filter = samples(4, 3, 1, 1) * np.float32([0, 1e-30, 1, 1]).reshape(4, 1, 1, 1)
        x = n.b.conv2d(x, n.constant(filter), bias=n.constant([0.5, 3, -1e4, 0])).relu()
        dead = n.b.conv2d(x, n.constant(np.zeros((4, 4, 1, 1)))).relu()
        return n.conv(dead, 4) + n.conv(x, 4)

    graph = built(context, network)
    for data in (X["x"], np.zeros_like(X["x"]), np.full_like(X["x"], -3), X["x"] * 1e-30):
        small = webnn.quantize(graph, calibration=data)
        assert error(context.compute(small, {"x": data})[0], context.compute(graph, {"x": data})[0]) < 0.02


def test_the_mean_error_of_a_weight_goes_into_the_bias(reference):
    weight = np.full((64, 1), 0.4 / 127)  # Each of these rounds to 0.
    weight[0] = 1
    graph = built(reference, lambda n, x: n.b.gemm(x, n.constant(weight)), ("n", 64))
    feeds = {"x": 1 + samples(100, 64) / 100}
    small = webnn.quantize(graph, calibration=[feeds])
    assert error(reference.compute(small, feeds)[0], reference.compute(graph, feeds)[0]) < 0.005


@pytest.mark.parametrize(("saturates", "largest"), [(False, 127), (True, 64)])
def test_weights_suit_the_quickest_exact_kernel(reference, monkeypatch, saturates, largest):
    monkeypatch.setattr(probes, "behavior", lambda: probes.Behavior(saturates))
    small = webnn.quantize(graph := built(reference, resnet), calibration=batches())
    weights = [x for x in Nodes(small).graph.constants.values() if x.dtype == np.int8 and x.size > 1 and x.any()]
    assert {abs(x).max() for x in weights} == {largest}
    assert error(reference.compute(small, X)[0], reference.compute(graph, X)[0]) < CLOSE


def test_errors_cancel_within_a_window():
    weight = samples(8, 3, 3, 5) * 60
    errors = rounded_weight(weight, np.float32(1), (1, 2)) - weight
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum((1, 2))).max() <= 0.5 < np.abs((np.rint(weight) - weight).sum((1, 2))).max()


def test_a_histogram_does_not_depend_on_the_order_and_clips_only_what_pays():
    parts = [np.random.default_rng(0).laplace(size=200_000).astype("f4") * x for x in (0, 0.01, 1, 1)]
    first, second = Histogram(), Histogram()
    for one, other in zip(parts, parts[::-1], strict=True):
        first.add(one)
        second.add(other)
    np.testing.assert_array_equal(first.counts, second.counts)
    assert first.counts.sum() == 600_000
    low, high = best_range([first], may_clip=True)
    assert first.low <= low < -8 < 8 < high <= first.high
    assert high - low < first.high - first.low
    (uniform := Histogram()).add(samples(100_000))
    assert best_range([uniform], may_clip=True) == (uniform.low, uniform.high)


def test_float16(context):
    graph = built(context, resnet, data_type="float16")
    small = webnn.quantize(graph, calibration=batches())
    assert (small.inputs, small.outputs) == (graph.inputs, graph.outputs)
    assert Nodes(small).operand_types("stem") == ["int8", "int8", "int32"]
    assert error(context.compute(small, X)[0], context.compute(graph, X)[0]) < CLOSE


def test_dynamic_sizes_keep_their_checks(context):
    graph = built(context, unet, ("n", 3, "height", "width"))
    small = webnn.quantize(graph, calibration=(samples(n, 3, 4 * n, 20 - 2 * n, seed=n) for n in range(1, 7)))
    assert error(context.compute(small, X)[0], context.compute(graph, X)[0]) < CLOSE
    with refuses("concat"):
        context.compute(small, {"x": samples(1, 3, 7, 8)})
    with refuses("calibration batch 1: concat"):
        webnn.quantize(graph, calibration=[X, samples(1, 3, 7, 8)])


def test_a_graph_that_is_partly_quantized(context):
    graph = built(context, resnet)
    for labels in (["narrow", "head"], ["stem"], ["sum", "wide"]):
        partly = webnn.quantize(graph, calibration=batches(), exclude=labels)
        whole = webnn.quantize(partly, calibration=batches())
        for label in ("stem", "narrow", "wide", "head"):
            assert Nodes(whole).operand_types(label) == ["int8", "int8", "int32"]
        assert error(context.compute(whole, X)[0], context.compute(graph, X)[0]) < CLOSE
    with refuses("nothing to calibrate.*not quantized already"):
        webnn.quantize(whole, calibration=batches())


def fragile(n, x):
    """The third product takes the small difference of two large numbers, which 8 bits cannot."""
    x = n.linear(n.linear(x, 16, "first").tanh(), 16).tanh()
    pair = n.b.concat([x + 50, x * 0.9 + 50], 1)
    return n.linear(n.b.matmul(pair, n.constant(np.vstack([np.eye(16), -np.eye(16)]) * 10), label="fragile"), 4)


def test_the_report_finds_the_node_to_exclude(cpu, caplog):
    graph, feeds = built(cpu, fragile, ("n", 16)), {"x": samples(64, 16)}
    small, report = calibrated(graph, [feeds])
    assert isinstance(report, webnn.CalibrationReport)
    measured = error(cpu.compute(small, feeds)[0], cpu.compute(graph, feeds)[0])
    assert (report.batches, report.outputs) == (1, {"y": pytest.approx(measured)})
    assert next(iter(report.nodes)) == "fragile"
    assert set(report.nodes) == {"first", "matmul_1", "fragile", "matmul_3"}
    assert f"{report.nodes['fragile']:.2%}  fragile" in str(report)
    _, alone = calibrated(graph, [feeds], exclude=["first", "matmul_*"])
    assert alone.nodes == pytest.approx({"fragile": alone.outputs["y"]}, rel=0.01)
    better, report = calibrated(graph, [feeds], exclude="fragile")
    assert report.outputs["y"] < CLOSE < 0.3 < measured
    assert Nodes(better).operand_types("fragile") == [None, None]
    with caplog.at_level(logging.WARNING, "webnn"):
        webnn.quantize(graph, calibration=[feeds], exclude=["fragile"])
        assert not caplog.text
        webnn.quantize(graph, calibration=[feeds])
    assert f"output 'y' has an error of {measured:.0%}" in caplog.text


def test_an_excluded_node_reads_floats(cpu):
    nodes = Nodes(webnn.quantize(built(cpu, resnet), calibration=batches(), exclude=["wide", "norm"]))
    assert nodes.operand_types("wide") == [None] * 3
    assert nodes.operand_types("norm") == [None] * 5
    assert nodes.operand_types("narrow") == ["int8", "int8", "int32"]


def test_outputs_of_integers_and_infinities(cpu):
    n = Network(cpu)
    scores = n.linear(n.b.input("x", ["n", 16]), 50)
    masked = scores + n.constant([-np.inf] + [0] * 49)
    graph, feeds = n.b.build({"top": n.b.arg_max(scores, 1), "masked": masked}), {"x": samples(500, 16)}
    small, report = calibrated(graph, [feeds])
    assert 0 < report.outputs["top"] == np.mean(cpu.compute(small, feeds)[0] != cpu.compute(graph, feeds)[0])
    assert 0 < report.outputs["masked"] < 0.02


def test_the_forms_of_the_data_agree(cpu):
    n = Network(cpu)
    graph = n.b.build({"y": n.linear(n.b.input("a", [2, 8]), 4) * n.b.input("b", [2, 1])})
    a, b = samples(3, 2, 8), samples(3, 2, 1)

    def reusing_a_buffer():
        buffer = np.empty((2, 8), np.float32)
        for buffer[...], other in zip(a, b, strict=True):
            yield buffer, other

    forms = [
        [{"b": y.tolist(), "a": x.astype(float)} for x, y in zip(a, b, strict=True)],
        reusing_a_buffer(),
        [[webnn.tensor(x, context=cpu), y] for x, y in zip(a, b, strict=True)],
        {"a": a, "b": b},
        {"a": a.reshape(6, 8), "b": b.reshape(6, 1)},
    ]
    first, *others = (calibrated(graph, form)[1] for form in forms)
    assert first.batches == 3
    assert all(other == first for other in others)


def test_memory_does_not_grow_with_the_data(cpu):
    graph, peaks = built(cpu, lambda n, x: n.linear(x, 4), (1024, 256)), []
    for count in (20, 60):
        tracemalloc.start()
        webnn.quantize(graph, calibration=batches(count, (1024, 256)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2**21  # The further batches take 40 MiB.


class Tied(nn.Module):
    def __init__(self):
        self.table, self.head, self.hidden = nn.Embedding(70, 64), nn.Linear(64, 70, bias=False), nn.Linear(64, 64)
        self.head.weight = self.table.weight

    def forward(self, ids, gain=2, unused=None):
        return {"logits": self.head(self.hidden(self.table(ids)).tanh()) * gain, "note": "tied"}


@pytest.fixture
def module():
    weights = {"table.weight": samples(70, 64), "hidden.weight": samples(64, 64) / 9, "hidden.bias": samples(64)}
    return Tied().load_state_dict(weights)


def ids(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 70, shape, np.int32)


def test_modules_and_functions_keep_their_arguments_and_results(context, module):
    with webnn.use(context):
        function = webnn.function(module)
        concrete = function.concrete(ids(3, 5), unused=samples(2))
        expected = concrete(ids(3, 5), unused=samples(2))["logits"]
        varied = [ids(8, length) for length in (9, 20, 13)]
        for model, data, extra in [
            (module, iter(varied), {}),
            (function, [{"ids": x} for x in varied], {}),
            (module, ids(60, 5), {}),
            (concrete, ids(60, 5), {"unused": samples(2)}),
        ]:
            small = webnn.quantize(model, calibration=data)
            assert isinstance(small, webnn.ConcreteFunction)
            result = small(ids=ids(3, 5), **extra)
            assert result["note"] == "tied"
            assert 1e-4 < error(result["logits"], expected) < CLOSE
            stored = [x for x in Nodes(small.graph).graph.constants.values() if x.size >= 4096]
            assert sorted((x.dtype.name, x.size) for x in stored) == [("int8", 64 * 64), ("int8", 70 * 64)]
        assert error(pickle.loads(pickle.dumps(small))(ids(3, 5), **extra)["logits"], expected) < CLOSE
        assert error(webnn.quantize(concrete, 8)(ids(3, 5), **extra)["logits"], expected) < CLOSE
        with refuses("batch 1 does not fit the arguments"):
            webnn.quantize(module, calibration=[ids(2, 2), {"idz": ids(2, 2)}])
        with refuses("batch 1: its arrays have the ranks"):
            webnn.quantize(module, calibration=[ids(2, 2), ids(2)])


def test_a_function_that_needs_a_fixed_batch(cpu):
    weight = samples(8, 4)
    function = webnn.function(lambda x: sum(x[i : i + 1] for i in range(x.shape[0])) @ weight)
    with webnn.use(cpu):
        small = webnn.quantize(function, calibration=[samples(3, 8, seed=seed) for seed in range(9)])
        assert error(small(samples(3, 8)), function(samples(3, 8))) < CLOSE


def test_onnx_models_and_sessions(cpu, tmp_path):
    webnn.export_onnx(graph := built(cpu, resnet), path := tmp_path / "model.onnx")
    session = webnn.onnx.InferenceSession(path, cpu, {"n": 4})
    with webnn.use(cpu):
        for model in (path, str(path), path.read_bytes(), session):
            small = webnn.quantize(model, calibration=batches())
            assert error(cpu.compute(small, X)[0], cpu.compute(graph, X)[0]) < CLOSE
    assert small.inputs["x"].shape == (4, 3, 16, 16)
    session.destroy()
    with pytest.raises(webnn.InvalidStateError, match="the session was destroyed"):
        webnn.quantize(session, calibration=batches())


def with_one(number):
    x = samples(4, 3, 16, 16)
    x[1, 1, 1, 1] = number
    return x


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 4}, "bits is 4, but calibration gives 8 bits"),
        ({"block_size": 32}, "takes no block_size"),
        ({"report": True}, "report must be a function"),
        ({"exclude": ["stme"]}, r"no node 'stme' to exclude \(did you mean 'stem'\?\)"),
        ({"exclude": ["?"]}, "the labels are 'stem', "),
        ({"exclude": [3]}, "labels of nodes, not 3"),
        ({"exclude": "*"}, "nothing to calibrate.*or excluded"),
        ({"calibration": None, "exclude": ["stem"]}, "exclude needs calibration"),
        ({"calibration": None, "report": print}, "report needs calibration"),
        ({"calibration": []}, "holds no batch"),
        ({"calibration": samples(0, 3, 16, 16)}, "holds no sample"),
        ({"calibration": 5}, "an iterable of batches, not 5"),
        ({"calibration": "data.npz"}, "numpy.load"),
        ({"calibration": [X, {"xx": X["x"]}]}, r"batch 1: there is no input 'xx' \(did you mean 'x'\?\)"),
        ({"calibration": [{}]}, "batch 0: input 'x' is missing"),
        ({"calibration": [(X["x"], np.ones(4))]}, "it has 2 arrays, but the inputs are 'x'"),
        ({"calibration": [samples(4, 16, 16, 3)]}, r"batch 0: input 'x' has shape \[4, 16, 16, 3\]"),
        ({"calibration": samples(16, 16)}, r"input 'x' has shape \[16, 16\]"),
        ({"calibration": ["cat.png"]}, "batch 0: input 'x' must be real numbers"),
        ({"calibration": [X, with_one(np.nan)]}, "batch 1: input 'x' holds a NaN"),
        ({"calibration": [with_one(np.inf)]}, "batch 0: input 'x' holds a NaN or an infinity"),
    ],
)
def test_refusals(cpu, options, message):
    with refuses(message):
        webnn.quantize(built(cpu, resnet), **{"calibration": [X], **options})


def test_refusals_that_name_a_node(cpu):
    for network, message in [
        (lambda n, x: n.conv(n.b.log(x, label="log"), 4), r"the result of log \[log\] holds a NaN"),
        (lambda n, x: x @ n.constant(np.full((16, 2), np.inf)), r"the weight of matmul \[matmul_0\] holds"),
        (lambda n, x: x @ x, "nothing to calibrate"),
    ]:
        with refuses(message):
            webnn.quantize(built(cpu, network), calibration=[X])
