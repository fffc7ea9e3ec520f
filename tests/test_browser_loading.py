"""Loading an export as a real site does: the choice of back end, downloads, the cache, Workers and a bundler."""

import functools
import os
import shutil
import subprocess

import numpy as np
import pytest
from export_support import build, chrome_with_webnn
from sites import half_of_the_file, visiting
from support import unavailable

import webnn

RUN = """const model = await load("site", given);
    return [model.backend, (await model.run({x: new Float32Array(64).fill(1)})).y[0]];"""
TRY = f"return attempt(async () => {{ {RUN} }});"
SHARDS = ["/site/weights-2.bin", "/site/weights-3.bin", "/site/weights.bin"]


def export(reference, folder, value=1, **options):
    """A model whose first result is 64 times the value, with 32 KiB of weights."""
    weight = np.full((64, 128), value, np.float32)
    weight[:, 1:] += np.random.default_rng(0).random((64, 127))
    graph = build(reference, lambda b, x: x @ b.constant(weight), x=(["n", 64],))
    webnn.export_js(graph, folder, **{"shard_size": 12_000, **options})


@pytest.fixture(scope="module")
def chrome():
    with chrome_with_webnn() as chrome:
        yield chrome


@pytest.fixture
def visit(chrome, reference, tmp_path):
    export(reference, tmp_path / "site")
    with visiting(chrome, tmp_path) as visit:
        yield visit


@pytest.fixture
def with_fallback(reference, tmp_path, visit):
    export(reference, tmp_path / "site", fallback=True, shard_size=25_000_000)
    assert max(path.stat().st_size for path in tmp_path.rglob("*")) == 25_000_000


@pytest.mark.usefixtures("with_fallback")
def test_the_first_back_end_that_works_is_taken_and_no_other_is_downloaded(visit):
    def fallback_files():
        return {name.removeprefix("/site/fallback/") for name in visit.host.fetched() if "fallback/" in name}

    origins = set()
    visit.page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    assert (visit(RUN), fallback_files(), visit.warnings) == (["webnn", 64], set(), [])
    assert visit(f"delete Navigator.prototype.ml; {RUN}") == ["webgpu", 64]
    assert {name for name in fallback_files() if "wasm" in name} == {
        "ort-wasm-simd-threaded.asyncify.wasm",
        "ort-wasm-simd-threaded.asyncify-2.wasm",
    }
    assert visit(f"delete Navigator.prototype.ml; delete Navigator.prototype.gpu; {RUN}") == ["wasm", 64]
    assert not [name for name in fallback_files() if "webgpu" in name or "asyncify" in name]
    assert visit(RUN, {"backend": "wasm"}) == ["wasm", 64]
    assert not [name for name in visit.host.fetched() if name.endswith((".bin", ".wasm"))]  # They are in the cache.
    assert (origins, visit.warnings) == ({visit.host.origin.split("/")[2]}, [])


@pytest.mark.usefixtures("with_fallback")
def test_a_back_end_that_fails_is_reported_and_the_next_is_tried(visit, tmp_path):
    refusing = "MLGraphBuilder.prototype.build = async () => { throw new DOMException('No.', 'NotSupportedError'); };"
    assert visit(refusing + TRY, {"backend": "webnn"}) == "NotSupportedError: No."
    (tmp_path / "site/fallback/webgpu.bin").unlink()
    assert visit(refusing + TRY) == ["wasm", 64]
    assert [text.split(":")[0] for text in visit.warnings] == [
        f"The model cannot run on {x}" for x in ("webnn", "webgpu")
    ]
    (tmp_path / "site/fallback/wasm.bin").unlink()
    first, *reasons = visit(refusing + TRY, {"cache": False}).splitlines()
    assert (first, reasons[0]) == ("AggregateError: The model cannot run in this browser.", "  webnn: No.")
    assert all("could not be fetched: status 404" in reason for reason in reasons[1:])


