"""How a context wants its graphs run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from pathlib import Path

Precision: TypeAlias = Literal["full", "reduced", "bfloat16"]


@dataclass(frozen=True, slots=True)
class Tuning:
    """How to find the fastest way to run each graph."""

    folder: Path | None  # Where the winners are kept.
    seconds: float  # The budget for one graph at one set of sizes.
    other_engines: bool  # Whether the other engines of the context's processor take part.
    exhaustive: bool = False  # Whether to measure every variant of every graph, on real inputs, as a report needs.


@dataclass(frozen=True, slots=True)
class Settings:
    threads: int | None
    spin: bool
    deterministic: bool
    precision: Precision = "full"
    tuning: Tuning | None = None
    either_engine: bool = False  # Whether the user asked for bfloat16 where it is faster, and named no device.

    @property
    def reduced(self) -> bool:
        """Whether the user allows reduced precision, which "bfloat16" includes."""
        return self.precision != "full"

    def serial(self) -> Settings:
        """The same settings, for the calling thread alone."""
        return replace(self, threads=1)
