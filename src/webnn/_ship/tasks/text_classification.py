"""The task text-classification."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..networks import Network, open_network
from ..repository import Repository
from ..task import Comparison, Sample
from .labels import DIFFERENCE, Labels
from .text_encoder import TextEncoder


class TextClassification(TextEncoder):
    name = "text-classification"
    modules = ("text-encoder", "labels", name)
    difference_is = DIFFERENCE
    output = "scores"

    def __init__(self, repository: Repository) -> None:
        super().__init__(repository)
        self._labels = Labels(self.config)
        self.settings["labels"] = self._labels.names

    def open_network(self) -> Network:
        return open_network(self.repository, "AutoModelForSequenceClassification", ["logits"])

    def head(self, b: Builder[Value], output: Value, mask: Value) -> Value:
        return self._labels.scores(b, output)

    def samples(self, given: Sequence[str]) -> list[Sample]:
        return [dataclasses.replace(x, options={"topK": len(self._labels.names)}) for x in super().samples(given)]

    def compare(self, sample: Sample, result: Any) -> Comparison:
        return self._labels.compare(result, self.expected(str(sample.input)))
