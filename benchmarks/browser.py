"""An export's download size and time to first result, beside onnxruntime-web's WebNN provider.

It needs npm, the extras `hub` and `browser`, and a Chrome with WebNN.
"""

from __future__ import annotations

import argparse
import gzip
import json
import shutil
import statistics
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from timing import duration

import webnn
from webnn._export.browser import Chrome, open_chrome
from webnn._export.javascript import export_js
from webnn.onnx._hub import download

PEER = "onnxruntime-web@1.31.1"
MODEL = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
DIMS = {"batch_size": 1, "sequence_length": 128}

OURS = """
    const model = await (await import("/export/model.mjs")).load();
    const run = async () => (await model.run(feeds)).last_hidden_state;
"""
# The model's download starts at once, so that it overlaps the runtime's.
THEIRS = """
    const download = fetch("/model.onnx").then((response) => response.arrayBuffer());
    const ort = await import("/package/dist/%s");
    const options = {executionProviders: ["webnn"], freeDimensionOverrides: dims};
    const session = await ort.InferenceSession.create(await download, options);
    const tensors = {};
    for (const name in feeds) tensors[name] = new ort.Tensor("int64", feeds[name], Object.values(dims));
    const run = async () => (await session.run(tensors)).last_hidden_state.data;
"""
CONTESTANTS = {
    "export_js": OURS,
    "onnxruntime-web, `all` build": THEIRS % "ort.all.min.mjs",
    "onnxruntime-web, `jspi` build": THEIRS % "ort.jspi.min.mjs",
}
VISIT = """async ([lists, dims]) => {
    const feeds = Object.fromEntries(Object.entries(lists).map(([name, x]) => [name, BigInt64Array.from(x, BigInt)]));
    let dispatches = 0;
    const {dispatch} = MLContext.prototype;
    MLContext.prototype.dispatch = function (...given) { dispatches++; return dispatch.apply(this, given); };
    const start = performance.now();
    %s
    const result = await run();
    const first = performance.now() - start, graphs = dispatches, later = [];
    for (let i = 0; i < 10; i++) {
        const before = performance.now();
        await run();
        later.push(performance.now() - before);
    }
    const files = performance.getEntriesByType("resource").map((entry) => new URL(entry.name).pathname);
    return JSON.stringify({first, later, graphs, files, result: Array.from(result)});
}"""


def prepare(site: Path, chrome: Chrome) -> tuple[dict[str, list[int]], np.ndarray[Any, Any]]:
    """Fill the folder that is served. Returns the feeds, and Python's result for them."""
    packed = subprocess.run(["npm", "pack", "--silent", PEER], cwd=site, check=True, capture_output=True, text=True)
    with tarfile.open(site / packed.stdout.strip()) as archive:
        archive.extractall(site, filter="data")
    shutil.copyfile(download(MODEL), site / "model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, tuple(DIMS.values()))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    with webnn.create_context() as context:
        b = webnn.MLGraphBuilder(context)
        graph = b.build(webnn.onnx.load(site / "model.onnx", b))
        export_js(graph, site / "export", dims=DIMS, limits=chrome.limits())
        return {name: x.reshape(-1).tolist() for name, x in feeds.items()}, context.compute(graph, feeds)[0].reshape(-1)


def row(name: str, site: Path, visits: list[dict[str, Any]]) -> str:
    files = {path: (site / path[1:]).read_bytes() for path in visits[0]["files"]}
    code = [content for path, content in files.items() if not path.endswith((".onnx", ".bin"))]
    sizes = sum(map(len, files.values())), sum(map(len, code)), sum(len(gzip.compress(x, 6)) for x in code)
    low, first, high = (duration(x / 1000) for x in statistics.quantiles([x["first"] for x in visits], n=4))
    later = duration(statistics.median(time for visit in visits for time in visit["later"]) / 1000)
    cells = [name, f"{sizes[0] / 1e6:.1f} MB", *(f"{size / 1e3:,.0f} kB" for size in sizes[1:])]
    return f"| {' | '.join(cells)} | {first} ({low} to {high}) | {later} | {visits[0]['graphs']} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, names = max(parser.parse_args().rounds, 2), list(CONTESTANTS)
    visits: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    with tempfile.TemporaryDirectory() as folder, open_chrome() as chrome:
        feeds, expected = prepare(site := Path(folder), chrome)
        for index in range(rounds + 1):  # The first round warms the browser and the disk, and does not count.
            for name in names[index % len(names) :] + names[: index % len(names)]:
                with chrome.tab(site) as tab:
                    visit = json.loads(tab.page.evaluate(VISIT % CONTESTANTS[name], [feeds, DIMS]))
                np.testing.assert_allclose(visit.pop("result"), expected, rtol=0, atol=1e-3)
                visits[name] += [visit] * bool(index)
        print(f"{MODEL} at {DIMS}, browser {chrome.version}, {PEER}, {rounds} rounds\n")
        print("| | download | of which code | code, gzipped | first result (quartiles) | later runs | WebNN graphs |")
        print("| --- " * 7 + "|", *(row(name, site, visits[name]) for name in names), sep="\n")


if __name__ == "__main__":
    main()
