"""Running cases in a child process, which is replaced when it crashes, hangs or loses its context."""

from __future__ import annotations

import collections
import contextlib
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Generator, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import cast

import webnn

from .cases import Case
from .judge import judge
from .results import Outcome, Result

_START_SECONDS = 120.0
_EXIT_SECONDS = 5.0
_LOG_CHARACTERS = 1000


def run(cases: Iterable[Case], device: str, timeout: float) -> Generator[Result]:
    """Yield a result for every case, in order. Each case may take `timeout` seconds."""

    def result(case: Case, outcome: Outcome) -> Result:
        return Result(device, case.file, case.name, case.operator, outcome)

    waiting = collections.deque(cases)
    while waiting:
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(_Child(device, Path(folder, "log"))) as child:
            opening, is_lost = child.ask(None, _START_SECONDS)
            if is_lost:
                failure = Outcome(opening.status, f"the device could not be opened: {opening.message}")
                yield from (result(case, failure) for case in waiting)
                return
            while waiting and not is_lost:
                outcome, is_lost = child.ask(waiting[0].body, timeout)
                yield result(waiting.popleft(), outcome)


def open_context(device: str) -> webnn.MLContext:
    """A device that lacks float32 is tested too: the cases' tolerances show what precision it loses."""
    try:
        return webnn.create_context(device=device)
    except webnn.NotSupportedError:
        return webnn.create_context(device=device, precision="reduced")


class _Child:
    def __init__(self, device: str, log: Path) -> None:
        spawn = multiprocessing.get_context("spawn")  # An engine's threads and drivers do not survive a fork.
        self._log = log
        self._pipe, child_end = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(child_end, device, log), daemon=True)
        self._process.start()
        child_end.close()

    def ask(self, request: object, timeout: float) -> tuple[Outcome, bool]:
        """The outcome of a request, and whether the child is lost and must be replaced."""
        self._log.write_bytes(b"")
        try:
            self._pipe.send(request)
            if self._pipe.poll(timeout):
                return cast(tuple[Outcome, bool], self._pipe.recv())
        except (EOFError, OSError):
            self._process.join(_EXIT_SECONDS)
            code = self._process.exitcode or 0
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            log_tail = self._log.read_text("utf-8", "replace")[-_LOG_CHARACTERS:]
            return Outcome("crashed", f"the process ended with {cause}\n{log_tail}".strip()), True
        return Outcome("timeout", f"no result after {timeout:g} s"), True

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection, device: str, log: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    with log.open("ab") as file:  # What an engine prints must not get into the report, but may explain a crash.
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    pipe.recv()  # Opening the device is a request of its own, so that it does not count against a case's time.
    context = open_context(device)
    limits = context.op_support_limits()
    pipe.send((Outcome("passed"), False))
    while True:
        pipe.send((judge(context, limits, pipe.recv()), context.lost.done()))
