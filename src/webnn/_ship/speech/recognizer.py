"""What each kind of speech model gives to the task."""

from __future__ import annotations

import abc
from collections.abc import Sequence

from ..._graph.data_types import Array
from ..task import Conversion


class Recognizer(abc.ABC):
    """The constructor reads the configuration, and refuses what cannot be honoured."""

    piece: int  # The most samples that it transcribes in one piece.

    @abc.abstractmethod
    def convert(self) -> Conversion: ...

    @abc.abstractmethod
    def text(self, tokens: Sequence[int]) -> str:
        """The text of the tokens that `onToken` was given, by transformers."""

    @abc.abstractmethod
    def shortfall(self, samples: Array, tokens: Sequence[int]) -> float:
        """The greatest of the tokens' `shortfalls`, when the original model is fed them one by one."""
