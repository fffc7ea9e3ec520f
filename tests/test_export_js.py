"""`export_js` without a browser: its rewrites before against after on the reference, its errors and its files."""

import dataclasses
import json
import math

import numpy as np
import pytest
import wpt
from export_support import build, is_within_ranges, legalized, run_legalized, sizes_of
from sampling import SPEC_OPERATORS, Draw, Recording, arguments, chain, first_operand, leader
from support import assert_close

import webnn
from webnn._export.javascript import export_js
from webnn._export.limits import read_target, required_target
from webnn._operators.definition import OPERATORS
from webnn._operators.support import camel_case

REQUIRED = required_target()
NHWC = dataclasses.replace(REQUIRED, layout="nhwc")
NCHW = dataclasses.replace(REQUIRED, layout="nchw")
WIDE = ("int64", "uint64", "uint32", "int32")


def ops(result):
    return [node.op for node in result.graph.nodes]


def assert_same_after(reference, graph, feeds, target):
    result = legalized(graph, target, sizes_of(graph, feeds))
    assert result.problems == []
    expected = reference.compute(graph, {name: feeds[name] for name in graph.inputs})
    actual = run_legalized(reference, result, feeds)
    assert actual.keys() == {name for name, array in expected.items() if array.size}
    for name, array in actual.items():
        assert_close(array, expected[name], str(graph))
    return result


def random_call(reference, op, seed, **options):
    d = Draw(f"{op} {seed}", special=options.pop("special", False), empty=options.get("dynamic", False))
    limits = OPERATORS[op].limits[leader(op)]
    kwargs = arguments(d, op, first_operand(d, op, d.randint(limits.min_rank, limits.max_rank)))
    recording = Recording(reference, seed, **options)
    return recording.b.build({f"y{i}": y for i, y in enumerate(recording.call(op, kwargs))}), recording.feeds


def without(limits, *names, data_type=None):
    """Our own limits, less some operators or a data type."""

    def strip(item):
        if isinstance(item, dict):
            return {key: strip(value) for key, value in item.items() if key not in map(camel_case, names)}
        return [x for x in item if x != data_type] if isinstance(item, list) else item

    return {**strip(limits), "preferredInputLayout": None}


def test_the_required_limits_are_the_specs():
    wpt.require("wpt")
    path = wpt.DATA / "wpt/operators.json"
    expected = {
        (wpt.snake_case(name), wpt.snake_case(role)): ({*x["requiredDataTypes"]}, *x["requiredRanks"].values())
        for name, op in json.loads(path.read_text())["operators"].items()
        for role, x in op["operands"].items()
    }
    expected["dequantize_linear", "zero_point"][0].remove("int32")  # It must be of the input's type, which never is.
    ours = REQUIRED.operators.items()
    assert {(op, role): ({*x[0]}, *x[1:]) for op, support in ours for role, x in support.roles.items()} == expected


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_any_type_and_rank_fits_the_required_limits_with_the_same_result(reference, op):
    compared = 0
    for seed in range(24):
        special = seed % 4 == 1 and op != "conv_transpose2d"  # See docs/browser.md on infinite filters.
        graph, feeds = random_call(reference, op, seed, special=special)
        if (result := legalized(graph, NHWC if seed % 2 else NCHW)).problems:
            # Only wide integers that may overflow can stand in the way, and 4-bit constants of a high rank.
            assert any(name in str(graph) for name in (*WIDE, "int4")), result.problems
        elif is_within_ranges(result, feeds):
            assert_same_after(reference, graph, feeds, NHWC if seed % 2 else NCHW)
            compared += 1
    assert compared >= 6


@pytest.mark.parametrize("op", SPEC_OPERATORS)
def test_dynamic_and_empty_sizes_are_folded_away(reference, op):
    compared = 0
    for seed in range(12):
        try:
            graph, feeds = random_call(reference, op, seed, dynamic=True)
            results = reference.compute(graph, {name: feeds[name] for name in graph.inputs})
        except webnn.ValidationError:  # The operator has no result for this empty operand.
            continue
        if any(array.size for array in results.values()):
            nodes = assert_same_after(reference, graph, feeds, read_target(None)).graph.nodes
            assert all(OPERATORS[node.op].in_spec for node in nodes)
            assert all(size > 0 for node in nodes for x in (*node.inputs, *node.outputs) for size in x.shape)
            compared += 1
    assert compared


