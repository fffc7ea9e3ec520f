"""Whisper: a spectrogram of fixed length, a prompt that names the language, and timestamps for long audio."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from ..._errors import NotSupportedError, ValidationError, brief
from ..._graph.data_types import Array
from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..decoding.shortfall import shortfalls
from ..processing import inline
from ..repository import Repository
from ..task import Conversion
from .features import extracted, scaled_levels, spectrogram_graph
from .seq2seq import Seq2Seq

_DETECTED = None  # In a prompt, the place of the language that is detected.
_STRIDE = 2  # The encoder has a position, and the vocabulary a timestamp, for every so many frames.
_CLOSE_LANGUAGES = 3  # The browser may have detected any of Python's likeliest, if they nearly tie.


class Whisper(Seq2Seq):
    def __init__(self, repository: Repository) -> None:
        super().__init__(repository, "WhisperFeatureExtractor", prompt_in_length=0)
        self.piece, self._what = self.extractor.n_samples, f"the generation settings of {repository.address}"
        self._features_shape = made = [self.extractor.feature_size, self.extractor.nb_max_frames]
        if made != (taken := [self.config.num_mel_bins, _STRIDE * self.config.max_source_positions]):
            raise ValidationError(
                f"the feature extractor of {repository.address} makes spectrograms of the shape {made}, "
                f"but the model takes {taken}"
            )
        for name in ("condition_on_prev_tokens", "no_speech_threshold"):
            if value := self.generation.get(name):
                raise NotSupportedError(f"{self._what} have {name}={brief(value)}, which is not supported")
        self._no_timestamps = self.generation.get("no_timestamps_token_id")
        self._first_timestamp = self.config.vocab_size if self._no_timestamps is None else self._no_timestamps + 1
        self._languages = {name.strip("<|>"): x for name, x in self.generation.get("lang_to_id", {}).items()}
        self.prompt = self._default_prompt()
        if self._no_timestamps is None:
            self.notes.append("The model's settings name no timestamps, so long audio is cut at pauses.")
        elif self.generation.get("return_timestamps"):
            self.notes.append("The model's settings ask for timestamps, but only long audio is decoded with them.")

    def convert(self) -> Conversion:
        spectrogram, b = spectrogram_graph(self.extractor), Builder[Value]()
        ports = {**spectrogram.outputs, "frames": spectrogram.inputs["frames"]}
        inputs = {name: Value(value.shape, value.data_type) for name, value in ports.items()}
        example = np.random.default_rng(0).uniform(-1, 1, (1, *self._features_shape)).astype(np.float32)
        encoder = self.model.encoder_graph(example, None)
        (states,) = inline(b, encoder, dict.fromkeys(encoder.inputs, scaled_levels(b, **inputs))).values()
        conversion = self.conversion(
            b,
            inputs,
            states,
            example,
            kind="whisper",
            pieceSamples=self.piece,
            frameSamples=self.extractor.hop_length,
            fftSamples=self.extractor.n_fft,
            prompt=self.prompt,
            task=self._task(),
            languages=self._languages,
            languageNames={name: code for name, code in TO_LANGUAGE_CODE.items() if code in self._languages},
            noTimestamps=self._no_timestamps,
            latestFirstTimestamp=self.generation.get("max_initial_timestamp_index"),
        )
        graphs = {"spectrogram": spectrogram, **conversion.graphs}
        return dataclasses.replace(conversion, graphs=graphs, exact_graphs=["spectrogram"])

    def text(self, tokens: Sequence[int]) -> str:
        return super().text([token for token in tokens if token < self._first_timestamp])

    def shortfall(self, samples: Array, tokens: Sequence[int]) -> float:
        self.model.encode(extracted(self.repository, self.extractor, samples))
        pairs = (end for end, pair in enumerate(itertools.pairwise(tokens), 2) if min(pair) >= self._first_timestamp)
        tokens = tokens[: next(pairs, None)]  # What follows two timestamps may be of another window.

        def shortfall_in(language: int | None) -> float:
            prompt = [*(language if token is _DETECTED else token for token in self.prompt), self._no_timestamps]
            return self.shortfall_after([token for token in prompt if token is not None], tokens)

        if _DETECTED not in self.prompt:
            return shortfall_in(None)
        languages = list(self._languages.values())
        ranked = sorted(zip(shortfalls(self.model.logits([self.start])[0, languages]), languages, strict=True))
        return min(max(float(gap), shortfall_in(language)) for gap, language in ranked[:_CLOSE_LANGUAGES])

    def _task(self) -> list[int]:
        """The token for transcribing or translating, which follows the language's. An English-only model has none."""
        tasks, task = self.generation.get("task_to_id", {}), self.generation.get("task", "transcribe")
        if tasks and task not in tasks:
            raise ValidationError(f"{self._what} have task={brief(task)}, which is not in their task_to_id")
        return [tasks[task]] if tasks else []

    def _default_prompt(self) -> list[int | None]:
        """The prompt where the caller names no language, up to the choice of timestamps."""
        if (language := self.generation.get("language")) is not None:
            name = str(language).lower().strip("<|>")
            if (code := TO_LANGUAGE_CODE.get(name, name)) not in self._languages:
                raise ValidationError(f"{self._what} have language={brief(language)}, which is not in their lang_to_id")
            return [self.start, self._languages[code], *self._task()]
        if "task" in self.generation:
            return [self.start, *[_DETECTED] * bool(self._languages), *self._task()]
        forced = self.generation.get("forced_decoder_ids", getattr(self.config, "forced_decoder_ids", None)) or []
        if [pair[0] for pair in forced] != list(range(1, len(forced) + 1)):
            raise ValidationError(f"{self._what} have forced_decoder_ids={brief(forced)}, which leave gaps")
        tokens = [token for _, token in forced]
        detects = bool(self._languages) and tokens[:1] in ([], [None])
        return [self.start, *[_DETECTED] * detects, *(x for x in tokens if x not in (None, self._no_timestamps))]
