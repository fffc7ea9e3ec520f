"""Models that encode the audio once, and then write its text a token at a time."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import NotSupportedError, ValidationError
from ..._graph.data_types import Array
from ..._graph.nodes import Value
from ..._graph.sizes import Dimension
from ..._operators.builder import Builder
from ..._passes.decomposition import PUBLIC_OPERATORS, decompose_composites
from ..._passes.specialization import specialize
from ..decoding.conversion import LEAST_CONTEXT, check_decoding, convert_decoder
from ..decoding.rules import Rules, load_generation_config
from ..decoding.shortfall import greatest_shortfall
from ..pretrained import load_config, running, weights_file
from ..processing import inline
from ..repository import Repository
from ..task import Conversion
from ..tokenizer import load_tokenizer
from .encoder_decoder import EncoderDecoder, split_off_cross_attention
from .features import extracted, load_extractor
from .onnx_model import ENCODER, OnnxEncoderDecoder
from .raw_audio import EXTRACTOR, PIECE, RawAudio
from .recognizer import Recognizer

_NEW_TOKENS = 256  # The default of transformers' pipeline.
_LONGEST_PROMPT = 8
_POSITIONS = ("max_target_positions", "max_position_embeddings")


class Seq2Seq(Recognizer):
    def __init__(self, repository: Repository, extractor: str, prompt_in_length: int) -> None:
        """`prompt_in_length` is how many tokens of the setting `max_length` are not new ones."""
        self.repository, self.extractor = repository, load_extractor(repository, extractor)
        self.config, self.tokenizer = load_config(repository), load_tokenizer(repository)
        self.generation = load_generation_config(repository)
        self.rules = Rules(self.generation, repository.address)
        self.start: Any = self.generation.get("decoder_start_token_id", self.generation.get("bos_token_id"))
        if not isinstance(self.start, int):
            raise ValidationError(f"the generation settings of {repository.address} lack a decoder_start_token_id")
        length = self.rules.number("max_length", _NEW_TOKENS + prompt_in_length, least=2)
        self._new_tokens = self.rules.number("max_new_tokens", length - prompt_in_length, least=1)
        limits = (getattr(getattr(self.config, "decoder", self.config), name, None) for name in _POSITIONS)
        self._context = min([self._new_tokens + _LONGEST_PROMPT, *filter(None, limits)])
        if self._context < LEAST_CONTEXT:
            raise NotSupportedError(f"the decoder of {repository.address} has fewer than {LEAST_CONTEXT} positions")
        is_greedy = self.rules.number("num_beams", 1) == 1 and not self.generation.get("do_sample")
        self.notes = (
            [] if is_greedy else ["The model's settings ask for beams or sampling, but the pipeline is greedy."]
        )

    @functools.cached_property
    def model(self) -> EncoderDecoder:
        if (origin := weights_file(self.repository, ENCODER)).endswith(".onnx"):
            return OnnxEncoderDecoder(self.repository, origin)
        from .torch_model import TorchEncoderDecoder

        return TorchEncoderDecoder(self.repository, origin)

    def conversion(
        self, b: Builder[Value], inputs: Mapping[str, Value], states: Value, example: Array, **settings: Any
    ) -> Conversion:
        """`b` has the steps from these inputs to the encoder's states. The decoder is checked on the `example`."""
        model = self.model
        frames = states.shape[1] if isinstance(states.shape[1], int) else Dimension("frames", 1, PIECE)
        model.states = Value((1, frames, states.shape[2]), states.data_type)
        decoding = convert_decoder(model, self._context)
        step = decoding.graphs["decoder"]

        encoded, tokens = model.encode(example), [self.start, 4, 5, 6, 7]
        fixed = decoding._replace(graphs=decoding.graphs | {"decoder": specialize(step, {"frames": encoded.shape[1]})})
        check_decoding(fixed, tokens, model.logits(tokens)[-1], self.repository.address, {"states": encoded})

        # With attention decomposed, the transpose of the keys moves into the encoder's graph too.
        step = decompose_composites(specialize(step, {"length": 1}), PUBLIC_OPERATORS)
        cross, step = split_off_cross_attention(step)
        cached = inline(b, specialize(cross, {"frames": states.shape[1]}), {"states": states})
        # Cross-attention takes most of a step, so neither a smaller cache nor a step of many tokens repays its build.
        room = self._context - decoding.dims["length"]
        cache = decoding.settings | {"rooms": [room], "readsPages": False}
        return Conversion(
            decoding.graphs | {"encoder": b.finish(inputs, cached), "decoder": step},
            settings | {"cache": cache, "rules": self.rules.settings(), "maxNewTokens": self._new_tokens},
            model.origin,
            load_options={"dims": {"room": room, "next_room": room}},
            tokenizer=self.tokenizer,
            notes=self.notes,
        )

    def text(self, tokens: Sequence[int]) -> str:
        with running(self.repository):
            return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def shortfall_after(self, prompt: list[int], tokens: Sequence[int]) -> float:
        """The shortfall of the tokens after a prompt, for the audio that was last encoded."""
        return greatest_shortfall(self.model, self.rules, prompt, tokens, self._new_tokens)


class RawSeq2Seq(Seq2Seq):
    """An encoder and a decoder that read raw audio, such as Moonshine."""

    piece = PIECE

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository, EXTRACTOR, prompt_in_length=1)
        self._audio = RawAudio(repository, getattr(self.config, "encoder", self.config), self.extractor)

    def convert(self) -> Conversion:
        audio, b = self._audio, Builder[Value]()
        encoder = self.model.encoder_graph(audio.example(), audio.length)
        audio.check(encoder, self.model.encode)
        (states,) = inline(b, encoder, dict.fromkeys(encoder.inputs, audio.features(b))).values()
        settings = {"kind": "seq2seq", "leastSamples": audio.least, "pieceSamples": PIECE, "prompt": [self.start]}
        conversion = self.conversion(b, {"samples": audio.input}, states, audio.example(), **settings)
        dims: Any = conversion.load_options["dims"]
        return dataclasses.replace(conversion, load_options={"dims": dims | {"samples": audio.least, "frames": 2}})

    def shortfall(self, samples: Array, tokens: Sequence[int]) -> float:
        if not tokens:
            return float(len(samples) >= self._audio.least)
        self.model.encode(extracted(self.repository, self.extractor, samples))
        return self.shortfall_after([self.start], tokens)
