"""A transformers model as a `Decoder`. This module imports PyTorch."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import cache_utils

from ..._errors import NotSupportedError
from ..._graph.data_types import Array
from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..._passes.specialization import specialize
from ..._torch.conversion import graph_from_torch
from ..pretrained import load_torch_model, running
from ..processing import inline
from ..repository import Repository
from .source import Decoder

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, position_ids: Any, past_mask: Any, past: list[Any]) -> list[Any]:
        # With no configuration, the cache keeps every position, and only the mask makes a window slide.
        cache: Any = cache_utils.DynamicCache()
        for key, value in zip(past[::2], past[1::2], strict=True):
            cache.layers.append(layer := cache.layer_class_to_replicate())
            layer.lazy_initialization(key, value)
            layer.keys, layer.values = key, value
        feeds = {"input_ids": input_ids, "attention_mask": torch.cat([past_mask, torch.ones_like(input_ids)], 1)}
        if "position_ids" in inspect.signature(self.model.forward).parameters:
            feeds["position_ids"] = position_ids
        logits = self.model(**feeds, past_key_values=cache, use_cache=True).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


class TorchDecoder(Decoder):
    def __init__(self, repository: Repository, origin: str) -> None:
        self.origin, self._repository = origin, repository
        self._model = load_torch_model(repository, "AutoModelForCausalLM")

    def graph(self, length: Dimension, past: Dimension) -> Graph:
        _freeze_rotary_embeddings(self._model)
        # torch.export assumes that a dynamic size is at least 2, but its programs also run at 1.
        new, old = (torch.export.Dim(x.name, min=2, max=x.max_size) for x in (length, past))
        entries = [torch.zeros(1, heads, 3, size) for heads, size in self._entries()]
        example = (
            torch.ones(1, 2, dtype=torch.long),
            torch.tensor([[3, 4]]),
            torch.ones(1, 3, dtype=torch.long),
            entries,
        )
        named = type(type(self._model).__name__, (_Step,), {})  # Errors then name the user's model.
        graph = graph_from_torch(
            named(self._model).eval(),
            example,
            dynamic_shapes=({1: new}, {1: new}, {1: old}, [{2: old}] * len(entries)),
            output_names=["logits", *(f"present.{index}" for index in range(len(entries)))],
        )
        graph, b = specialize(graph, {x.name: x for x in (length, past)}), Builder[Value]()
        b.dimensions.update({x.name: x for x in (length, past)})
        ids, positions, _, *pasts = graph.inputs.values()
        mask = Value((1, past + length), "int64")  # torch.export cannot declare a size that is a sum of two.
        outputs = inline(b, graph, {list(graph.inputs)[2]: b.narrowed(mask, 1, 0, past)})
        inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
        return b.finish(inputs | {f"past.{index}": x for index, x in enumerate(pasts)}, outputs)

    def logits(self, tokens: list[int]) -> Array:
        with running(self._repository):
            logits: Array = self._model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()
        return logits

    def _entries(self) -> list[tuple[int, int]]:
        """The number of heads and their size, for each key and value that the model caches."""
        with running(self._repository):
            cache = self._model(input_ids=torch.tensor([[1]]), use_cache=True).get("past_key_values")
        layers = cache.layers if type(cache) is cache_utils.DynamicCache else []
        if layers and all(type(x) in _PLAIN_LAYERS and x.is_initialized and x.keys.ndim == 4 for x in layers):
            return [(x.shape[1], x.shape[3]) for layer in layers for x in (layer.keys, layer.values)]
        raise NotSupportedError(
            f"{self._repository.address} is a {type(self._model).__name__}, whose state between tokens is not just a "
            "key and a value for each position in each layer. Recurrent and convolutional layers are not supported"
        )


def _freeze_rotary_embeddings(model: Any) -> None:
    """Some kinds change their frequencies beyond a length, which no graph can follow. The context ends before it."""
    for module in model.modules():
        if isinstance(kinds := getattr(module, "rope_type", None), dict):
            module.rope_type = dict.fromkeys(kinds, "default")
        elif isinstance(kinds, str):
            module.rope_type = "default"
