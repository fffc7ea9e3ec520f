"""The child process. It keeps objects for its parent, and runs the calls that come, on one thread for each channel.

The control channel carries the other channels, and the keys of objects and segments that the parent is done with.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import Error
from ..._graph.data_types import Array
from ..base import EngineError, cause
from .channel import Channel
from .heap import Place
from .mapping import Mapping

_PR_SET_PDEATHSIG = 1

_file = -1
_kept: dict[int, Any] = {}  # Objects, whose keys are negative, and mapped segments, by offset.
_loss: str | None = None


def main() -> None:
    global _file
    parent, descriptor, _file = map(int, sys.argv[1:4])
    # The kernel can end a process that is stuck in the engine, where Python would never see its channel close.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        return
    with contextlib.suppress(OSError):  # When memory runs out, the kernel should kill this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    control = Channel.around(descriptor)
    with contextlib.suppress(ConnectionError):
        while _handle_control(control):
            pass
    os._exit(0)


def _handle_control(control: Channel) -> bool:
    message, descriptors, _, _ = socket.recv_fds(control, 32, 1)
    if descriptors:
        channel = Channel.around(descriptors[0])
        try:
            threading.Thread(target=_serve, args=(channel,), daemon=True).start()
        except RuntimeError:
            channel.hang_up()
    elif message.strip():
        _kept.pop(int(message), None)
    return bool(message)


def _serve(channel: Channel) -> None:
    try:
        with contextlib.suppress(ConnectionError, MemoryError):
            while True:
                channel.put(_answer(channel.get()))
    finally:
        channel.hang_up()


def _answer(request: bytearray) -> bytes:
    try:
        function, args = pickle.loads(request)
        return pickle.dumps((function(*args), None, None), 5)
    except Exception as error:
        return pickle.dumps((None, error if isinstance(error, Error) else EngineError(cause(error)), _loss))


# The functions that the parent's requests call.


def keep(key: int, make: Callable[..., object], *args: object) -> None:
    _kept[key] = make(*args)


def kept(key: int) -> Any:
    return _kept[key]


def view(place: Place, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    offset, length, start = place
    if (memory := _kept.get(offset)) is None:
        memory = _kept.setdefault(offset, np.asarray(Mapping(_file, offset, length)))
    return np.ndarray(shape, dtype, memory, start)


def report_loss(message: str) -> None:
    """The message goes to the parent with the error of the call that found the device gone."""
    global _loss
    _loss = message
