"""Models such as wav2vec 2.0, which label each frame of raw audio: connectionist temporal classification (CTC)."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..._errors import NotSupportedError
from ..._graph.data_types import Array
from ..._graph.nodes import Value
from ..._graph.sizes import evaluate
from ..._operators.builder import Builder
from ..decoding.shortfall import shortfalls
from ..networks import Network, open_network
from ..pretrained import load_config, running
from ..processing import inline
from ..repository import Repository
from ..task import Conversion
from ..tokenizer import load_tokenizer
from .features import TRAINING_WEIGHTS, extracted, load_extractor
from .raw_audio import EXTRACTOR, PIECE, RawAudio
from .recognizer import Recognizer


class Ctc(Recognizer):
    piece = PIECE

    def __init__(self, repository: Repository) -> None:
        self._repository, self._extractor = repository, load_extractor(repository, EXTRACTOR)
        self._config, self._tokenizer = load_config(repository), load_tokenizer(repository)
        if (name := type(self._tokenizer).__name__) != "Wav2Vec2CTCTokenizer":
            raise NotSupportedError(f"{repository.address} has a {name}, but only Wav2Vec2CTCTokenizer is supported")
        self._audio = RawAudio(repository, self._config, self._extractor)

    @functools.cached_property
    def _network(self) -> Network:
        return open_network(self._repository, "AutoModelForCTC", ["logits"], TRAINING_WEIGHTS)

    def convert(self) -> Conversion:
        audio, b = self._audio, Builder[Value]()
        graph = self._network.graph({"input_values": audio.example()}, audio.length)
        audio.check(graph, self._logits)
        (logits,) = inline(b, graph, {"input_values": audio.features(b)}).values()
        many = 2**40  # With so many samples, what the convolutions lose at the ends does not count.
        settings = {
            "kind": "ctc",
            "leastSamples": audio.least,
            "pieceSamples": PIECE,
            "frameSamples": round(many / evaluate(logits.shape[1], {audio.length.name: many})),
            "vocabulary": self._vocabulary(evaluate(logits.shape[2], {})),
            "cleansUpSpaces": bool(self._tokenizer.clean_up_tokenization_spaces),
        }
        has_language_model = self._repository.has("alphabet.json")
        return Conversion(
            {None: b.finish({"samples": audio.input}, {"tokens": b.arg_max(logits, 2)})},
            settings,
            self._network.origin,
            # Padding would change the results, so each recording has a length of its own, and must build quickly.
            load_options={"dims": {audio.length.name: audio.least}, "shareWeights": True},
            notes=["The repository's n-gram language model is not used."] * has_language_model,
        )

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), group_tokens=False))

    def shortfall(self, samples: Array, tokens: Sequence[int]) -> float:
        """The shortfall of the best alignment of the tokens with the frames, by the Viterbi algorithm."""
        if len(samples) < self._audio.least:
            return float(bool(tokens))
        (logits,) = self._logits(extracted(self._repository, self._extractor, samples))
        states = np.full(2 * len(tokens) + 1, self._tokenizer.pad_token_id)  # A blank may come around each token.
        states[1::2] = tokens
        may_skip = np.concatenate([[False] * 2, states[2:] != states[:-2]])[: len(states)]
        least = np.where(np.arange(len(states)) == 0, 0, np.inf)
        for row in logits:
            before = np.concatenate([[np.inf] * 2, least])
            reached = np.minimum.reduce([least, before[1:-1], np.where(may_skip, before[:-2], np.inf)])
            least = np.maximum(reached, shortfalls(row)[states])
        return float(least[-2:].min(initial=1))

    def _logits(self, features: Array) -> Array:
        with running(self._repository):
            return self._network.run({"input_values": features})

    def _vocabulary(self, count: int) -> list[str | None]:
        """The text of each token. The blank has none."""
        tokenizer = self._tokenizer
        special = {tokenizer.word_delimiter_token: tokenizer.replace_word_delimiter_char, tokenizer.pad_token: None}
        tokens = tokenizer.convert_ids_to_tokens(list(range(count)))
        return [special.get(token, token.lower() if tokenizer.do_lower_case else token) for token in tokens]
