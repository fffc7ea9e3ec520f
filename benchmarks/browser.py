"""Exports in a browser, beside onnxruntime-web on the original files.

It needs npm, the extras `hub` and `browser`, a Chrome with WebNN, and the models that `make bench-browser` makes.
"""

from __future__ import annotations

import argparse
import dataclasses
import gzip
import json
import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import peers
from timing import Comparison, duration, heading, take_turns, with_mean
from workloads import Feeds, tokens

import webnn
from webnn._export.browser import Chrome, Tab, open_chrome
from webnn._export.engine_files import PACKAGE
from webnn._export.npm import fetch
from webnn.onnx._hub import download

SCRIPT = Path(__file__).with_suffix(".js").read_text("utf-8")
# For each of our back ends, the peer's smallest build that has the matching provider.
BUILDS = {"webnn": "ort.jspi.bundle.min.mjs", "wasm": "ort.wasm.bundle.min.mjs"}
PEER_FILES = (*BUILDS.values(), "ort-wasm-simd-threaded.jspi.wasm", "ort-wasm-simd-threaded.wasm")


class Workload(NamedTuple):
    name: str
    path: Path
    feeds: Feeds

    @property
    def dims(self) -> dict[str, int]:
        """The peer's WebNN provider needs fixed sizes. Our exports keep them dynamic."""
        ids = self.feeds.get("input_ids")
        return {} if ids is None else {"batch_size": 1, "sequence_length": ids.shape[1]}

    def ours(self, backend: str, **options: object) -> tuple[str, object]:
        return "ours", {"folder": f"/{self.name}", "options": {"backend": backend, **options}}

    def peer(self, backend: str) -> tuple[str, object]:
        return "peer", {"file": f"/{self.name}.onnx", "build": BUILDS[backend], "provider": backend, "dims": self.dims}


def workloads() -> list[Workload]:
    pixels = {"pixels": np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
    return [
        Workload("MiniLM", download("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"), tokens(128)),
        Workload("DistilBERT", peers.MODELS / "distilbert.onnx", tokens(128, with_types=False)),
        Workload("ResNet-50", peers.MODELS / "resnet50.onnx", pixels),
        Workload("ViT", peers.MODELS / "vit.onnx", pixels),
    ]


def call(tab: Tab, function: str, *arguments: object) -> Any:
    """Arguments and results go as JSON text, which Playwright passes far more quickly than arrays."""
    script = f"async (text) => JSON.stringify(await bench.{function}(...JSON.parse(text)))"
    return json.loads(tab.page.evaluate(script, json.dumps(arguments)))


def encoded(feeds: Feeds) -> object:
    return {name: {"type": x.dtype.name, "shape": x.shape, "values": x.ravel().tolist()} for name, x in feeds.items()}


@dataclasses.dataclass
class Race:
    chrome: Chrome
    site: Path
    work: Workload
    rounds: int

    def __post_init__(self) -> None:
        (self.site / f"{self.work.name}.onnx").symlink_to(self.work.path.absolute())
        webnn.export_js(self.work.path, self.site / self.work.name, limits=self.chrome.limits(), fallback=True)
        with webnn.onnx.InferenceSession(self.work.path) as session:
            self.expected = session.run(None, self.work.feeds)[0].ravel()

    def open(self, tab: Tab, name: str, contestant: tuple[str, object]) -> Any:
        if not tab.page.evaluate("'bench' in globalThis"):
            tab.page.evaluate(SCRIPT)
        visit = call(tab, "open", name, *contestant, encoded(self.work.feeds))
        np.testing.assert_allclose(visit.pop("result"), self.expected, rtol=0, atol=1e-3)
        return visit

    def later_runs(self, first: tuple[str, object], second: tuple[str, object]) -> Comparison:
        """The two take turns in one page, a run at a time, swapping which goes first."""
        with self.chrome.tab(self.site) as tab:
            for name, contestant in (("a", first), ("b", second)):
                self.open(tab, name, contestant)

            def seconds(name: str) -> float:
                time.sleep(0.02)  # The other's spinning threads go to sleep.
                return float(call(tab, "time", name, 1))

            return take_turns(lambda: seconds("a"), lambda: seconds("b"), self.rounds)

    def loading(self) -> Iterator[str]:
        """Each round is a new page with empty caches, which is then visited a second time."""
        contestants = {
            "export, WebNN": self.work.ours("webnn"),
            "export, WebNN, `shareWeights`": self.work.ours("webnn", shareWeights=True),
            "onnxruntime-web, WebNN": self.work.peer("webnn"),
            "export, wasm": self.work.ours("wasm"),
            "onnxruntime-web, wasm": self.work.peer("wasm"),
        }
        visits: dict[str, list[dict[str, Any]]] = {name: [] for name in contestants}
        for _ in range(max(self.rounds // 8, 2)):
            for name, contestant in contestants.items():
                visits[name].append(self._two_visits(contestant))
        for name, found in visits.items():
            files = [(self.site / path[1:]) for path in found[0]["fetched"]]
            code = b"".join(x.read_bytes() for x in files if not x.name.startswith(("weights", self.work.name)))
            sizes = f"{sum(x.stat().st_size for x in files) / 1e6:.1f} MB | {len(gzip.compress(code, 6)) / 1e3:,.0f} kB"
            times = (statistics.median(x[key] for x in found) for key in ("seconds", "second", "new size", "later"))
            yield f"| {name} | {sizes} | {' | '.join('' if math.isnan(x) else duration(x) for x in times)} |"

    def _two_visits(self, contestant: tuple[str, object]) -> dict[str, Any]:
        with self.chrome.tab(self.site) as tab:
            visit: dict[str, Any] = self.open(tab, "a", contestant)
            visit["later"] = call(tab, "time", "a", 5)
            shorter = encoded({name: x[:, :-1] for name, x in self.work.feeds.items()})
            visit["new size"] = call(tab, "time", "a", 1, shorter) if contestant[0] == "ours" else math.nan
            tab.page.reload()
            return visit | {"second": self.open(tab, "a", contestant)["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--only", nargs="+", default=["webnn", "wasm", "loading"], help="which tables to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, open_chrome() as chrome:
        site, package = Path(folder), dataclasses.replace(PACKAGE, files=tuple(f"dist/{x}" for x in PEER_FILES))
        (site / "package").symlink_to(fetch(package))
        races = [Race(chrome, site, work, max(options.rounds, 2)) for work in workloads()]
        print(f"Browser {chrome.version}, {PACKAGE.name} {PACKAGE.version}, {options.rounds} rounds")
        for backend in (name for name in BUILDS if name in options.only):
            print("\n" + heading([f"on {backend}", "export", "onnxruntime-web", "ratio: median (quartiles)"]))
            rows = (x.later_runs(x.work.ours(backend), x.work.peer(backend)).row(x.work.name) for x in races)
            for row in with_mean(rows):
                print(row, flush=True)
        if "loading" in options.only:
            columns = "download | code, gzipped | first result | second visit | first run at a new size | later runs"
            print(f"\n| {races[0].work.name} | {columns} |\n{'| --- ' * 7}|", *races[0].loading(), sep="\n")


if __name__ == "__main__":
    main()