def test_chains_of_operators_fit_with_the_same_result(reference):
    compared = 0
    for seed in range(150):
        calls = chain(Draw(seed), reference, SPEC_OPERATORS, 5)
        if not calls or any(result.dtype == np.float16 for *_, result in calls):  # Its rounding compounds.
            continue
        recording = Recording(reference, seed)
        graph = recording.b.build({"y": recording.replay(calls)})
        if not (result := legalized(graph, NHWC)).problems and is_within_ranges(result, recording.feeds):
            assert_same_after(reference, graph, recording.feeds, NHWC)
            compared += 1
    assert compared >= 30


@pytest.mark.parametrize(
    "op",
    "batch_normalization clamp gelu gemm gru_cell hard_sigmoid hard_swish identity instance_normalization is_infinite "
    "is_nan layer_normalization leaky_relu linear lstm_cell max_pool2d not_equal pad prelu reciprocal reduce_l2 relu "
    "sigmoid softmax softsign tile triangular".split(),
)
def test_an_operator_that_the_browser_lacks_is_spelled_in_others(reference, op):
    target = read_target(without(reference.op_support_limits(), op))
    for seed in range(12):
        d = Draw(f"{op} {seed}", types={leader(op): "float32"})
        recording = Recording(reference, seed, constants=0)
        results = recording.call(op, arguments(d, op, first_operand(d, op)))
        graph = recording.b.build({f"y{i}": y for i, y in enumerate(results)})
        assert op not in ops(assert_same_after(reference, graph, recording.feeds, target))


def test_float16_is_carried_in_float32_but_an_explicit_cast_must_round(reference):
    target = read_target(without(reference.op_support_limits(), data_type="float16"))
    graph = build(reference, lambda b, x: b.tanh(b.mul(x, b.constant(3, "float16"))), x=([4], "float16"))
    assert ops(assert_same_after(reference, graph, {"x": np.float16([0.1, -2, 0, 9])}, target)) == ["mul", "tanh"]
    graph = build(reference, lambda b, x: b.cast(b.cast(x, "float16"), "float32"), x=([4],))
    assert "float16" in str(legalized(graph, target).problems[0])


def test_wide_inputs_are_bounded_as_tightly_as_the_arithmetic_needs(reference):
    def input_range(function):
        graph = build(reference, function, x=([1000], "int64"))
        return assert_same_after(reference, graph, {"x": np.arange(1000)}, REQUIRED).input_ranges["x"]

    assert input_range(lambda b, x: b.gather(b.constant(np.arange(9.0)), x)) == (-(2**31) + 1, 2**31 - 1)
    assert input_range(lambda b, x: b.add(x, b.constant(1, "int64"))) == (-(2**24), 2**24)
    assert input_range(lambda b, x: b.cumulative_sum(x, 0)) == (-(2**20), 2**20)


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.mul(x, x, label="here"),
        lambda b, x: b.add(x, b.constant(2**40, "int64"), label="here"),
        lambda b, x: b.pad(x, [1], [1], value=2**40, label="here"),
        lambda b, x: b.cast(b.exp(b.cast(x, "float32")), "int64", label="here"),
    ],
)
def test_integers_that_may_not_fit_are_refused_by_name(reference, tmp_path, function):
    limits = without(reference.op_support_limits(), data_type="int64")
    with pytest.raises(webnn.NotSupportedError, match=r"(?s)export_js: .*\[here\]: .* is int64"):
        export_js(build(reference, function, x=([3], "int64")), tmp_path / "out", limits=limits)
    assert not (tmp_path / "out").exists()


def test_a_missing_operator_and_an_oversized_tensor_are_refused_by_name(reference, tmp_path):
    graph, limits = build(reference, lambda b, x: b.cos(x, label="wave"), x=([300],)), reference.op_support_limits()
    (path := tmp_path / "limits.json").write_text(json.dumps(without(limits, "cos")))
    with pytest.raises(webnn.NotSupportedError, match=r"cos \[wave\]: there is no cos operator"):
        export_js(graph, tmp_path, limits=path)
    with pytest.raises(webnn.NotSupportedError, match=r"cos \[wave\]: input has 1200 bytes, but maxTensorByteLength"):
        export_js(graph, tmp_path, limits={**limits, "maxTensorByteLength": 1000})


