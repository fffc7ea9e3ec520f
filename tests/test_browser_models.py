"""Published models and large weights, exported once and run in browsers with WebNN and without."""

import numpy as np
import pytest
from export_support import build, chrome_with_webnn, published
from sites import firefox_tab, plain_chromium, visiting

import webnn
from webnn.onnx._hub import download


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """The folder of one export with no dimension fixed, and feeds at three sizes with Python's results."""
    path = published(download, "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    folder = tmp_path_factory.mktemp("minilm")
    webnn.export_js(path, folder / "site", fallback=True, shard_size=25_000_000)
    runs = []
    for batch, length in ((1, 7), (2, 16), (3, 41)):
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        mask = np.int64(np.arange(length) < length - 5 * np.arange(batch)[:, None])
        runs.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})
    with webnn.onnx.InferenceSession(path) as session:
        return folder, runs, [session.run(None, feeds)[0] for feeds in runs]


def assert_minilm_matches(tab, minilm):
    _, runs, expected = minilm
    for results, wanted in zip(tab.run_each(runs, "/site/model.mjs"), expected, strict=True):
        np.testing.assert_allclose(results["last_hidden_state"], wanted, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize(("opener", "backend"), [(chrome_with_webnn, "WebNN"), (plain_chromium, "WebAssembly")])
def test_minilm_in_chromium(minilm, opener, backend):
    with opener() as chrome:
        with chrome.tab(minilm[0]) as tab:
            assert_minilm_matches(tab, minilm)
        with visiting(chrome, minilm[0]) as visit:  # This host is not cross-origin isolated.
            visit.page.goto(f"{visit.host.origin}/site/index.html")
            visit.page.wait_for_selector("[data-state=done]")
            assert visit.page.inner_text("#status") == f"It ran on {backend} in this browser."


def test_minilm_in_firefox(minilm):
    with firefox_tab(minilm[0]) as tab:
        assert_minilm_matches(tab, minilm)


def test_a_merged_decoder_generates_with_its_cache_on_the_device(tmp_path):
    path = published(download, "hf://Xenova/whisper-tiny/onnx/decoder_model_merged.onnx")
    webnn.export_js(path, tmp_path / "site")
    assert (tmp_path / "site/weights.bin").stat().st_size < path.stat().st_size
    states, tokens = np.random.default_rng(0).standard_normal((1, 20, 384), np.float32), [50258, 50259, 50359, 50363]
    script = """
        const model = await load("site"), [states, tokens] = given, best = [];
        const keep = Object.keys(model.outputs).filter((name) => name !== "logits");
        const cache = keep.filter((name) => name.startsWith("present"));
        const feeds = {encoder_hidden_states: {data: Float32Array.from(states), shape: [1, 20, 384]}};
        count(MLContext, "readTensor");
        for (const [step, token] of tokens.entries()) {
            const input_ids = {data: BigInt64Array.of(BigInt(token)), shape: [1, 1]};
            const results = await model.run({...feeds, input_ids, use_cache_branch: Uint8Array.of(step > 0)}, {keep});
            for (const name of cache.filter((name) => !step || name.includes("decoder"))) {
                feeds[name.replace("present", "past_key_values")] = results[name];
            }
            best.push([...results.logits.slice(0, 50)]);
        }
        return [calls.readTensor, best];
    """
    with chrome_with_webnn() as chrome, visiting(chrome, tmp_path) as visit:
        reads, logits = visit(script, [states.ravel().tolist(), tokens])
    with webnn.onnx.InferenceSession(path) as session:
        feeds = {x.name: np.zeros((1, 6, 0, 64), np.float32) for x in session.get_inputs()}
        feeds |= {
            "input_ids": np.int64([tokens]),
            "encoder_hidden_states": states,
            "use_cache_branch": np.array([False]),
        }
        np.testing.assert_allclose(logits, session.run(["logits"], feeds)[0][0, :, :50], rtol=0, atol=1e-3)
    assert reads == len(tokens)


@pytest.mark.parametrize(("rows", "bits"), [("n", None), (2, None), (2, 8)])
def test_a_tied_table_over_128_mib_runs_in_a_private_window(cpu, tmp_path, rows, bits):
    table = np.random.default_rng(0).standard_normal((44_000, 768), np.float32)
    graph = build(cpu, lambda b, x: b.gather(w := b.constant(table), x) @ b.transpose(w), x=([rows], "int32"))
    graph, feeds = webnn.quantize(graph, bits=bits) if bits else graph, {"x": np.int32([5, 43_999])}
    webnn.export_js(graph, tmp_path)
    assert (tmp_path / "weights.bin").stat().st_size < table.nbytes * (0.3 if bits else 1.001)
    with chrome_with_webnn() as chrome, chrome.tab(tmp_path) as tab:
        np.testing.assert_allclose(tab.run(feeds)["y"], cpu.compute(graph, feeds)["y"], rtol=0, atol=2e-3)
