"""Published ONNX models through `webnn.onnx.InferenceSession`, beside the peers on the same model."""

from __future__ import annotations

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import audio
import numpy as np
import onnxruntime
import peers
import transcribe
from hub import download
from timing import Comparison, Row, Work, calls_within, compare, unmeasured, with_mean
from workloads import Feeds, tokens

import webnn

MINILM, WHISPER = "Xenova/all-MiniLM-L6-v2", "Xenova/whisper-tiny"
SPEECH = (
    "A neural network is a graph of operators. Each one reads some tensors and makes another. The same graph can run "
    "in Python on a server, or in a browser on a telephone, and it should give the same answers in both places."
)


def workloads() -> Iterator[tuple[str, Path, Feeds]]:
    for count in (16, 128):
        yield f"MiniLM, {count} tokens", download(MINILM, "onnx/model.onnx"), tokens(count)
    yield "quantized MiniLM", download(MINILM, "onnx/model_quantized.onnx"), tokens(128)
    yield from audio_and_image_models()


def audio_and_image_models() -> Iterator[tuple[str, Path, Feeds]]:
    numbers = np.random.default_rng(0)
    mel = {"input_features": numbers.random((1, 80, 3000), np.float32)}
    yield "Whisper encoder", download(WHISPER, "onnx/encoder_model.onnx"), mel
    for name, file in (("MobileNetV2", "mobilenet_v2"), ("ResNet-50", "resnet50"), ("ViT-B/16", "vit")):
        yield name, peers.MODELS / f"{file}.onnx", {"pixels": numbers.random((1, 3, 224, 224), np.float32)}


def first_output(session: Any, feeds: Feeds) -> Work:
    names = [session.get_outputs()[0].name]
    return lambda: session.run(names, feeds)[0]


def race(ours: Work, peer: Work, rounds: int) -> Comparison:
    expected = np.array(peer())
    np.testing.assert_allclose(ours(), expected, rtol=0, atol=1e-3 * max(np.abs(expected).max(), 1))
    return compare(ours, peer, rounds=rounds, calls=calls_within(0.08, ours), pause=0.1)


def onnx_models(context: webnn.MLContext) -> Iterator[str]:
    def row(name: str, path: Path, feeds: Feeds) -> Row:
        ours, peer = webnn.onnx.InferenceSession(path, context), onnxruntime.InferenceSession(path)
        return race(first_output(ours, feeds), first_output(peer, feeds), rounds=30).row(name)

    yield from with_mean(row(*workload) for workload in workloads())
    twins = [first_output(onnxruntime.InferenceSession(download(MINILM, "onnx/model.onnx")), tokens(128)) for _ in "12"]
    yield race(twins[0], twins[1], rounds=30).row("the noise: onnxruntime against itself, on MiniLM")


def other_peers(context: webnn.MLContext) -> Iterator[str]:
    for name, path, feeds in workloads():
        if (program := path.with_suffix(".pt2")).exists():
            ours = first_output(webnn.onnx.InferenceSession(path, context), feeds)
            yield race(ours, peers.pytorch(program, feeds), rounds=10).row(f"{name} (peer: PyTorch)")


def opening(context: webnn.MLContext) -> Iterator[str]:
    for name, path, _ in list(workloads())[1:]:
        ours = functools.partial(webnn.onnx.InferenceSession, path, context)
        comparison = compare(ours, functools.partial(onnxruntime.InferenceSession, path), rounds=6, calls=1)
        yield comparison.row(f"opening {name.partition(',')[0]}")
    path = download(MINILM, "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder, webnn.create_context(device="cpu", cache_dir=folder) as cached:
        b, ours = webnn.MLGraphBuilder(cached), functools.partial(webnn.onnx.InferenceSession, path, cached)
        cached.save_graph("MiniLM", b.build(webnn.onnx.load(path, b)))
        warm = cached.compute(cached.load_graph("MiniLM"), tokens(16))[0]
        np.testing.assert_allclose(warm, first_output(ours(), tokens(16))(), rtol=0, atol=1e-5)
        comparison = compare(lambda: cached.load_graph("MiniLM"), ours, rounds=8, calls=1)
        yield comparison.row("`load_graph` of MiniLM (peer: our `InferenceSession`)")


class WithArrays:
    """An onnxruntime session whose arrays have a `destroy` method, so that the example's loop can run on it."""

    class Array(np.ndarray[Any, Any]):
        def destroy(self) -> None: ...

    def __init__(self, filename: str) -> None:
        self._session = onnxruntime.InferenceSession(download(WHISPER, f"onnx/{filename}"))
        self.get_inputs = self._session.get_inputs

    def run(self, names: list[str], feeds: Feeds) -> list[Any]:
        return [array.view(self.Array) for array in self._session.run(names, feeds)]


def transcription(context: webnn.MLContext) -> Iterator[str]:
    work = "Whisper transcription, end to end"
    if not shutil.which("espeak-ng"):
        yield unmeasured(work, "it needs espeak-ng")
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["espeak-ng", "-s", "140", "-w", path := Path(folder, "speech.wav"), SPEECH], check=True)
        samples = audio.read(path)
    ours, theirs = transcribe.Whisper(context), transcribe.Whisper(context)
    vars(theirs).update(encoder=WithArrays("encoder_model.onnx"), decoder=WithArrays("decoder_model_merged.onnx"))
    first, second = (functools.partial(lambda x: list(x.transcribe(samples)), x) for x in (ours, theirs))
    np.testing.assert_equal(first(), second())
    yield compare(first, second, rounds=10, calls=1, pause=0.1).row(work)
