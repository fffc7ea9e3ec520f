"""The file that `enable_profiling` asks for: the opening of a session and each of its runs, as a Chrome trace."""

from __future__ import annotations

import datetime
import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_EVENTS = 1_000_000  # As in onnxruntime.


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._origin_ns = time.time_ns(), time.perf_counter_ns()
        self._name = f"{prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._path = Path(self._name).absolute()
        self._events: list[dict[str, Any]] = []
        self.is_recording = True

    def timed(self, name: str, work: Callable[[], T]) -> T:
        start = time.perf_counter_ns()
        result = work()
        if self.is_recording and len(self._events) < _MOST_EVENTS:
            times = {"ts": (start - self._origin_ns) // 1000, "dur": (time.perf_counter_ns() - start) // 1000}
            thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": "Session", "name": name, "ph": "X", **times, **thread, "args": {}})
        return result

    def end(self) -> str:
        """Write the file and return its name, or "" if that was done before."""
        if not self.is_recording:
            return ""
        self.is_recording = False
        self._path.write_text(json.dumps(self._events, indent=0), encoding="utf-8")
        return self._name
