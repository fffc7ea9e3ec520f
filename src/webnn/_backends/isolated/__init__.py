"""A back end that stands in for another, which runs in a child process. docs/processes.md describes it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from ..._errors import NotSupportedError
from ..base import Backend
from ..devices import Device
from ..settings import Settings


def open_isolated(choose_device: Callable[[], Device], settings: Settings) -> Backend:
    """`choose_device` is pickled, and called in the child."""
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        raise NotSupportedError(f"isolated contexts need Linux with memfd_create, and this is {sys.platform}")
    if not sys.executable or getattr(sys, "frozen", False):
        raise NotSupportedError("isolated contexts need a Python interpreter to start, and sys.executable is not one")
    from .backend import IsolatedBackend  # It can be imported only on Linux.

    return IsolatedBackend(choose_device, settings)
