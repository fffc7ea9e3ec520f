"""Exports in a real browser."""

import math
import os

import classify
import numpy as np
import pytest
import wpt
from export_support import build, chrome_with_webnn, layers, legalized, published
from sampling import SPEC_OPERATORS
from support import assert_close

import webnn
from webnn._conformance import graphs
from webnn._conformance.compare import compare
from webnn._conformance.judge import unsupported
from webnn._conformance.values import array
from webnn._export.browser import BACKENDS
from webnn._export.javascript import export_js
from webnn._export.limits import read_target
from webnn._export.sources import prepare, read_sources
from webnn._export.verification import in_python
from webnn.onnx._hub import download

ODD_NAMES = ["__proto__", "</script><img src=x onerror='window.hit=1'>", "a\0b", "a\0c", "\udc80", "\udc81", "\\udc80"]
ODD_NAMES += ["line\nbreak\u2028*/`${hit=1}`", "then", "constructor", "0", "日本語😀", '"\\']


@pytest.fixture(scope="module")
def chrome():
    with chrome_with_webnn() as chrome:
        yield chrome


@pytest.fixture(scope="module")
def limits(chrome):
    return chrome.limits()


@pytest.fixture(scope="module")
def site(chrome, tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    with chrome.tab(root) as tab:
        yield root, tab


@pytest.fixture
def in_browser(site):
    """Export a graph to a folder of its own, and run it there."""

    def run(graph, feeds, **options):
        root, tab = site
        folder = str(len(os.listdir(root)))
        export_js(graph, root / folder, **options)
        return tab.run(feeds, f"/{folder}/model.mjs")

    return run


def assert_matches_python(in_browser, context, graph, feeds, **options):
    actual, expected = in_browser(graph, feeds, **options), context.compute(graph, feeds)
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert_close(actual[name], wanted, name)
    return actual


def test_minilm(cpu, in_browser, limits):
    path = published(download, "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    b = webnn.MLGraphBuilder(cpu)
    graph = b.build(webnn.onnx.load(path, b))
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 16))
    feeds = {"input_ids": ids, "attention_mask": np.int64(np.arange(16) < [[16], [9]]), "token_type_ids": ids * 0}
    for chosen in (None, limits):
        actual = in_browser(graph, feeds, dims={"batch_size": 2, "sequence_length": 16}, limits=chosen)
        np.testing.assert_allclose(actual["last_hidden_state"], cpu.compute(graph, feeds)[0], rtol=0, atol=1e-3)


def test_resnet18(cpu, in_browser, limits):
    graph = build(cpu, lambda b, x: published(classify.load)(x), x=(["batch", 3, 224, 224],))
    feeds = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    for chosen in (None, limits):
        actual = in_browser(graph, feeds, dims={"batch": 1}, limits=chosen)
        np.testing.assert_allclose(actual["y"], cpu.compute(graph, feeds)[0], rtol=0, atol=1e-3)


@pytest.fixture(scope="module")
def cases_by_operator():
    wpt.require("wpt/conformance")
    wpt.require("edge")
    found = {}
    for (case,) in (item.values for item in wpt.cases("wpt/conformance") + wpt.cases("edge")):
        if len(calls := case["graph"]["operators"]) == 1:
            found.setdefault(wpt.snake_case(calls[0]["name"]), []).append(case)
    return found


