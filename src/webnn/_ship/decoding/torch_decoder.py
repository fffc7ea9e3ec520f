"""A transformers model as a `Decoder`. This module imports PyTorch."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import cache_utils

from ..._errors import NotSupportedError
from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.sizes import Dimension
from ..._passes.specialization import specialize
from ..._torch.conversion import graph_from_torch
from ..pretrained import load_torch_model, running
from ..repository import Repository
from ..torch_graphs import torch_dimension, with_input_names, wrapped
from .repeated_layers import LayerStack, find_stack
from .source import Decoder
from .torch_cache import cache_of, entries_of, with_attention_mask

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
_LENGTH, _PAST = 2, 3  # The sizes of the example that is traced.


class TorchDecoder(Decoder):
    def __init__(self, repository: Repository, origin: str) -> None:
        self.origin, self._repository = origin, repository
        self._model = load_torch_model(repository, "AutoModelForCausalLM")

    def graph(self, length: Dimension, past: Dimension) -> Graph:
        _freeze_rotary_embeddings(self._model)
        with running(self._repository):  # The usual loop over experts has sizes that depend on the tokens.
            self._model.set_experts_implementation("batched_mm")
        feeds = {
            "input_ids": torch.ones(1, _LENGTH, dtype=torch.long),
            "position_ids": torch.arange(_PAST, _PAST + _LENGTH)[None],
            "past_mask": torch.ones(1, _PAST, dtype=torch.long),
        }
        pasts = [torch.zeros(1, heads, _PAST, size) for heads, size in self._entries()]
        with running(self._repository):
            stack = find_stack(self._model, pasts, lambda: _step(self._model, feeds, pasts, {})[1])
        new = torch_dimension(length)
        old = torch_dimension(Dimension(past.name, 1, past.max_size and past.max_size - 1))  # Two tokens must follow.
        step = wrapped(_Step, self._model, len(pasts) // 2, stack)
        example = {name: (x, {1: old if name == "past_mask" else new}) for name, x in feeds.items()}
        example |= {f"past.{index}": (pasts[index], {2: old}) for index in step.entries}
        if stack:
            example |= {f"hidden.{index}": (stack.hidden, {1: new}) for index in (*stack.firsts, "last")}
            example |= {name: (x, {}) for index in stack.firsts for name, x in stack.weights(index).items()}
        tensors, axes = map(list, zip(*example.values(), strict=True))
        step.inputs = list(example)
        graph = graph_from_torch(step, (tensors,), dynamic_shapes=(axes,), output_names=step.outputs)
        graph = specialize(with_input_names(graph, example), {x.name: x for x in (length, past)})
        return with_attention_mask(stack.expanded(graph) if stack else graph, length, past)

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
            return [(x.shape[1], x.shape[3]) for x in entries_of(cache)]
        raise NotSupportedError(
            f"{self._repository.address} is a {type(self._model).__name__}, whose state between tokens is not just a "
            "key and a value for each position in each layer. Recurrent and convolutional layers are not supported"
        )


class _Step(torch.nn.Module):  # type: ignore[misc]
    """A step of the model, with its stack of layers cut if there is one. The tensors in and out are lists."""

    def __init__(self, model: Any, layers: int, stack: LayerStack | None) -> None:
        super().__init__()
        self.model, self._stack = model, stack
        kinds = stack.kinds if stack else range(layers)
        self._pasts = [2 * kind + side for kind in kinds for side in (0, 1)]
        self.entries = sorted({*self._pasts})
        self.inputs: list[str] = []
        self.outputs = ["logits", *(f"present.{index}" for index in self.entries)]
        self.outputs += [f"output.{index}" for index in ("first", *stack.firsts)] if stack else []

    def forward(self, tensors: list[Any]) -> list[Any]:
        fed, stack = dict(zip(self.inputs, tensors, strict=True)), self._stack
        weights = {name: x for name, x in fed.items() if stack and name.startswith(f"{stack.path}.")}
        with stack.cut(fed) if stack else contextlib.nullcontext(dict[str, Any]()) as found:
            found["logits"], presents = _step(self.model, fed, [fed[f"past.{x}"] for x in self._pasts], weights)
        found |= {f"present.{index}": x for index, x in enumerate(presents)}
        return [found[name] for name in self.outputs]


def _step(model: Any, fed: Mapping[str, Any], pasts: Sequence[Any], weights: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The logits and the presents. The `weights` replace the model's own."""
    cache = cache_of(pasts)
    mask = torch.cat([fed["past_mask"], torch.ones_like(fed["input_ids"])], 1)
    feeds = {"input_ids": fed["input_ids"], "attention_mask": mask, "past_key_values": cache, "use_cache": True}
    if "position_ids" in inspect.signature(model.forward).parameters:
        feeds["position_ids"] = fed["position_ids"]
    logits = (torch.func.functional_call(model, weights, (), feeds) if weights else model(**feeds)).logits
    return logits, entries_of(cache)


def _freeze_rotary_embeddings(model: Any) -> None:
    """Keep RoPE from changing its frequencies past some length, which no graph can follow. The context ends sooner."""
    for module in model.modules():
        if isinstance(kinds := getattr(module, "rope_type", None), dict):
            module.rope_type = dict.fromkeys(kinds, "default")
        elif isinstance(kinds, str):
            module.rope_type = "default"
