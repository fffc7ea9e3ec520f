"""Published ONNX models through `webnn.onnx.InferenceSession`, beside onnxruntime's."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from hub import download
from timing import compare

import webnn

Feeds = dict[str, np.ndarray[Any, Any]]


def workloads() -> Iterator[tuple[str, Path, Feeds]]:
    numbers = np.random.default_rng(0)
    ids = numbers.integers(1000, 30000, (1, 128))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    yield "MiniLM, 128 tokens", download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokens
    yield "quantized MiniLM, 128 tokens", download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), tokens

    mel = {"input_features": numbers.random((1, 80, 3000), np.float32)}
    yield "Whisper encoder", download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"), mel
    step = {"input_ids": ids[:, :1], "use_cache_branch": np.array([True])}
    step["encoder_hidden_states"] = numbers.random((1, 1500, 384), np.float32)
    for layer, part in np.ndindex(4, 2):
        for side, length in (("decoder", 32), ("encoder", 1500)):
            name = f"past_key_values.{layer}.{side}.{['key', 'value'][part]}"
            step[name] = numbers.random((1, 6, length, 64), np.float32)
    yield "Whisper decoder, one step", download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"), step

    phonemes = {"input_ids": np.array([[0, 50, 47, 54, 57, 0]])}
    phonemes |= {"style": np.zeros((1, 256), np.float32), "speed": np.ones(1, np.float32)}
    yield "Kokoro", download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), phonemes

    for path in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx")):
        (image,) = onnxruntime.InferenceSession(path).get_inputs()
        yield path.stem.removeprefix("light_"), path, {image.name: numbers.random(image.shape, np.float32)}


def measure(context: webnn.MLContext, name: str, path: Path, feeds: Feeds) -> Iterator[str]:
    def ours() -> webnn.onnx.InferenceSession:
        return webnn.onnx.InferenceSession(path, context)

    def peer() -> Any:
        return onnxruntime.InferenceSession(path)

    is_float = "quantized" not in name  # The targets are for float models.
    opening = compare(ours, peer, rounds=6, calls=1)
    session, theirs = ours(), peer()
    results = session.run(None, feeds)
    start = time.perf_counter()
    expected = theirs.run(None, feeds)
    calls = math.ceil(0.06 / (time.perf_counter() - start))
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_equal(actual.shape, wanted.shape)
        if name != "Kokoro":  # Its waveform depends on rounding errors; tests/test_onnx_models.py compares it in parts.
            np.testing.assert_allclose(actual, wanted, atol=5e-3)
    running = compare(
        lambda: session.run(None, feeds), lambda: theirs.run(None, feeds), rounds=24, calls=calls, pause=0.1
    )
    yield running.row(f"{name}: run", 1.05 if is_float else None)
    yield opening.row(f"{name}: open", 3 if is_float else None)


def onnx_models(context: webnn.MLContext) -> Iterator[str]:
    onnxruntime.set_default_logger_severity(3)  # It warns about the weights that old models list as inputs.
    for workload in workloads():
        yield from measure(context, *workload)
