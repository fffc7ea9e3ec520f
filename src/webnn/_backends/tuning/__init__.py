"""Autotuning: a back end that times engines and variants on each graph, and runs the fastest. See docs/tuning.md."""

from __future__ import annotations

from ..base import Backend
from ..devices import REFERENCE


def with_tuning(backend: Backend) -> Backend:
    """Wrap a back end in the tuner, if its settings ask for one."""
    if backend.settings.tuning is None or backend.device == REFERENCE:
        return backend
    from .backend import TunedBackend

    return TunedBackend(backend, backend.settings.tuning)
