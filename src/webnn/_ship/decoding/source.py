"""A decoder as its authors wrote it, with a KV cache that grows at every step."""

from __future__ import annotations

import abc

from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.sizes import Dimension


class Decoder(abc.ABC):
    origin: str  # The file of its weights.

    @abc.abstractmethod
    def graph(self, length: Dimension, past: Dimension) -> Graph:
        """One step, which reads `length` tokens after `past` others.

        It takes `input_ids`, and `past.0`, `past.1` and so on: the key and then the value of each layer, as [1, heads,
        past, size]. It may take `attention_mask`, `position_ids` and `cache_position`, as in transformers, and any
        other inputs of fixed shapes. It returns `logits` for each token, and `present.0` and so on.
        """

    @abc.abstractmethod
    def logits(self, tokens: list[int]) -> Array:
        """The original model's logits after each token, from one pass with nothing cached."""