@pytest.mark.parametrize("op", sorted({*SPEC_OPERATORS} - {"is_nan", "is_infinite"}))  # They have no cases.
def test_conformance(reference, in_browser, limits, cases_by_operator, op):
    """Up to six cases, evenly spread over the small ones that the browser lists the types of."""

    def runs_there(case):
        sizes = (math.prod(x["descriptor"]["shape"]) for x in case["graph"]["inputs"].values())
        return max(sizes) < 10**6 and not unsupported(limits, case)

    cases = list(filter(runs_there, cases_by_operator[op]))
    assert cases
    for case in cases[:: math.ceil(len(cases) / 6)]:
        next(iter(case["graph"]["inputs"].values()))["constant"] = False  # Or it might fold, and never reach WebNN.
        graph = graphs.build(reference, case)
        results = in_browser(
            graph, {name: array(case["graph"]["inputs"][name]) for name in graph.inputs}, limits=limits
        )
        for name, expected in case["graph"]["expectedOutputs"].items():
            assert compare(results[name], expected, case["tolerance"], output=name, call="run") is None, case["name"]


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.average_pool2d(x, window_dimensions=[3, 3], padding=[1, 0, 2, 1], output_shape_rounding="ceil"),
        lambda b, x: b.max_pool2d(x, window_dimensions=[2, 2], dilations=[2, 1]),
        lambda b, x: b.max_pool2d(-b.abs(x), window_dimensions=[3, 3], padding=[2, 0, 0, 1]),
        lambda b, x: b.conv_transpose2d(x, b.constant(np.ones((2, 3, 3, 3))), padding=[2, 1, 0, 1], strides=[2, 2]),
        lambda b, x: b.conv_transpose2d(x, b.constant(np.ones((2, 1, 2, 3))), groups=2, dilations=[2, 1]),
        lambda b, x: b.pad(x, [0, 0, 1, 2], [0, 1, 0, 3], mode="edge"),
        lambda b, x: b.resample2d(x, sizes=[2, 9]),
        lambda b, x: b.softplus(x * 9),
        lambda b, x: b.gather_elements(x, b.cast(x / 3, "int32"), axis=2),
        lambda b, x: b.sign(b.sqrt(x)),
        lambda b, x: b.slice(x, [0] * 4, [1, 2, 4, 6], strides=[2] * 4),
        lambda b, x: b.reduce_sum(b.reshape(x, [1, 2, 2, 2, 1, 2, 3]), axes=[6]),
        lambda b, x: b.div(b.cast(x * 1e8, "int32"), b.cast(x / 9, "int32")),
        lambda b, x: b.pow(b.cast(x, "int32"), b.constant(9, "int32")),
    ],
)
def test_calls_that_chromium_would_get_wrong_or_refuse(reference, in_browser, function):
    feeds = {"x": np.arange(-24, 24, dtype=np.float32).reshape(1, 2, 4, 6)}
    assert_matches_python(in_browser, reference, build(reference, function, x=([1, 2, 4, 6],)), feeds)


def test_edge_values_survive(reference, in_browser):
    def network(b, x, n):
        padded = {str(value): b.pad(x, [1], [0], value=value) for value in (math.nan, -math.inf)}
        big = b.pad(n, [0], [1], value=2**62 + 1) + b.constant(-(2**53) - 1, "int64")
        odd = b.concat([x, b.constant([math.nan, math.inf])], 0)
        padded |= {
            "nan?": b.is_nan(odd),
            "infinite?": b.is_infinite(odd),
            "mask": x * 0 * b.constant(np.finfo("f").min),
        }
        return {**padded, "zero": b.concat([x, b.constant([-0.0])], 0) * b.constant(-0.0), "big": big}

    graph = build(reference, network, x=([1],), n=([1], "int64"))
    results = assert_matches_python(in_browser, reference, graph, {"x": np.float32([2]), "n": np.int64([2**63 - 1])})
    assert np.signbit(results["zero"]).tolist() == [True, False]


def test_outputs_that_are_inputs_constants_twins_or_empty(reference, in_browser, limits):
    def network(b, past, x, sizes):
        both, table = b.concat([past, x], 0), b.constant(np.arange(600, dtype=np.uint8))
        outputs = {"present": both, "a": (y := b.neg(both)), "b": y, "shape": b.shape(sizes), "none": b.relu(past)}
        return outputs | {"rows": b.reshape(table, [2, 300]), "columns": b.reshape(table, [300, 2])}

    graph = build(reference, network, past=([webnn.MLDynamicDimension("p", 0), 2],), x=([1, 2],), sizes=(["n"],))
    feeds = {"past": np.zeros((0, 2), np.float32), "x": np.float32([[1, 2]]), "sizes": np.zeros(5, np.float32)}
    for chosen in (None, limits):
        assert_matches_python(in_browser, reference, graph, feeds, dims={"p": 0, "n": 5}, limits=chosen)


def test_four_bit_tensors_that_the_browser_lacks(reference, in_browser, limits):
    def network(b, x):
        scale, zero = b.constant([0.5]), b.constant([3], "uint4")
        dense = b.dequantize_linear(b.constant(np.arange(4001) % 16, "uint4"), scale, zero)
        return b.quantize_linear(dense + b.dequantize_linear(x, scale, zero), scale, b.constant([-2], "int4"))

    feeds = {"x": (np.arange(4001) % 7).astype(wpt.dtype("uint4"))}
    graph = build(reference, network, x=([4001], "uint4"))
    assert_matches_python(in_browser, reference, graph, feeds, limits=limits, shard_size=1024)


