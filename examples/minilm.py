"""sentence-transformers/all-MiniLM-L6-v2, a six-layer BERT, written with `webnn.nn`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hub import download, load_tokenizer
from safetensors.numpy import load_file

import webnn
from webnn import nn, ops

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # What the model was tuned for.


class Residual(nn.Module):
    def __init__(self, inner: int, width: int, eps: float) -> None:
        self.dense, self.LayerNorm = nn.Linear(inner, width), nn.LayerNorm(width, eps)

    def forward(self, y: Any, x: Any) -> Any:
        return self.LayerNorm(self.dense(y) + x)


class Layer(nn.Module):
    def __init__(self, width: int, inner: int, heads: int, eps: float) -> None:
        self.heads, self.activation = heads, nn.GELU()
        projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
        self.attention: dict[str, Any] = {"self": projections, "output": Residual(width, width, eps)}
        self.intermediate, self.output = {"dense": nn.Linear(width, inner)}, Residual(inner, width, eps)

    def forward(self, x: Any, penalty: Any) -> Any:
        projections = self.attention["self"].values()
        q, k, v = (project(x).view(*x.shape[:2], self.heads, -1).transpose(1, 2) for project in projections)
        scores = q @ k.transpose(2, 3) / q.shape[3] ** 0.5
        attended = ((scores + penalty).softmax(3) @ v).transpose(1, 2).flatten(2)
        x = self.attention["output"](attended, x)
        return self.output(self.activation(self.intermediate["dense"](x)), x)


class MiniLM(nn.Module):
    """Gives one unit vector for each sentence."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.embeddings: dict[str, Any] = {
            "word_embeddings": nn.Embedding(config["vocab_size"], width),
            "position_embeddings": nn.Embedding(config["max_position_embeddings"], width),
            "token_type_embeddings": nn.Embedding(config["type_vocab_size"], width),
            "LayerNorm": nn.LayerNorm(width, eps),
        }
        sizes = width, config["intermediate_size"], config["num_attention_heads"], eps
        self.encoder = {"layer": [Layer(*sizes) for _ in range(config["num_hidden_layers"])]}

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        words, positions, segments, normalize = self.embeddings.values()
        x = normalize(words(input_ids) + segments.weight[0] + positions.weight[: input_ids.shape[1]])
        penalty = ops.where(attention_mask[:, None, None], 0.0, -1e30)
        for layer in self.encoder["layer"]:
            x = layer(x, penalty)
        # The mean over the real tokens, at unit length. The sum will do, since it is normalized anyway.
        total = (x * attention_mask.float()[..., None]).sum(1)
        return total / total.reduce_l2(axes=[1], keepdim=True)

    @classmethod
    def load(cls) -> MiniLM:
        weights = load_file(download(REPOSITORY, "model.safetensors"))
        used = {name: x for name, x in weights.items() if not name.startswith(("pooler.", "embeddings.position_ids"))}
        return cls(json.loads(download(REPOSITORY, "config.json").read_bytes())).load_state_dict(used)

    def compile(self) -> webnn.ConcreteFunction:
        """One graph for any batch and length."""
        shape: Any = ["batch", webnn.MLDynamicDimension("tokens", max_size=MAX_TOKENS)]
        return webnn.function(self).concrete(*(webnn.MLOperandDescriptor(shape, kind) for kind in ("int32", "uint8")))


class Tokens:
    def __init__(self) -> None:
        truncation = {"max_length": MAX_TOKENS, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
        padding = {
            "strategy": "BatchLongest",
            "direction": "Right",
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        }
        self._tokenizer = load_tokenizer(REPOSITORY, truncation=truncation, padding=padding)

    def __call__(self, sentences: Sequence[str]) -> dict[str, np.ndarray[Any, Any]]:
        """The model's arguments, padded to the longest sentence."""
        encodings = self._tokenizer.encode_batch(sentences)
        return {
            "input_ids": np.array([encoding.ids for encoding in encodings], np.int32),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.uint8),
        }
