"""Exporting a step of a transformers model that has a KV cache. This module imports PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transformers import DynamicCache

from ..._graph.nodes import Graph, Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..._passes.specialization import dynamic_dimensions
from ..processing import inline


def cache_of(entries: Sequence[Any]) -> Any:
    """A cache of these keys and values. It keeps every position, so only the mask makes a window slide."""
    cache: Any = DynamicCache()
    for key, value in zip(entries[::2], entries[1::2], strict=True):
        cache.layers.append(layer := cache.layer_class_to_replicate())
        layer.keys, layer.values, layer.device, layer.is_initialized = key, value, key.device, True
    return cache


def entries_of(cache: Any) -> list[Any]:
    """The key and then the value of each layer."""
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


def with_attention_mask(graph: Graph, length: Dimension, past: Dimension) -> Graph:
    """Take `attention_mask` in place of `past_mask`, its first part. torch.export cannot declare a sum of two sizes."""
    b, mask = Builder[Value](), Value((1, past + length), "int64")
    b.dimensions.update(dynamic_dimensions(graph))
    outputs = inline(b, graph, {"past_mask": b.narrowed(mask, 1, 0, past)})
    inputs = {name: value for name, value in graph.inputs.items() if name != "past_mask"}
    return b.finish({**inputs, "attention_mask": mask}, outputs)
