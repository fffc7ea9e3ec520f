"""What the classifiers share: their labels, the function that turns logits into scores, and how results compare."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._errors import ValidationError
from ..._graph.data_types import Array
from ..._graph.nodes import Value
from ..._operators.builder import Builder
from ..task import Comparison

DIFFERENCE = "the greatest change of a score"


class Labels:
    def __init__(self, config: Any) -> None:
        if set(config.id2label) != set(range(len(config.id2label))):
            raise ValidationError(
                f"id2label in config.json must number its labels from 0 to {len(config.id2label) - 1}"
            )
        self.names = [str(config.id2label[index]) for index in range(len(config.id2label))]
        self._problem = config.problem_type

    def scores(self, b: Builder[Value], logits: Value) -> Value:
        """Apply softmax, sigmoid or neither, as transformers' pipelines choose."""
        if logits.shape != (1, len(self.names)):
            raise ValidationError(f"config.json has {len(self.names)} labels, but the logits are {list(logits.shape)}")
        logits = b.to(logits, "float32")
        if self._problem == "regression":
            return b.identity(logits)
        if self._problem == "multi_label_classification" or len(self.names) == 1:
            return b.sigmoid(logits)
        return b.softmax(logits, 1)

    def compare(self, result: list[dict[str, Any]], expected: Array) -> Comparison:
        """`result` has every label. Names may repeat, so both lists are matched in the order of name and score."""
        ours = sorted((x["label"], np.nan if x["score"] is None else x["score"]) for x in result)
        theirs = sorted(zip(self.names, expected.ravel().tolist(), strict=True))
        change = np.max([abs(x[1] - y[1]) for x, y in zip(ours, theirs, strict=True)])
        best, wanted = result[0]["label"], self.names[int(expected.argmax())]
        text = f"{best} {result[0]['score'] or 0:.3f}" + f" (in Python, {wanted})" * (best != wanted)
        return Comparison(text, float(change / max(1, np.abs(expected).max())))
