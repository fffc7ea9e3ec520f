"""The task feature-extraction: one embedding for a text."""

from __future__ import annotations

from typing import Any

import numpy as np
import tokenizers
from transformers.models.auto.modeling_auto import MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES

from ..._errors import NotSupportedError
from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..networks import Network, open_network
from ..repository import Repository
from ..task import Comparison, Sample
from .sentence_modules import read_sentence_model
from .text_encoder import TextEncoder


class FeatureExtraction(TextEncoder):
    name = "feature-extraction"
    modules = ("text-encoder", name)
    difference_is = "the distance between the embeddings, over the length of Python's"
    output = "embedding"

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self._sentences = model = read_sentence_model(repository, self.config, self.tokenizer)
        self.prompt = model.prompt
        self.notes += model.notes
        if model.max_tokens is not None:
            self.tokenizer.model_max_length = model.max_tokens
        if model.lower_case:
            backend = self.tokenizer.backend_tokenizer
            steps = tokenizers.normalizers.Lowercase(), backend.normalizer
            backend.normalizer = tokenizers.normalizers.Sequence([step for step in steps if step is not None])

    def open_network(self) -> Network:
        has_encoder = self.config.model_type in MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES
        if self.config.is_encoder_decoder and not has_encoder:
            raise NotSupportedError(f"{self.repository.address} is an encoder and a decoder, which gives no embedding")
        auto_class = "AutoModelForTextEncoding" if has_encoder else "AutoModel"
        return open_network(self.repository, auto_class, ["last_hidden_state", "token_embeddings"], unused=["pooler"])

    def head(self, b: Builder[Value], output: Value, mask: Value) -> Value:
        return self._sentences.embedding(b, b.to(output, "float32"), b.to(mask, "float32"))

    def compare(self, sample: Sample, result: Any) -> Comparison:
        ours, theirs = np.array(result, float), self.expected(str(sample.input)).ravel()
        length = np.linalg.norm(theirs)
        cosine = ours @ theirs / (np.linalg.norm(ours) * length)
        return Comparison(f"{len(ours)} numbers, cosine {cosine:.5f}", float(np.linalg.norm(ours - theirs) / length))
