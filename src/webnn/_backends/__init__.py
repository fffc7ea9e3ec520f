"""Back ends: each compiles valid graphs for a device and runs them. One is imported when a context first needs it."""

from __future__ import annotations

import importlib
from types import ModuleType

from .._errors import NotSupportedError
from .base import Backend, Settings
from .devices import CPU, REFERENCE, Device


def installed_devices() -> list[Device]:
    """Every device that a back end offers. Some may not work here."""
    return [CPU, REFERENCE, *_load("ort").accelerators()]


def open_backend(device: Device, settings: Settings) -> Backend:
    backend: Backend = _load("reference" if device == REFERENCE else "ort").open_backend(device, settings)
    return backend


def _load(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise NotSupportedError(f"the engine could not be loaded: {error}") from error
