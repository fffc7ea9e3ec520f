"""The results of conformance cases and of a whole run, and their JSON form."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias, get_args

import webnn

from .cases import Note
from .values import Json

Status: TypeAlias = Literal["passed", "failed", "crashed", "timeout", "unsupported"]
STATUSES: tuple[Status, ...] = get_args(Status)
FAILURES: tuple[Status, ...] = ("failed", "crashed", "timeout")


class CaseFailure(Exception):
    """The implementation did something other than what a case expects."""


@dataclass(frozen=True, slots=True)
class WrongValue:
    """An element that is out of tolerance. Its numbers are written as case files write them."""

    index: tuple[int, ...]
    actual: float | str
    expected: float | str
    ulp: float | str
    difference: float | str


@dataclass(frozen=True, slots=True)
class Mismatch:
    """An output with `wrong` of its `size` elements out of tolerance. `values` has the first of them."""

    output: str
    call: str
    metric: str
    tolerance: float
    size: int
    wrong: int
    worst: float | str
    values: tuple[WrongValue, ...]

    def __str__(self) -> str:
        unit = " ULP" if self.metric == "ULP" else ""
        return (
            f"{self.wrong} of {self.size} values of {self.output!r} from {self.call}() are off by up to "
            f"{self.worst}{unit}; {self.tolerance}{unit} is allowed"
        )


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a case ended. `on_device` says whether its graph was wholly on the device, and is None without a graph."""

    status: Status
    message: str = ""
    on_device: bool | None = None
    mismatches: tuple[Mismatch, ...] = ()


@dataclass(frozen=True, slots=True)
class Result:
    device: str
    file: str
    name: str
    operator: str
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Summary:
    counts: dict[Status, int]
    graphs: int
    on_device: int

    @classmethod
    def of(cls, results: Iterable[Result]) -> Summary:
        outcomes = [result.outcome for result in results]
        counts = collections.Counter(outcome.status for outcome in outcomes)
        built = [outcome.on_device for outcome in outcomes if outcome.on_device is not None]
        return cls({status: counts[status] for status in STATUSES}, len(built), sum(built))

    @property
    def failures(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    @property
    def share(self) -> str:
        """The share of graphs that ran wholly on the device, rounded down so that 100% means all."""
        if not self.graphs:
            return "no graphs"
        return f"{self.on_device}/{self.graphs} ({1000 * self.on_device // self.graphs / 10}%)"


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
