"""The parent's side of the child process: starting it, calling it, and noticing its end."""

from __future__ import annotations

import array
import atexit
import collections
import contextlib
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from typing import Any

from ..._forking import SafeWeakSet
from ..base import EngineError
from . import child
from .channel import Channel
from .heap import Heap
from .requests import Request, Weights

# The child imports nothing of the user's, so a script needs no `__main__` guard.
_START = f"import sys; sys.path[:] = sys.argv[4:]; import {child.__name__} as child; child.main()"
_KEPT_CHANNELS = 8
_REAPING_SECONDS = 5  # A process that is stuck in a driver may not die at all.


class Process:
    """A child that any number of threads may call at once. `on_loss` is called if it ends other than by `close`."""

    def __init__(self, on_loss: Callable[[str], None]) -> None:
        self._on_loss = on_loss
        self._parent = os.getpid()
        self._control: Channel | None
        self._control, theirs = Channel.pair(socket.SOCK_SEQPACKET)
        self._unsent: collections.deque[int] = collections.deque()
        self._channels: SafeWeakSet[Channel] = SafeWeakSet()
        self._channels.add(self._control)
        self._idle: list[Channel] = []
        self._keys = itertools.count(-1, -1)
        self.heap = Heap(self.forget)
        self._weights = Weights(self.heap)
        self._popen: subprocess.Popen[bytes] | None = None
        self._ending = ""
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(theirs,), name="webnn-watcher", daemon=True)
        _PROCESSES.add(self)
        try:
            self._watcher.start()
        except BaseException:
            self.close()
            raise

    def call(self, function: Callable[..., object], *args: object) -> Any:
        return self._exchange(Request(self.heap, function, args))

    def create(self, make: Callable[..., object], *args: object) -> Remote:
        """Make an object in the child. It may go on reading the arrays that it was given."""
        key = next(self._keys)
        request = Request(self.heap, child.keep, (key, make, *args), self._weights)
        remote = Remote(self, key, request.arrays)
        self._exchange(request)
        return remote

    def forget(self, key: int) -> None:
        """Have the child drop an object or a segment. Finalizers call this, so it never waits."""
        if os.getpid() == self._parent:
            self._unsent.append(key)
            self._flush()

    def close(self) -> None:
        """Kill the child, whatever it is doing."""
        self._control, self._idle = None, []
        self.heap.close()
        if (popen := self._popen) is None:  # The child will find its control channel closed.
            return
        if os.getpid() != self._parent:
            popen.returncode = 0  # A forked process must neither kill the child nor wait for it.
            return
        popen.kill()
        if threading.current_thread() is not self._watcher:
            self._ended.wait(_REAPING_SECONDS)

    def _exchange(self, request: Request) -> Any:
        self._flush()
        channel = None
        try:
            channel = self._channel()
            channel.put(request.message)
            reply = channel.get()
        except ConnectionError:
            raise self._failure() from None
        except BaseException:
            if channel is not None:
                self._abandon(channel)
            raise
        if self._control is not None and len(self._idle) < _KEPT_CHANNELS:
            self._idle.append(channel)
        result, error, loss = pickle.loads(reply)
        if loss is not None:
            self._on_loss(loss)
        if error is None:
            return result
        try:
            raise error
        finally:
            del error  # Or it would keep this frame, and so the request's memory, until cycles are collected.

    def _channel(self) -> Channel:
        if (control := self._control) is None:
            raise EngineError("the engine's process has ended")
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        try:
            ours, theirs = Channel.pair()
        except OSError as error:
            raise EngineError(f"the engine's process cannot be reached: {error.strerror}") from error
        self._channels.add(ours)
        with theirs:
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [theirs.fileno()])
            control.sendmsg([b" "], [rights], socket.MSG_NOSIGNAL)
        return ours

    def _abandon(self, channel: Channel) -> None:
        """After Ctrl-C the child is still writing to memory that is about to be reused, so the call must end first."""
        try:
            channel.drain()
        except BaseException:
            self._on_loss("its engine's process was killed, since a call to it was interrupted twice")
            self.close()
            raise

    def _failure(self) -> EngineError:
        if not self._ended.wait(_REAPING_SECONDS):
            return EngineError("the engine's process dropped the call, for lack of memory or of threads")
        # The watcher reports this too, but `lost` must be resolved before the caller gets the error.
        self._on_loss(f"its engine's process {self._ending}")
        return EngineError(f"the engine's process {self._ending}")

    def _flush(self) -> None:
        with contextlib.suppress(IndexError, ConnectionError):
            while self._unsent and (control := self._control) is not None:
                key = self._unsent.popleft()
                try:
                    control.send(b"%d" % key, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                except BlockingIOError:
                    self._unsent.append(key)
                    return

    def _watch(self, theirs: Channel) -> None:
        """This thread starts the child because the kernel kills the child when the *thread* that started it ends."""
        descriptors = theirs.fileno(), self.heap.descriptor
        paths = [*(path for path in sys.path if isinstance(path, str)), str(Path(__file__).parents[3])]
        command = [sys.executable, "-c", _START, *map(str, (self._parent, *descriptors)), *paths]
        try:
            with theirs:  # In a session of its own, the child is spared the Ctrl-C of a terminal or a notebook.
                self._popen = subprocess.Popen(command, pass_fds=descriptors, start_new_session=True)
            self._ending = _ending(self._popen.wait())
        except (OSError, MemoryError) as error:
            self._ending = f"could not be started: {error}"
        self._ended.set()
        for channel in self._channels.members():
            channel.hang_up()
        if self._control is not None:
            self._on_loss(f"its engine's process {self._ending}")


class Remote:
    """An object in the child, which lives as long as this does. Its methods can be called, and it can be passed."""

    def __init__(self, process: Process, key: int, arrays: object) -> None:
        self._process, self._key, self._arrays = process, key, arrays

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args: self._process.call(methodcaller(name, *args), self)

    def __reduce__(self) -> tuple[Any, ...]:
        return child.kept, (self._key,)

    def __del__(self) -> None:
        self._process.forget(self._key)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}" + (", as happens when memory runs out" if -status == signal.SIGKILL else "")


_PROCESSES: SafeWeakSet[Process] = SafeWeakSet()


@atexit.register
def _end_children() -> None:
    """The kernel would kill them too, but in a container there may be nobody left to reap them."""
    for process in _PROCESSES.members():
        if process._control is not None:
            process._on_loss("the interpreter is exiting")
            process.close()
