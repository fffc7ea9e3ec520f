"""Back ends: each compiles valid graphs for a device and runs them. One is imported when a context first needs it."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType

from .._errors import NotSupportedError
from .base import Backend
from .devices import CPU, REFERENCE, Device
from .settings import Settings


def installed_devices() -> list[Device]:
    """Every device that a back end offers. Some may not work here."""
    return [CPU, REFERENCE, *_load("ort").accelerators()]


def remedies() -> Mapping[str, str]:
    """What to install for a device, by its name or kind."""
    found: Mapping[str, str] = _load("ort").REMEDIES
    return found


def diagnosis(wanted: str) -> str:
    """What is wrong with the installed packages for a device of this name or kind, or "" if nothing can be seen."""
    return str(_load("ort").diagnosis(wanted))


def open_backend(device: Device, settings: Settings) -> Backend:
    backend: Backend = _load("reference" if device == REFERENCE else "ort").open_backend(device, settings)
    return backend


def open_isolated(choose_device: Callable[[], Device], settings: Settings) -> Backend:
    """A back end in a child process. `choose_device` is pickled, and called there."""
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        raise NotSupportedError(f"isolated contexts need Linux with memfd_create, and this is {sys.platform}")
    if not sys.executable or getattr(sys, "frozen", False):
        raise NotSupportedError("isolated contexts need a Python interpreter to start, and sys.executable is not one")
    backend: Backend = _load("isolated").IsolatedBackend(choose_device, settings)
    return backend


def _load(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise NotSupportedError(f"the engine could not be loaded: {error}") from error
