"""The ONNX files that optimum writes for a sequence-to-sequence model, as an `EncoderDecoder`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._errors import NotSupportedError
from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..onnx_file import USE_CACHE, OnnxFile
from ..pretrained import running
from ..processing import inline
from ..repository import Repository
from .encoder_decoder import EncoderDecoder

ENCODER = "encoder_model.onnx"

_MERGED, _FIRST, _LATER = "decoder_model_merged.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx"
_PAST, _STATES = "past_key_values.", "encoder_hidden_states"


class OnnxEncoderDecoder(EncoderDecoder):
    """The decoder's first step makes the keys and values for cross-attention, and later steps take them."""

    def __init__(self, repository: Repository, encoder: str) -> None:
        self._repository, folder = repository, encoder.removesuffix(ENCODER)
        names = [folder + _MERGED] if repository.has(folder + _MERGED) else [folder + _FIRST, folder + _LATER]
        if not all(map(repository.has, names)):
            raise NotSupportedError(
                f"{repository.address} has no decoder with a KV cache beside {encoder}: "
                f"neither {_MERGED}, nor {_FIRST} and {_LATER}"
            )
        self.origin, self._encoder = " and ".join([encoder, *names]), OnnxFile(repository, encoder)
        decoders = [OnnxFile(repository, name) for name in names]
        self._first, self._later, self._features = decoders[0], decoders[-1], next(iter(self._encoder.inputs))
        self._caches = [name for name in self._later.inputs if name.startswith(_PAST)]

    def encoder_graph(self, example: Array, length: Dimension | None) -> Graph:
        graph = self._encoder.graph({self._features: (1, length) if length else example.shape})
        return dataclasses.replace(graph, outputs={"states": graph.outputs[self._encoder.outputs[0]]})

    def encode(self, features: Array) -> Array:
        with running(self._repository):
            self._encoded = self._encoder.run({self._features: features})[self._encoder.outputs[0]]
        return self._encoded

    def graph(self, length: Dimension, past: Dimension) -> Graph:
        states = self.states
        own = [name for name in self._caches if ".decoder." in name]
        shapes = {name: self._cache_shape(name, past if name in own else states.shape[1]) for name in self._caches}
        shapes |= {"input_ids": (1, length), "cache_position": (length,), _STATES: states.shape}
        first, later = self._first.graph(shapes, use_cache=False), self._later.graph(shapes, use_cache=True)
        b, present = Builder[Value](), {name: name.replace(_PAST, "present.") for name in self._caches}
        made = inline(b, first, {_STATES: states})
        given = {name: made[present[name]] for name in self._caches if name not in own}
        given |= {_STATES: states}
        found = inline(b, later, {name: value for name, value in given.items() if name in later.inputs})
        return b.finish(
            {name: value for name, value in later.inputs.items() if name in ("input_ids", "cache_position")}
            | {"states": states}
            | {f"past.{index}": later.inputs[name] for index, name in enumerate(own)},
            {"logits": found["logits"]} | {f"present.{index}": found[present[name]] for index, name in enumerate(own)},
        )

    def logits(self, tokens: list[int]) -> Array:
        feeds: Mapping[str, Array] = {
            "input_ids": np.array([tokens], np.int64),
            "cache_position": np.arange(len(tokens), dtype=np.int64),
            _STATES: self._encoded,
            USE_CACHE: np.array([False]),
            **{name: np.zeros(self._cache_shape(name, 0), np.float32) for name in self._caches},
        }
        with running(self._repository):
            return np.asarray(self._first.run(feeds)["logits"][0])

    def _cache_shape(self, name: str, length: Any) -> tuple[Any, ...]:
        _, heads, _, width = (dim.dim_value for dim in self._later.inputs[name].shape.dim)
        return 1, heads, length, width
