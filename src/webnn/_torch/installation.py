"""Importing PyTorch, and keeping its exporters quiet."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import warnings
from collections.abc import Iterator

from .._errors import NotSupportedError
from .._forking import new_lock

_lock = new_lock()


@contextlib.contextmanager
def using_torch(what: str) -> Iterator[None]:
    """Check that the extra is installed, and drop the warnings, logs and partial graphs that the exporters print.

    They keep their state in globals, as do the switches here, so one thread converts at a time.
    """
    with _lock, warnings.catch_warnings(action="ignore"):
        for package in ("torch", "onnxscript"):
            try:
                importlib.import_module(package)
            except ImportError as error:
                raise NotSupportedError(f"{what} needs {package}, from the extra `torch`: {error}") from None
        disabled = logging.root.manager.disable
        logging.disable()
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                yield
        finally:
            logging.disable(disabled)
