"""The task text-generation."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..._errors import NotSupportedError, ValidationError
from ..._export.literals import Code
from ..decoding.conversion import LEAST_CONTEXT, check_decoding, convert_decoder
from ..decoding.onnx_decoder import OnnxDecoder
from ..decoding.rules import Rules, load_generation_config
from ..decoding.shortfall import SHORTFALL_IS, greatest_shortfall
from ..decoding.source import Decoder
from ..pretrained import load_config, running, weights_file
from ..repository import Repository
from ..task import Comparison, Conversion, Sample, Task
from ..tokenizer import load_tokenizer

DEFAULT_CONTEXT = 2048

_MAX_NEW_TOKENS = 256
_SAMPLE_TOKENS = 12
_PROMPTS = ("The capital of France is", "At the café 😀 she ordered a crème brûlée, and")
_QUESTION = "Why is the sky blue?"


class TextGeneration(Task):
    name = "text-generation"
    modules = ("decoder", "logits", "sampling", "detokenizer", "generation", "prompt", name)
    difference_is = SHORTFALL_IS

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        config = load_config(repository)
        if config.is_encoder_decoder:
            raise NotSupportedError(f"{repository.address} has an encoder, but {self.name} takes only a decoder")
        self._config, self._tokenizer = config.get_text_config(decoder=True), load_tokenizer(repository)
        self._generation = load_generation_config(repository)
        self._rules = Rules(self._generation, repository.address)
        self._limit = _longest_context(self._config)
        self.set_context(min(self._limit or DEFAULT_CONTEXT, DEFAULT_CONTEXT))

    def set_context(self, tokens: int) -> None:
        if not LEAST_CONTEXT <= tokens <= (self._limit or tokens):
            most = f" and at most {self._limit}" if self._limit else ""
            raise ValidationError(
                f"the context of {self.repository.address} must be at least {LEAST_CONTEXT}{most} tokens, not {tokens}"
            )
        self._context = tokens

    def convert(self) -> Conversion:
        self._decoder = self._open_decoder()
        decoding = convert_decoder(self._decoder, self._context)
        vocabulary = decoding.graphs["decoder"].outputs["logits"].shape[0]
        tokens = (self._encode(_PROMPTS[0]) * 5)[:5]
        check_decoding(decoding, tokens, self._decoder.logits(tokens)[-1], self.repository.address)
        template = self._chat_template()
        settings = {
            "chat": template is not None,
            "contextLength": decoding.context,
            "vocabularySize": vocabulary,
            "cache": decoding.settings,
            "rules": self._rules.settings(),
            "defaults": {
                "maxNewTokens": self._rules.number("max_new_tokens", _MAX_NEW_TOKENS, least=1),
                "topK": max(self._rules.number("top_k", 0, least=-1), 0) or vocabulary,  # vLLM writes -1 for all.
                "topP": min(self._rules.number("top_p", 1.0, least=1e-9), 1),
            },
            "startToken": self._start_token(),
            "template": template,
            "specialTokens": self._tokenizer.special_tokens_map,
        }
        return Conversion(
            decoding.graphs,
            settings,
            self._decoder.origin,
            # Shared weights do not slow a step of many tokens, so only the graph for one token gets a copy of them.
            load_options={"dims": decoding.dims, "shareWeights": Code("({length}) => length > 1"), "maxGraphs": 2},
            tokenizer=self._tokenizer,
            needs_jinja=template is not None,
            notes=self._notes(),
        )

    def samples(self, given: Sequence[str]) -> list[Sample]:
        """The user's texts are turns of a chat, if the model has a template."""
        is_chat, options = self._chat_template() is not None, {"maxNewTokens": _SAMPLE_TOKENS}
        plain = [Sample(text, text, options) for text in given or _PROMPTS]
        turns = [Sample(text, [{"role": "user", "content": text}], options) for text in given or [_QUESTION]]
        if given:
            return turns if is_chat else plain
        fitting = [x for x in plain + turns * is_chat if len(self._encode(x.input)) < self._context]
        return fitting or [dataclasses.replace(plain[0], label="A", input="A")]

    def compare(self, sample: Sample, result: Any) -> Comparison:
        prompt = self._encode(sample.input)
        difference = greatest_shortfall(self._decoder, self._rules, prompt, result["tokens"], _SAMPLE_TOKENS)
        return Comparison(" ".join(result["text"].split()), difference)

    def _open_decoder(self) -> Decoder:
        origin = weights_file(self.repository, "model.onnx", "decoder_model_merged.onnx")
        if origin.endswith(".onnx"):
            return OnnxDecoder(self.repository, origin, self._config)
        from ..decoding.torch_decoder import TorchDecoder

        return TorchDecoder(self.repository, origin)

    def _encode(self, prompt: object) -> list[int]:
        with running(self.repository):
            if isinstance(prompt, str):
                return self._tokenizer(prompt)["input_ids"] or [self._start_token()]
            return list(self._tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"])

    def _start_token(self) -> Any:
        """What `generate` begins with if it has no prompt."""
        return self._generation.get("bos_token_id")

    def _chat_template(self) -> str | None:
        template = self._tokenizer.chat_template
        return (template.get("default") if isinstance(template, dict) else template) or None

    def _notes(self) -> list[str]:
        notes = []
        if self._context != self._limit and self._context == DEFAULT_CONTEXT:
            notes.append(f"The context holds {self._context} tokens. For more, use --context.")
        if self._rules.number("num_beams", 1) > 1:
            notes.append("The model's settings ask for a beam search, but the pipeline is greedy or samples.")
        if unused := self._rules.unused_filters():
            notes.append(f"The model's settings have {', '.join(unused)}, but sampling follows only topK and topP.")
        return notes


def _longest_context(config: Any) -> int | None:
    """LongRoPE changes all its frequencies once a text passes the original length, so the context ends there."""
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [x for x in (rope, *rope.values()) if isinstance(x, dict) and x.get("rope_type") == "longrope"]
    limits = [getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len")]
    limits += [kind.get("original_max_position_embeddings") for kind in kinds]
    return min((x for x in limits if isinstance(x, int) and x > 0), default=None)
