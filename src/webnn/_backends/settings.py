"""How a context wants its graphs run."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Settings:
    threads: int | None
    spin: bool
    deterministic: bool
    reduced: bool = False  # Whether the user allows reduced precision.

    def serial(self) -> Settings:
        """The same settings, for the calling thread alone."""
        return replace(self, threads=1)
