"""The logits processors that generation_config.json asks for. `runtime/logits.mjs` applies them in a browser."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import transformers

from ..._errors import NotSupportedError, ValidationError, brief
from ..._graph.data_types import Array
from ..pretrained import loading
from ..repository import Repository

# Settings that change a greedy result and are not applied, each with the values at which it does nothing.
_REFUSED: dict[str, tuple[object, ...]] = {
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1,),
    "exponential_decay_length_penalty": (),
    "guidance_scale": (1,),
    "penalty_alpha": (0,),
    "dola_layers": (),
    "force_words_ids": (),
    "stop_strings": ([],),
    "token_healing": (False,),
    "watermarking_config": (),
}
# Settings that narrow only a random draw and are not applied, each with the value at which it does nothing.
_FILTERS = {"min_p": 0, "typical_p": 1, "top_h": None, "epsilon_cutoff": 0, "eta_cutoff": 0}


def load_generation_config(repository: Repository) -> dict[str, Any]:
    """The settings that are given. Older models have them in config.json."""
    if repository.has("generation_config.json"):
        return {name: x for name, x in repository.config("generation_config.json").items() if x is not None}
    with loading("config.json", repository), warnings.catch_warnings(action="ignore"):
        found = transformers.GenerationConfig.from_model_config(repository.config("config.json"))
    return {name: x for name, x in found.to_dict().items() if x is not None}


class Rules:
    def __init__(self, config: dict[str, Any], address: str) -> None:
        self._config, self._what = config, f"the generation settings of {address}"
        for name, harmless in _REFUSED.items():
            if name in config and config[name] not in harmless:
                raise NotSupportedError(f"{self._what} have {name}={brief(config[name])}, which is not supported")
        self.stop = self._ids(config.get("eos_token_id", []), "eos_token_id")
        self._penalty = self.number("repetition_penalty", 1.0, least=1e-6)
        self._ngram, self._min_new = self.number("no_repeat_ngram_size", 0), self.number("min_new_tokens", 0)
        self._min_length = 0 if "min_new_tokens" in config else self.number("min_length", 0)
        self._lists = {
            key: self._ids(config.get(name, []), name)
            for key, name in (
                ("suppressed", "suppress_tokens"),
                ("suppressedFirst", "begin_suppress_tokens"),
                ("forcedFirst", "forced_bos_token_id"),
                ("forcedLast", "forced_eos_token_id"),
            )
        }
        try:
            self._biases = [(self._ids(ids, "sequence_bias"), float(x)) for ids, x in config.get("sequence_bias", [])]
            words = [self._ids(ids, "bad_words_ids") for ids in config.get("bad_words_ids", [])]
        except (TypeError, ValueError):
            raise ValidationError(f"{self._what} have a sequence_bias or bad_words_ids of the wrong form") from None
        self._banned = [ids for ids in words if ids and not (len(ids) == 1 and ids[0] in self.stop)]

    def settings(self) -> dict[str, object]:
        return {
            "stop": self.stop,
            "biases": self._biases,
            "repetitionPenalty": self._penalty,
            "noRepeatNgram": self._ngram,
            "banned": self._banned,
            "minLength": self._min_length,
            "minNewTokens": self._min_new,
            **self._lists,
        }

    def unused_filters(self) -> list[str]:
        return [name for name, harmless in _FILTERS.items() if self._config.get(name, harmless) != harmless]

    def applied(self, logits: Array, tokens: list[int], generated: int, is_last: bool) -> Array:
        """The scores for the token after these, of which the last `generated` are new. The order is transformers'."""
        scores, lists, size = logits.copy(), self._lists, self._ngram

        def completes(ids: Sequence[int]) -> bool:
            return len(ids) <= len(tokens) and tokens[len(tokens) - len(ids) + 1 :] == ids[:-1]

        def ban(ids: Sequence[int]) -> None:
            scores[[x for x in ids if x < len(scores)]] = -np.inf

        for ids, bias in self._biases:
            scores[ids[-1]] += bias if completes(ids) else 0
        scores[tokens] *= np.where(scores[tokens] < 0, self._penalty, 1 / self._penalty)
        ngrams = [tokens[at : at + size] for at in range(len(tokens) - size + 1)] if size else []
        ban([ids[-1] for ids in (*ngrams, *self._banned) if completes(ids)])
        if len(tokens) < self._min_length or generated < self._min_new:
            ban(self.stop)
        for forced in (lists["forcedFirst"] * (len(tokens) == 1), lists["forcedLast"] * is_last):
            if forced:
                scores = np.where(np.isin(np.arange(len(scores)), forced), 0, -np.inf)
        ban(lists["suppressed"])
        if generated == (1 if lists["forcedFirst"] and len(tokens) - generated == 1 else 0):
            ban(lists["suppressedFirst"])
        return scores

    def number(self, name: str, default: Any, least: float = 0) -> Any:
        """A setting of the default's type."""
        value = self._config.get(name, default)
        if not isinstance(value, (int, type(default))) or not least <= value < np.inf:
            raise ValidationError(f"{self._what} have {name}={brief(value)}, which is out of its range")
        return value

    def _ids(self, given: object, name: str) -> list[int]:
        ids: list[Any] = given if isinstance(given, list) else [given]
        if not all(isinstance(x, int) for x in ids):
            raise ValidationError(f"{self._what} have {name}={brief(given)}, which is not made of token ids")
        return [x for x in ids if x >= 0]
