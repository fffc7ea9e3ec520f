"""A transformers model as an `EncoderDecoder`. This module imports PyTorch."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.sizes import Dimension
from ..._passes.specialization import specialize
from ..._torch.conversion import graph_from_torch
from ..decoding.torch_cache import cache_of, entries_of, with_attention_mask
from ..pretrained import load_torch_model, running
from ..repository import Repository
from ..torch_graphs import one_output_graph, torch_dimension, with_input_names, wrapped
from .encoder_decoder import EncoderDecoder
from .features import TRAINING_WEIGHTS


@dataclasses.dataclass
class _Encoded(BaseModelOutput):  # type: ignore[misc]
    attention_mask = None  # Some decoders take it from their encoder.


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, states: Any, past_mask: Any, past: list[Any]) -> list[Any]:
        own = cache_of(past)
        cache = EncoderDecoderCache(own, DynamicCache())
        mask = torch.cat([past_mask, torch.ones_like(input_ids)], 1)
        feeds = {"decoder_input_ids": input_ids, "decoder_attention_mask": mask, "encoder_outputs": _Encoded(states)}
        found = self.model(**feeds, cache=cache, use_cache=True)
        return [found.logits, *entries_of(own)]


class TorchEncoderDecoder(EncoderDecoder):
    def __init__(self, repository: Repository, origin: str) -> None:
        self.origin, self._repository = origin, repository
        self._model = load_torch_model(repository, "AutoModelForSpeechSeq2Seq", TRAINING_WEIGHTS)
        self._step = wrapped(_Step, self._model)

    def encoder_graph(self, example: Array, length: Dimension | None) -> Graph:
        encoder = self._model.get_encoder()
        return one_output_graph(encoder, "last_hidden_state", {encoder.main_input_name: example}, length)

    def encode(self, features: Array) -> Array:
        with running(self._repository):
            self._encoded = self._model.get_encoder()(torch.tensor(features)).last_hidden_state
        states: Array = self._encoded.numpy()
        return states

    def graph(self, length: Dimension, past: Dimension) -> Graph:
        dynamic = [x for x in (length, past, self.states.shape[1]) if isinstance(x, Dimension)]
        new, old, *frames = map(torch_dimension, dynamic)
        states = torch.zeros([size if isinstance(size, int) else 5 for size in self.states.shape])
        entries = [x.contiguous() for x in self._first_step([1, 1, 1], states)[1:]]
        graph = graph_from_torch(
            self._step,
            (torch.ones(1, 2, dtype=torch.long), states, torch.ones(1, 3, dtype=torch.long), entries),
            dynamic_shapes=({1: new}, {1: frames[0]} if frames else None, {1: old}, [{2: old}] * len(entries)),
            output_names=["logits", *(f"present.{index}" for index in range(len(entries)))],
        )
        names = ["input_ids", "states", "past_mask", *(f"past.{index}" for index in range(len(entries)))]
        graph = specialize(with_input_names(graph, names), {x.name: x for x in dynamic})
        return with_attention_mask(graph, length, past)

    def logits(self, tokens: list[int]) -> Array:
        logits: Array = self._first_step(tokens, self._encoded)[0][0].numpy()
        return logits

    def _first_step(self, tokens: list[int], states: Any) -> Any:
        with running(self._repository):
            return self._step(torch.tensor([tokens]), states, torch.ones(1, 0, dtype=torch.long), [])
