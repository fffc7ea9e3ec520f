"""Running a shipped pipeline in a browser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from .._export.browser import TIMEOUT, Tab
from .task import Sample


class Visit(NamedTuple):
    """The results and the timings of a first visit to the pipeline."""

    backend: str
    download_bytes: int
    load_seconds: float
    results: list[Any]
    seconds: list[float]  # For each sample.


def visit(
    tab: Tab,
    samples: Sequence[Sample],
    options: Mapping[str, object] | None = None,
    module: str = "/pipeline.mjs",
    timeout: float = TIMEOUT,
) -> Visit:
    """Load the pipeline with these options, and call it on each sample."""
    calls = [
        {"options": x.options, "streams": x.streams}
        | ({"blob": tab.offer(x.input)} if isinstance(x.input, bytes) else {"input": x.input})
        for x in samples
    ]
    script = resources.files(__package__).joinpath("visit.js").read_text("utf-8")
    return Visit(*tab.call(script, {"url": module, "options": options or {}, "calls": calls}, timeout))
