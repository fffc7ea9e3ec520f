"""A transformers model as an `EncoderDecoder`. This module imports PyTorch."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..._passes.specialization import specialize
from ..._torch.conversion import graph_from_torch
from ..pretrained import load_torch_model, running
from ..processing import inline
from ..repository import Repository
from ..torch_graphs import one_output_graph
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
        own: Any = DynamicCache()
        for key, value in zip(past[::2], past[1::2], strict=True):
            own.layers.append(layer := own.layer_class_to_replicate())
            layer.lazy_initialization(key, value)
            layer.keys, layer.values = key, value
        cache = EncoderDecoderCache(own, DynamicCache())
        mask = torch.cat([past_mask, torch.ones_like(input_ids)], 1)
        feeds = {"decoder_input_ids": input_ids, "decoder_attention_mask": mask, "encoder_outputs": _Encoded(states)}
        found = self.model(**feeds, cache=cache, use_cache=True)
        return [found.logits, *(x for layer in own.layers for x in (layer.keys, layer.values))]


class TorchEncoderDecoder(EncoderDecoder):
    def __init__(self, repository: Repository, origin: str) -> None:
        self.origin, self._repository = origin, repository
        self._model = load_torch_model(repository, "AutoModelForSpeechSeq2Seq", TRAINING_WEIGHTS)
        self._step = type(type(self._model).__name__, (_Step,), {})(self._model).eval()  # Errors name the user's model.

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
        # torch.export assumes that a dynamic size is at least 2, but its programs also run at 1.
        new, old, *frames = (torch.export.Dim(x.name, min=2, max=x.max_size) for x in dynamic)
        states = torch.zeros([size if isinstance(size, int) else 5 for size in self.states.shape])
        entries = [x.contiguous() for x in self._first_step([1, 1, 1], states)[1:]]
        graph = graph_from_torch(
            self._step,
            (torch.ones(1, 2, dtype=torch.long), states, torch.ones(1, 3, dtype=torch.long), entries),
            dynamic_shapes=({1: new}, {1: frames[0]} if frames else None, {1: old}, [{2: old}] * len(entries)),
            output_names=["logits", *(f"present.{index}" for index in range(len(entries)))],
        )
        graph, b = specialize(graph, {x.name: x for x in dynamic}), Builder[Value]()
        b.dimensions.update({x.name: x for x in dynamic})
        ids, encoded, _, *pasts = graph.inputs.values()
        mask = Value((1, past + length), "int64")  # torch.export cannot declare a size that is a sum of two.
        outputs = inline(b, graph, {list(graph.inputs)[2]: b.narrowed(mask, 1, 0, past)})
        inputs = {"input_ids": ids, "states": encoded, "attention_mask": mask}
        return b.finish(inputs | {f"past.{index}": x for index, x in enumerate(pasts)}, outputs)

    def logits(self, tokens: list[int]) -> Array:
        logits: Array = self._first_step(tokens, self._encoded)[0][0].numpy()
        return logits

    def _first_step(self, tokens: list[int], states: Any) -> Any:
        with running(self._repository):
            return self._step(torch.tensor([tokens]), states, torch.ones(1, 0, dtype=torch.long), [])
