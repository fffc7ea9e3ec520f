"""Measure webnn beside its peers, and print Markdown. Keep the machine otherwise idle."""

from __future__ import annotations

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import numpy as np
import onnx.parser
import onnxruntime
from builder_graphs import chain, layouts, pywebnn
from calibrated import calibrated
from chart import draw
from eager_mode import eager_mode
from engines import EXACT_HEADER, TUNED_HEADER, zoo_bfloat16, zoo_default, zoo_exact_sums, zoo_tuned
from hub import download
from isolation import isolation
from language import BANDWIDTH_HEADER, PERPLEXITY_HEADER, bandwidth, decoding, perplexity
from memory import MEMORY_HEADER, memory
from minilm import MiniLM
from peers import THREADS, processor
from published import onnx_models, opening, other_peers, transcription
from thread_pools import many_graphs
from timing import HEADER, Row, compare, duration, heading
from workloads import TINY_ONNX, tokens

import webnn


def overhead(context: webnn.MLContext) -> Iterator[str]:
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(TINY_ONNX).SerializeToString())
    b = webnn.MLGraphBuilder(context)
    graph = b.build({"y": b.relu(b.add(b.input("x", [16]), b.constant(np.ones(16))))})
    x = np.linspace(-4, 4, 16, dtype=np.float32)
    source, target = context.create_tensor([16], writable=True), context.create_tensor([16], readable=True)

    def peer() -> object:
        return session.run(["y"], {"x": x})[0]

    def compute() -> object:
        return context.compute(graph, {"x": x})["y"]

    def round_trip() -> object:
        context.write_tensor(source, x)
        context.dispatch(graph, {"x": source}, {"y": target})
        return context.read_tensor(target)

    for name, work in (("`compute`", compute), ("write + dispatch + read", round_trip)):
        np.testing.assert_equal(work(), peer())
        yield compare(work, peer, rounds=40, calls=3000).row(f"16 elements, {name}")


def minilm(context: webnn.MLContext) -> Iterator[str]:
    with webnn.use(context):
        graph = MiniLM.load().compile().graph
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session, feeds = onnxruntime.InferenceSession(path), tokens(128)
    ours = {"input_ids": feeds["input_ids"].astype(np.int32), "attention_mask": np.ones((1, 128), np.uint8)}
    mean = session.run(None, feeds)[0].mean(axis=1)
    np.testing.assert_allclose(context.compute(graph, ours)[0], mean / np.linalg.norm(mean), atol=1e-4, rtol=0)
    comparison = compare(
        lambda: context.compute(graph, ours), lambda: session.run(None, feeds), rounds=30, calls=4, pause=0.1
    )
    yield comparison.row("MiniLM written with `nn`, 128 tokens")


def building(context: webnn.MLContext) -> Iterator[str]:
    def build(nodes: int) -> None:
        b = webnn.MLGraphBuilder(context)
        x = b.input("x", [16])
        for index in range(nodes // 2):
            x = b.tanh(b.add(x, b.constant(np.full(16, index, np.float32))))
        b.build({"y": x}).destroy()

    def ten_small() -> None:
        for _ in range(10):
            build(2000)

    comparison = compare(lambda: build(20000), ten_small, rounds=4, calls=1)
    yield comparison.row("building 20,000 nodes, half of them `tanh` (peer: ten of our own 2,000)")


def importing(context: webnn.MLContext) -> Iterator[str]:
    def seconds(statement: str) -> float:
        script = f"import numpy, time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return statistics.median(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(15))

    compileall.compile_dir(Path(webnn.__file__).parent, quiet=1)  # As an installer does.
    for statement in ("import webnn", "from webnn import MLGraphBuilder, create_context"):
        yield f"| `{statement}`, after NumPy | {duration(seconds(statement))} | | |"


Benchmark = Callable[[webnn.MLContext], Iterator[str]]

# The tables of docs/measurements.md, in order: each with its title, its columns and the benchmarks that fill it.
TABLES: list[tuple[str, Sequence[str], list[Benchmark]]] = [
    ("The zoo", HEADER, [zoo_default]),
    ("The zoo, with exact integer sums", EXACT_HEADER, [zoo_exact_sums]),
    ("The zoo, with high-performance", TUNED_HEADER, [zoo_tuned]),
    ("The zoo, in bfloat16", HEADER, [zoo_bfloat16]),
    ("Calibration", HEADER, [calibrated]),
    ("Models", HEADER, [onnx_models, transcription, chain, layouts, minilm]),
    ("SmolLM2-135M-Instruct", HEADER, [decoding]),
    ("Decoding and memory bandwidth", BANDWIDTH_HEADER, [bandwidth]),
    ("Perplexity", PERPLEXITY_HEADER, [perplexity]),
    ("Other peers", HEADER, [pywebnn, other_peers]),
    ("Memory", MEMORY_HEADER, [memory]),
    ("Starting", HEADER, [opening]),
    ("Many graphs in turn", HEADER, [many_graphs]),
    ("Overheads", HEADER, [isolation, overhead, eager_mode, building, importing]),
]
CHARTED: dict[Benchmark, str] = {
    zoo_default: "default, over onnxruntime",
    zoo_tuned: "high-performance, over the faster of\nonnxruntime and OpenVINO",
}


def main() -> None:
    names = [benchmark.__name__ for _, _, benchmarks in TABLES for benchmark in benchmarks]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=names, action="append")
    names, charted = parser.parse_args().only or names, dict[str, list[Row]]()
    onnxruntime.set_default_logger_severity(3)
    print(f"onnxruntime {onnxruntime.__version__}, Python {sys.version.split()[0]}, {THREADS} threads")
    print(processor())
    for title, columns, benchmarks in TABLES:
        chosen = [benchmark for benchmark in benchmarks if benchmark.__name__ in names]
        if chosen:
            print(f"\n### {title}\n\n{heading(columns)}")
        for benchmark in chosen:
            with webnn.create_context(device="cpu") as context:
                for row in benchmark(context):
                    print(row, flush=True)
                    if isinstance(row, Row) and benchmark in CHARTED:
                        charted.setdefault(CHARTED[benchmark], []).append(row)
            time.sleep(0.2)
    if all(benchmark.__name__ in names for benchmark in CHARTED):
        draw(charted)


if __name__ == "__main__":
    main()