@pytest.mark.parametrize("weights", ["float16", "int8", "int4"])
def test_stored_weights_are_decoded_alike_in_python_and_on_every_back_end(reference, site, limits, weights):
    graph, feeds = layers(reference)
    (part,) = prepare(read_sources(graph, {}), {}, read_target(limits), weights)
    (expected,) = in_python(part.prepared.common, [feeds])
    export_js(graph, site[0] / weights, limits=limits, weights=weights, fallback=True, shard_size=2**20)
    for backend in BACKENDS:
        actual = site[1].run(feeds, f"/{weights}/model.mjs", backend=backend)
        np.testing.assert_allclose(actual["y"], expected["y"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "derive",
    [
        lambda b, w: b.transpose(b.reshape(w, [4, 5, 6, 8]), permutation=[2, 0, 3, 1]),
        lambda b, w: b.slice(b.reshape(w, [4, 30, 8]), [1, 2, 1], [3, 20, 7]),
        lambda b, w: (w - b.constant(np.arange(40.0))) * b.constant(np.arange(24.0)[:, None]) + b.constant(0.5),
        lambda b, w: b.expand(b.reshape(w, [24, 1, 40]), [2, 24, 3, 40]),
    ],
)
@pytest.mark.parametrize(("data_type", "blocks"), [("uint4", (6, 5)), ("int4", (1, 40)), ("int8", (24, 1))])
def test_constants_that_are_computed_as_the_weights_load(reference, site, in_browser, derive, data_type, blocks):
    numbers = np.random.default_rng(0)
    low = 0 if data_type == "uint4" else -8

    def network(b, x):
        stored, zeros = (b.constant(numbers.integers(low, low + 16, shape), data_type) for shape in ((24, 40), blocks))
        return x * derive(b, b.dequantize_linear(stored, b.constant(numbers.random(blocks) + 0.1), zeros))

    graph = build(reference, network, x=([1],))
    assert [node.op for node in legalized(graph, read_target(None)).graph.nodes] == ["mul"]
    assert_matches_python(in_browser, reference, graph, {"x": np.float32([2])})


@pytest.mark.parametrize("past", [2, "past"])
def test_attention_over_a_cache_on_wasm(reference, site, past):
    def network(b, x, past_key, past_value):
        key, value = b.concat([past_key, x.sin()], 2), b.concat([past_value, x.cos()], 2)
        y = b.softmax(x @ b.transpose(key, permutation=[0, 1, 3, 2]), 3) @ value
        return {"y": y, "key": key, "value": value}

    graph = build(reference, network, x=([1, 2, 1, 8],), past_key=([1, 2, past, 8],), past_value=([1, 2, past, 8],))
    lengths = {"x": 1, "past_key": 2, "past_value": 2}
    feeds = {name: np.random.default_rng(len(name)).random((1, 2, n, 8), np.float32) for name, n in lengths.items()}
    export_js(graph, site[0] / f"cache-{past}", fallback=True)
    actual = site[1].run(feeds, f"/cache-{past}/model.mjs", backend="wasm")
    for name, expected in reference.compute(graph, feeds).items():
        assert_close(actual[name], expected, name)


def test_float16_weights_need_no_float16_array(reference, chrome, tmp_path):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    export_js(build(reference, lambda b, x: x * b.constant(every).cast("float32"), x=([1],)), tmp_path)
    with chrome.tab(tmp_path) as tab:
        tab.page.evaluate("delete globalThis.Float16Array")
        np.testing.assert_array_equal(tab.run({"x": np.float32([1])})["y"], every.astype(np.float32))


def test_the_names_of_dimensions_stay_text(reference, site):
    names = [*ODD_NAMES, "builder", "class", "relu_1", "size_1", "Math", "n + 1", 'new URL("./notes.txt"']
    b, feeds = webnn.MLGraphBuilder(reference), {f"x{i}": np.ones(i + 2, np.float32) for i in range(len(names) + 1)}
    inputs = [b.input(key, [name]) for key, name in zip(feeds, [*names, "n"], strict=True)]
    graph = b.build(
        {f"y{i}": b.pad(b.slice(x, [0], [x.shape[0] // 2]).relu(), [1], [x.shape[0]]) for i, x in enumerate(inputs)}
        | {"z": b.pad(inputs[-1], [1], [0])}
    )
    export_js(graph, site[0] / "names", fallback=True)
    assert "</script" not in (site[0] / "names/model.mjs").read_text("utf-8")
    for backend in ("webnn", "wasm"):
        actual = site[1].run(feeds, "/names/model.mjs", backend=backend)
        assert {k: x.tolist() for k, x in actual.items()} == {
            k: x.tolist() for k, x in reference.compute(graph, feeds).items()
        }


def test_names_and_labels_stay_text(reference, chrome, in_browser, tmp_path):
    b = webnn.MLGraphBuilder(reference)
    graph = b.build({name: b.neg(b.input(name, []), label=name) for name in ODD_NAMES})
    assert_matches_python(in_browser, reference, graph, {x: np.array(i, np.float32) for i, x in enumerate(ODD_NAMES)})
    export_js(graph, tmp_path)
    assert "</script" not in (tmp_path / "model.mjs").read_text("utf-8")
    with chrome.tab(tmp_path, "/index.html") as tab:
        tab.page.wait_for_selector("[data-state=done]")
        assert ODD_NAMES[1] in tab.page.inner_text("#outputs")
        assert tab.page.evaluate("[window.hit, document.images.length]") == [None, 0]


def test_run_checks_its_feeds_and_may_overlap(reference, chrome, limits, tmp_path):
    export_js(build(reference, lambda b, x: b.abs(x), x=([2], "int64")), tmp_path, limits=limits)
    script = """async () => {
        const model = await (await import("/model.mjs")).load();
        const x = (...values) => BigInt64Array.from(values, BigInt);
        const bad = [{}, {x: x(1, 2), z: 1}, {x: [1, 2]}, {x: x(1)}, {x: x(1, 2 ** 31)}];
        const feeds = [{x: x(-1, 2)}, ...bad, {x: x(3, -4)}];
        const results = await Promise.all(feeds.map((item) => model.run(item).then(({y}) => `${y}`, String)));
        return [model.backend, model.graph instanceof MLGraph, model.outputs.y.dataType, ...results];
    }"""
    with chrome.tab(tmp_path) as tab:
        assert tab.page.evaluate(script) == [
            "webnn",
            True,
            "int64",
            "1,2",
            'TypeError: The input "x" is missing.',
            'TypeError: There is no input "z". The inputs are ["x"].',
            'TypeError: The input "x" is int64, so it takes a BigInt64Array, not object.',
            'TypeError: The input "x" has shape [2], so its length is 2, not 1.',
            'RangeError: The input "x" holds 2147483648, but this export computes it in a narrower type, '
            "which is exact only from -2147483647 to 2147483647.",
            "3,4",
        ]


def test_the_weights_of_another_export_are_refused(reference, chrome, tmp_path):
    for name, value in (("old", 1.0), ("new", 2.0)):
        export_js(build(reference, lambda b, x, v=value: x + b.constant([v, v]), x=([2],)), tmp_path / name)
    (tmp_path / "old/weights.bin").replace(tmp_path / "new/weights.bin")
    with chrome.tab(tmp_path / "new", "/index.html") as tab:
        tab.page.wait_for_selector("[data-state=failed]")
        assert "belongs to another export" in tab.page.inner_text("#error")


def test_the_page_shows_timings_or_how_to_get_them(reference, chrome, tmp_path):
    export_js(build(reference, lambda b, x: x + b.constant(41, "int32"), x=([1], "int32")), tmp_path)
    with chrome.tab(tmp_path, "/index.html") as tab:
        page = tab.page
        page.wait_for_selector("[data-state=done]")
        assert all(page.inner_text(f"#{name}").endswith(" ms") for name in ("load", "first", "median"))
        assert (page.inner_text("#outputs").split(), page.is_visible("#enable")) == (["y", "int32[1]", "42"], False)
        page.add_init_script("delete Navigator.prototype.ml")
        page.reload()
        page.wait_for_selector("[data-state=unavailable]")
        assert "about://flags/#web-machine-learning-neural-network" in page.inner_text("#enable:visible")
        page.goto((tmp_path / "index.html").as_uri())
        assert "webnn serve" in page.inner_text("#serve:visible")
