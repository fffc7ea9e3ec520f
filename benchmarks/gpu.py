"""Measure webnn on a GPU beside onnxruntime on the same provider, and print Markdown.

The models are those of `make bench`; `make .tools/models/.ready` writes the ones that are not downloaded.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import numpy as np
import onnx.parser
import onnxruntime
from hub import download
from peers import MODELS
from published import MINILM, audio_and_image_models, first_output
from timing import HEADER, Work, compare, heading
from workloads import TINY_ONNX, Feeds, tokens

import webnn

ROUNDS = 12
PROMPT = 128


def plain_session(model: Path | bytes, device: str, tf32: bool = False) -> Any:
    """onnxruntime with its default settings, except that CUDA keeps float32, as it does for us."""
    if device == "cuda":
        session = onnxruntime.InferenceSession(model, providers=[("CUDAExecutionProvider", {"use_tf32": int(tf32)})])
    else:
        options = onnxruntime.SessionOptions()  # Our context has registered the plugin.
        options.add_provider_for_devices([x for x in onnxruntime.get_ep_devices() if "WebGpu" in x.ep_name][:1], {})
        session = onnxruntime.InferenceSession(model, options)
    if session.get_providers() == ["CPUExecutionProvider"]:
        raise RuntimeError(f"onnxruntime could not use {device}")
    return session


def race(work: str, ours: Work, peer: Work, calls: int, tolerance: float = 1e-3) -> str:
    """Both return a result on the host, so the time includes all of the GPU's work."""
    expected = peer()
    np.testing.assert_allclose(ours(), expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1))
    return compare(ours, peer, rounds=ROUNDS, calls=calls).row(work)


def workloads() -> Iterator[tuple[str, Path, Feeds]]:
    minilm = download(MINILM, "onnx/model.onnx")
    yield "MiniLM, 128 tokens", minilm, tokens(128)
    yield "MiniLM, a batch of 32", minilm, {name: x.repeat(32, 0) for name, x in tokens(128).items()}
    yield from audio_and_image_models()


def models(context: webnn.MLContext) -> Iterator[str]:
    """From arrays on the host to an array on the host."""
    device = context.device.name
    for name, path, feeds in workloads():
        ours = first_output(webnn.onnx.InferenceSession(path, context), feeds)
        peer = first_output(plain_session(path, device), feeds)
        yield race(name, ours, peer, calls=8)
        if name == "ViT-B/16":
            twin = first_output(plain_session(path, device), feeds)
            yield race(f"the noise: onnxruntime against itself, on {name}", twin, peer, calls=8)
            if device == "cuda":
                default = first_output(plain_session(path, device, tf32=True), feeds)
                yield race(f"{name} (peer: in TF32, its default)", ours, default, calls=8, tolerance=1e-2)


class Decoder:
    """Feeds a token at each call, with the KV cache left on the device, and returns the scores for the next."""

    def __init__(self, session: Any) -> None:
        self.session, self._length = session, 0
        self.outputs = [output.name for output in session.get_outputs()]
        self._pasts = [name.replace("present", "past_key_values") for name in self.outputs[1:]]
        self._cache: list[Any] = [np.zeros((1, 3, 0, 64), np.float32)] * len(self._pasts)
        self(PROMPT)

    def __call__(self, count: int = 1) -> Any:
        self._length += count
        feeds = {"input_ids": tokens(count)["input_ids"], "attention_mask": np.ones((1, self._length), np.int64)}
        scores, *self._cache = self.run(feeds | dict(zip(self._pasts, self._cache, strict=True)))
        return scores

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        scores, *cache = self.session.run(self.outputs, feeds)
        return [scores.numpy(), *cache]


class BoundDecoder(Decoder):
    """A `Decoder` for onnxruntime, which needs an IO binding to leave the cache on the device."""

    def __init__(self, session: Any, device: str) -> None:
        self._device = onnxruntime.OrtDevice.make(device, 0)._get_c_device()
        super().__init__(session)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        binding = onnxruntime.SessionIOBinding(self.session._sess)
        for name, value in feeds.items():
            (binding.bind_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
        binding.bind_output(self.outputs[0], onnxruntime.OrtDevice.make("cpu", 0)._get_c_device())
        for name in self.outputs[1:]:
            binding.bind_output(name, self._device)
        self.session._sess.run_with_iobinding(binding, None)
        results = binding.get_outputs()
        return [results[0].numpy(), *(results[at] for at in range(1, len(self.outputs)))]


def decoding(context: webnn.MLContext) -> Iterator[str]:
    """The files are those that onnxruntime-genai's builder writes."""
    for name, kind, tolerance in (("float32", "fp32", 1e-3), ("int4", "int4", 5e-2)):  # The peer may round to int8.
        path, device = MODELS / f"smollm2-{kind}/model.onnx", context.device.name
        ours = Decoder(webnn.onnx.InferenceSession(path, context, preferred_output_location="ml-tensor"))
        peer = BoundDecoder(plain_session(path, device), device)
        yield race(f"SmolLM2 in {name}, a token after {PROMPT}", ours, peer, calls=3, tolerance=tolerance)


def overhead(context: webnn.MLContext) -> Iterator[str]:
    device = context.device.name
    session = plain_session(onnx.parser.parse_model(TINY_ONNX).SerializeToString(), device)
    b = webnn.MLGraphBuilder(context)
    graph = b.build({"y": b.relu(b.add(b.input("x", [16]), b.constant(np.ones(16))))})
    x = np.linspace(-4, 4, 16, dtype=np.float32)
    yield race(
        "16 elements, `compute`", lambda: context.compute(graph, {"x": x})[0], first_output(session, {"x": x}), 100
    )

    tensors = [context.create_tensor([16], readable=True, writable=True) for _ in "12"]

    def dispatches() -> Any:
        context.write_tensor(tensors[0], x)
        for at in range(100):
            context.dispatch(graph, {"x": tensors[at % 2]}, {"y": tensors[1 - at % 2]})
        return context.read_tensor(tensors[0])

    values = [session.create_ortvalue_from_shape_and_type([16], np.float32, device) for _ in "12"]
    bindings = [session.io_binding() for _ in "12"]
    for at, binding in enumerate(bindings):
        binding.bind_ortvalue_input("x", values[at])
        binding.bind_ortvalue_output("y", values[1 - at])

    def bound_runs() -> Any:
        if device == "cuda":
            values[0].update_inplace(x)
        else:
            onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(x)], values[:1])
        for at in range(100):
            session.run_with_iobinding(bindings[at % 2])
        return bindings[1].copy_outputs_to_cpu()[0]

    yield race("16 elements, a chain of 100 dispatches (peer: IO bindings)", dispatches, bound_runs, calls=2)


def main() -> None:
    benchmarks = {benchmark.__name__: benchmark for benchmark in (models, decoding, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "webgpu"])
    parser.add_argument("--only", choices=benchmarks, action="append")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    with webnn.create_context(device=arguments.device) as context:
        print(f"onnxruntime {onnxruntime.__version__}, Python {sys.version.split()[0]}, {context.device.description}")
        print(f"\n{heading(HEADER)}")
        for name in arguments.only or benchmarks:
            for row in benchmarks[name](context):
                print(row, flush=True)


if __name__ == "__main__":
    main()
