"""What `export_js` writes: from which models, with which weights, and in which files."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from export_support import build, files_in, layers
from onnx_support import model

import webnn
from webnn._export import engine_files
from webnn._export.limits import read_target, required_target
from webnn._export.sources import prepare, read_sources
from webnn._export.verification import in_python

MATRIX = np.random.default_rng(0).standard_normal((300, 64)).astype(np.float32)


def weight_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("weights*.bin"))


@pytest.fixture
def engine(tmp_path):
    """A folder that passes for an installed onnxruntime-web."""
    (folder := tmp_path / "onnxruntime-web" / "dist").mkdir(parents=True)
    for name in (name for names in engine_files.BUILDS.values() for name in names):
        (folder / name).write_bytes(name.encode() * 100)
    (folder.parent / "package.json").write_text(json.dumps({"version": engine_files.PACKAGE.version}))
    return folder.parent


def test_every_kind_of_model_shares_one_copy_of_a_weight_and_of_its_transpose(reference, tmp_path):
    onnx.save(model("g (float[n, 64] x) => (float[n, 300] y) { y = MatMul(x, w) }", w=MATRIX.T), tmp_path / "m.onnx")
    with webnn.use(reference):
        function = webnn.function(lambda x: x @ MATRIX).concrete(webnn.MLOperandDescriptor(["rows", 300]))
    graph = build(reference, lambda b, ids: b.gather(b.constant(MATRIX), ids), ids=(["n"], "int32"))
    models = {"onnx": tmp_path / "m.onnx", "function": function, "graph": graph}
    webnn.export_js(models, tmp_path / "site", dims={"n": (1, 9), "rows": 4})
    text = (tmp_path / "site/model.mjs").read_text()
    assert (text.count("n: {min: 1, max: 9,"), "shape: [4, 300]" in text) == (2, True)
    assert weight_bytes(tmp_path / "site") == MATRIX.nbytes + 16


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({}, "a dict of models needs one or more"),
        ({1: "m.onnx"}, "each with a string as its name"),
        ({"a": 3}, r"model\['a'\] must be an MLGraph, a ConcreteFunction, or the path"),
        ("absent.onnx", "absent.onnx cannot be read"),
        (None, "model must be an MLGraph"),
    ],
)
def test_bad_models(tmp_path, models, message):
    with pytest.raises(webnn.ValidationError, match=f"^export_js: .*{message}"):
        webnn.export_js(models, tmp_path)


def test_the_model_may_be_given_as_graph(double, tmp_path):
    webnn.export_js(graph=double, directory=tmp_path)
    assert "builder.add(" in (tmp_path / "model.mjs").read_text()


def test_no_size_is_baked_into_the_weights(reference, tmp_path):
    def network(b, x):
        positions = b.range(0, x.shape[1], data_type="int64")
        return x + b.cast(positions * positions, "float32") / b.cast(b.shape(x), "float32").reduce_product()

    graph = build(reference, network, x=(["n", "m"],))
    (part,) = prepare(read_sources(graph, {}), {}, required_target())
    assert (part.prepared.problems, part.prepared.size_limits) == ([], {"n": 2**15, "m": 2**15})
    webnn.export_js(graph, tmp_path)
    assert weight_bytes(tmp_path) == 16


@pytest.mark.parametrize(
    ("weights", "share", "error"), [("float16", 0.51, 1e-3), ("int8", 0.29, 2e-2), ("int4", 0.165, 0.3)]
)
def test_stored_weights_are_smaller_and_near_the_models_own(reference, tmp_path, engine, weights, share, error):
    graph, feeds = layers(reference)
    webnn.export_js(graph, tmp_path / "plain")
    webnn.export_js(
        graph,
        tmp_path / "small",
        weights=weights,
        limits=reference.op_support_limits() | {"preferredInputLayout": "nhwc"},
        fallback=engine,
    )
    assert (tmp_path / "small/model.mjs").read_text().count("onLoad.transpose(") == 1  # That of the filter.
    (fallback,) = tmp_path.glob("small/fallback/backend-*.mjs")
    assert "onLoad.transpose(" not in re.search(r"(?s)function wasmConstants_1.*?\n}", fallback.read_text())[0]
    assert (tmp_path / "plain/model.mjs").read_text().count("onLoad.transpose(") == 0
    assert weight_bytes(tmp_path / "small") < share * weight_bytes(tmp_path / "plain")
    assert all(path.stat().st_size < 4096 for path in tmp_path.glob("small/fallback/*.bin"))  # They hold no weights.
    (part,) = prepare(read_sources(graph, {}), {}, read_target(None), weights)
    difference = np.abs(in_python(part.prepared.common, [feeds])[0]["y"] - reference.compute(graph, feeds)["y"]).max()
    assert error / 30 < difference < error


@pytest.mark.parametrize("weights", ["float16", "int4"])
@pytest.mark.parametrize(
    "table",
    [
        np.triu(np.full((64, 64), np.finfo(np.float32).min), 1),
        np.triu(np.full((64, 64), -np.inf, np.float32), 1),
        np.arange(64 * 64, dtype=np.float32).reshape(64, 64),
        MATRIX[:64] * 1e-9,
        MATRIX[:64].reshape(1, -1, 1, 1),
    ],
    ids=["mask", "infinite mask", "indices", "tiny", "vector"],
)
def test_a_constant_that_fewer_bits_would_ruin_stays_exact(reference, weights, table):
    graph = build(reference, lambda b, x: x + b.constant(table), x=(table.shape,))
    (part,) = prepare(read_sources(graph, {}), {}, read_target(None), weights)
    np.testing.assert_array_equal(in_python(part.prepared.common, [{"x": np.zeros_like(table)}])[0]["y"], table)


def test_a_divisor_keeps_its_small_elements(reference):
    table, ones = np.where(MATRIX > 2, np.float32(1e-8), MATRIX), np.ones_like(MATRIX)
    graph = build(reference, lambda b, x: x / b.constant(table), x=(table.shape,))
    (part,) = prepare(read_sources(graph, {}), {}, read_target(None), "float16")
    np.testing.assert_allclose(in_python(part.prepared.common, [{"x": ones}])[0]["y"], 1 / table, rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "float16", "int8"])
def test_quantized_weights_never_grow_or_are_stored_twice(reference, tmp_path, engine, weights):
    graph = webnn.quantize(build(reference, lambda b, x: x @ b.constant(MATRIX.T), x=(["n", 64],)))
    webnn.export_js(graph, tmp_path / "site", weights=weights, fallback=engine)
    assert sum(path.stat().st_size for path in tmp_path.glob("site/**/*.bin")) < MATRIX.nbytes * 0.19


def test_a_new_export_removes_what_the_old_one_left_and_nothing_else(reference, tmp_path, engine):
    graph, site = layers(reference)[0], tmp_path / "site"
    webnn.export_js(graph, site)
    plain = files_in(site)
    webnn.export_js(graph, site, fallback=engine, shard_size=2000)
    assert max(x.stat().st_size for x in site.rglob("*") if x.suffix in (".bin", ".wasm")) == 2000
    assert "MIT License" in (site / "fallback/LICENSE").read_text()
    mine = ["fallback/mine.txt", "weights-999.bin"]
    for name in mine:
        shutil.copy(site / "weights.bin", site / name)
    webnn.export_js(graph, site, fallback=engine, weights="int8")
    assert (len(list(site.glob("fallback/*.wasm"))), len(list(site.glob("fallback/backend-*")))) == (2, 1)
    webnn.export_js(graph, site)
    assert files_in(site) == sorted(plain + mine)


def test_a_foreign_file_in_the_fallbacks_place_is_not_replaced(double, tmp_path, engine):
    (tmp_path / "site/fallback").mkdir(parents=True)
    (tmp_path / "site/fallback/LICENSE").write_text("mine")
    with pytest.raises(webnn.ValidationError, match="LICENSE is not from an earlier export"):
        webnn.export_js(double, tmp_path / "site", fallback=engine)
    assert files_in(tmp_path / "site") == ["fallback/LICENSE"]


def test_too_many_shards_are_refused(reference, tmp_path):
    graph = build(reference, lambda b, x: x + b.constant(np.arange(2**18, dtype=np.float32)), x=([1],))
    with pytest.raises(webnn.ValidationError, match="the limit is 1000; use larger shards"):
        webnn.export_js(graph, tmp_path / "site", shard_size=1024)
    assert not (tmp_path / "site").exists()


def test_an_installed_engine_must_be_whole_and_recent(double, tmp_path, engine):
    (engine / "package.json").write_text('{"version": "1.9.0"}')
    with pytest.raises(webnn.ValidationError, match=r"has onnxruntime-web 1\.9\.0, which is too old"):
        webnn.export_js(double, tmp_path / "site", fallback=engine)
    shutil.rmtree(engine / "dist")
    with pytest.raises(webnn.ValidationError, match="it has no dist/ort"):
        webnn.export_js(double, tmp_path / "site", fallback=engine)