def test_float16_goes_to_wasm_where_webgpu_lacks_it(visit, reference, tmp_path):
    webnn.export_js(build(reference, lambda b, x: x + x, x=([1], "float16")), tmp_path / "half", fallback=True)
    script = """
        delete Navigator.prototype.ml;
        GPUSupportedFeatures.prototype.has = () => false;
        const model = await load("half"), {y} = await model.run({x: Float16Array.of(1.5)});
        return [model.backend, y[0], await attempt(() => load("half", {backend: "webgpu"}))];
    """
    refusal = "NotSupportedError: WebGPU is not available with the feature shader-f16, which the model needs."
    assert visit(script) == ["wasm", 3, refusal]


def test_progress_rises_to_the_size_of_the_files(visit, tmp_path):
    script = "const seen = []; await load('site', {onProgress: (x) => seen.push([x.loaded, x.total])}); return seen;"
    total = sum(path.stat().st_size for path in tmp_path.glob("site/*.bin"))
    for _ in ("from the host", "from the cache"):
        loaded, totals = zip(*visit(script), strict=True)
        assert (list(loaded), loaded[-1], set(totals)) == (sorted(set(loaded)), total, {total})


def test_a_second_visit_downloads_no_weights_and_a_new_export_evicts_the_old(visit, reference, tmp_path):
    cached = """const names = await caches.keys();
        const keys = await Promise.all(names.map(async (name) => (await caches.open(name)).keys()));
        return keys.flat().map(({url}) => new URL(url).pathname).sort();"""
    assert (visit(RUN, {"cache": False}), visit(cached), visit.host.fetched(".bin")) == (["webnn", 64], [], SHARDS)
    export(reference, tmp_path / "other", shard_size=None)
    visit("await load('other');" + RUN)
    assert visit.host.fetched(".bin") == ["/other/weights.bin", *SHARDS]
    assert (visit(RUN), visit.host.fetched(".bin")) == (["webnn", 64], [])
    export(reference, tmp_path / "site", 2, shard_size=None)
    assert (visit(RUN), visit(cached)) == (["webnn", 128], ["/other/weights.bin", "/site/weights.bin"])


def test_a_damaged_or_full_or_forbidden_cache_is_survived(visit):
    visit(RUN)
    damage = """const cache = await caches.open((await caches.keys())[0]), [a, b] = await cache.keys();
        const bytes = await (await cache.match(a)).bytes();
        await cache.put(a, new Response(bytes.fill(0, 100)));
        await cache.put(b, new Response("short"));"""
    visit.host.fetched()
    assert (visit(damage + RUN), len(visit.host.fetched(".bin"))) == (["webnn", 64], 2)
    assert (visit(RUN), visit.host.fetched(".bin"), visit.warnings) == (["webnn", 64], [], [])
    visit("await caches.delete((await caches.keys())[0]);")
    session = visit.page.context.new_cdp_session(visit.page)
    session.send("Storage.overrideQuotaForOrigin", {"origin": visit.host.origin, "quotaSize": 1000})
    assert visit(RUN) == ["webnn", 64]
    forbidden = "Object.defineProperty(window, 'caches', {get() { throw new DOMException('No.', 'SecurityError'); }});"
    assert visit(forbidden + RUN) == ["webnn", 64]
    assert [text.split(": ")[1] for text in visit.warnings] == ["QuotaExceededError", "SecurityError"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-16],
        lambda content: content + bytes(16),
        lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
        lambda content: b"<!doctype html>",
    ],
    ids=["short", "long", "one bit", "a page"],
)
def test_a_damaged_file_is_refused_and_not_cached(visit, tmp_path, damage):
    content = (path := tmp_path / "site/weights-2.bin").read_bytes()
    path.write_bytes(damage(content))
    message = visit(TRY)
    assert ("weights-2.bin" in message, message.endswith("is cut short, or belongs to another export.")) == (True, True)
    path.write_bytes(content)
    assert visit(RUN) == ["webnn", 64]


