"""Graphs from the builder: in another layout or data type, in a chain, and beside pywebnn."""

from __future__ import annotations

import functools
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from peers import TOOLS
from resnet import PIXELS, resnet50
from timing import compare, unmeasured

import webnn


def layouts(context: webnn.MLContext) -> Iterator[str]:
    def runner(layout: str, data_type: str) -> Any:
        pixels = np.ascontiguousarray(PIXELS.transpose(["nchw".index(axis) for axis in layout]), data_type)
        graph = resnet50(webnn.MLGraphBuilder(context), layout, data_type)
        return lambda: context.compute(graph, {"pixels": pixels})[0]

    plain = runner("nchw", "float32")
    scale = np.abs(expected := plain()).max()
    for name, other, error in (("NHWC", ("nhwc", "float32"), 1e-5), ("float16", ("nchw", "float16"), 5e-3)):
        np.testing.assert_allclose((work := runner(*other))(), expected, rtol=0, atol=error * scale)
        yield compare(work, plain, rounds=24, calls=2, pause=0.1).row(f"ResNet-50 as {name} (peer: our float32 NCHW)")


def pywebnn(context: webnn.MLContext) -> Iterator[str]:
    work = "ResNet-50 from the builder (peer: pywebnn)"
    if not (TOOLS / "pywebnn/.ready").exists():
        yield unmeasured(work, "pywebnn needs Python 3.12")
        return
    ours = functools.partial(context.compute, resnet50(webnn.MLGraphBuilder(context)), {"pixels": PIXELS})
    # Its module is called `webnn` too, so it must ignore a PYTHONPATH that leads to ours.
    command: list[Any] = [TOOLS / "pywebnn/bin/python", "-E", Path(__file__).with_name("pywebnn_peer.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def peer(pipes: Any = child) -> Any:
            print(file=pipes.stdin, flush=True)
            return json.loads(pipes.stdout.readline())

        scores = ours()[0]
        np.testing.assert_allclose(peer(), scores[0, :10], rtol=0, atol=1e-5 * np.abs(scores).max())
        yield compare(ours, peer, rounds=8, calls=1, pause=0.1).row(work)


def chain(context: webnn.MLContext) -> Iterator[str]:
    """Each graph is a transformer's feed-forward block, on 128 tokens."""
    numbers, graphs, sessions = np.random.default_rng(0), [], []
    for _ in range(3):
        b = webnn.MLGraphBuilder(context)
        x = b.input("x", [128, 384])
        hidden = webnn.nn.GELU()(x @ numbers.normal(0, 0.05, (384, 1536)))
        graphs.append(b.build({"y": x + hidden @ numbers.normal(0, 0.02, (1536, 384))}))
        with tempfile.TemporaryDirectory() as folder:
            webnn.export_onnx(graphs[-1], path := Path(folder, "block.onnx"))
            sessions.append(onnxruntime.InferenceSession(path.read_bytes()))
    start = numbers.normal(size=(128, 384)).astype(np.float32)

    def ours() -> Any:
        return functools.reduce(lambda x, graph: context.compute(graph, {"x": x})[0], graphs, start)

    def peer() -> Any:
        return functools.reduce(lambda x, session: session.run(None, {"x": x})[0], sessions, start)

    np.testing.assert_allclose(ours(), peer(), rtol=0, atol=1e-4)
    yield compare(ours, peer, rounds=24, calls=20, pause=0.1).row("three graphs in a chain")
