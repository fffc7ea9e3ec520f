"""Back ends: each compiles valid graphs for a device and runs them. One is imported when a context first needs it."""

from __future__ import annotations

import importlib

from .._errors import NotSupportedError
from .base import Backend, Settings

_MODULES = {"cpu": "ort", "reference": "reference"}


def open_backend(device: str, settings: Settings) -> Backend:
    try:
        module = importlib.import_module(f"{__name__}.{_MODULES[device]}")
    except ImportError as error:
        raise NotSupportedError(f"the engine of the device {device!r} could not be loaded: {error}") from error
    backend: Backend = module.open_backend(settings)
    return backend