@pytest.mark.parametrize("place", [2**19 + 15, 2**19 + 16, -1])
def test_every_block_of_a_large_file_is_checked(visit, reference, tmp_path, place):
    weight = np.ones((64, 5000), np.float32)
    webnn.export_js(build(reference, lambda b, x: x @ b.constant(weight), x=(["n", 64],)), tmp_path / "site")
    assert visit(RUN, {"cache": False}) == ["webnn", 64]
    content = bytearray((path := tmp_path / "site/weights.bin").read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    assert visit(TRY).endswith("is cut short, or belongs to another export.")


def test_a_broken_connection_is_tried_once_more(visit):
    visit.host.faults[SHARDS[0]] = half_of_the_file
    assert "weights-2.bin" in visit(TRY, {"cache": False})

    def once(handler):
        del visit.host.faults[SHARDS[0]]
        half_of_the_file(handler)

    visit.host.faults[SHARDS[0]] = once
    assert visit(RUN) == ["webnn", 64]


def test_a_silent_host_ends_in_an_abort_or_a_timeout(visit):
    visit.host.faults |= dict.fromkeys(SHARDS, functools.partial(half_of_the_file, hangs=True))
    script = """
        count(MLContext, "destroy");
        const stop = new AbortController(), onProgress = ({loaded, total}) => loaded > total * 0.45 && stop.abort();
        const during = await attempt(() => load("site", {signal: stop.signal, onProgress}));
        return [during, calls.destroy, await attempt(() => load("site", {signal: AbortSignal.abort("early")}))];
    """
    during, destroyed, before = visit(script)  # So all three were being fetched at once.
    assert (during.split(":")[0], destroyed, before) == ("AbortError", 1, "early")
    fast_clock = "const every = setInterval; globalThis.setInterval = (tick, time) => every(tick, time / 50);"
    assert visit(fast_clock + TRY).startswith(f"TimeoutError: The download from {visit.host.origin}/site/ got no data")


IN_A_WORKER = """
    import {load} from "./site/model.mjs";
    onmessage = async ({data: backend}) => {
        try {
            const model = await load({backend});
            postMessage([model.backend, (await model.run({x: new Float32Array(64).fill(1)})).y[0]]);
        } catch (error) {
            postMessage(String(error));
        }
    };
"""
ASK = "const ask = (worker, x) => new Promise((f) => { worker.onmessage = (e) => f(e.data); worker.postMessage(x); });"


@pytest.mark.usefixtures("with_fallback")
def test_in_a_worker(visit, tmp_path):
    (tmp_path / "worker.mjs").write_text(IN_A_WORKER)
    for backend in ("webnn", "webgpu", "wasm"):
        assert visit(ASK + "return ask(new Worker('/worker.mjs', {type: 'module'}), given);", backend) == [backend, 64]


@pytest.mark.usefixtures("with_fallback")
def test_through_vite_under_a_sub_path(visit, reference, tmp_path):
    vite = shutil.which(os.environ.get("WEBNN_VITE", "vite")) or unavailable("WEBNN_VITE does not name Vite")
    webnn.export_js(build(reference, lambda b, x: x * b.constant([3.0, 4.0]), x=([2],)), tmp_path / "tiny")
    export(reference, tmp_path / "second", 2)
    (tmp_path / "worker.mjs").write_text(IN_A_WORKER)
    (tmp_path / "index.html").write_text('<!doctype html><script type="module" src="./main.mjs"></script>')
    (tmp_path / "main.mjs").write_text(f"""
        import * as site from "./site/model.mjs";
        import * as second from "./second/model.mjs";
        import * as tiny from "./tiny/model.mjs";
        {ASK}
        const first = async (module, length, backend) =>
            (await (await module.load({{backend}})).run({{x: new Float32Array(length).fill(1)}})).y[0];
        globalThis.results = async () => [
            await first(site, 64), await first(site, 64, "wasm"), await first(second, 64), await first(tiny, 2),
            await ask(new Worker(new URL("./worker.mjs", import.meta.url), {{type: "module"}}), "wasm"),
        ];
    """)
    done = subprocess.run([vite, "build", "--base", "./"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for expected_downloads in (True, False):  # The exports share a folder now, and none may evict another.
        visit.page.goto(f"{visit.host.origin}/dist/index.html")
        assert visit.page.evaluate("results()") == [64, 64, 128, 3, ["wasm", 64]]
        assert bool(visit.host.fetched((".bin", ".wasm"))) == expected_downloads
