"""sentence-transformers/all-MiniLM-L6-v2, a six-layer BERT, written with MLGraphBuilder."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

import webnn
from webnn import MLOperand

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # What the model was tuned for.


def download(repository: str, filename: str) -> Path:
    """Fetch a file from Hugging Face with a progress bar, or find it in the cache."""
    try:
        return Path(hf_hub_download(repository, filename))
    except (LocalEntryNotFoundError, HfHubHTTPError, OSError) as error:
        raise ConnectionError(
            f"{filename} of {repository} is not in the cache and could not be downloaded from huggingface.co. "
            "The first run needs a network connection, with HF_HUB_OFFLINE unset."
        ) from error


@dataclass(frozen=True)
class MiniLM:
    config: Mapping[str, Any]
    weights: Mapping[str, np.ndarray[Any, Any]]
    tokenizer: CompiledTokenizer

    @classmethod
    def load(cls) -> MiniLM:
        config = json.loads(download(REPOSITORY, "config.json").read_text(encoding="utf-8"))
        tokenizer = Tokenizer.from_file(str(download(REPOSITORY, "tokenizer.json"))).compile()
        return cls(config, load_file(download(REPOSITORY, "model.safetensors")), tokenizer)

    def tokenize(self, sentences: Sequence[str]) -> dict[str, np.ndarray[Any, Any]]:
        """The graph's inputs, padded to the longest sentence."""
        encodings = self.tokenizer.encode_batch(sentences, padding=Padding(), truncation=Truncation(MAX_TOKENS))
        return {
            "input_ids": np.array([encoding.ids for encoding in encodings], np.int32),
            "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.uint8),
        }

    def build(self, context: webnn.MLContext) -> webnn.MLGraph:
        """One graph for any batch and length. Its output is one unit vector for each sentence."""
        b = webnn.MLGraphBuilder(context)
        width, heads = self.config["hidden_size"], self.config["num_attention_heads"]
        ids = b.input("input_ids", ["batch", webnn.MLDynamicDimension("tokens", max_size=MAX_TOKENS)], "int32")
        mask = b.input("attention_mask", ids.shape, "uint8")
        batch, tokens = ids.shape

        def weight(name: str) -> MLOperand:
            return b.constant(self.weights[name])

        def dense(x: MLOperand, name: str) -> MLOperand:
            product = b.matmul(x, b.constant(self.weights[f"{name}.weight"].T), label=name)
            return b.add(product, weight(f"{name}.bias"))

        def normalize(x: MLOperand, name: str) -> MLOperand:
            scale, bias, epsilon = weight(f"{name}.weight"), weight(f"{name}.bias"), self.config["layer_norm_eps"]
            return b.layer_normalization(x, scale=scale, bias=bias, axes=[2], epsilon=epsilon, label=name)

        def by_head(x: MLOperand, permutation: Sequence[int]) -> MLOperand:
            return b.transpose(b.reshape(x, [batch, tokens, heads, width // heads]), permutation=permutation)

        def attend(x: MLOperand, name: str) -> MLOperand:
            query = by_head(dense(x, f"{name}.query"), [0, 2, 1, 3])
            key = by_head(dense(x, f"{name}.key"), [0, 2, 3, 1])
            value = by_head(dense(x, f"{name}.value"), [0, 2, 1, 3])
            scores = b.div(b.matmul(query, key), b.constant(math.sqrt(width // heads)))
            attended = b.matmul(b.softmax(b.add(scores, penalty), 3), value)
            return b.reshape(b.transpose(attended, permutation=[0, 2, 1, 3]), [batch, tokens, width])

        penalty = b.where(b.reshape(mask, [batch, 1, 1, tokens]), b.constant(0.0), b.constant(-1e30))
        words = b.gather(weight("embeddings.word_embeddings.weight"), ids)
        positions = b.gather(weight("embeddings.position_embeddings.weight"), b.range(0, tokens))
        segment = b.constant(self.weights["embeddings.token_type_embeddings.weight"][0])
        x = normalize(b.add(b.add(words, segment), positions), "embeddings.LayerNorm")
        for layer in (f"encoder.layer.{index}" for index in range(self.config["num_hidden_layers"])):
            attended = dense(attend(x, f"{layer}.attention.self"), f"{layer}.attention.output.dense")
            x = normalize(b.add(attended, x), f"{layer}.attention.output.LayerNorm")
            expanded = b.gelu(dense(x, f"{layer}.intermediate.dense"))
            x = normalize(b.add(dense(expanded, f"{layer}.output.dense"), x), f"{layer}.output.LayerNorm")

        # The mean over the real tokens, at unit length. Scaling it makes the mean's own divisor needless.
        total = b.reduce_sum(b.mul(x, b.reshape(b.cast(mask, "float32"), [batch, tokens, 1])), axes=[1])
        return b.build({"embedding": b.div(total, b.reduce_l2(total, axes=[1], keep_dimensions=True))})
