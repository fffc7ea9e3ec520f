"""Stopping a run when the program sets `terminate` on its `RunOptions`.

The flag is a field of a C++ object, so setting it calls nothing of ours. Nor can the engine be given that object: its
adapters and entries are meant for the whole model, and the loss of the context must stop the run too. So each run has
options of its own, and one thread copies the flag into them.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..._backends.base import stoppable_run
from ..._backends.ort.engine import run_options
from ..._errors import OperationError
from ..._forking import after_fork, new_lock

T = TypeVar("T")

_POLL_SECONDS = 0.005
_IDLE_POLLS = 40  # The thread outlasts short gaps between runs, since starting it takes longer than a small run.


def run_until(is_stopped: Callable[[], bool], work: Callable[[], T]) -> T:
    """Do the work, and stop ONNX Runtime at its next node once `is_stopped`. Other engines finish their graph."""
    options = run_options()
    options.terminate = is_stopped()
    token = stoppable_run.set(options)
    try:
        if not options.terminate:
            _watcher.watch(options, is_stopped)
            result = work()
    except OperationError:
        if not options.terminate:
            raise
    finally:
        _watcher.runs.pop(options, None)
        stoppable_run.reset(token)
    if options.terminate:
        raise OperationError("run: Exiting due to terminate flag being set to true")  # These are onnxruntime's words.
    return result


class _Watcher:
    def __init__(self) -> None:
        self.runs: dict[Any, Callable[[], bool]] = {}
        self.is_polling, self._idle_polls, self._lock = False, 0, new_lock()

    def watch(self, options: Any, is_stopped: Callable[[], bool]) -> None:
        with self._lock:
            self.runs[options], self._idle_polls = is_stopped, 0
            if not self.is_polling:
                threading.Thread(target=self._poll, name="webnn-terminate", daemon=True).start()
                self.is_polling = True

    def _poll(self) -> None:
        while self._copy_flags():
            time.sleep(_POLL_SECONDS)

    def _copy_flags(self) -> bool:
        with self._lock:
            for options, is_stopped in self.runs.copy().items():
                if is_stopped():
                    options.terminate = True
            self._idle_polls = 0 if self.runs else self._idle_polls + 1
            self.is_polling = self._idle_polls < _IDLE_POLLS
            return self.is_polling


_watcher = _Watcher()


@after_fork
def _forget_the_parents_runs() -> None:
    _watcher.runs, _watcher.is_polling = {}, False
