"""How a context wants its graphs run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Precision: TypeAlias = Literal["full", "reduced", "bfloat16"]


@dataclass(frozen=True, slots=True)
class Settings:
    threads: int | None
    spin: bool
    deterministic: bool
    precision: Precision = "full"

    @property
    def reduced(self) -> bool:
        """Whether the user allows reduced precision, which "bfloat16" includes."""
        return self.precision != "full"

    def serial(self) -> Settings:
        """The same settings, for the calling thread alone."""
        return replace(self, threads=1)
