"""A model's feature extractor, and Whisper's spectrogram as a graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import transformers

from ..._errors import NotSupportedError, brief
from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value
from ..._operators.builder import Builder
from ..pretrained import LOCAL, loading, processor_folder, running
from ..repository import Repository
from .recordings import RATE

TRAINING_WEIGHTS = ("masked_spec_embed",)  # Many checkpoints lack this vector, which stands for masked frames.

_DYNAMIC_RANGE = 8  # Whisper raises each level to at least this many powers of ten below the greatest.


def load_extractor(repository: Repository, expected: str) -> Any:
    """The model's feature extractor, which must be of the `expected` class."""
    with loading("the feature extractor", repository):
        folder = processor_folder(repository, "feature extractor")
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **LOCAL)
    if (name := type(extractor).__name__) != expected:
        raise NotSupportedError(
            f"{repository.address} computes its features with {name}. "
            "Only raw audio and Whisper's spectrogram are supported"
        )
    for setting, supported in (("sampling_rate", RATE), ("dither", 0), ("padding_side", "right")):
        if (value := getattr(extractor, setting, supported)) != supported:
            raise NotSupportedError(
                f"the feature extractor of {repository.address} has the {setting} {brief(value)}, "
                f"but only {supported!r} is supported"
            )
    return extractor


def extracted(repository: Repository, extractor: Any, samples: Array) -> Array:
    """The features as transformers computes them."""
    with running(repository):
        found = extractor(samples, sampling_rate=RATE, return_tensors="np")
    return np.asarray(found[extractor.model_input_names[0]], np.float32)


def spectrogram_graph(extractor: Any) -> Graph:
    """Whisper's log-mel `levels` for one window, and the `peak` of its first `frames`.

    The `samples` begin half a frame early. Scaling is left to `scaled_levels`, since it needs the peak of all windows.
    """
    count, hop, length = extractor.nb_max_frames, extractor.hop_length, extractor.n_fft
    b, hops = Builder[Value](), math.ceil(length / hop)
    inputs = {"samples": Value(((count + hops - 1) * hop,), "float32"), "frames": Value((1,), "float32")}
    rows = b.reshape(inputs["samples"], [count + hops - 1, hop])
    frames = b.concat([b.slice(rows, [i, 0], [count, min(hop, length - i * hop)]) for i in range(hops)], 1)
    frames = b.mul(frames, b.array(np.hanning(length + 1)[:-1].astype(np.float32)))
    spectrum = b.reshape(
        b.dft(b.reshape(frames, [count, length, 1]), 1, length, onesided=True), [count, length // 2 * 2 + 2]
    )
    # With each row twice, the product also sums the squares of the real and imaginary parts.
    filters = extractor.mel_filters.repeat(2, axis=0)
    mel = b.transpose(b.matmul(b.mul(spectrum, spectrum), b.array(filters.astype(np.float32))))
    levels = b.mul(b.log(b.max(mel, b.like(1e-10, mel))), b.like(1 / math.log(10), mel))
    peak = b.reduce_max(_first_frames(b, levels, inputs["frames"], -10))
    return b.finish(inputs, {"levels": levels, "peak": b.reshape(peak, [1])})


def scaled_levels(b: Builder[Value], levels: Value, peak: Value, frames: Value) -> Value:
    """The encoder's input. It is zero past the end of a long recording."""
    levels = b.max(levels, b.sub(peak, b.like(_DYNAMIC_RANGE, peak)))
    return b.reshape(_first_frames(b, b.linear(levels, alpha=0.25, beta=1), frames, 0), [1, *levels.shape])


def _first_frames(b: Builder[Value], levels: Value, frames: Value, otherwise: float) -> Value:
    return b.where(b.lesser(b.coordinates(levels.shape[1], 0, 1, "float32"), frames), levels, b.like(otherwise, levels))