def test_images_stay_in_the_preferred_layout_between_convolutions(reference):
    numbers = np.random.default_rng(0)

    def network(b, x):
        def weights(*shape):
            return b.constant(numbers.random(shape) / 4)

        y = b.batch_normalization(b.conv2d(x, weights(16, 3, 3, 3), padding=[1] * 4), weights(16), weights(16)).relu()
        quantized = b.constant(numbers.integers(-9, 9, (16, 1, 3, 3)), "int8")
        filter = b.dequantize_linear(quantized, weights(16, 1, 1, 1), b.constant(np.zeros((16, 1, 1, 1), np.int8)))
        y = b.conv2d(b.pad(y, [0, 0, 1, 1], [0, 0, 1, 1]), filter, groups=16) + y * weights(16, 1, 1)
        y = b.concat([y, y * b.reduce_mean(y, axes=[2, 3], keep_dimensions=True)], 1)
        return b.resample2d(b.max_pool2d(y, window_dimensions=[2, 2]), scales=[2, 2])

    graph = build(reference, network, x=([1, 3, 6, 5],))
    result = assert_same_after(reference, graph, {"x": numbers.random((1, 3, 6, 5), np.float32)}, NHWC)
    assert [index for index, op in enumerate(ops(result)) if op == "transpose"] == [0, len(ops(result)) - 1]
    layouts = [(x.options["input_layout"], x.options["filter_layout"]) for x in result.graph.nodes if x.op == "conv2d"]
    assert layouts == [("nhwc", "ohwi"), ("nhwc", "ihwo")]


@pytest.mark.parametrize("limits", [None, "int4"])
def test_the_download_does_not_grow(reference, tmp_path, limits):
    def network(b, x):
        numbers = np.random.default_rng(0)
        packed, tied = b.constant(numbers.integers(-8, 8, (256, 256)), "int4"), b.constant(numbers.random((256, 256)))
        dense = b.dequantize_linear(packed, b.constant([[0.5]]), b.constant([[0]], "int4"))
        return x @ dense @ tied @ b.transpose(tied) + b.expand(b.constant([1.0, 2.0]).tile([128]), [256, 256])

    limits = limits and without(reference.op_support_limits(), data_type=limits)
    export_js(build(reference, network, x=([256, 256],)), tmp_path, limits=limits)
    assert 0 < (tmp_path / "weights.bin").stat().st_size - 256 * 256 * 4.5 < 2048


@pytest.mark.parametrize("shape", [(4096, 1), (1, 4096), (2, 2048)])
def test_a_weight_is_stored_with_its_outputs_first(reference, tmp_path, shape):
    weight = np.arange(4096, dtype=np.float32).reshape(shape)
    export_js(build(reference, lambda b, x: x @ b.constant(weight), x=([3, shape[0]],)), tmp_path)
    assert (tmp_path / "weights.bin").read_bytes()[16:] == weight.T.tobytes()


