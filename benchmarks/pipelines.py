"""Shipped pipelines beside @huggingface/transformers on wasm, in the same browser, all with float32 weights.

It needs npm, espeak-ng, the extras `ship` and `torch`, a Chrome with WebNN, and `make bench-ship`'s models.
"""

from __future__ import annotations

import argparse
import io
import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import peers
import soundfile
import soxr
from playwright.sync_api import BrowserType, sync_playwright
from timing import Comparison, heading

from webnn._export.browser import SWITCHES, Tab, find_chrome, serve
from webnn._export.npm import Package, fetch
from webnn._ship.pretrained import load_config
from webnn._ship.repository import open_repository
from webnn._ship.tasks.image_classification import sample_picture
from webnn._ship.tasks.image_steps import load_processor
from webnn._ship.tokenizer import load_tokenizer

SCRIPT = Path(__file__).with_suffix(".js").read_text("utf-8")
PEER = Package(
    "@huggingface/transformers",
    "4.3.2",
    "sha512-V3+dqf3iWlRYJ9I9GreM3zGQd0lAXnnoPeddmkOQYWAEE4l/+Fi6p7tx/qVUJlKQgLXGim2W76rTOzz+eC0i7g==",
    ("dist/transformers.min.js",),
)
PEERS_ENGINE = Package(
    "onnxruntime-web",
    "1.31.0-dev.20260914-8d85527a0",
    "sha512-Iy7rtadoBgxS/LLvDr3QW38DB1PNXRnr0GJMcL0TAt7c9qjgVQl83UlGCVyeAnK2InpmW8Uc3PL8XIuqtDeF6g==",
    tuple(f"dist/ort-wasm-simd-threaded.asyncify.{suffix}" for suffix in ("mjs", "wasm")),
)
SENTENCE = "A quiet, patient film that I would gladly see again."
CHAT = [{"role": "user", "content": "Explain why the sky is blue."}]


class Workload(NamedTuple):
    name: str
    task: str
    model: str
    files: str | Path  # The peer's: a repository of ONNX files, or one file that goes with the model's configuration.
    repeats: int  # How many later calls are timed, or for text generation how many tokens.


WORKLOADS = [
    Workload(
        "DistilBERT",
        "text-classification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        peers.MODELS / "distilbert.onnx",
        10,
    ),
    Workload("MiniLM", "feature-extraction", "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2", 20),
    Workload("ResNet-50", "image-classification", "microsoft/resnet-50", peers.MODELS / "resnet50.onnx", 3),
    Workload(
        "SmolLM2",
        "text-generation",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        peers.MODELS / "smollm2-fp32/model.onnx",
        48,
    ),
    Workload("Whisper", "automatic-speech-recognition", "openai/whisper-tiny", "Xenova/whisper-tiny", 1),
]


def prepare(work: Workload, site: Path) -> None:
    """Ship the model, and lay out the peer's files. What the site has already is kept."""
    if not (site / work.name).exists():
        options = "--weights", "float32", "--no-verify"
        command = [sys.executable, "-m", "webnn", "ship", f"hf://{work.model}", site / work.name, *options]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    if (folder := site / "peer" / work.name).exists():
        return
    (folder / "onnx").mkdir(parents=True)
    source = open_repository(f"hf://{work.files if isinstance(work.files, str) else work.model}")
    names = "config.json generation_config.json preprocessor_config.json tokenizer.json tokenizer_config.json".split()
    names += [f"onnx/{stem}.onnx" for stem in ("model", "encoder_model", "decoder_model_merged")]
    for name in filter(source.has, names):
        shutil.copyfile(source.path(name), folder / name)
    if source.has("vocab.txt") and not source.has("tokenizer.json"):
        load_tokenizer(source).backend_tokenizer.save(str(folder / "tokenizer.json"))
    if work.task == "image-classification":  # The peer cannot read the older form that the repository has.
        load_processor(source).save_pretrained(folder)
    if isinstance(work.files, Path):
        graph = (model := onnx.load(work.files)).graph
        renamed = {"pixels": "pixel_values", graph.output[0].name: "logits"}
        for port in (*graph.input, *graph.output):
            port.name = renamed.get(port.name, port.name)
        for ports in (x for node in graph.node for x in (node.input, node.output)):
            ports[:] = [renamed.get(name, name) for name in ports]
        for port in (x for x in graph.input if x.name.startswith("past_key_values")):  # The peer needs a head's size.
            port.type.tensor_type.shape.dim[3].dim_value = load_config(source).head_dim
        onnx.save(model, folder / "onnx/model.onnx")


def input_for(task: str, site: Path) -> object:
    if task == "image-classification":
        sample_picture().save(site / "picture.jpg")
        return "/picture.jpg"
    if task == "automatic-speech-recognition":
        spoken = subprocess.check_output(["espeak-ng", "--stdout", "-s", "140", "The weather is very nice today."])
        return soxr.resample(*soundfile.read(io.BytesIO(spoken)), 16000).tolist()
    return CHAT if task == "text-generation" else SENTENCE


def first_visit(chromium: BrowserType, site: Path, request: dict[str, Any]) -> Any:
    """Visit the page in a new profile. A private window would keep its caches in memory, as few visitors' do."""
    arrays: dict[str, bytes] = {}
    with (
        tempfile.TemporaryDirectory() as profile,
        serve(site, arrays) as origin,
        chromium.launch_persistent_context(profile, executable_path=find_chrome(), args=SWITCHES) as context,
    ):
        (page := context.new_page()).goto(f"{origin}/blank.html")
        page.wait_for_timeout(1000)  # The browser is still starting.
        return Tab(page, arrays).call(SCRIPT, request)


def race(chromium: BrowserType, site: Path, work: Workload, rounds: int) -> dict[str | None, list[dict[str, Any]]]:
    """The visits of each of our back ends, and under None the peer's."""
    request = {"task": work.task, "name": work.name, "input": input_for(work.task, site), "count": work.repeats}
    visits: dict[str | None, list[dict[str, Any]]] = {"webnn": [], None: [], "wasm": []}
    for index in range(rounds):
        for backend in list(visits)[:: 1 if index % 2 else -1]:
            visits[backend].append(first_visit(chromium, site, request | {"backend": backend}))
    expected = visits[None][0]["result"]
    for result in (visit["result"] for found in visits.values() for visit in found):
        if not (result == expected if isinstance(result, str) else np.allclose(result, expected, atol=1e-4)):
            raise AssertionError(f"{work.name} gave {result!r}, but the peer {expected!r}")
    return visits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[work.name for work in WORKLOADS])
    parser.add_argument("--site", type=Path, help="a folder that keeps the models between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        site = options.site or Path(temporary)
        for name, package in (("transformers", PEER), ("engine", PEERS_ENGINE)):
            shutil.copytree(fetch(package), site / name, dirs_exist_ok=True)
        (site / "blank.html").write_text("<!doctype html><link rel=icon href=data:,>")
        browser = subprocess.check_output([find_chrome(), "--version"], text=True).strip()
        print(f"{browser}, {PEER}, {options.rounds} rounds\n")
        print(heading(["time", "ours", "the peer", "ratio: median (quartiles)"]))
        for work in (x for x in WORKLOADS if x.name in (options.only or [x.name])):
            prepare(work, site)
            visits = race(playwright.chromium, site, work, max(options.rounds, 2))
            for what, backend in itertools.product(visits[None][0]["times"], ("webnn", "wasm")):
                times = ([visit["times"][what] for visit in visits[name]] for name in (backend, None))
                print(Comparison.of(*times).row(f"{work.name} on {backend}, {what}"), flush=True)


if __name__ == "__main__":
    main()
