"""Scoring the browser's tokens with the original model. Two texts cannot be compared: they diverge after a near tie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._graph.data_types import Array
from .rules import Rules
from .source import Decoder

SHORTFALL_IS = "the greatest probability by which it prefers another token to one that the browser chose"


def shortfalls(logits: Array) -> Array:
    """By how much each token's probability is less than that of the likeliest."""
    weights = np.exp(logits - logits.max())
    return np.asarray((1 - weights) / weights.sum())


def greatest_shortfall(
    decoder: Decoder, rules: Rules, prompt: Sequence[int], tokens: Sequence[int], max_new_tokens: int
) -> float:
    """Feed the decoder the `tokens` that followed a prompt (teacher forcing), and return the worst one's shortfall."""
    greatest = 0.0
    for count, logits in enumerate(decoder.logits([*prompt, *tokens[:-1]])[len(prompt) - 1 :]):
        scores = rules.applied(logits, [*prompt, *tokens[:count]], count, count + 1 == max_new_tokens)
        greatest = max(greatest, float(shortfalls(scores)[tokens[count]]))
    return greatest