def test_sizes_become_constants(reference):
    def network(b, x):
        return x + b.cast(b.range(0, x.shape[1]), "float32") * b.cast(b.shape(x), "float32").reduce_product()

    graph = build(reference, network, x=(["n", "m"],))
    assert ops(assert_same_after(reference, graph, {"x": np.ones((2, 3), np.float32)}, REQUIRED)) == ["add"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"seq": 3}}, "split: splits=2 does not divide .* seq = 3"),
        ({"dims": {"seq": (2, 9)}}, r"dims\['seq'\] is 9, outside the range 1 to 8"),
        ({"dims": {"seq": (4, 2)}}, "min is greater than its max"),
        ({"dims": {"seq": (1, 2, 3)}}, r"must be a size or \(min, max\)"),
        ({"weights": "int2"}, "weights is 'int2', which is not one of 'float16', 'int8', 'int4'"),
        ({"shard_size": 25}, "shard_size is 25, outside the range 1024 to"),
        ({"shard_size": "25MB"}, "shard_size must be an integer"),
        ({"fallback": 1}, "fallback must be True, False or the folder of onnxruntime-web"),
        ({"fallback": "."}, "is not a copy of onnxruntime-web: it has no package.json"),
        ({"graph": "twice"}, "give model or graph, not both"),
        ({"dims": {"batch": 1, "seq": 2, "sec": 2}}, r"dims names 'sec' \(did you mean 'seq'\?\)"),
        ({"dims": {"batch": 1, "seq": 10}}, r"dims\['seq'\] is 10, outside the range 1 to 8"),
        ({"dims": {"batch": 0, "seq": 2}}, r"dims\['batch'\] is 0"),
        ({"dims": {"batch": 1.5, "seq": 2}}, "must be an integer"),
        ({"dims": {"batch": 1, "seq": 3}}, "split: splits=2 does not divide .* seq = 3"),
        ({"dims": [1, 2]}, "dims must map names"),
        ({"limits": {}}, "no operator is listed"),
        ({"limits": 3}, "limits must be a dictionary or the path"),
        ({"limits": "no such file.json"}, "cannot be read"),
        ({"limits": {"add": {"a": {"dataTypes": "float32"}}}}, r"add\.a must have dataTypes"),
        ({"limits": {"add": {}, "preferredInputLayout": "chw"}}, "preferredInputLayout is 'chw'"),
    ],
)
def test_bad_arguments(reference, tmp_path, options, message):
    seq = webnn.MLDynamicDimension("seq", max_size=8)
    graph = build(reference, lambda b, x: b.split(x, 2, axis=1)[0], x=(["batch", seq],))
    with pytest.raises(webnn.ValidationError, match=f"^export_js: .*{message}"):
        export_js(graph, tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


def test_only_an_earlier_export_is_replaced(double, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        export_js(double, tmp_path)
    assert {x.name for x in tmp_path.iterdir()} == {
        "index.html",
        "model.d.mts",
        "model.mjs",
        "notes.txt",
        "weights.bin",
    }
    (tmp_path / "index.html").write_text("my page")
    with pytest.raises(webnn.ValidationError, match=r"index\.html is not from an earlier export"):
        export_js(double, tmp_path)
    assert [(tmp_path / name).read_text() for name in ("index.html", "notes.txt")] == ["my page", "mine"]
    with pytest.raises(webnn.OperationError, match="cannot be written"):
        export_js(double, tmp_path / "notes.txt")
    with pytest.raises(webnn.ValidationError, match="must be an MLGraph"):
        export_js(b"graph".split(), tmp_path)
    double.destroy()
    with pytest.raises(webnn.InvalidStateError, match="export_js: the graph was destroyed"):
        export_js(double, tmp_path)


def test_the_module_reads_as_webnn(reference, tmp_path):
    def network(b, x, n):
        y = b.conv2d(x, b.constant(np.ones((2, 1, 1, 1))), strides=[2, 2], label="stem")
        y = b.linear(b.clamp(y, max_value=6), alpha=0.1, beta=-0.0) * b.constant(math.nan)
        return {"y": y, "m": b.pad(n, [1], [0], value=2**63 - 1)}

    export_js(build(reference, network, x=([1, 1, 4, 4],), n=([1], "int64")), tmp_path)
    body = (tmp_path / "model.mjs").read_text().partition("function record(builder, weight) {\n")[2].partition("\n}")[0]
    assert [line.strip().partition(" //")[0] for line in body.splitlines()] == [
        'const input_1 = builder.input("x", {dataType: "float32", shape: [1, 1, 4, 4]});',
        'const input_2 = builder.input("n", {dataType: "int64", shape: [1]});',
        'const weight_1 = weight({dataType: "float32", shape: [2, 1, 1, 1]}, 0, 16);',
        'const conv2d_1 = builder.conv2d(input_1, weight_1, {strides: [2, 2], label: "stem"});',
        "const clamp_1 = builder.clamp(conv2d_1, {minValue: -Infinity, maxValue: 6});",
        "const linear_1 = builder.linear(clamp_1, {alpha: 0.1, beta: -0});",
        'const mul_1 = builder.mul(linear_1, builder.constant("float32", NaN));',
        "const pad_1 = builder.pad(input_2, [1], [0], {value: 9223372036854775807n});",
        "return {y: mul_1, m: pad_1};",
    ]
    assert '"n": BigInt64Array;' in (tmp_path / "model.d.mts").read_text()


@pytest.mark.parametrize("name", ["index.html", "model.mjs"])
def test_an_edited_export_is_not_replaced(double, tmp_path, name):
    webnn.export_js(double, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))  # As git may.
    webnn.export_js(double, tmp_path)
    (tmp_path / name).write_bytes(edited := (tmp_path / name).read_bytes().replace(b"const ", b"let ", 1))
    with pytest.raises(webnn.ValidationError, match="was edited"):
        webnn.export_js(double, tmp_path)
    assert (tmp_path / name).read_bytes() == edited
