"""The results of a whole run, and their JSON form."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import webnn

from .cases import Note
from .results import FAILURES, Result, Summary
from .values import Json


@dataclass(frozen=True, slots=True)
class Report:
    devices: list[webnn.Device]
    results: list[Result]
    unread: list[Note]
    skipped: list[Note]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome.status in FAILURES]

    @property
    def ok(self) -> bool:
        return not (self.failures or self.unread)

    def summary(self, device: webnn.Device) -> Summary:
        return Summary.of(result for result in self.results if result.device == device.name)

    def as_json(self) -> Json:
        summaries = {device.name: asdict(self.summary(device)) for device in self.devices}
        return {
            "version": webnn.__version__,
            "ok": self.ok,
            "devices": [asdict(device) for device in self.devices],
            "summary": {name: _flattened(summary, "counts") for name, summary in summaries.items()},
            "unread": [asdict(note) for note in self.unread],
            "skipped": [asdict(note) for note in self.skipped],
            "results": [_flattened(asdict(result), "outcome") for result in self.results],
        }


def _flattened(item: Json, key: str) -> Json:
    inner: Json = item.pop(key)
    return item | inner
