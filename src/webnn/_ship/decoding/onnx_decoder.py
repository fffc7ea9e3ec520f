"""A repository's ONNX file as a `Decoder`: one that optimum wrote, or one with GroupQueryAttention."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import NotSupportedError
from ..._graph.data_types import Array
from ..._graph.nodes import Graph
from ..._graph.sizes import Dimension
from ..._passes.specialization import specialize
from ..onnx_file import USE_CACHE, OnnxFile
from ..pretrained import running
from ..repository import Repository
from .source import Decoder


class OnnxDecoder(Decoder):
    def __init__(self, repository: Repository, origin: str, config: Any) -> None:
        self.origin, self._repository, self._file = origin, repository, OnnxFile(repository, origin)
        what = f"{origin} of {repository.address}"
        names = [name for name in self._file.inputs if re.fullmatch(r"past_key_values\.\d+\.(key|value)", name)]
        self._presents = [name.replace("past_key_values", "present") for name in names]
        if not names or not {"logits", *self._presents} <= {*self._file.outputs}:
            raise NotSupportedError(
                f"{what} has no KV cache: it needs inputs such as past_key_values.0.key, and the outputs logits and "
                "present.0.key. With optimum, export it for the task text-generation-with-past"
            )
        self._entries = {name: self._heads_and_size(name, config, what) for name in names}

    def graph(self, length: Dimension, past: Dimension) -> Graph:
        total = Dimension("total", 2, (past.max_size or 0) + 1)
        shapes: dict[str, Sequence[int | Dimension]] = {
            "input_ids": (1, length),
            "position_ids": (1, length),
            "cache_position": (length,),
            "attention_mask": (1, total),
            **{name: (1, heads, past, size) for name, (heads, size) in self._entries.items()},
        }
        graph = self._file.graph(shapes, use_cache=True)
        graph = specialize(graph, {total.name: past + length})
        numbered = {name: f"past.{index}" for index, name in enumerate(self._entries)}
        outputs = {f"present.{index}": graph.outputs[name] for index, name in enumerate(self._presents)}
        return dataclasses.replace(
            graph,
            inputs={numbered.get(name, name): value for name, value in graph.inputs.items()},
            outputs={"logits": graph.outputs["logits"], **outputs},
        )

    def logits(self, tokens: list[int]) -> Array:
        positions = np.arange(len(tokens))
        feeds = {
            "input_ids": np.array([tokens]),
            "position_ids": positions[None],
            "cache_position": positions,
            "attention_mask": np.ones((1, len(tokens))),
            USE_CACHE: np.array([False]),
            **{name: np.zeros((1, heads, 0, size)) for name, (heads, size) in self._entries.items()},
        }
        with running(self._repository):
            logits: Array = self._file.run(feeds)["logits"][0]
        return logits.astype(np.float32)

    def _heads_and_size(self, name: str, config: Any, what: str) -> tuple[int, int]:
        """The number of heads in a past, and their size. Where the file leaves them open, the configuration tells."""
        sizes = [dim.dim_value for dim in self._file.inputs[name].shape.dim]
        if len(sizes) != 4 or sizes[2] > 0:
            raise NotSupportedError(f"the input {name!r} of {what} is not of shape [batch, heads, past, size]")
        return (
            sizes[1] or getattr(config, "num_key_value_heads", None) or config.num_attention_heads,
            sizes[3] or getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads,
        )
