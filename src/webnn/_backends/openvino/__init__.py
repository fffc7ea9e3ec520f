"""The OpenVINO back end. Listing its devices imports OpenVINO only on a computer with a GPU or an NPU of Intel's."""

from __future__ import annotations

from ..base import Backend
from ..devices import Device
from ..settings import Settings
from .discovery import REMEDIES, accelerators, bfloat16_obstacle, diagnosis

__all__ = ["REMEDIES", "accelerators", "bfloat16_obstacle", "diagnosis", "open_backend"]


def open_backend(device: Device, settings: Settings) -> Backend:
    from .backend import OpenVinoBackend

    return OpenVinoBackend(device, settings)
