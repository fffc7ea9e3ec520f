"""Running cases in a child process, which is replaced when it crashes, hangs or loses its context."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Generator, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import webnn

from .cases import Case
from .judge import judge
from .results import Outcome, Result, Status

_START_SECONDS = 120.0
_EXIT_SECONDS = 5.0
_LOG_CHARACTERS = 1000


def run(cases: Iterable[Case], device: str, timeout: float) -> Generator[Result]:
    """Yield a result for every case, in order. Each case may take `timeout` seconds."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(_Worker(device, Path(folder, "log"))) as worker:
        for case in cases:
            yield Result(device, case.file, case.name, case.operator, worker.judge(case, timeout))


def open_context(device: str) -> webnn.MLContext:
    """A device that lacks float32 is tested too: the cases' tolerances show what precision it loses."""
    try:
        return webnn.create_context(device=device)
    except webnn.NotSupportedError:
        return webnn.create_context(device=device, precision="reduced")


class _NoAnswer(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Child:
    def __init__(self, device: str, log: Path) -> None:
        spawn = multiprocessing.get_context("spawn")  # An engine's threads and drivers do not survive a fork.
        self._log = log
        self._pipe, child_end = spawn.Pipe()
        self._process = spawn.Process(target=_serve, args=(child_end, device, log), daemon=True)
        self._process.start()
        child_end.close()

    def ask(self, request: object, timeout: float) -> Any:
        self._log.write_bytes(b"")
        try:
            self._pipe.send(request)
            if self._pipe.poll(timeout):
                return self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_EXIT_SECONDS)
            code = self._process.exitcode or 0
            cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            log_tail = self._log.read_text("utf-8", "replace")[-_LOG_CHARACTERS:]
            raise _NoAnswer("crashed", f"the process ended with {cause}\n{log_tail}".strip()) from None
        raise _NoAnswer("timeout", f"no result after {timeout:g} s")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


class _Worker:
    def __init__(self, device: str, log: Path) -> None:
        self._device, self._log = device, log
        self._child: _Child | None = None
        self._cannot_start: Outcome | None = None

    def judge(self, case: Case, timeout: float) -> Outcome:
        if self._cannot_start:
            return self._cannot_start
        if self._child is None:
            self._child = _Child(self._device, self._log)
            try:
                self._child.ask(None, _START_SECONDS)
            except _NoAnswer as error:
                self._cannot_start = Outcome(error.status, f"the device could not be opened: {error}")
                return self._cannot_start
        outcome: Outcome
        try:
            outcome, needs_restart = self._child.ask(case.body, timeout)
        except _NoAnswer as error:
            outcome, needs_restart = Outcome(error.status, str(error)), True
        if needs_restart:
            self.close()
        return outcome

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None


def _serve(pipe: Connection, device: str, log: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    with log.open("ab") as file:  # What an engine prints must not get into the report, but may explain a crash.
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    pipe.recv()  # Opening the device is a request of its own, so that it does not count against a case's time.
    context = open_context(device)
    limits = context.op_support_limits()
    pipe.send(None)
    while True:
        pipe.send((judge(context, limits, pipe.recv()), context.lost.done()))
