"""The input of a model that reads the samples themselves, through strided convolutions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._errors import NotSupportedError, ValidationError
from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..._passes.specialization import specialize
from ..processing import evaluated
from ..repository import Repository
from .recordings import RATE

EXTRACTOR = "Wav2Vec2FeatureExtractor"
PIECE = 30 * RATE  # The most samples that a model gets at once.

_CONVOLUTIONS = {"moonshine": [(127, 64), (7, 3), (3, 2)]}  # Kernels and strides that the configuration leaves out.
_TOLERANCE = 1e-3


class RawAudio:
    def __init__(self, repository: Repository, config: Any, extractor: Any) -> None:
        """`config` is the encoder's."""
        self._address, self._normalizes = repository.address, extractor.do_normalize
        if config.model_type not in _CONVOLUTIONS and not hasattr(config, "conv_kernel"):
            raise NotSupportedError(f"{repository.address} has a {config.model_type} encoder, which is not supported")
        self._layers = _CONVOLUTIONS.get(config.model_type) or [
            *zip(config.conv_kernel, config.conv_stride, strict=True)
        ]
        # torch.export assumes that at least two frames are left, also after any pooling and adapter.
        self._frames = 2 * getattr(config, "squeeze_factor", 1)
        if getattr(config, "add_adapter", False):
            self._frames *= config.adapter_stride**config.num_adapter_layers
        self.least = self._samples_for(self._frames)
        self.length = Dimension("samples", self.least, PIECE)
        self.input = Value((1, self.length), "float32")

    def example(self) -> Array:
        """Noise to trace the model on. It gives an odd number of frames, and `check` tries an even number."""
        return self._noise(2 * self._frames + 1)

    def features(self, b: Builder[Value]) -> Value:
        """What the feature extractor makes of the input."""
        if not self._normalizes:
            return self.input
        centered = b.sub(self.input, b.reduce_mean(self.input))
        return b.div(centered, b.sqrt(b.add(b.reduce_mean(b.mul(centered, centered)), b.like(1e-7, centered))))

    def check(self, graph: Graph, run: Callable[[Array], Array]) -> None:
        """Refuse a graph that is right only for lengths like the example's. `run` is the original model."""
        expected = run(features := self._noise(self._frames))
        with contextlib.suppress(ValidationError):  # The graph checks what torch.export assumed of its length.
            specialize(graph, {self.length.name: PIECE})
            (found,) = evaluated(graph, {self.length.name: self.least}, dict.fromkeys(graph.inputs, features)).values()
            if found.shape == expected.shape and np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max():
                return
        raise NotSupportedError(f"{self._address} branches on the length of the audio, which no one graph can follow")

    def _noise(self, frames: int) -> Array:
        return np.random.default_rng(0).standard_normal((1, self._samples_for(frames)), np.float32)

    def _samples_for(self, frames: int) -> int:
        for kernel, stride in reversed(self._layers):
            frames = (frames - 1) * stride + kernel
        return frames
