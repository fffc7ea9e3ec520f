"""HuggingFaceTB/SmolLM2-135M-Instruct, a Llama, written with `webnn.nn`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hub import download

import webnn
from webnn import nn, ops

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, kv_heads: int) -> None:
        self.size, shared = width // heads, width // heads * kv_heads
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(width, outputs, bias=False) for outputs in (width, shared, shared, width)
        )

    def forward(self, x: Any, past: Sequence[Any], cos: Any, sin: Any, mask: Any) -> tuple[Any, list[Any]]:
        def rotated(y: Any) -> Any:
            first, second = y.split(2, axis=3)
            return ops.concat([first * cos - second * sin, first * sin + second * cos], 3)

        projections = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (project(x).view(*x.shape[:2], -1, self.size).transpose(1, 2) for project in projections)
        keys, values = ops.concat([past[0], rotated(k)], 2), ops.concat([past[1], v], 2)
        # Query heads that share a key head are stacked as rows of one product, so the keys need not be repeated.
        scores = rotated(q).reshape(*keys.shape[:2], -1, self.size) @ keys.transpose(2, 3)
        weights = (scores.reshape(*q.shape[:3], -1) / math.sqrt(self.size) + mask).softmax(3)
        attended = (weights.reshape(scores.shape) @ values).reshape(q.shape)
        return self.o_proj(attended.transpose(1, 2).flatten(2)), [keys, values]


class Layer(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.self_attn = Attention(width, config["num_attention_heads"], config["num_key_value_heads"])
        self.input_layernorm, self.post_attention_layernorm = (nn.RMSNorm(width, config["rms_norm_eps"]) for _ in "12")
        shapes = {"gate_proj": (width, inner), "up_proj": (width, inner), "down_proj": (inner, width)}
        self.mlp = {name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()}

    def forward(self, x: Any, *context: Any) -> tuple[Any, list[Any]]:
        attended, present = self.self_attn(self.input_layernorm(x), *context)
        x = x + attended
        (gate, up, down), y = self.mlp.values(), self.post_attention_layernorm(x)
        return x + down(ops.silu(gate(y)) * up(y)), present


class SmolLM(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config, width = config, config["hidden_size"]
        self.model: dict[str, Any] = {
            "embed_tokens": nn.Embedding(config["vocab_size"], width),
            "layers": [Layer(config) for _ in range(config["num_hidden_layers"])],
            "norm": nn.RMSNorm(width, config["rms_norm_eps"]),
        }
        self.lm_head = nn.Linear(width, config["vocab_size"], bias=False)
        self.lm_head.weight = self.model["embed_tokens"].weight
        self.size = width // config["num_attention_heads"]
        speeds = config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size)
        angles = np.outer(np.arange(config["max_position_embeddings"]), speeds)
        self.tables = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        for table in self.tables:
            table.flags.writeable = False  # A traced call then need not check it for changes.

    def forward(self, tokens: Any, cache: Sequence[Any], every: bool = False) -> tuple[Any, list[Any]]:
        """The scores of what follows the last token, or `every` one, and the cache with the tokens added."""
        embed, layers, norm = self.model.values()
        x, past, count = embed(tokens), cache[0].shape[2], tokens.shape[1]
        cos, sin = (ops.slice(table, [past, 0], [count, self.size // 2]) for table in self.tables)
        mask, presents = ops.expand(-math.inf, [count, past + count]).triu(past + 1), []
        for index, layer in enumerate(layers):
            x, present = layer(x, cache[2 * index : 2 * index + 2], cos, sin, mask)
            presents += present
        return self.lm_head(norm(x if every else x[:, -1:])), presents

    @classmethod
    def load(cls) -> SmolLM:
        config = json.loads(download(REPOSITORY, "config.json").read_bytes())
        return cls(config).load_state_dict(download(REPOSITORY, "model.safetensors"))

    def empty_cache(self) -> list[Any]:
        shape = 1, self.config["num_key_value_heads"], 0, self.size
        return [np.zeros(shape, np.float32)] * (2 * self.config["num_hidden_layers"])

    def compile(self, every: bool = False) -> webnn.ConcreteFunction:
        """One graph, for the prompt and for each step."""
        past = webnn.MLDynamicDimension("past", min_size=0)
        cache = [webnn.MLOperandDescriptor([*x.shape[:2], past, self.size]) for x in self.empty_cache()]
        return webnn.function(self).concrete(webnn.MLOperandDescriptor([1, "tokens"], "int32"), cache, every)
